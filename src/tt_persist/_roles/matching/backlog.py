"""A partition's lease and stored tasks: written in batches, read in pages, removed in ranges."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from google.protobuf.message import DecodeError

from tt_persist._cluster.matching_pb2 import QueuedTask, QueueSettings
from tt_persist._roles.matching import metrics
from tt_persist._roles.matching.dependencies import MatchingDependencies
from tt_persist._roles.matching.lanes import Lane, Lanes, Outcome, Task
from tt_persist._runtime.backoff import Backoff
from tt_persist.errors import OutcomeUnknown, OwnershipLost, StoreError
from tt_persist.tasks import BacklogTask, TakenQueue, TaskQueueLease

logger = logging.getLogger(__name__)

PAGE_TASKS = 256
READ_AHEAD_TASKS = 20_000
"""With this many in memory on a host, a backlog reads only as far ahead as its workers take."""
_SMALLEST_PAGE_TASKS = 4
WRITE_BATCH_TASKS = 500
RANGE_BITS = 20
IDS_PER_RANGE = 1 << RANGE_BITS
ACKNOWLEDGE_AFTER_SECONDS = 1.0
_BACKOFF = Backoff(first_seconds=0.05, max_seconds=2.0)
_REMEMBERED_REQUEST_IDS = 1000


class Backlog:
    """One store call at a time, so IDs commit in order and a read never passes one in flight."""

    lease: TaskQueueLease
    settings: QueueSettings

    def __init__(
        self,
        deps: MatchingDependencies,
        taken: TakenQueue,
        lanes: Lanes,
        on_change: Callable[[], None],
        on_lost: Callable[[], None],
    ) -> None:
        self._deps = deps
        self._lanes = lanes
        self._on_change = on_change
        self._on_lost = on_lost
        self._lock = asyncio.Lock()
        self._unwritten: deque[Task] = deque()
        self._request_ids: dict[int, str] = {}
        self._gauge = metrics.BY_TYPE[taken.lease.key.task_type].backlog
        self._reported_count = self._reported_read_ahead = 0
        self._acknowledge_timer: asyncio.TimerHandle | None = None
        self._acknowledge_due = False
        self._running = False
        self._closed = False
        self._adopt(taken)

    def append(self, task: Task) -> None:
        """Store the task, then answer its adder."""
        task.lane.unwritten_count += 1
        self._unwritten.append(task)
        self.wake()

    def finish(self, task: Task) -> None:
        del task.lane.unfinished[task.task_id]
        task.lane.finished_count += 1
        if self._acknowledge_timer is None and not self._closed:
            self._acknowledge_timer = asyncio.get_running_loop().call_later(
                ACKNOWLEDGE_AFTER_SECONDS, self._acknowledge_soon
            )

    def wake(self) -> None:
        if not self._running and self._has_work():
            self._running = True
            self._deps.jobs.start(self._run())

    async def read_ahead(self) -> None:
        """Return once the head of each lane is in memory."""
        if any(lane.has_unread and not lane.buffer for lane in self._lanes.by_urgency):
            async with self._leased():
                await self._read()

    async def confirm_lease(self) -> None:
        async with self._leased():
            await self._deps.tasks.confirm_lease(self.lease)

    async def change_settings(self, change: Callable[[QueueSettings], None]) -> None:
        async with self._leased():
            changed = QueueSettings()
            changed.CopyFrom(self.settings)
            change(changed)
            await self._deps.tasks.save_settings(self.lease, changed.SerializeToString())
            self.settings = changed

    def close(self) -> None:
        self._closed = True
        if self._acknowledge_timer is not None:
            self._acknowledge_timer.cancel()
        self._refuse_unwritten(Outcome.UNLOADED)
        self._report()
        if any(lane.finished_count for lane in self._lanes.by_urgency):
            self._deps.jobs.start(self._acknowledge_last())

    def _adopt(self, taken: TakenQueue) -> None:
        self.lease = taken.lease
        self.settings = QueueSettings.FromString(taken.settings)
        self._lease_in_doubt = False
        self._spent_ids = 0
        for priority, count in taken.backlog.items():
            lane = self._lanes[priority]
            lane.has_unread = count > 0
            lane.unread_count = max(0, count - len(lane.unfinished) - lane.finished_count)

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
            or any(map(self._wants_page, self._lanes.by_urgency))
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
                            # Another may have fallen due while this one was under way.
                            self._acknowledge_due = self._has_removable()
                    failures = 0
                except OwnershipLost:
                    return
                except Exception as error:
                    logger.warning(
                        "The task store failed",
                        extra={"task_queue": self.lease.key.name, "error": str(error)},
                        exc_info=not isinstance(error, StoreError),
                    )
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
            if self._spent_ids + count > IDS_PER_RANGE:
                await self._retake()
            first_id = (self.lease.range_id << RANGE_BITS) + self._spent_ids
            self._spent_ids += count
            rows = [
                BacklogTask(task.lane.priority, task_id, task.queued.SerializeToString())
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
        lane = task.lane
        if not lane.has_unread and len(lane.buffer) < 2 * self._page_tasks(lane):
            _buffer(task, task_id)
            return
        lane.has_unread = True
        lane.unread_count += 1
        if task.request_id and len(self._request_ids) < _REMEMBERED_REQUEST_IDS:
            self._request_ids[task_id] = task.request_id

    async def _read(self) -> None:
        key = self.lease.key
        for lane in filter(self._wants_page, self._lanes.by_urgency):
            limit = self._page_tasks(lane)
            rows = await self._deps.tasks.read(key, lane.priority, lane.read_level, limit)
            lane.has_unread = len(rows) == limit
            lane.unread_count = max(0, lane.unread_count - len(rows)) if lane.has_unread else 0
            for row in rows:
                try:
                    task = Task(QueuedTask.FromString(row.data), lane)
                except DecodeError:
                    extra = {"task_queue": key.name, "task_id": row.task_id}
                    logger.error("Skipping a stored task that cannot be decoded", extra=extra)
                    lane.read_level = row.task_id
                    lane.finished_count += 1
                    continue
                task.request_id = self._request_ids.pop(row.task_id, "")
                _buffer(task, row.task_id)

    def _acknowledge_soon(self) -> None:
        self._acknowledge_timer = None
        self._acknowledge_due = True
        self.wake()

    async def _acknowledge(self) -> None:
        for lane in self._lanes.by_urgency:
            level, count = lane.finished_level(), lane.finished_count
            if count and level > lane.acknowledged_level:
                await self._deps.tasks.acknowledge(self.lease, lane.priority, level)
                lane.acknowledged_level = level
                lane.finished_count -= count

    def _has_removable(self) -> bool:
        return self._acknowledge_timer is None and any(
            lane.finished_count and lane.finished_level() > lane.acknowledged_level
            for lane in self._lanes.by_urgency
        )

    async def _acknowledge_last(self) -> None:
        # If this fails, the next owner offers the tasks again and History finds them stale.
        with suppress(StoreError):
            async with self._leased():
                await self._acknowledge()

    def _refuse_unwritten(self, outcome: Outcome) -> None:
        while self._unwritten:
            _settle(self._unwritten.popleft(), outcome)

    def _report(self) -> None:
        count = 0 if self._closed else sum(lane.stored_count() for lane in self._lanes.by_urgency)
        self._gauge.inc(count - self._reported_count)
        self._reported_count = count
        held = 0 if self._closed else sum(len(lane.unfinished) for lane in self._lanes.by_urgency)
        self._deps.read_ahead_tasks += held - self._reported_read_ahead
        self._reported_read_ahead = held

    def _page_tasks(self, lane: Lane) -> int:
        if self._deps.read_ahead_tasks < READ_AHEAD_TASKS:
            return PAGE_TASKS
        # Finished tasks are removed every second, so their count is about a second's work.
        return min(PAGE_TASKS, max(_SMALLEST_PAGE_TASKS, lane.finished_count))

    def _wants_page(self, lane: Lane) -> bool:
        return lane.has_unread and len(lane.buffer) <= self._page_tasks(lane) // 2


def _settle(task: Task, outcome: Outcome) -> None:
    task.lane.unwritten_count -= 1
    task.answer(outcome)
    if outcome is Outcome.FAILED and task.request_id:
        # History may have started it, and would then turn away the adder's next try.
        task.lane.again.append(task)


def _buffer(task: Task, task_id: int) -> None:
    lane = task.lane
    task.task_id = lane.read_level = task_id
    lane.unfinished[task_id] = None
    lane.buffer.append(task)
