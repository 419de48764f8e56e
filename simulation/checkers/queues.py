"""Queues drain, and the timers that are left are exactly those that the runs count on."""

from collections.abc import AsyncIterator

from simulation.checkers.evidence import Evidence
from tt_persist._cluster.lanes import lanes_of
from tt_persist._kinds.base.run_pb2 import StoredState
from tt_persist.execution import Queue

_ALL = 10_000


async def check(evidence: Evidence) -> AsyncIterator[str]:
    executions, backlogs = evidence.stores.executions, evidence.stores.tasks
    for shard_id in evidence.shard_ids:
        for queue in Queue:
            if tasks := await executions.read_tasks(shard_id, queue, 0, _ALL):
                yield f"shard {shard_id} still has {len(tasks)} {queue.name.lower()} tasks"
        wanted = set()
        for key, run_id in await executions.list_runs(shard_id, None, _ALL):
            run = await executions.load_run(shard_id, key, run_id)
            assert run is not None
            state = StoredState.FromString(run.state)
            if state.wake_at_ns:
                wanted.add((state.wake_at_ns, state.wake_task_id))
        stored = {timer[:2] for timer in await executions.read_timers(shard_id, None, _ALL)}
        if stored != wanted:
            yield f"shard {shard_id} has the timers {sorted(stored)}, not {sorted(wanted)}"
    for queue_key in await backlogs.list_queues(None, _ALL):
        for lane in await lanes_of(backlogs, queue_key):
            if rows := await backlogs.read(queue_key, lane, 0, _ALL):
                yield f"{queue_key} still has {len(rows)} tasks"
