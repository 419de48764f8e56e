"""The visibility store's part of the contract suite."""

import uuid
from collections.abc import Sequence
from typing import Any

import pytest

from tt_persist.errors import InvalidRequest
from tt_persist.execution import Kind
from tt_persist.execution.records import MAX_KIND
from tt_persist.namespaces import AttributeType, Namespace
from tt_persist.stores import Stores
from tt_persist.testing.contract.base import StoreContract, raises, refuses_wrong_types
from tt_persist.testing.contract.samples import together, uuid_of
from tt_persist.visibility import Attribute, Group, Query, VisibilityDelete, VisibilityRecord
from tt_persist.visibility.fields import STATUS
from tt_persist.visibility.paging import read_page, scan_namespace
from tt_persist.visibility.parsing import parse_query
from tt_persist.visibility.records import MAX_KEYWORD_BYTES

NAMESPACE = Namespace(
    uuid_of(1 << 100),
    "shop",
    retention_ns=1,
    search_attributes={
        "word": AttributeType.KEYWORD,
        "words": AttributeType.KEYWORD_LIST,
        "text": AttributeType.TEXT,
        "int": AttributeType.INT,
        "double": AttributeType.DOUBLE,
        "flag": AttributeType.BOOL,
        "time": AttributeType.DATETIME,
    },
)
OTHER_NAMESPACE_ID = uuid_of(2 << 100)


def record(number: int, **fields: Any) -> VisibilityRecord:
    """Return run `number`, started at that time, with these record fields or search attributes."""
    given = [(name, type_) for name, type_ in NAMESPACE.search_attributes.items() if name in fields]
    attributes = tuple(Attribute(name, type_, fields.pop(name)) for name, type_ in given)
    base = VisibilityRecord(NAMESPACE.id, uuid_of(number), 1, f"w{number}", number, number)
    return base._replace(**{"attributes": attributes, **fields})


def numbers(records: Sequence[VisibilityRecord]) -> list[int]:
    return [uuid.UUID(each.run_id).int for each in records]


async def find(stores: Stores, text: str = "", kind: int = Kind.WORKFLOW) -> list[int]:
    """Return the numbers of the matching runs, in order, after checking that the count agrees."""
    query = parse_query(text, NAMESPACE, kind)
    found = await stores.visibility.select(query, 1000)
    assert await stores.visibility.count(query) == len(found), text
    return numbers(found)


async def pages(stores: Stores, text: str, size: int, token: bytes = b"") -> list[list[int]]:
    query = parse_query(text, NAMESPACE)
    found: list[list[int]] = []
    while token or not found:
        records, token = await read_page(stores.visibility, query, size, token)
        found.append(numbers(records))
    return found


_SHOP = (
    record(1, word="a", words=("x", "y"), text="Red café-bar", int=1, double=-0.0, flag=True),
    record(2, word="a\0", words=("y",), text="red, green", int=2**63 - 1, double=0.1, flag=False),
    record(3, word="B", text="!!", int=-(2**63), double=-1e308, time=1),
    record(4, word="\U0001f600", words=("",), time=253_402_300_799_999_999_999),
    record(5, word="\uffff", status=2, close_time_ns=2_000_000_005, history_length=11),
    record(6, workflow_id="50%_'", parent_workflow_id="w1", parent_run_id=uuid_of(1)),
)
_ANSWERS = {
    "": [6, 4, 3, 2, 1, 5],
    "word = 'a'": [1],
    r"word = 'a\0'": [2],
    "word != 'a'": [4, 3, 2, 5],
    "NOT (word = 'a' OR int > 1)": [3],
    "word IS NULL": [6],
    "word STARTS_WITH 'a'": [2, 1],
    "word STARTS_WITH 'b'": [],
    "word > 'a' ORDER BY word": [2, 5, 4],
    "word IN ('a', 'B') AND flag = true": [1],
    "words = 'y'": [2, 1],
    "words IN ('x', 'y', '')": [4, 2, 1],
    "words != 'x'": [6, 4, 3, 2, 5],
    "text = 'RED'": [2, 1],
    "text = 'green cafe'": [2, 1],
    "text = 'red-green'": [2],
    "text IS NOT NULL": [3, 2, 1],
    "int = 9223372036854775807": [2],
    "int = 9223372036854775806": [],
    "int < 1.5 ORDER BY int": [3, 1],
    "double = 0": [1],
    "double BETWEEN -1e308 AND 0": [3, 1],
    "time = '1970-01-01T00:00:00.000000001Z'": [3],
    "time > '9999-12-31T23:59:59.999999998Z'": [4],
    "ORDER BY flag DESC, word": [1, 2, 3, 5, 4, 6],
    "ExecutionStatus = 'Completed' AND ExecutionDuration = '2s' AND HistoryLength > 10": [5],
    "CloseTime < '9999-01-01'": [5],
    "CloseTime IS NULL AND StartTime <= 2": [2, 1],
    "WorkflowId STARTS_WITH '50%_'''": [6],
    "WorkflowId STARTS_WITH '%'": [],
    "WorkflowId = 'w1' OR ParentWorkflowId = 'w1'": [6, 1],
    f"ParentWorkflowId = 'w1' AND ParentRunId = '{uuid_of(1)}'": [6],
    f"RunId IN ('{uuid_of(2)}', 'no such thing')": [2],
    f"RunId STARTS_WITH '0000' AND RunId > '{uuid_of(4)}'": [6, 5],
}


