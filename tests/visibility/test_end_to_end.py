"""Search through the stock Python SDK, against a whole server."""

import asyncio
from datetime import UTC, datetime

import pytest
from temporalio import workflow
from temporalio.client import Client
from temporalio.common import SearchAttributeKey, SearchAttributePair, TypedSearchAttributes
from temporalio.service import RPCError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

import tt_persist

STAGE = SearchAttributeKey.for_keyword("stage")
NOTE = SearchAttributeKey.for_text("note")
VALUES = {
    STAGE: "new",
    NOTE: "Leave at the café",
    SearchAttributeKey.for_keyword_list("tags"): ["gift", "rush"],
    SearchAttributeKey.for_int("items"): 2**62 + 1,
    SearchAttributeKey.for_float("total"): 9.5,
    SearchAttributeKey.for_bool("paid"): True,
    SearchAttributeKey.for_datetime("due"): datetime(2030, 1, 2, 3, 4, 5, 6, tzinfo=UTC),
}
TYPES = {
    "stage": "Keyword",
    "note": "Text",
    "tags": "KeywordList",
    "items": "Int",
    "total": "Double",
    "paid": "Bool",
    "due": "Datetime",
}
EVERY_TYPE = (
    f"stage = 'new' AND note = 'CAFE' AND tags = 'rush' AND items = {2**62 + 1} AND total < 10 "
    "AND paid = true AND due = '2030-01-02 03:04:05.000006'"
)


@workflow.defn
class Ship:
    @workflow.run
    async def run(self) -> None:
        workflow.upsert_search_attributes([STAGE.value_set("shipped"), NOTE.value_unset()])


async def listed(client, query, count):
    """The query's matches, once there are this many."""
    async with asyncio.timeout(60):
        while len(found := [each async for each in client.list_workflows(query)]) != count:
            await asyncio.sleep(0.02)
    return found


async def test_attributes_are_searchable_from_start_to_close(db_url):
    attributes = TypedSearchAttributes([SearchAttributePair(*pair) for pair in VALUES.items()])
    async with tt_persist.Server(db_url, search_attributes=TYPES) as server:
        client = await Client.connect(server.address)
        handle = await client.start_workflow(
            Ship.run, id="order", task_queue="q", search_attributes=attributes, memo={"to": "me"}
        )
        [started] = await listed(client, EVERY_TYPE, 1)
        assert started.typed_search_attributes == attributes
        assert await started.memo() == {"to": "me"}

        runner = UnsandboxedWorkflowRunner()
        async with Worker(client, task_queue="q", workflows=[Ship], workflow_runner=runner):
            await handle.result()
        query = "ExecutionStatus = 'Completed' AND stage = 'shipped' AND note IS NULL"
        [closed] = await listed(client, query, 1)
        described = (await handle.describe()).raw_info
        described.ClearField("auto_reset_points")  # Lists show neither, as in Temporal.
        described.ClearField("most_recent_worker_version_stamp")
        assert closed.raw_info == described
        assert (await client.count_workflows(EVERY_TYPE)).count == 0
        [group] = (await client.count_workflows("GROUP BY due")).groups
        assert group.group_values == [datetime(2030, 1, 2, 3, 4, 5, 6, tzinfo=UTC)]

        with pytest.raises(RPCError, match="did you mean stage"):
            await client.count_workflows("stag = 'new'")
