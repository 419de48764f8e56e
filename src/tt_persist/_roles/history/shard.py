"""A loaded shard: its lease, and the commit that adds its tasks to the host's queues."""

from collections.abc import Callable, Sequence
from typing import Any

from tt_persist._kinds.base.engine import HistoryDependencies
from tt_persist._kinds.base.run import Run
from tt_persist._kinds.base.spec import KindSpec
from tt_persist._roles.history.cache import RunCache, Slot
from tt_persist._roles.history.change import Change
from tt_persist._roles.history.lease import Lease
from tt_persist._roles.history.queues import HostQueues
from tt_persist._roles.history.watchers import Watchers
from tt_persist._runtime.clock import SkippingClock
from tt_persist.execution import ShardLease, TimerKey, WorkflowKey


class LoadedShard:
    """A shard that this host serves, from taking its lease until that lease ends."""

    def __init__(
        self,
        held: ShardLease,
        deps: HistoryDependencies,
        cache: RunCache,
        queues: HostQueues,
        on_end: Callable[["LoadedShard", str], None],
    ) -> None:
        self.shard_id = held.shard_id
        self.deps, self.cache = deps, cache
        self.lease = Lease(held, deps.executions, self._close)
        self.watchers = Watchers()
        self._queues, self._on_end = queues, on_end
        self._skipping_clock = deps.clock if isinstance(deps.clock, SkippingClock) else None
        queues.open(self.lease)

    def last_task_id(self) -> int:
        return self.lease.last_task_id()

    def has_visibility_backlog(self, through_task_id: int) -> bool:
        return self._queues.visibility.has_unfinished(self.shard_id, through_task_id)

    def _close(self, reason: str) -> None:
        self._queues.suspend(self.shard_id)
        self.cache.drop_shard(self.lease.held)
        self.watchers.wake_all()
        self._on_end(self, reason)

    async def commit(
        self,
        kind: KindSpec[Any],
        key: WorkflowKey,
        slot: Slot,
        runs: Sequence[Run[Any]],
        fired: TimerKey | None = None,
        consumes: int | None = None,
    ) -> None:
        """Make the runs' transitions durable, and only then release their effects."""
        id_count = 0
        for run in runs:
            # Each intent and event takes an ID, as may the run's timer and visibility task.
            id_count += len(run.intents) + len(run.events.added) + 2
        first_id = self.lease.reserve_task_ids(id_count)
        try:
            change = Change(key, fired, first_id)
            for run in runs:
                change.add(kind, run, slot.current_run_id)
            await self.lease.commit(change.as_commit(self.lease.held, consumes))
            self._release(slot, change)
        except BaseException:
            slot.forget()
            raise
        finally:
            self.lease.release_task_ids(first_id)

    def _release(self, slot: Slot, change: Change) -> None:
        """Tell the queues, the cache and the waiting calls of a change that has committed."""
        # The queues come first: a stored task that was never offered would be acknowledged undone.
        queues, lease = self._queues, self.lease
        for task, intent in zip(change.tasks, change.intents, strict=True):
            (queues.visibility if intent is None else queues.transfers).offer(lease, task, intent)
        if change.timers or change.spent_timers:
            queues.timers.update(lease, change.timers, change.spent_timers)
        if change.pointer is not None:
            slot.knows_current, slot.current_run_id = True, change.pointer.run_id
        for run, write in change.runs:
            is_new = not run.version
            run.settle(write)
            if self._skipping_clock is not None:
                work = (False, 0) if write is None else (run.is_busy, run.running_activities)
                self._skipping_clock.note_run(run.run_id, *work)
            if write is None or write.events:
                self.watchers.wake(run.run_id, has_closed=write is None or not write.is_open)
            if write is None:
                slot.drop(run)
                if slot.current_run_id == run.run_id:
                    slot.current_run_id = None
            elif is_new:
                slot.keep(run)
        if slot.waiters:
            slot.notify()