class VisibilityStoreContract(StoreContract):
    """The tests of visibility records, their versions, and every form of search."""

    async def test_a_record_reads_back_unchanged(self, stores: Stores) -> None:
        longest = "".join(chr(0x10000 + n * 1543) for n in range(MAX_KEYWORD_BYTES // 4))
        full = record(
            7,
            version=2**63 - 1,
            workflow_id=longest,
            kind=Kind.SCHEDULE,
            workflow_type="t\0",
            task_queue="é",
            status=3,
            close_time_ns=2**63 - 2,
            history_length=0,
            history_size_bytes=2**40,
            state_transition_count=9,
            parent_workflow_id=longest,
            parent_run_id=uuid_of(8),
            root_workflow_id="",
            root_run_id=uuid_of(9),
            details=bytes(range(256)),
            word=longest,
            words=("b", "a", "b"),
            double=1.0,
        )
        await stores.visibility.write([full, *_SHOP])
        for written in (full, *_SHOP):
            assert await stores.visibility.get(NAMESPACE.id, written.run_id) == written
        assert await stores.visibility.get(OTHER_NAMESPACE_ID, full.run_id) is None
        assert await stores.visibility.get(NAMESPACE.id, "not a UUID") is None

    async def test_queries_find_exactly_their_matches(self, stores: Stores) -> None:
        await stores.visibility.write(_SHOP)
        assert {text: await find(stores, text) for text in _ANSWERS} == _ANSWERS

    async def test_a_newer_record_replaces_every_attribute(self, stores: Stores) -> None:
        await stores.visibility.write([record(1, word="old", int=1, words=("kept", "gone"))])
        await stores.visibility.write([record(1, version=2, word="new", words=("kept",))])
        assert await find(stores, "word = 'old' OR int = 1 OR words = 'gone'") == []
        assert await find(stores, "word = 'new' AND words = 'kept'") == [1]
        await stores.visibility.write([record(1, version=2)])
        assert await find(stores, "word = 'new'") == []

    @pytest.mark.parametrize("batched", [False, True])
    async def test_late_writes_change_nothing(self, stores: Stores, batched: bool) -> None:
        changes: list[VisibilityRecord | VisibilityDelete] = [
            record(1, version=5, word="new"),
            record(1, version=4, word="old"),
            VisibilityDelete(NAMESPACE.id, uuid_of(1), 4),
            record(2, version=5, word="new"),
            VisibilityDelete(NAMESPACE.id, uuid_of(2), 5),
            record(2, version=5, word="old"),
            VisibilityDelete(NAMESPACE.id, uuid_of(3), 5),
            record(3, version=4, word="old"),
        ]
        for batch in [changes] if batched else [[change] for change in changes]:
            await stores.visibility.write(batch)
        assert await find(stores) == await find(stores, "word = 'new'") == [1]
        assert await find(stores, "word = 'old'") == []
        assert await stores.visibility.get(NAMESPACE.id, uuid_of(2)) is None

    async def test_a_tombstone_guards_until_it_is_purged(self, stores: Stores) -> None:
        visibility = stores.visibility
        await visibility.write([record(4, close_time_ns=5)])
        await visibility.write([VisibilityDelete(NAMESPACE.id, uuid_of(n), 2) for n in (1, 2, 3)])
        assert await visibility.purge_tombstones(3600, 10) == 0
        await visibility.write([record(1)])
        assert await find(stores) == [4]
        assert [await visibility.purge_tombstones(0, 2) for _ in range(3)] == [2, 1, 0]
        await visibility.write([record(1)])
        assert await find(stores) == [1, 4]

    @pytest.mark.parametrize(
        "bad",
        [
            record(2, run_id="2"),
            record(2, parent_run_id="2"),
            record(2, workflow_id="\ud800"),
            record(2, close_time_ns=2**63),
            record(2, word="x" * (MAX_KEYWORD_BYTES + 1)),
            record(2, double=float("nan")),
            record(2, int="1"),
        ],
    )
    async def test_a_refused_write_leaves_nothing_and_fails_no_other(
        self, stores: Stores, bad: VisibilityRecord
    ) -> None:
        write = stores.visibility.write
        refused, written = await together(write([record(1), bad]), write([record(3)]))
        assert isinstance(refused, InvalidRequest) and written is None
        assert await find(stores) == [3]

    async def test_namespaces_kinds_and_types_are_kept_apart(self, stores: Stores) -> None:
        same = {"word": "a", "workflow_id": "w"}
        retyped = [Attribute("word", AttributeType.TEXT, "a")]
        here = [record(1, **same), record(2, kind=Kind.SCHEDULE, **same)]
        elsewhere = record(3, namespace_id=OTHER_NAMESPACE_ID, **same)
        delete = VisibilityDelete(OTHER_NAMESPACE_ID, uuid_of(1), 9)
        await stores.visibility.write([*here, elsewhere, record(4, attributes=retyped), delete])
        for text in ("word = 'a'", "word >= 'a'", "WorkflowId = 'w'"):
            assert await find(stores, text) == [1]
            assert await find(stores, text, Kind.SCHEDULE) == [2]
        scan = scan_namespace(stores.visibility, NAMESPACE.id, 1)
        assert [numbers(page) async for page in scan] == [[4], [1], [2]]

    async def test_a_kind_need_not_be_built_in(self, stores: Stores) -> None:
        records = [record(1, word="a"), record(2, kind=MAX_KIND, word="a")]
        await stores.visibility.write(records)
        for text in ("", "word = 'a'"):
            assert await find(stores, text, MAX_KIND) == [2]
        scan = scan_namespace(stores.visibility, NAMESPACE.id, kinds=[MAX_KIND])
        assert [page async for page in scan] == [records[1:]]

    async def test_a_division_is_listed_only_when_named(self, stores: Stores) -> None:
        division = Attribute("TemporalNamespaceDivision", AttributeType.KEYWORD, "tools")
        await stores.visibility.write([record(1), record(2, attributes=[division])])
        assert await find(stores) == await find(stores, "TemporalNamespaceDivision IS NULL") == [1]
        assert await find(stores, "TemporalNamespaceDivision = 'tools'") == [2]

    async def test_groups_come_in_order_with_none_last(self, stores: Stores) -> None:
        await stores.visibility.write(_SHOP)

        async def groups(text: str, limit: int = 10) -> list[Group]:
            return await stores.visibility.count_groups(parse_query(text, NAMESPACE), limit)

        assert await groups("GROUP BY ExecutionStatus") == [Group(1, 5), Group(2, 1)]
        assert await groups("GROUP BY flag") == [Group(False, 1), Group(True, 1), Group(None, 4)]
        assert await groups("words = 'y' GROUP BY double", 1) == [Group(0.0, 1)]

    @pytest.mark.parametrize("text", ["", "word = 'a'", "ORDER BY StartTime DESC"])
    async def test_paging_lists_each_run_once_while_runs_change(
        self, stores: Stores, text: str
    ) -> None:
        visibility = stores.visibility
        await visibility.write([record(n, word="a", close_time_ns=50 + n) for n in (1, 2, 3)])
        await visibility.write([record(n, word="a") for n in range(4, 10)])
        first = await read_page(visibility, parse_query(text, NAMESPACE), 2)
        assert numbers(first.records) == [9, 8]
        closed = [record(n, word="a", version=2, close_time_ns=t) for n, t in ((9, 100), (6, 101))]
        deleted = [VisibilityDelete(NAMESPACE.id, uuid_of(n), 2) for n in (8, 5)]
        await visibility.write([record(10, word="a"), *closed, *deleted])
        assert await pages(stores, text, 2, first.next_token) == [[7, 6], [4, 3], [2, 1]]

    async def test_large_records_make_short_pages(self, stores: Stores) -> None:
        await stores.visibility.write([record(n, details=bytes(400_000)) for n in range(1, 8)])
        assert await pages(stores, "", 100) == [[7, 6, 5], [4, 3, 2], [1]]
        page = await read_page(stores.visibility, Query(NAMESPACE.id), 2)
        assert [len(each.details) for each in page.records] == [400_000, 400_000]

    async def test_visibility_methods_refuse_values_of_the_wrong_type(self, stores: Stores) -> None:
        store = stores.visibility
        attributes = {"word": "a", "int": 1, "double": 0.5, "flag": True}
        counts = {"history_length": 0, "history_size_bytes": 0, "state_transition_count": 0}
        parent = {"parent_workflow_id": "parent", "parent_run_id": uuid_of(2)}
        root = {"root_workflow_id": "root", "root_run_id": uuid_of(3)}
        full = record(1, close_time_ns=2, **attributes, **counts, **parent, **root)
        await refuses_wrong_types(store.write, [full._replace(attributes=list(full.attributes))])
        await refuses_wrong_types(store.write, [VisibilityDelete(NAMESPACE.id, uuid_of(2), 1)])
        await refuses_wrong_types(store.get, NAMESPACE.id, uuid_of(1))
        await refuses_wrong_types(store.purge_tombstones, 0.0, 9)
        query = Query(NAMESPACE.id)
        await refuses_wrong_types(store.select, query, 9, None)
        await refuses_wrong_types(store.count, query)
        await refuses_wrong_types(store.count_groups, query._replace(group_by=STATUS), 9)
        await raises(InvalidRequest, store.select(query, -1))
        await raises(InvalidRequest, store.count_groups(query, 9))
