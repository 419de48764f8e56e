"""A partition's lease and stored tasks: written in batches, read in pages, removed in ranges."""

import asyncio
import copy
import logging
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from google.protobuf.message import DecodeError

from tt_persist._cluster.matching_pb2 import QueuedTask, QueueSettings
from tt_persist._roles.matching import metrics
from tt_persist._roles.matching.dependencies import MatchingDependencies
from tt_persist._roles.matching.subqueues import Outcome, Subqueue, Subqueues, Task
from tt_persist._runtime.backoff import Backoff
from tt_persist.errors import OutcomeUnknown, OwnershipLost, StoreError
from tt_persist.tasks import BacklogTask, TakenQueue, TaskQueueLease

logger = logging.getLogger(__name__)

PAGE_TASKS = 256
READ_AHEAD_TASKS = 20_000
"""The number of tasks in a host's memory beyond which backlogs read only what workers take."""
_MIN_PAGE_TASKS = 4
WRITE_BATCH_TASKS = 500
RANGE_BITS = 20
IDS_PER_RANGE = 1 << RANGE_BITS
ACKNOWLEDGE_AFTER_SECONDS = 1.0
_BACKOFF = Backoff(first_seconds=0.05, max_seconds=2.0)
_REMEMBERED_REQUEST_IDS = 1000


