"""The fence as an owner sees it: every write to a shard goes through its `Lease`."""

import asyncio
import math
from collections.abc import Callable, Collection, Mapping
from types import MappingProxyType

from tt_persist.errors import OutcomeUnknown, OwnershipLost, StoreError, StoreUnavailable
from tt_persist.execution import TASK_ID_RANGE_BITS, Commit, ExecutionStore, Queue, ShardLease
from tt_persist.ownership._errors import WrongOwner

_TASK_IDS = 1 << TASK_ID_RANGE_BITS
_NOTHING: Mapping[int, object] = MappingProxyType({})

OnCommit = Callable[["Lease", Commit, Mapping[int, object], Collection[int]], None]
"""What follows each commit that is known to be stored. It gets the arguments of `Lease.commit`."""


class Lease:
    """One holding of a shard's range ID, which also gives out that range's task IDs.

    It ends for good when another host takes the shard, when a write's outcome is unknown, or when
    its task IDs run out. Each has one remedy: take the shard again, and trust nothing from before.
    """

    def __init__(
        self,
        held: ShardLease,
        store: ExecutionStore,
        on_commit: OnCommit,
        on_end: Callable[["Lease", str], None],
    ) -> None:
        self.held, self._store, self._on_commit, self._on_end = held, store, on_commit, on_end
        self.is_held = True
        self.is_first = held.range_id == 1
        """Whether the shard has had no owner before, and so has no tasks or timers."""
        self.first_id = self._next_task_id = held.range_id << TASK_ID_RANGE_BITS
        self._end_task_id = self._next_task_id + _TASK_IDS
        self._committing: set[int] = set()
        self._first_id_in_doubt = self._end_task_id
        self.next_owner = ""
        self.confirmed_at = -math.inf
        """A time on the event loop's clock after which the store has said that this is held."""
        self._confirming = asyncio.Lock()
        self._reads_begun = self._last_confirming_read = self._last_failed_read = 0

    def require_held(self) -> None:
        if not self.is_held:
            raise WrongOwner(self.next_owner)

    def end(self, next_owner: str, reason: str) -> None:
        if self.is_held:
            self.is_held, self.next_owner = False, next_owner
            self._on_end(self, reason)

    def reserve_task_ids(self, count: int) -> int:
        """Return the first of `count` new IDs. No queue acknowledges past it until its release."""
        if self._next_task_id + count + 1 > self._end_task_id:
            self.end(self.held.owner, "spent")
        if not self.is_held:
            raise WrongOwner(self.next_owner)
        first_id = self._next_task_id
        self._next_task_id += max(count, 1)
        self._committing.add(first_id)
        return first_id

    def release_task_ids(self, first_id: int) -> None:
        self._committing.discard(first_id)

    def last_task_id(self) -> int:
        """Return an ID that no committed task exceeds, whichever owner wrote it."""
        return self._next_task_id - 1

    def settled_task_id(self) -> int:
        """Return the highest ID up to which no task is still to be committed."""
        return min(self._next_task_id, self._first_id_in_doubt, *self._committing) - 1

    async def commit(
        self,
        commit: Commit,
        parsed: Mapping[int, object] = _NOTHING,
        housekeeping: Collection[int] = (),
    ) -> None:
        """Store a commit whose IDs are reserved, and hand its tasks and timers to the queues.

        `parsed` has the data of tasks in parsed form, by ID, for their processor. `housekeeping`
        has the IDs of the timers for whose sake no clock should skip time.
        """
        try:
            await self._store.commit(commit)
            self._on_commit(self, commit, parsed, housekeeping)
        except OwnershipLost as lost:
            raise self._end_as_taken(lost) from lost
        except BaseException as error:
            if _leaves_doubt(error):
                self._end_in_doubt()
            raise

    async def acknowledge(self, queue: Queue, through_task_id: int) -> None:
        try:
            await self._store.acknowledge_tasks(self.held, queue, through_task_id)
        except OwnershipLost as lost:
            raise self._end_as_taken(lost) from lost
        except OutcomeUnknown:
            self._end_in_doubt()
            raise

    async def confirm(self) -> None:
        """Check with the store that the lease is still held, or raise `WrongOwner`.

        Concurrent callers share a read, but only one that began after they called.
        """
        self.require_held()
        wanted = self._reads_begun + 1
        async with self._confirming:
            if self._last_confirming_read >= wanted:
                return
            self.require_held()
            if self._last_failed_read >= wanted:
                raise StoreUnavailable("the lease could not be confirmed")
            self._reads_begun += 1
            began_at = asyncio.get_running_loop().time()
            try:
                await self._store.confirm_lease(self.held)
            except OwnershipLost as lost:
                raise self._end_as_taken(lost) from lost
            except StoreError:
                self._last_failed_read = self._reads_begun
                raise
            self._last_confirming_read, self.confirmed_at = self._reads_begun, began_at

    def _end_as_taken(self, lost: OwnershipLost) -> WrongOwner:
        self.end(lost.owner, "taken")
        return WrongOwner(lost.owner)

    def _end_in_doubt(self) -> None:
        # Tasks may be stored though no queue was told, and a hand-over still acknowledges.
        self._first_id_in_doubt = self.settled_task_id() + 1
        self.end(self.held.owner, "unknown_outcome")


def _leaves_doubt(error: BaseException) -> bool:
    """Say whether a commit that ended so, by a cancellation for instance, may have been stored."""
    return isinstance(error, OutcomeUnknown) or not isinstance(error, StoreError)
