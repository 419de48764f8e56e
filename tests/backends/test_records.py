"""A record may gain a last field: no backend unpacks one by position."""

from tt_persist import open_stores
from tt_persist.execution import RecordBatch, RunDelete, StreamWrite, TimerKey
from tt_persist.hosts import ClockRecord, Host
from tt_persist.tasks import BacklogTask, TaskQueueKey, TaskType
from tt_persist.testing.contract import visibility
from tt_persist.testing.contract.samples import (
    NAMESPACE_ID,
    RUN_B,
    RUN_C,
    start,
    task_id,
    with_everything,
)


def longer(value):
    """The value, with one more field in every record in it."""
    if hasattr(value, "_fields"):
        return tuple.__new__(type(value), (*map(longer, value), "a new field"))
    return type(value)(map(longer, value)) if isinstance(value, list | tuple) else value


async def test_every_write_takes_records_with_one_more_field(db_url):
    async with open_stores(db_url) as stores:
        executions = stores.executions
        lease = await executions.take_shard(1, "a")
        await executions.commit(longer(with_everything(start(lease, RUN_B), 1)))
        commit = with_everything(start(lease, after=RUN_B), 2)._replace(
            spent_timers=[TimerKey(1, task_id(lease, 1))],
            delete=RunDelete(RUN_B, 1),
            streams=[StreamWrite(RUN_C, RecordBatch(0, 1, b"record"))],
        )
        await executions.commit(longer(commit))
        timers = await executions.read_timers(1, longer(TimerKey(0, 0)), 9)
        assert [timer.fire_at_ns for timer in timers] == [2]

        key = longer(TaskQueueKey(NAMESPACE_ID, "orders", TaskType.ACTIVITY))
        queue = (await stores.tasks.take_queue(key, "a")).lease
        await stores.tasks.append(queue, longer([BacklogTask(0, task_id(queue, 1), b"task")]))
        assert [task.data for task in await stores.tasks.read(key, 0, 0, 9)] == [b"task"]

        await stores.visibility.write(longer([visibility.record(1, word="a")]))
        assert await visibility.find(stores, "word = 'a'") == [1]

        roster = await stores.hosts.heartbeat(longer([Host("history", "here")]), 9)
        assert [host.address for host in roster.hosts] == ["here"]

        if stores.clock is not None:
            await stores.clock.write(longer(ClockRecord(1, 2, 3)))
            assert (await stores.clock.read()).record == (1, 2, 3)
