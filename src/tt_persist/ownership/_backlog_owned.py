"""A task queue's backlog as an engine uses it: bytes go in, and come out as deliveries."""

import asyncio
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Self

from sortedcontainers import SortedSet

from tt_persist._runtime.background import Background
from tt_persist.errors import InvalidRequest, OwnershipLost, StoreError
from tt_persist.ownership._backlog import BacklogKeeper, ReadAhead
from tt_persist.ownership._backlog_lanes import Lane, Tally
from tt_persist.ownership._delivery import Delivery, Mailbox
from tt_persist.ownership._errors import WrongOwner
from tt_persist.ownership._retries import retry_seconds
from tt_persist.tasks import BacklogTask, TakenQueue, TaskQueueKey, TaskStore

MAX_TASK_BYTES = 256 * 1024
MAX_PRIORITY = 32_767
MAX_OUTSTANDING_TASKS = 1000
"""How many tasks may be with the user, or wait for another attempt, before no new one is given."""
ATTEMPTS_IN_PLACE = 8
CONFIRM_EVERY_SECONDS = 5.0
_CLOSING_SECONDS = 2.0


class OwnedBacklog:
    """The stored tasks and the settings of a task queue, for as long as this host owns it.

    Each task is delivered at least once. Tasks may be finished in any order: a row is removed only
    when it and every row before it at its priority are finished.
    """

    def __init__(self, keeper: "_Keeper") -> None:
        self._keeper = keeper

    @property
    def key(self) -> TaskQueueKey:
        """The task queue's name in the store."""
        return self._keeper.lease.key

    @property
    def count(self) -> int:
        """About how many tasks are stored and unfinished."""
        return self._keeper.tally.stored

    @property
    def settings(self) -> bytes:
        """The bytes that are stored with the queue. A new queue's are empty."""
        return self._keeper.stored_settings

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
            raise InvalidRequest(f"a priority is an int from 0 to {MAX_PRIORITY:,}: {priority!r}")
        await self._keeper.append(priority, data)

    def tasks(self) -> AsyncIterator[Delivery[BacklogTask]]:
        """Deliver the tasks by priority and then in order of arrival, until the lease ends.

        Several loops may read at once, and each task goes to one of them. A task that keeps failing
        is moved to the back of its priority, under a new ID.
        """
        return self._keeper

    async def change_settings(self, change: Callable[[bytes], bytes]) -> None:
        """Replace the settings with what `change` makes of them. Changes are made one at a time."""
        self._keeper.check_open()
        try:
            await self._keeper.replace_settings(change)
        except OwnershipLost:
            raise WrongOwner(self._keeper.next_owner) from None

    def _close(self, next_owner: str) -> None:
        self._keeper.hand_over(next_owner)

    async def _closed(self) -> None:
        """Wait for the last acknowledgement, and for whatever else was under way."""
        await self._keeper.jobs.stop(_CLOSING_SECONDS)


async def take_backlog(
    store: TaskStore,
    key: TaskQueueKey,
    address: str,
    on_lost: Callable[[], None],
    read_ahead: ReadAhead | None = None,
) -> OwnedBacklog:
    """Take a task queue's lease. `on_lost` is called if another host is found to have taken it."""
    taken = await store.take_queue(key, address)
    return OwnedBacklog(_Keeper(store, taken, on_lost, read_ahead or ReadAhead()))


@dataclass(slots=True, eq=False)
class _Entry:
    lane: Lane["_Entry"]
    data: bytes
    stored: asyncio.Future[StoreError | None] | None = None
    task_id: int = 0
    failures: int = 0


