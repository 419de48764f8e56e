import asyncio
import dataclasses

import pytest
from grpc import StatusCode
from temporalio.api.enums.v1 import NamespaceState
from temporalio.api.errordetails import v1 as details

from tests.frontend.harness import DEFAULT, RUN, START, detail_of, running, token
from tests.matching.virtual_time import in_virtual_time
from tt_persist._runtime.clock import SkippingClock
from tt_persist.backends.opening import open_stores
from tt_persist.namespaces import NamespaceRegistry
from tt_persist.namespaces import NamespaceState as StoredState

DAY = {"workflow_execution_retention_period": {"seconds": 86_400}}


async def names(frontend, **fields):
    found, page_token = [], b""
    while True:
        page = await frontend.call("ListNamespaces", next_page_token=page_token, **fields)
        found += [namespace.namespace_info.name for namespace in page.namespaces]
        if not (page_token := page.next_page_token):
            return found


async def test_register_describe_update_and_list(frontend):
    missing = await frontend.refusal("StartWorkflowExecution", namespace="café", **START)
    assert detail_of(missing, details.NamespaceNotFoundFailure).namespace == "café"

    await frontend.call(
        "RegisterNamespace", namespace="café", description="d", data={"a": "1", "b": "1"}, **DAY
    )
    await frontend.forwarded("StartWorkflowExecution", namespace="café", **START)
    again = await frontend.refusal("RegisterNamespace", namespace="café", **DAY)
    detail_of(again, details.NamespaceAlreadyExistsFailure)

    updated = await frontend.call(
        "UpdateNamespace",
        namespace="café",
        update_info={"owner_email": "o", "data": {"b": "2"}},
        config={"workflow_execution_retention_ttl": {"seconds": 7200}},
    )
    info = updated.namespace_info
    assert (info.description, info.owner_email, info.data) == ("d", "o", {"a": "1", "b": "2"})
    described = await frontend.call("DescribeNamespace", namespace="", id=info.id)
    assert described.namespace_info == info
    assert described.config.workflow_execution_retention_ttl.seconds == 7200
    for size in (0, 1, 3):
        assert await names(frontend, page_size=size) == ["café", "default", "other"]


async def test_bad_requests_change_nothing(frontend):
    before = await frontend.call("ListNamespaces")
    new = {"namespace": "new", **DAY}
    for rpc, fields, cause in [
        ("RegisterNamespace", {**new, "namespace": ""}, "Namespace not set"),
        ("RegisterNamespace", {**new, "namespace": "n" * 1001}, "length exceeds"),
        ("RegisterNamespace", {**new, "namespace": "temporal-system"}, "reserved"),
        ("RegisterNamespace", {"namespace": "new"}, "valid retention period"),
        ("RegisterNamespace", {**new, "is_global_namespace": True}, "replication"),
        ("RegisterNamespace", {**new, "clusters": [{"cluster_name": "far"}]}, "replication"),
        ("RegisterNamespace", {**new, "history_archival_state": 2}, "archival"),
        ("RegisterNamespace", {**new, "description": "d" * 3_000_000}, "exceed"),
        ("UpdateNamespace", {"config": {"workflow_execution_retention_ttl": {}}}, "retention"),
        ("UpdateNamespace", {"config": {"bad_binaries": {"binaries": {"b": {}}}}}, "bad binaries"),
        ("UpdateNamespace", {"promote_namespace": True}, "replication"),
        ("UpdateNamespace", {"update_info": {"state": 3}}, "Use DeleteNamespace"),
        ("UpdateNamespace", {"update_info": {"state": 9}}, "Unknown NamespaceState"),
        ("DeleteNamespace", {"namespace_delete_delay": {"seconds": 1}}, "delayed deletion"),
        ("ListNamespaces", {"next_page_token": b"garbage"}, "page token is garbled"),
    ]:
        error = await frontend.refusal(rpc, **fields)
        assert (error.code(), cause in error.details()) == (StatusCode.INVALID_ARGUMENT, True)
    assert await frontend.call("ListNamespaces") == before


async def test_a_deprecated_namespace_starts_nothing_new(frontend):
    await frontend.call("DeprecateNamespace")
    error = await frontend.refusal("StartWorkflowExecution", **START)
    state = detail_of(error, details.NamespaceInvalidStateFailure).state
    assert state == NamespaceState.NAMESPACE_STATE_DEPRECATED
    await frontend.forwarded("SignalWorkflowExecution", workflow_execution=RUN, signal_name="s")
    await frontend.refusal("UpdateNamespace", update_info={"state": "NAMESPACE_STATE_REGISTERED"})


