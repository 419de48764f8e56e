"""A task queue's backlog as an engine uses it: bytes go in, and come out as deliveries."""

from collections.abc import AsyncIterator, Callable

from tt_persist.errors import InvalidRequest, OwnershipLost
from tt_persist.ownership._delivery import Delivery
from tt_persist.ownership._errors import WrongOwner
from tt_persist.ownership._task_queues.deliverer import MAX_TASK_BYTES, BacklogDeliverer
from tt_persist.tasks import BacklogTask, TaskQueueKey

MAX_PRIORITY = 255
"""It is low enough for a reader that has no lease, such as a snapshot, to try each priority."""


class OwnedBacklog:
    """The stored tasks and the settings of a task queue, for as long as this host owns it.

    Each task is delivered at least once. Tasks may be finished in any order: a row is removed only
    when it and every row before it at its priority are finished.
    """

    def __init__(self, deliverer: BacklogDeliverer) -> None:
        self._deliverer = deliverer

    @property
    def key(self) -> TaskQueueKey:
        """The task queue's name in the store."""
        return self._deliverer.lease.key

    @property
    def count(self) -> int:
        """About how many tasks are stored and unfinished."""
        return self._deliverer.tally.stored

    @property
    def settings(self) -> bytes:
        """The bytes that are stored with the queue. A new queue's are empty."""
        return self._deliverer.stored_settings

    async def append(self, data: bytes, *, priority: int = 0) -> None:
        """Store a task of up to 256 KiB, and return once it is durable. Priority 0 goes first.

        Calls that arrive together share one write. After `OutcomeUnknown` or a cancellation the
        task may be stored; after any other error it is not.
        """
        # One bad task would have the store refuse all that share its write.
        if type(data) is not bytes:
            raise InvalidRequest(f"a task's data must be bytes, not {type(data).__name__}")
        if len(data) > MAX_TASK_BYTES:
            raise InvalidRequest(f"a task is at most {MAX_TASK_BYTES:,} bytes, not {len(data):,}")
        if type(priority) is not int or not 0 <= priority <= MAX_PRIORITY:
            raise InvalidRequest(f"a priority is an int from 0 to {MAX_PRIORITY}: {priority!r}")
        await self._deliverer.append(priority, data)

    def tasks(self) -> AsyncIterator[Delivery[BacklogTask]]:
        """Deliver the tasks by priority and then in order of arrival, until the lease ends.

        Several loops may read at once, and each task goes to one of them. A task that keeps failing
        is moved to the back of its priority, under a new ID.
        """
        return _Deliveries(self)

    async def change_settings(self, change: Callable[[bytes], bytes]) -> None:
        """Replace the settings with what `change` makes of them. Changes are made one at a time."""
        self._deliverer.check_open()
        try:
            await self._deliverer.replace_settings(change)
        except OwnershipLost:
            raise WrongOwner(self._deliverer.next_owner) from None


class _Deliveries(AsyncIterator[Delivery[BacklogTask]]):
    """An iterator over a backlog, which keeps it from being released as idle."""

    def __init__(self, backlog: OwnedBacklog) -> None:
        self._backlog = backlog

    async def __anext__(self) -> Delivery[BacklogTask]:
        return await self._backlog._deliverer.next_delivery()
