"""One holding of a shard's lease: every fenced write goes through it."""

import asyncio
from collections.abc import Awaitable, Callable

from tt_persist._api.errors import Unavailable
from tt_persist._cluster.calls import WrongOwner
from tt_persist.errors import OutcomeUnknown, OwnershipLost, StoreError, StoreUnavailable
from tt_persist.execution import TASK_ID_RANGE_BITS, Commit, ExecutionStore, Queue, ShardLease

_TASK_IDS = 1 << TASK_ID_RANGE_BITS


class Lease:
    """Ends, for good, when it is taken, when a write's outcome is unknown, or when it is spent.

    The remedy is the same for all three: take the shard again, and trust nothing from before.
    """

    def __init__(
        self, held: ShardLease, store: ExecutionStore, on_end: Callable[[str], None]
    ) -> None:
        self.held = held
        self._store = store
        self._on_end = on_end
        self._next_task_id = held.range_id << TASK_ID_RANGE_BITS
        self._end_task_id = self._next_task_id + _TASK_IDS
        self._committing: set[int] = set()
        self._first_id_in_doubt = self._end_task_id
        self._next_owner: str | None = None
        self._confirming = asyncio.Lock()
        self._reads_begun = self._last_confirming_read = self._last_failed_read = 0

    def require_held(self) -> None:
        if self._next_owner is not None:
            raise WrongOwner(self._next_owner)

    def end(self, next_owner: str, reason: str) -> None:
        if self._next_owner is None:
            self._next_owner = next_owner
            self._on_end(reason)

    def reserve_task_ids(self, count: int) -> int:
        """The first of `count` IDs, which hold back acknowledgement until `release_task_ids`."""
        if self._next_task_id + count + 1 > self._end_task_id:
            self.end(self.held.owner, "spent")
        self.require_held()
        first_id = self._next_task_id
        self._next_task_id += max(count, 1)
        self._committing.add(first_id)
        return first_id

    def release_task_ids(self, first_id: int) -> None:
        self._committing.discard(first_id)

    def last_task_id(self) -> int:
        """No task that has been committed, by this owner or an earlier one, has a higher ID."""
        return self._next_task_id - 1

    def settled_task_id(self) -> int:
        """No task up to this ID is still to be committed."""
        return min(self._next_task_id, self._first_id_in_doubt, *self._committing) - 1

    async def commit(self, commit: Commit) -> None:
        try:
            await self._fenced(self._store.commit(commit))
        except (StoreError, WrongOwner):
            raise
        except BaseException:
            # Its tasks may be stored though no queue was told, and a hand-over still acknowledges.
            self._first_id_in_doubt = self.settled_task_id() + 1
            self.end(self.held.owner, "unknown_outcome")
            raise

    async def acknowledge(self, queue: Queue, through_task_id: int) -> None:
        await self._fenced(self._store.acknowledge_tasks(self.held, queue, through_task_id))

    async def confirm(self) -> None:
        """Callers share a read, but only one that began after they came."""
        self.require_held()
        wanted = self._reads_begun + 1
        async with self._confirming:
            if self._last_confirming_read >= wanted:
                return
            self.require_held()
            if self._last_failed_read >= wanted:
                raise StoreUnavailable("the lease could not be confirmed")
            self._reads_begun += 1
            try:
                await self._fenced(self._store.confirm_lease(self.held))
            except StoreError:
                self._last_failed_read = self._reads_begun
                raise
            self._last_confirming_read = self._reads_begun

    async def _fenced(self, operation: Awaitable[None]) -> None:
        try:
            await operation
        except OwnershipLost as lost:
            self.end(lost.owner, "taken")
            raise WrongOwner(lost.owner) from None
        except OutcomeUnknown as unknown:
            self.end(self.held.owner, "unknown_outcome")
            raise Unavailable(
                "The connection to the database was lost. The request may have been applied."
            ) from unknown