class Backlog:
    """The stored tasks of one partition.

    It makes one store call at a time, so IDs commit in order and a read never passes a write that
    is in flight.
    """

    lease: TaskQueueLease
    settings: QueueSettings

    def __init__(
        self,
        deps: MatchingDependencies,
        taken: TakenQueue,
        subqueues: Subqueues,
        on_change: Callable[[], None],
        on_lost: Callable[[], None],
    ) -> None:
        self._deps = deps
        self._subqueues = subqueues
        self._on_change = on_change
        self._on_lost = on_lost
        self._lock = asyncio.Lock()
        self._unwritten: deque[Task] = deque()
        self._request_ids: dict[int, str] = {}
        self._gauge = metrics.BY_TYPE[taken.lease.key.task_type].backlog
        self._reported_count = self._reported_read_ahead = 0
        self._acknowledge_timer: asyncio.TimerHandle | None = None
        self._acknowledge_due = self._running = self._closed = False
        self._adopt(taken)

    def append(self, task: Task) -> None:
        """Store the task, then answer its adder."""
        task.subqueue.unwritten_count += 1
        self._unwritten.append(task)
        self.wake()

    def finish(self, task: Task) -> None:
        del task.subqueue.unfinished[task.task_id]
        task.subqueue.finished_count += 1
        if self._acknowledge_timer is None and not self._closed:
            self._acknowledge_timer = asyncio.get_running_loop().call_later(
                ACKNOWLEDGE_AFTER_SECONDS, self._acknowledge_soon
            )

    def wake(self) -> None:
        if not self._running and self._has_work():
            self._running = True
            self._deps.jobs.start(self._run())

    async def read_ahead(self) -> None:
        """Return once the head of each subqueue is in memory."""
        if any(each.has_unread and not each.buffer for each in self._subqueues.by_urgency):
            async with self._leased():
                await self._read()

    async def confirm_lease(self) -> None:
        # A lost lease unloads the partition, and after any other failure a later check will do.
        with suppress(StoreError):
            async with self._leased():
                await self._deps.tasks.confirm_lease(self.lease)

    async def change_settings(self, change: Callable[[QueueSettings], None]) -> None:
        async with self._leased():
            changed = copy.deepcopy(self.settings)
            change(changed)
            await self._deps.tasks.save_settings(self.lease, changed.SerializeToString())
            self.settings = changed

    def close(self) -> None:
        self._closed = True
        if self._acknowledge_timer is not None:
            self._acknowledge_timer.cancel()
        self._refuse_unwritten(Outcome.UNLOADED)
        self._report()
        if any(subqueue.finished_count for subqueue in self._subqueues.by_urgency):
            self._deps.jobs.start(self._acknowledge_last())

    def _adopt(self, taken: TakenQueue) -> None:
        self.lease = taken.lease
        self.settings = QueueSettings.FromString(taken.settings)
        self._lease_in_doubt = False
        self._used_ids = 0
        for priority, count in taken.backlog.items():
            subqueue = self._subqueues[priority]
            subqueue.has_unread = count > 0
            read_count = len(subqueue.unfinished) + subqueue.finished_count
            subqueue.unread_count = max(0, count - read_count)

    async def _retake(self) -> None:
        if self._closed:
            raise OwnershipLost(f"task queue {self.lease.key.name!r}", "")
        self._lease_in_doubt = True
        self._adopt(await self._deps.tasks.take_queue(self.lease.key, self._deps.address))
        metrics.LEASES_RETAKEN.inc()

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
                if not self._closed:
                    metrics.LEASES_LOST.inc()
                    extra = {"task_queue": self.lease.key.name, "owner": lost.owner}
                    logger.info("Lost the lease of a task queue", extra=extra)
                    self._on_lost()
                raise
            finally:
                self._report()
                self._on_change()
                self.wake()

    def _has_work(self) -> bool:
        return not self._closed and bool(
            self._unwritten
            or self._acknowledge_due
            or self._lease_in_doubt
            or any(map(self._wants_page, self._subqueues.by_urgency))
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
                    self._refuse_unwritten(Outcome.FAILED)
                    self._on_change()
                    failures += 1
                    await asyncio.sleep(_BACKOFF.seconds_after(failures))
        finally:
            self._running = False

    async def _write(self) -> None:
        count = min(len(self._unwritten), WRITE_BATCH_TASKS, IDS_PER_RANGE)
        if not count:
            return
        batch = [self._unwritten.popleft() for _ in range(count)]
        outcome = Outcome.FAILED
        try:
            if self._used_ids + count > IDS_PER_RANGE:
                await self._retake()
            first_id = (self.lease.range_id << RANGE_BITS) + self._used_ids
            self._used_ids += count
            rows = [
                BacklogTask(task.subqueue.priority, task_id, task.queued.SerializeToString())
                for task_id, task in enumerate(batch, first_id)
            ]
            await self._deps.tasks.append(self.lease, rows)
            outcome = Outcome.TAKEN
            for task_id, task in enumerate(batch, first_id):
                self._note_written(task, task_id)
        except OwnershipLost:
            outcome = Outcome.UNLOADED
            raise
        finally:
            for task in batch:
                _settle(task, outcome)

    def _note_written(self, task: Task, task_id: int) -> None:
        subqueue = task.subqueue
        if not subqueue.has_unread and len(subqueue.buffer) < 2 * self._page_tasks(subqueue):
            _buffer(task, task_id)
            return
        subqueue.has_unread = True
        subqueue.unread_count += 1
        if task.request_id and len(self._request_ids) < _REMEMBERED_REQUEST_IDS:
            self._request_ids[task_id] = task.request_id

    async def _read(self) -> None:
        key = self.lease.key
        for subqueue in filter(self._wants_page, self._subqueues.by_urgency):
            limit = self._page_tasks(subqueue)
            rows = await self._deps.tasks.read(key, subqueue.priority, subqueue.read_level, limit)
            subqueue.has_unread = len(rows) == limit
            left = subqueue.unread_count - len(rows)
            subqueue.unread_count = max(0, left) if subqueue.has_unread else 0
            for row in rows:
                try:
                    task = Task(QueuedTask.FromString(row.data), subqueue)
                except DecodeError:
                    extra = {"task_queue": key.name, "task_id": row.task_id}
                    logger.error("Skipping a stored task that cannot be decoded", extra=extra)
                    subqueue.read_level = row.task_id
                    subqueue.finished_count += 1
                    continue
                task.request_id = self._request_ids.pop(row.task_id, "")
                _buffer(task, row.task_id)

    def _acknowledge_soon(self) -> None:
        self._acknowledge_timer = None
        self._acknowledge_due = True
        self.wake()

    async def _acknowledge(self) -> None:
        for subqueue in filter(_has_removable, self._subqueues.by_urgency):
            level, count = subqueue.finished_level(), subqueue.finished_count
            await self._deps.tasks.acknowledge(self.lease, subqueue.priority, level)
            subqueue.acknowledged_level = level
            subqueue.finished_count -= count
        # Another acknowledgement may have fallen due while this one was under way.
        has_more = any(map(_has_removable, self._subqueues.by_urgency))
        self._acknowledge_due = has_more and self._acknowledge_timer is None

    async def _acknowledge_last(self) -> None:
        # If this fails, the next owner offers the tasks again and History finds them stale.
        with suppress(StoreError):
            async with self._leased():
                await self._acknowledge()

    def _refuse_unwritten(self, outcome: Outcome) -> None:
        while self._unwritten:
            _settle(self._unwritten.popleft(), outcome)

    def _report(self) -> None:
        """Bring this backlog's share of the gauge, and of the host's read-ahead, up to date."""
        subqueues = [] if self._closed else self._subqueues.by_urgency
        count = sum(subqueue.stored_count() for subqueue in subqueues)
        read_ahead = sum(len(subqueue.unfinished) for subqueue in subqueues)
        self._gauge.inc(count - self._reported_count)
        self._deps.read_ahead_tasks += read_ahead - self._reported_read_ahead
        self._reported_count, self._reported_read_ahead = count, read_ahead

    def _page_tasks(self, subqueue: Subqueue) -> int:
        if self._deps.read_ahead_tasks < READ_AHEAD_TASKS:
            return PAGE_TASKS
        # Finished tasks are removed every second, so their count is about a second's work.
        return min(PAGE_TASKS, max(_MIN_PAGE_TASKS, subqueue.finished_count))

    def _wants_page(self, subqueue: Subqueue) -> bool:
        return subqueue.has_unread and len(subqueue.buffer) <= self._page_tasks(subqueue) // 2


def _has_removable(subqueue: Subqueue) -> bool:
    return subqueue.finished_count > 0 and subqueue.finished_level() > subqueue.acknowledged_level


def _settle(task: Task, outcome: Outcome) -> None:
    task.subqueue.unwritten_count -= 1
    task.answer(outcome)
    if outcome is Outcome.FAILED and task.request_id:
        # History may have started it, and would then turn away the adder's next try.
        task.subqueue.requeued.append(task)


def _buffer(task: Task, task_id: int) -> None:
    subqueue = task.subqueue
    task.task_id = subqueue.read_level = task_id
    subqueue.unfinished[task_id] = None
    subqueue.buffer.append(task)
