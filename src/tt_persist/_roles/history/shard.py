"""A loaded shard: its lease and its queues, and the commit that adds tasks to them."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol

from tt_persist._kinds.base.engine import HistoryDependencies
from tt_persist._kinds.base.run import Run
from tt_persist._kinds.base.spec import KindSpec
from tt_persist._roles.history.cache import RunCache, Slot
from tt_persist._roles.history.change import Change
from tt_persist._roles.history.immediate_queue import Batching, ImmediateQueue, Item
from tt_persist._roles.history.lease import Lease
from tt_persist._roles.history.timer_queue import TimerQueue
from tt_persist._roles.history.watchers import Watchers
from tt_persist._runtime.clock import SkippingClock
from tt_persist.execution import Queue, ShardLease, TimerKey, TimerTask, WorkflowKey

_TRANSFERS = Batching(batch_size=1, concurrency=256)
# The wait lets a short run's start and close become one write.
_VISIBILITY = Batching(batch_size=200, concurrency=1, gather_seconds=0.25)
# A clock that skips time waits for the queues, so there the wait would delay every skip.
_VISIBILITY_WHEN_SKIPPING = _VISIBILITY._replace(gather_seconds=0.0)


class Processors(Protocol):
    """The executors of a shard's transfer, visibility and timer tasks."""

    def transfer(self, items: Sequence[Item]) -> Awaitable[None]: ...

    def update_visibility(self, items: Sequence[Item]) -> Awaitable[None]: ...

    def fire(self, timer: TimerTask) -> Awaitable[None]: ...


class LoadedShard:
    """A shard that this host serves, from taking its lease until that lease ends."""

    def __init__(
        self,
        held: ShardLease,
        deps: HistoryDependencies,
        cache: RunCache,
        processors: Callable[["LoadedShard"], Processors],
        on_end: Callable[["LoadedShard", str], None],
        levels: tuple[int, int],
    ) -> None:
        self.shard_id = held.shard_id
        self.deps, self.cache = deps, cache
        self.lease = lease = Lease(held, deps.executions, self._close)
        self.watchers = Watchers()
        self._on_end = on_end
        work = processors(self)
        self._transfers = ImmediateQueue(Queue.TRANSFER, lease, deps, work.transfer, _TRANSFERS)
        self._skipping_clock = deps.clock if isinstance(deps.clock, SkippingClock) else None
        batching = _VISIBILITY_WHEN_SKIPPING if self._skipping_clock else _VISIBILITY
        self._visibility = ImmediateQueue(
            Queue.VISIBILITY, lease, deps, work.update_visibility, batching
        )
        self._timers = TimerQueue(held.shard_id, deps, work.fire)
        self._queues = (self._timers, self._transfers, self._visibility)
        transfer_level, visibility_level = levels
        self._transfers.start(transfer_level)
        self._visibility.start(visibility_level)

    def acknowledgement_levels(self) -> tuple[int, int]:
        """Return the transfer and visibility queues' levels. They stay true under a later lease."""
        return self._transfers.finished_level(), self._visibility.finished_level()

    def last_task_id(self) -> int:
        return self.lease.last_task_id()

    def has_visibility_backlog(self, through_task_id: int) -> bool:
        return self._visibility.has_unfinished(through_task_id)

    async def join(self) -> None:
        await asyncio.gather(*(queue.join() for queue in self._queues))

    async def acknowledge(self) -> None:
        await asyncio.gather(self._transfers.acknowledge(), self._visibility.acknowledge())

    def _close(self, reason: str) -> None:
        for queue in self._queues:
            queue.close()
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
        for task, intent in zip(change.tasks, change.intents, strict=True):
            (self._visibility if intent is None else self._transfers).offer(task, intent)
        if change.timers or change.spent_timers:
            self._timers.update(change.timers, change.spent_timers)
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
