"""A task queue's lease and stored tasks: written in batches, read in pages, removed in ranges."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Generic, TypeVar

from tt_persist._runtime.background import Background, gather_all
from tt_persist._runtime.backoff import Backoff
from tt_persist.errors import OutcomeUnknown, OwnershipLost, StoreError, StoreUnavailable
from tt_persist.ownership._task_queues.lanes import EntryT, Lane
from tt_persist.tasks import BacklogTask, TakenQueue, TaskStore

logger = logging.getLogger(__name__)

RANGE_BITS = 20
IDS_PER_RANGE = 1 << RANGE_BITS
WRITE_BATCH_TASKS = 500
PAGE_TASKS = 256
READ_AHEAD_TASKS = 20_000
"""The number of tasks in a host's memory beyond which backlogs read only what is being taken."""
ACKNOWLEDGE_AFTER_SECONDS = 1.0
_MIN_PAGE_TASKS = 4
_FULL_PAGE_LANES = 8
"""How many lanes of a backlog get whole pages. More of them share the same memory."""
_READS_AT_ONCE = 16
_BACKOFF = Backoff(first_seconds=0.05, max_seconds=2.0)

_Item = TypeVar("_Item")


@dataclass(slots=True)
class ReadAhead:
    """How many stored tasks some backlogs have in memory together."""

    tasks: int = 0


