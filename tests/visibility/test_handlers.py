"""The visibility RPCs of a real frontend, over records written straight to the store."""

import json

import grpc
import pytest
from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.workflow.v1 import WorkflowExecutionInfo

from tests.frontend.harness import Frontend, Roles, service_on
from tt_persist._api.search_attributes import encode_value
from tt_persist.backends.opening import open_stores
from tt_persist.namespaces import NamespaceRegistry
from tt_persist.testing.contract.samples import uuid_of
from tt_persist.testing.contract.visibility import NAMESPACE, record

KEYWORD = IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD
TEXT = IndexedValueType.INDEXED_VALUE_TYPE_TEXT


def with_details(run):
    payloads = {name: encode_value(value, type_) for name, type_, value in run.attributes}
    info = WorkflowExecutionInfo(search_attributes={"indexed_fields": payloads})
    return run._replace(details=info.SerializeToString())


class Shop(Frontend):
    async def call(self, rpc, **fields):
        if rpc != "GetSearchAttributes":
            fields.setdefault("namespace", NAMESPACE.name)
        return await super().call(rpc, **fields)

    async def ids(self, rpc, **fields):
        return [info.execution.workflow_id for info in (await self.call(rpc, **fields)).executions]


@pytest.fixture
async def shop():
    async with open_stores("memory://") as stores:
        await stores.namespaces.create(NAMESPACE)
        runs = [
            record(1, word="a", int=5, workflow_type="A", status=2, close_time_ns=30),
            record(2, word="b", workflow_type="B", status=3, close_time_ns=20),
            record(
                3, word="a", workflow_type="A", parent_workflow_id="w1", parent_run_id=uuid_of(1)
            ),
            record(4, workflow_type="B"),
        ]
        await stores.visibility.write([with_details(run) for run in runs])
        registry = NamespaceRegistry(stores.namespaces)
        service = service_on(stores, Roles(), registry)
        port = await service.start("127.0.0.1", 0)
        try:
            async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
                yield Shop(service, None, registry, port, channel)
        finally:
            await service.stop()


@pytest.mark.parametrize("rpc", ["ListWorkflowExecutions", "ScanWorkflowExecutions"])
async def test_listing_pages(shop, rpc):
    first = await shop.call(rpc, query="word = 'a'", page_size=1)
    last = await shop.call(rpc, query="word = 'a'", next_page_token=first.next_page_token)
    [child], [parent] = first.executions, last.executions
    assert child.parent_execution == parent.execution
    assert not child.HasField("close_time")
    assert (parent.close_time.nanos, parent.execution_duration.nanos) == (30, 29)
    assert not parent.HasField("parent_execution")
    assert last.next_page_token == b""


async def test_open_and_closed_listings(shop):
    open_, closed = "ListOpenWorkflowExecutions", "ListClosedWorkflowExecutions"
    go_zero_time = {"seconds": -62_135_596_800}
    assert await shop.ids(open_) == ["w4", "w3"]
    assert await shop.ids(open_, type_filter={"name": "A"}) == ["w3"]
    assert await shop.ids(open_, start_time_filter={"latest_time": {"nanos": 3}}) == ["w3"]
    assert await shop.ids(open_, execution_filter={"workflow_id": "' OR ''='"}) == []
    assert await shop.ids(closed, start_time_filter={"latest_time": go_zero_time}) == ["w1", "w2"]
    assert await shop.ids(closed, start_time_filter={"earliest_time": {"nanos": 21}}) == ["w1"]
    assert await shop.ids(closed, status_filter={"status": 3}) == ["w2"]
    w4, w3 = (info.execution for info in (await shop.call(open_)).executions)
    for run, found in ((w3, ["w3"]), (w4, [])):
        named = {"workflow_id": "w3", "run_id": run.run_id}
        assert await shop.ids(open_, execution_filter=named) == found


async def test_counts(shop):
    async def groups(query):
        response = await shop.call("CountWorkflowExecutions", query=query)
        found = [(json.loads(g.group_values[0].data or "null"), g.count) for g in response.groups]
        return response.count, found

    assert await groups("word = 'a'") == (2, [])
    assert await groups("GROUP BY word") == (4, [("a", 2), ("b", 1), (None, 1)])
    assert await groups("word = 'a' GROUP BY ExecutionStatus") == (
        2,
        [("Running", 1), ("Completed", 1)],
    )


async def test_an_attribute_added_again_with_another_type_starts_empty(shop):
    async def shown():
        response = await shop.call("ListWorkflowExecutions", query="WorkflowId = 'w1'")
        return sorted(response.executions[0].search_attributes.indexed_fields)

    assert await shown() == ["int", "word"]
    await shop.call("RemoveSearchAttributes", search_attributes=["word", "never added"])
    assert await shown() == ["int"]
    await shop.call("AddSearchAttributes", search_attributes={"word": TEXT})
    assert await shown() == ["int"]
    assert await shop.ids("ListWorkflowExecutions", query="word IS NOT NULL") == []


async def test_there_is_no_cap_on_attributes_of_a_type(shop):
    added = {f"key{n}": KEYWORD for n in range(300)}
    for _ in range(2):
        await shop.call("AddSearchAttributes", search_attributes=added)
    listed = await shop.call("ListSearchAttributes")
    assert dict(listed.custom_attributes) == {**NAMESPACE.search_attributes, **added}
    assert listed.system_attributes["ExecutionStatus"] == KEYWORD
    assert dict((await shop.call("GetSearchAttributes")).keys) == dict(listed.system_attributes)


async def test_refusals_name_their_cause_and_change_nothing(shop):
    backwards = {"earliest_time": {"seconds": 2}, "latest_time": {"seconds": 1}}
    refusals = [
        ("ListWorkflowExecutions", {"query": "word ="}, "invalid query: the query ends too soon"),
        ("ListWorkflowExecutions", {"query": "GROUP BY word"}, "only to count"),
        ("ListWorkflowExecutions", {"next_page_token": b"x"}, "page token"),
        ("ListOpenWorkflowExecutions", {"start_time_filter": backwards}, "EarliestTime"),
        ("ListClosedWorkflowExecutions", {"status_filter": {"status": 1}}, "not Running"),
        ("AddSearchAttributes", {}, "not set"),
        ("AddSearchAttributes", {"search_attributes": {"a": TEXT, "RunId": TEXT}}, "reserved"),
        ("AddSearchAttributes", {"search_attributes": {"a": TEXT, "word": TEXT}}, "type Keyword"),
        ("AddSearchAttributes", {"search_attributes": {"a": 0}}, "Unknown search attribute type"),
        ("AddSearchAttributes", {"search_attributes": {"": TEXT}}, "from 1 to 1000 bytes"),
        ("RemoveSearchAttributes", {"search_attributes": ["word", "RunId"]}, "non-custom"),
    ]
    for rpc, fields, cause in refusals:
        error = await shop.refusal(rpc, **fields)
        assert error.code() in (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.ALREADY_EXISTS)
        assert cause in error.details()
    listed = await shop.call("ListSearchAttributes")
    assert dict(listed.custom_attributes) == NAMESPACE.search_attributes
