"""Task IDs, timers and leases across a change of the shard count."""

import uuid

import pytest

from tests.backends.raw import run_raw
from tests.operations.support import kill_during, of_run, reports, rows_by_table, run_of
from tt_persist import open_stores, snapshot
from tt_persist._kinds.base.run_pb2 import StoredState
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowState
from tt_persist._server.operations.resharding import reshard
from tt_persist.backends.sql import transaction
from tt_persist.errors import OwnershipLost, StoreUnavailable
from tt_persist.execution import (
    TASK_ID_RANGE_BITS,
    Commit,
    PointerMove,
    Queue,
    QueueTask,
    RunWrite,
    TimerTask,
    WorkflowKey,
    shard_of,
)
from tt_persist.testing.contract.samples import KEY

FIRE_AT_NS = 10**18


async def fill_with_twins(executions):
    """One run in each of four shards, all with the same task IDs and the same timer."""
    keys = [WorkflowKey(KEY.namespace_id, f"twin-{n}") for n in range(40)]
    for shard_id, key in {shard_of(*key[:2], 4): key for key in keys}.items():
        lease, run_id = await executions.take_shard(shard_id, "before"), str(uuid.uuid4())
        first_id = lease.range_id << TASK_ID_RANGE_BITS
        body = WorkflowState(workflow_type="Twin", status=1).SerializeToString()
        state = StoredState(
            body=body, wake_at_ns=FIRE_AT_NS, wake_task_id=first_id
        ).SerializeToString()
        tasks = [QueueTask(Queue.TRANSFER, first_id + n, key, run_id, b"%d" % n) for n in (1, 2, 3)]
        timer = TimerTask(FIRE_AT_NS, first_id, key, run_id)
        run, pointer = RunWrite(run_id, 1, True, 1, state), PointerMove(run_id, None)
        await executions.commit(Commit(lease, key, [run], pointer, tasks, [timer]))


async def test_tasks_with_the_same_ids_come_together_in_one_shard(sql_url, monkeypatch):
    monkeypatch.setattr(transaction, "PAGE_ROWS", 2)
    async with open_stores(sql_url, shard_count=4) as stores:
        await fill_with_twins(stores.executions)
    for shard_count in (7, 1):
        await reshard(sql_url, shard_count)

    async with open_stores(sql_url, shard_count=1) as stores:
        executions = stores.executions
        first_free_id = (await executions.take_shard(1, "after")).range_id << TASK_ID_RANGE_BITS
        tasks = await executions.read_tasks(1, Queue.TRANSFER, 0, 100)
        timers = await executions.read_timers(1, None, 100)
        assert len(timers) == 4
        assert max(each.task_id for each in (*tasks, *timers)) < first_free_id
        for timer in timers:
            assert [task.data for task in tasks if task.key == timer.key] == [b"1", b"2", b"3"]
            run = await executions.load_run(1, timer.key, timer.run_id)
            assert StoredState.FromString(run.state).wake_task_id == timer.task_id


async def test_a_host_that_outlives_a_reshard_can_write_nothing(sql_url):
    async with open_stores(sql_url, shard_count=4) as stores:
        leases = [await stores.executions.take_shard(n, "unnoticed") for n in (1, 4)]
        await reshard(sql_url, 2)
        for lease in leases:
            with pytest.raises(OwnershipLost):
                await stores.executions.commit(Commit(lease, KEY))
            with pytest.raises(StoreUnavailable, match="no longer has 4 shards"):
                await stores.executions.take_shard(lease.shard_id, "unnoticed")


async def test_runs_of_every_kind_change_only_their_shard(specimen_url):
    async def runs():
        found = (await snapshot(specimen_url))["runs"]
        return {run["run_id"]: {**run, "shard_id": None} for run in found}

    before = await runs()
    for shard_count in (64, 3):
        await reshard(specimen_url, shard_count)
        assert await reports(specimen_url) == []
        assert await runs() == before


async def test_damage_is_carried_along_and_not_hidden(specimen_file_url):
    url = specimen_file_url
    run = await run_of(url, "sleeping-0")
    run_raw(url, f"UPDATE tt_runs SET checksum = ~checksum WHERE {of_run(url, run)}")
    await reshard(url, 16)
    assert [(r.damage.run_id, r.damage.problem) for r in await reports(url)] == [
        (run["run_id"], "corrupt_state")
    ]


async def test_a_killed_reshard_of_sqlite_changes_nothing(specimen_file_url):
    before = rows_by_table(specimen_file_url)
    await kill_during("reshard", specimen_file_url, "16")
    assert rows_by_table(specimen_file_url) == before
