"""The keeper of an engine's backlog, which hands each task to a loop, and retries it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from sortedcontainers import SortedSet

from tt_persist._runtime.background import Background
from tt_persist.errors import OwnershipLost, StoreError
from tt_persist.ownership._delivery import Delivery, Mailbox
from tt_persist.ownership._errors import WrongOwner
from tt_persist.ownership._retries import retry_seconds
from tt_persist.ownership._task_queues.keeper import BacklogKeeper, ReadAhead
from tt_persist.ownership._task_queues.lanes import Lane, Tally
from tt_persist.tasks import BacklogTask, TakenQueue, TaskStore

MAX_TASK_BYTES = 256 * 1024
MAX_OUTSTANDING_TASKS = 1000
"""How many tasks may be with the user, or wait for another attempt, before no new one is given."""
ATTEMPTS_IN_PLACE = 8
_PAGE_BYTES = 4 << 20
_CLOSING_SECONDS = 2.0


@dataclass(slots=True, eq=False)
class _Entry:
    lane: Lane["_Entry"]
    data: bytes
    stored: asyncio.Future[StoreError | None] | None = None
    task_id: int = 0
    failures: int = 0


class BacklogDeliverer(BacklogKeeper[_Entry]):
    """The owner behind an `OwnedBacklog`. A task leaves its lane when a loop asks for one."""

    def __init__(
        self, store: TaskStore, taken: TakenQueue, on_lost: Callable[[], None], shared: ReadAhead
    ) -> None:
        self.tally, self.next_owner = Tally(), ""
        self._report_loss = on_lost
        self._loop = asyncio.get_running_loop()
        self._mailbox = Mailbox[BacklogTask]()
        self._priorities: SortedSet[int] = SortedSet()
        """The priorities at which a stored task waits."""
        self._waiting_loops = self._in_mailbox = self._outstanding = 0
        self._confirming: asyncio.Task[None] | None = None
        self._task_bytes = MAX_TASK_BYTES
        """About the size of the largest recent task. The store limits a page only by count."""
        self.used_at = self._loop.time()
        super().__init__(store, taken, Background(), shared)
        self.wake()

    @property
    def has_open_delivery(self) -> bool:
        return self._mailbox.has_open_delivery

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
            self._mailbox.close(next_owner)
            self.close()

    async def wait_closed(self) -> None:
        """Wait for the last acknowledgement, and for whatever else was under way."""
        await self._jobs.stop(_CLOSING_SECONDS)

    def confirm_if_awaited(self) -> None:
        """Check the lease for the loops that wait: they write nothing, and so would never learn."""
        if self._waiting_loops and (self._confirming is None or self._confirming.done()):
            self._confirming = self._jobs.start(self.confirm_lease())

    async def next_delivery(self) -> Delivery[BacklogTask]:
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
            self._jobs.start(self._attempt(entry))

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

    def _lane(self, number: int) -> Lane[_Entry]:
        return Lane(number, self.tally)

    def _encode(self, entry: _Entry) -> bytes:
        self._note_size(entry.data)
        return entry.data

    def _decode(self, lane: Lane[_Entry], row: BacklogTask) -> _Entry:
        self._note_size(row.data)
        return _Entry(lane, row.data)

    def _note_size(self, data: bytes) -> None:
        self._task_bytes = max(len(data), self._task_bytes * 7 // 8, 1)

    def _page_tasks(self, lane: Lane[_Entry]) -> int:
        return min(super()._page_tasks(lane), max(_PAGE_BYTES // self._task_bytes, 1))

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