class _Keeper(BacklogKeeper[_Entry]):
    """The owner behind an `OwnedBacklog`. A task leaves its lane when a loop asks for one."""

    def __init__(
        self, store: TaskStore, taken: TakenQueue, on_lost: Callable[[], None], shared: ReadAhead
    ) -> None:
        self.jobs, self.tally, self.next_owner = Background(), Tally(), ""
        self._report_loss = on_lost
        self._loop = asyncio.get_running_loop()
        self._mailbox = Mailbox[BacklogTask]()
        self._priorities: SortedSet[int] = SortedSet()
        """The priorities at which a stored task waits."""
        self._waiting_loops = self._in_mailbox = self._outstanding = 0
        self._confirm_timer = self._loop.call_later(CONFIRM_EVERY_SECONDS, self._confirm)
        super().__init__(store, taken, self.jobs, shared)
        self.wake()

    def check_open(self) -> None:
        if self.closed:
            raise WrongOwner(self.next_owner)

    async def append(self, priority: int, data: bytes) -> None:
        self.check_open()
        lane, stored = self.lanes.get(priority) or self._lane(priority), self._loop.create_future()
        self.write(lane, _Entry(lane, data, stored))
        if isinstance(error := await stored, OwnershipLost):
            raise WrongOwner(self.next_owner)
        if error is not None:
            raise error

    def hand_over(self, next_owner: str) -> None:
        if not self.closed:
            self.next_owner = next_owner
            self._confirm_timer.cancel()
            self._mailbox.close(next_owner)
            self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Delivery[BacklogTask]:
        self._waiting_loops += 1
        try:
            self._hand_out()
            delivery = await anext(self._mailbox)
        finally:
            self._waiting_loops -= 1
        self._in_mailbox -= 1
        return delivery

    def _hand_out(self) -> None:
        while not self.closed and self._priorities and self._in_mailbox < self._waiting_loops:
            if (lane := self._next_lane()) is None:
                return
            entry = lane.buffer.popleft()
            self._on_lane_change(lane)
            self.read_on(lane)
            self._in_mailbox += 1
            self._outstanding += not entry.failures
            self.jobs.start(self._attempt(entry))

    def _next_lane(self) -> Lane[_Entry] | None:
        lanes = (self.lanes[priority] for priority in self._priorities)
        if self._outstanding < MAX_OUTSTANDING_TASKS:
            return lane if (lane := next(lanes)).buffer else None
        return next((lane for lane in lanes if lane.buffer and lane.buffer[0].failures), None)

    async def _attempt(self, entry: _Entry) -> None:
        lane = entry.lane
        try:
            await self._mailbox.deliver(BacklogTask(lane.number, entry.task_id, entry.data))
        except Exception as error:
            if self.closed:
                return
            entry.failures += 1
            what = f"a task of the queue {self.lease.key.name!r}"
            seconds = retry_seconds(what, error, entry.failures)
            if entry.failures < ATTEMPTS_IN_PLACE or not await self._store_anew(entry):
                self._loop.call_later(seconds, self._put_back, entry)
                return
        self._outstanding -= 1
        self.release(lane, entry.task_id)
        self._hand_out()

    async def _store_anew(self, entry: _Entry) -> bool:
        """Append a copy of a failing task, so that its row stops holding back others' removal."""
        try:
            await self.append(entry.lane.number, entry.data)
        except (StoreError, WrongOwner):
            return False
        return True

    def _put_back(self, entry: _Entry) -> None:
        entry.lane.buffer.appendleft(entry)
        self._on_lane_change(entry.lane)
        self._hand_out()

    def _confirm(self) -> None:
        # A loop that waits writes nothing, so it would never learn that another host has the queue.
        if self._waiting_loops:
            self.jobs.start(self.confirm_lease())
        self._confirm_timer = self._loop.call_later(CONFIRM_EVERY_SECONDS, self._confirm)

    def _lane(self, number: int) -> Lane[_Entry]:
        return Lane(number, self.tally)

    def _encode(self, entry: _Entry) -> bytes:
        return entry.data

    def _decode(self, lane: Lane[_Entry], row: BacklogTask) -> _Entry:
        return _Entry(lane, row.data)

    def _settle(self, entry: _Entry, error: StoreError | None) -> None:
        if entry.stored is not None and not entry.stored.done():
            entry.stored.set_result(error)

    def _on_lane_change(self, lane: Lane[_Entry]) -> None:
        if lane.buffer or lane.has_unread:
            self._priorities.add(lane.number)
        else:
            self._priorities.discard(lane.number)

    def _on_change(self) -> None:
        self._hand_out()

    def _on_lost(self, lost: OwnershipLost) -> None:
        self._report_loss()
        self.hand_over(lost.owner)
