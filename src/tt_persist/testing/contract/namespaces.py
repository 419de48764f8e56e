"""The namespace store's part of the contract suite."""

from dataclasses import replace

from tt_persist.errors import AlreadyExists, InvalidRequest, VersionConflict
from tt_persist.namespaces import AttributeType, Namespace, NamespaceState
from tt_persist.stores import Stores
from tt_persist.testing.contract.base import StoreContract, raises, refuses_wrong_types
from tt_persist.testing.contract.samples import AWKWARD_IDS, together, uuid_of

SHOP = Namespace(uuid_of(1), "shop", 10**15 + 1)
BANK = Namespace(uuid_of(2), "bank", 1)


class NamespaceStoreContract(StoreContract):
    """The tests of how namespaces are created, updated, found and removed."""

    async def test_a_namespace_reads_back_as_written(self, stores: Stores) -> None:
        store = stores.namespaces
        data = {"b\0": "é", "a": ""}
        full = replace(
            SHOP,
            state=NamespaceState.DEPRECATED,
            description="\0",
            owner_email="shop@example.com",
            data=dict(data),
            search_attributes={"Tags": AttributeType.KEYWORD_LIST},
        )
        await store.create(replace(full, data=data))
        data.clear()
        stored = await store.get("shop")
        assert stored == full == await store.get_by_id(SHOP.id)
        assert stored.state is NamespaceState.DEPRECATED
        assert stored.search_attributes["Tags"] is AttributeType.KEYWORD_LIST
        assert await store.get("Shop") is await store.get_by_id("shop") is None

    async def test_names_and_ids_are_unique(self, stores: Stores) -> None:
        store = stores.namespaces
        await store.create(SHOP)
        for twin in (replace(BANK, id=SHOP.id), replace(BANK, name="shop")):
            await raises(AlreadyExists, store.create(twin))
        await raises(InvalidRequest, store.create(replace(BANK, id="bank")))
        await store.create(BANK)
        await raises(AlreadyExists, store.update(replace(BANK, name="shop", version=2)))
        assert await store.list_after(None, 9) == [BANK, SHOP]

    async def test_an_update_must_follow_the_stored_version(self, stores: Stores) -> None:
        store = stores.namespaces
        await store.create(SHOP)
        for wrong in (SHOP, replace(SHOP, version=3), replace(BANK, version=2)):
            await raises(VersionConflict, store.update(wrong))
        rivals = [replace(SHOP, name=str(n), version=2) for n in range(6)]
        outcomes = await together(*map(store.update, rivals))
        assert sum(isinstance(outcome, VersionConflict) for outcome in outcomes) == 5
        assert await store.list_after(None, 9) == [rivals[outcomes.index(None)]]
        assert await store.get("shop") is None

    async def test_a_delete_frees_the_name(self, stores: Stores) -> None:
        store = stores.namespaces
        await store.create(SHOP)
        for namespace_id in (SHOP.id, SHOP.id, "not a UUID"):
            await store.delete(namespace_id)
        assert await store.get_by_id(SHOP.id) is None
        await store.create(replace(BANK, name="shop"))

    async def test_namespaces_are_listed_in_byte_order(self, stores: Stores) -> None:
        store = stores.namespaces
        namespaces = [Namespace(uuid_of(99 - n), name, 1) for n, name in enumerate(AWKWARD_IDS)]
        await together(*map(store.create, reversed(namespaces)))
        assert await store.list_after(None, 99) == namespaces
        for n, namespace in enumerate(namespaces):
            assert await store.list_after(namespace.name, 2) == namespaces[n + 1 : n + 3]

    async def test_namespace_methods_refuse_values_of_the_wrong_type(self, stores: Stores) -> None:
        store = stores.namespaces
        full = replace(SHOP, data={"a": "b"}, search_attributes={"Tag": AttributeType.KEYWORD})
        await refuses_wrong_types(store.create, full)
        await refuses_wrong_types(store.update, replace(full, version=2))
        await refuses_wrong_types(store.get, "shop")
        await refuses_wrong_types(store.get_by_id, SHOP.id)
        await refuses_wrong_types(store.list_after, "a", 9)
        await refuses_wrong_types(store.delete, SHOP.id)


class WorkflowRulesContract(StoreContract):
    """The test of a backend that stores `Namespace.workflow_rules`. Only rules need it."""

    async def test_workflow_rules_read_back_as_written(self, stores: Stores) -> None:
        store = stores.namespaces
        await store.create(replace(SHOP, workflow_rules={"old": "{}"}))
        rules = {"b\0": "é", "a": ""}
        await store.update(replace(SHOP, workflow_rules=rules, version=2))
        expected = replace(SHOP, workflow_rules=dict(rules), version=2)
        rules.clear()
        assert await store.get("shop") == expected == await store.get_by_id(SHOP.id)
        assert await store.list_after(None, 9) == [expected]