class BacklogKeeper(ABC, Generic[EntryT]):
    """The owner of a task queue. A subclass says what a task is, and takes them from the lanes.

    A write never overlaps another store call, so IDs commit in order and a read never passes a
    write that is in flight.
    """

    def __init__(
        self, store: TaskStore, taken: TakenQueue, jobs: Background, read_ahead: ReadAhead
    ) -> None:
        self.stored_settings = taken.settings
        self.lanes: dict[int, Lane[EntryT]] = {}
        """The lanes that have rows."""
        self.closed = False
        self._store, self._jobs, self._read_ahead = store, jobs, read_ahead
        self._lock = asyncio.Lock()
        self._unwritten: deque[tuple[Lane[EntryT], EntryT]] = deque()
        self._to_read: dict[Lane[EntryT], None] = {}
        self._to_acknowledge: dict[Lane[EntryT], None] = {}
        self._acknowledge_timer: asyncio.TimerHandle | None = None
        self._acknowledge_due = self._running = False
        self._adopt(taken)

    @abstractmethod
    def _lane(self, number: int) -> Lane[EntryT]:
        """Return the lane for rows that were found under this number."""

    @abstractmethod
    def _encode(self, entry: EntryT) -> bytes: ...

    @abstractmethod
    def _decode(self, lane: Lane[EntryT], row: BacklogTask) -> EntryT | None:
        """Return the row's task, or None to have the row removed."""

    @abstractmethod
    def _settle(self, entry: EntryT, error: StoreError | None) -> None:
        """Tell whoever appended a task that it is stored, or why it may not be."""

    @abstractmethod
    def _on_change(self) -> None:
        """Act on whatever a store call has changed: the buffers, the counts or the settings."""

    @abstractmethod
    def _on_lost(self, lost: OwnershipLost) -> None:
        """Close the backlog, which another owner has taken."""

    def _on_lane_change(self, lane: Lane[EntryT]) -> None:
        """Take note of a lane whose buffer has grown, or whose rows have come or gone."""

    def _on_retaken(self) -> None:
        """Take note of a new lease."""

    def write(self, lane: Lane[EntryT], entry: EntryT) -> None:
        """Store a task with those that arrive with it, and then settle it."""
        self.lanes[lane.number] = lane
        lane.note_unwritten(1)
        self._unwritten.append((lane, entry))
        self._on_lane_change(lane)
        self.wake()

    def read_on(self, lane: Lane[EntryT]) -> None:
        """Read another page of a lane, if its buffer is running low."""
        if lane.has_unread and len(lane.buffer) <= self._page_tasks(lane) // 2:
            self._to_read[lane] = None
            self.wake()

    def release(self, lane: Lane[EntryT], task_id: int) -> None:
        """Let a task's row go, once every row before it may go too."""
        lane.note_finished(task_id)
        self._to_acknowledge[lane] = None
        if self.closed:
            return
        self._read_ahead.tasks -= 1
        if self._acknowledge_timer is None:
            self._acknowledge_timer = asyncio.get_running_loop().call_later(
                ACKNOWLEDGE_AFTER_SECONDS, self._acknowledge_soon
            )

    def wake(self) -> None:
        if not self._running and self._has_work():
            self._running = True
            self._jobs.start(self._run())

    async def read_ahead(self) -> None:
        """Return once the head of each lane is in memory."""
        if any(not lane.buffer for lane in self._to_read):
            async with self._leased():
                for _ in range(0, len(self._to_read), _READS_AT_ONCE):
                    await self._read()

    async def confirm_lease(self) -> None:
        # A lost lease closes the backlog, and after any other failure a later check will do.
        with suppress(StoreError):
            async with self._leased():
                await self._store.confirm_lease(self.lease)

    async def replace_settings(self, change: Callable[[bytes], bytes]) -> None:
        async with self._leased():
            changed = change(self.stored_settings)
            await self._store.save_settings(self.lease, changed)
            self.stored_settings = changed

    def close(self) -> None:
        """Refuse what has not been written, and start to remove what has been finished."""
        if self.closed:
            return
        self.closed = True
        if self._acknowledge_timer is not None:
            self._acknowledge_timer.cancel()
        self._read_ahead.tasks -= sum(len(lane.unfinished) for lane in self.lanes.values())
        self._refuse_unwritten(self._given_up())
        if self.lanes:
            self._jobs.start(self._acknowledge_last())

    def _adopt(self, taken: TakenQueue) -> None:
        self.lease, self.stored_settings = taken.lease, taken.settings
        self._lease_in_doubt = False
        self._used_ids = 0
        for number, count in taken.backlog.items():
            if number not in self.lanes:
                self.lanes[number] = self._lane(number)
            lane = self.lanes[number]
            lane.note_unread(count > 0, count - len(lane.unfinished) - lane.finished_count)
            if len(lane.buffer) <= self._page_tasks(lane) // 2:
                self._to_read[lane] = None
            self._on_lane_change(lane)

    def _given_up(self) -> OwnershipLost:
        return OwnershipLost(f"task queue {self.lease.key.name!r}", "")

    async def _retake(self) -> None:
        if self.closed:
            raise self._given_up()
        self._lease_in_doubt = True
        self._adopt(await self._store.take_queue(self.lease.key, self.lease.owner))
        self._on_retaken()

    @asynccontextmanager
    async def _leased(self) -> AsyncIterator[None]:
        async with self._lock:
            try:
                if self._lease_in_doubt:
                    await self._retake()
                yield
            except (OutcomeUnknown, asyncio.CancelledError):
                # Only a new lease makes sure that the write does not commit later.
                self._lease_in_doubt = True
                raise
            except OwnershipLost as lost:
                if not self.closed:
                    extra = {"task_queue": self.lease.key.name, "owner": lost.owner}
                    logger.info("Lost the lease of a task queue", extra=extra)
                    self._on_lost(lost)
                raise
            finally:
                self._on_change()
                self.wake()

    def _has_work(self) -> bool:
        return not self.closed and bool(
            self._unwritten or self._to_read or self._acknowledge_due or self._lease_in_doubt
        )

    async def _run(self) -> None:
        failures = 0
        try:
            while self._has_work():
                try:
                    async with self._leased():
                        await self._write()
                        await self._read()
                        if self._acknowledge_due:
                            await self._acknowledge()
                    failures = 0
                except OwnershipLost:
                    return
                except Exception as error:
                    extra = {"task_queue": self.lease.key.name, "error": str(error)}
                    is_bug = not isinstance(error, StoreError)
                    logger.warning("The task store failed", extra=extra, exc_info=is_bug)
                    self._refuse_unwritten(StoreUnavailable(f"the task store failed: {error}"))
                    self._on_change()
                    failures += 1
                    await asyncio.sleep(_BACKOFF.seconds_after(failures))
        finally:
            self._running = False

    async def _write(self) -> None:
        if not self._unwritten:
            return
        if self._used_ids + self._batch_size() > IDS_PER_RANGE:
            await self._retake()
        if not (batch := [self._unwritten.popleft() for _ in range(self._batch_size())]):
            return
        first_id = (self.lease.range_id << RANGE_BITS) + self._used_ids
        self._used_ids += len(batch)
        try:
            rows = [
                BacklogTask(lane.number, task_id, self._encode(entry))
                for task_id, (lane, entry) in enumerate(batch, first_id)
            ]
            await self._store.append(self.lease, rows)
        except StoreError as error:
            self._end_writes(batch, error)
            raise
        except BaseException as error:
            self._lease_in_doubt = True
            self._end_writes(batch, OutcomeUnknown(f"the write was interrupted: {error!r}"))
            raise
        for task_id, (lane, entry) in enumerate(batch, first_id):
            self._note_written(lane, entry, task_id)
        self._end_writes(batch, None)

    def _batch_size(self) -> int:
        return min(len(self._unwritten), WRITE_BATCH_TASKS, IDS_PER_RANGE)

    def _note_written(self, lane: Lane[EntryT], entry: EntryT, task_id: int) -> None:
        """Put a task that was just stored into the buffer, or leave it to be read in its turn."""
        entry.task_id = task_id
        if not lane.has_unread and len(lane.buffer) < 2 * self._page_tasks(lane):
            self._buffer(lane, entry, task_id)
        else:
            lane.note_unread(True, lane.unread_count + 1)

    def _end_writes(
        self, batch: Iterable[tuple[Lane[EntryT], EntryT]], error: StoreError | None
    ) -> None:
        for lane, entry in batch:
            lane.note_unwritten(-1)
            self._settle(entry, error)
            self._note_change(lane)

    def _refuse_unwritten(self, error: StoreError) -> None:
        batch, self._unwritten = self._unwritten, deque()
        self._end_writes(batch, error)

    async def _read(self) -> None:
        await _for_each(list(islice(self._to_read, _READS_AT_ONCE)), self._read_page)

    async def _read_page(self, lane: Lane[EntryT]) -> None:
        limit = self._page_tasks(lane)
        rows = await self._store.read(self.lease.key, lane.number, lane.read_level, limit)
        del self._to_read[lane]
        lane.note_unread(len(rows) == limit, lane.unread_count - len(rows))
        for row in rows:
            entry = self._decode(lane, row)
            self._buffer(lane, entry, row.task_id)
            if entry is None:
                self.release(lane, row.task_id)
        self.read_on(lane)
        self._note_change(lane)

    def _buffer(self, lane: Lane[EntryT], entry: EntryT | None, task_id: int) -> None:
        lane.note_read(task_id)
        self._read_ahead.tasks += not self.closed
        if entry is not None:
            entry.task_id = task_id
            lane.buffer.append(entry)

    def _page_tasks(self, lane: Lane[EntryT]) -> int:
        has_room = self._read_ahead.tasks < READ_AHEAD_TASKS
        share = PAGE_TASKS * _FULL_PAGE_LANES // max(len(self.lanes), 1) if has_room else 0
        # Finished tasks are removed every second, so their count is about a second's work.
        return min(PAGE_TASKS, max(_MIN_PAGE_TASKS, share, lane.finished_count))

    def _acknowledge_soon(self) -> None:
        self._acknowledge_timer = None
        self._acknowledge_due = True
        self.wake()

    async def _acknowledge(self) -> None:
        await _for_each(list(self._to_acknowledge), self._acknowledge_lane)
        # Another acknowledgement may have fallen due while this one was under way.
        self._acknowledge_due = bool(self._to_acknowledge) and self._acknowledge_timer is None

    async def _acknowledge_lane(self, lane: Lane[EntryT]) -> None:
        level, count = lane.finished_level(), lane.finished_count
        if level > lane.acknowledged_level:
            await self._store.acknowledge(self.lease, lane.number, level)
            lane.acknowledged_level = level
            lane.finished_count -= count
        if lane.finished_level() <= level:
            del self._to_acknowledge[lane]
            self._note_change(lane)

    async def _acknowledge_last(self) -> None:
        # If this fails, the next owner hands the tasks out again.
        with suppress(StoreError):
            async with self._leased():
                await self._acknowledge()

    def _note_change(self, lane: Lane[EntryT]) -> None:
        if not lane.has_rows():
            self.lanes.pop(lane.number, None)
        self._on_lane_change(lane)


async def _for_each(items: list[_Item], call: Callable[[_Item], Awaitable[None]]) -> None:
    """Make the calls together. A single one, which is usual, is spared an asyncio task."""
    if len(items) == 1:
        await call(items[0])
    elif items:
        await gather_all(map(call, items))
