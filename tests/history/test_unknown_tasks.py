"""Rows that a newer release wrote stay queued for it, and the rest of their shard goes on."""

import asyncio

import pytest

from tests.backends.raw import run_raw
from tests.history.stage import staged
from tests.scenarios import commands
from tt_persist import open_stores
from tt_persist._kinds.workflow.effects import delivery
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowIntent
from tt_persist.execution import (
    TASK_ID_RANGE_BITS,
    Commit,
    Kind,
    Queue,
    QueueTask,
    TimerTask,
    WorkflowKey,
)
from tt_persist.testing.contract.samples import RUN_A

FIELD_99_SET_TO_1 = b"\x98\x06\x01"


async def store_rows(url, kind, data):
    """A task in each queue and a timer that is due, for the workflow ID `newer`."""
    async with staged(url, background=False) as stage:
        key = WorkflowKey(stage.cluster.namespace.id, "newer", kind)
    async with open_stores(url) as stores:
        lease = await stores.executions.take_shard(1, "newer")
        first_id = lease.range_id << TASK_ID_RANGE_BITS
        tasks = [QueueTask(Queue.TRANSFER, first_id, key, RUN_A, data)]
        if kind is Kind.WORKFLOW:
            tasks.append(QueueTask(Queue.VISIBILITY, first_id + 1, key, RUN_A, b""))
        timers = [TimerTask(1, first_id + 2, key, RUN_A)]
        await stores.executions.commit(Commit(lease, key, tasks=tasks, timers=timers))


async def assert_others_go_on(stage):
    async with asyncio.timeout(20):
        await stage.start("bystander")
        await stage.answer(await stage.poll("bystander"), commands.timer(after=commands.MOMENT))
        await stage.answer(await stage.poll("bystander"), commands.complete())


async def queued(url, queue):
    async with open_stores(url) as stores:
        return [task.key.workflow_id for task in await stores.executions.read_tasks(1, queue, 0, 1)]


@pytest.mark.parametrize("kind", Kind)
async def test_an_unknown_intent_stays_queued(sqlite_url, kind):
    await store_rows(sqlite_url, kind, FIELD_99_SET_TO_1)
    async with staged(sqlite_url) as stage:
        await assert_others_go_on(stage)
    assert await queued(sqlite_url, Queue.TRANSFER) == ["newer"]


async def test_the_rows_of_an_unknown_kind_stay_queued(sql_url):
    await store_rows(sql_url, Kind.WORKFLOW, b"")
    run_raw(sql_url, "UPDATE tt_queue_tasks SET kind = 99; UPDATE tt_timers SET kind = 99")
    async with staged(sql_url) as stage:
        await assert_others_go_on(stage)
    assert [await queued(sql_url, queue) for queue in Queue] == [["newer"], ["newer"]]
    async with open_stores(sql_url) as stores:
        assert (await stores.executions.read_timers(1, None, 1))[0].key.kind == 99


def test_every_intent_of_this_release_has_a_delivery():
    assert set(delivery._DELIVERIES) == set(WorkflowIntent.DESCRIPTOR.fields_by_name)