@pytest.mark.parametrize("clash", [False, True])
async def test_deleting_frees_the_name_and_cuts_off_old_tokens(frontend, clash):
    if clash:
        await frontend.call("RegisterNamespace", namespace="default-deleted-aaaaa", **DAY)
    renamed = (await frontend.call("DeleteNamespace")).deleted_namespace
    assert renamed == f"default-deleted-{DEFAULT.id if clash else 'aaaaa'}"
    assert (await frontend.call("DeleteNamespace", namespace=renamed)).deleted_namespace == renamed
    assert (await frontend.refusal("DescribeNamespace")).code() == StatusCode.NOT_FOUND
    assert renamed not in await names(frontend, page_size=1)
    assert renamed in await names(frontend, namespace_filter={"include_deleted": True})

    await frontend.call("RegisterNamespace", **DAY)
    frontend.roles.calls.clear()
    for name in ("default", renamed, ""):
        await frontend.refusal("RespondActivityTaskCompleted", namespace=name, task_token=token())
    assert frontend.roles.calls == []


@pytest.mark.parametrize(
    ("rpc", "fields"),
    [
        ("DeprecateNamespace", {}),
        ("UpdateNamespace", {"update_info": {"state": "NAMESPACE_STATE_REGISTERED"}}),
    ],
)
async def test_an_update_that_a_deletion_overtakes_cannot_undo_it(frontend, rpc, fields):
    """This is why a purge, however late, may remove the namespace at any version."""
    store = frontend.registry._store
    update = store.update
    deleted = dataclasses.replace(DEFAULT, name="gone", state=StoredState.DELETED, version=2)

    async def overtaken(late):
        store.update = update
        await update(deleted)
        await update(late)

    store.update = overtaken
    assert "Invalid namespace state update" in (await frontend.refusal(rpc, **fields)).details()
    assert await store.get_by_id(DEFAULT.id) == deleted


async def test_a_test_server_registers_any_name_on_first_use():
    async with running(test_clock=SkippingClock()) as frontend:
        uses = [frontend.call("StartWorkflowExecution", namespace="new", **START) for _ in range(5)]
        await asyncio.gather(*uses, frontend.call("DescribeNamespace", namespace="newer"))
        assert len({call.target for call in frontend.roles.calls}) == 1
        assert await names(frontend) == ["default", "new", "newer", "other"]


class SlowStore:
    """Reads at once, and answers when the gate is open."""

    def __init__(self, store):
        self.store, self.reads, self.gate = store, 0, asyncio.Event()

    def __getattr__(self, name):
        return getattr(self.store, name)

    async def get(self, name):
        self.reads += 1
        found = await self.store.get(name)
        await self.gate.wait()
        return found


@pytest.fixture
async def slow_store():
    async with open_stores("memory://") as stores:
        await stores.namespaces.create(DEFAULT)
        yield SlowStore(stores.namespaces)


async def reading(registry, count):
    reads = [asyncio.create_task(registry.get(DEFAULT.name)) for _ in range(count)]
    for _ in range(10):
        await asyncio.sleep(0)
    return reads


async def test_simultaneous_misses_share_one_read(slow_store):
    reads = await reading(NamespaceRegistry(slow_store, ttl_seconds=3600), 50)
    slow_store.gate.set()
    assert await asyncio.gather(*reads) == [DEFAULT] * 50
    assert slow_store.reads == 1


@pytest.mark.parametrize("ttl_seconds", [0, 2])
@in_virtual_time
async def test_a_namespace_is_read_once_in_each_ttl_and_only_when_it_is_wanted(ttl_seconds):
    async with open_stores("memory://") as stores:
        await stores.namespaces.create(DEFAULT)
        store = SlowStore(stores.namespaces)
        store.gate.set()
        registry = NamespaceRegistry(store, ttl_seconds)
        for pause_seconds in (1.9, 0.2, 1.9, 3600):
            assert await registry.get(DEFAULT.name) == await registry.get(DEFAULT.name) == DEFAULT
            await asyncio.sleep(pause_seconds)
    assert store.reads == (2 if ttl_seconds else 8)


async def test_a_cancelled_read_does_not_fail_those_who_shared_it(slow_store):
    first, second = await reading(NamespaceRegistry(slow_store), 2)
    first.cancel()
    slow_store.gate.set()
    assert await second == DEFAULT


async def test_a_read_begun_before_a_write_is_not_shared_with_one_begun_after(slow_store):
    registry = NamespaceRegistry(slow_store, ttl_seconds=3600)
    (before,) = await reading(registry, 1)
    changed = await registry.update(DEFAULT.id, lambda n: dataclasses.replace(n, description="d"))
    (after,) = await reading(registry, 1)
    slow_store.gate.set()
    assert (await before, await after) == (DEFAULT, changed)
    assert await registry.get(DEFAULT.name) == changed
