"""A loaded shard: its lease, and the commit that the cache and the waiting calls follow."""

from collections.abc import Sequence
from typing import Any

from tt_persist._api.errors import Unavailable
from tt_persist._kinds.base.engine import HistoryDependencies
from tt_persist._kinds.base.run import Run
from tt_persist._kinds.base.spec import KindSpec
from tt_persist._roles.history.cache import RunCache, Slot
from tt_persist._roles.history.change import Change
from tt_persist._roles.history.watchers import Watchers
from tt_persist._runtime.clock import SkippingClock
from tt_persist.errors import OutcomeUnknown
from tt_persist.execution import TimerKey, WorkflowKey
from tt_persist.ownership._lease import Lease
from tt_persist.ownership._shard_queues.immediate_queue import ImmediateQueue


class LoadedShard:
    """A shard that this host serves, from taking its lease until that lease ends."""

    def __init__(
        self, lease: Lease, deps: HistoryDependencies, cache: RunCache, listings: ImmediateQueue
    ) -> None:
        self.shard_id = lease.held.shard_id
        self.lease, self.deps, self.cache, self._listings = lease, deps, cache, listings
        self.watchers = Watchers()
        self._skipping_clock = deps.clock if isinstance(deps.clock, SkippingClock) else None

    def last_task_id(self) -> int:
        return self.lease.last_task_id()

    def has_visibility_backlog(self, through_task_id: int) -> bool:
        return self._listings.has_unfinished(self.shard_id, through_task_id)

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
            commit = change.as_commit(self.lease.held, consumes)
            housekeeping = () if self._skipping_clock is None else change.housekeeping_timers()
            await self.lease.commit(commit, change.intents, housekeeping)
            self._release(slot, change)
        except OutcomeUnknown as error:
            slot.forget()
            raise Unavailable(
                "The connection to the database was lost. The request may have been applied."
            ) from error
        except BaseException:
            slot.forget()
            raise
        finally:
            self.lease.release_task_ids(first_id)

    def _release(self, slot: Slot, change: Change) -> None:
        """Tell the cache and the waiting calls of a change that has committed."""
        if change.pointer is not None:
            slot.knows_current, slot.current_run_id = True, change.pointer.run_id
        for run, write in change.runs:
            is_new = not run.version
            run.settle(write)
            if self._skipping_clock is not None:
                work = (False, 0) if write is None else (run.is_busy, run.running_activities)
                self._skipping_clock.note_run(run.run_id, *work)
            # A run that has no history is watched for any change.
            if write is None or write.events or write.next_event_id == 1:
                self.watchers.wake(run.run_id, has_closed=write is None or not write.is_open)
            if write is None:
                slot.drop(run)
                if slot.current_run_id == run.run_id:
                    slot.current_run_id = None
            elif is_new:
                slot.keep(run)
        if slot.waiters:
            slot.notify()
