"""A shard's transfer or visibility queue.

Commits hand their tasks over in memory. The table is read only for the tasks of earlier owners,
and for those that found memory full.

One workflow must not hold up the others. So workflows take turns, and tasks that have failed share
one turn and have memory of their own.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextvars import Context
from dataclasses import dataclass, field
from typing import NamedTuple

from google.protobuf.message import Message
from prometheus_client import Gauge, Histogram

from tt_persist._api.limits import KIB, MIB
from tt_persist._kinds.base.engine import HistoryDependencies
from tt_persist._roles.history.lease import Lease
from tt_persist._roles.history.ready_tasks import Line, ReadyTasks
from tt_persist._roles.history.retries import BACKOFF, TaskFailures, is_transient, retry_seconds
from tt_persist._roles.history.task_ids import TaskIds
from tt_persist._runtime.background import Background
from tt_persist.execution import TASK_ID_RANGE_BITS, Queue, QueueTask
from tt_persist.metrics import LATENCY_BUCKETS_SECONDS, REGISTRY

_HELD_TASKS = 5000
_HELD_BYTES = 4 * MIB
_PAGE_TASKS = 500
_PAGE_BYTES = MIB
_SMALL_TASK_BYTES = 4 * KIB
_IDS_PER_TASK = 8
"""Tasks, timers and events share one series of IDs, so a queue has about one in so many."""
_ATTEMPTS_WHEN_READ_AGAIN = 9
"""The table keeps no count. This one gives the longest wait, and a warning at the next failure."""
_RETRIES = "retries"
_FAILURES_PER_PAUSE = 16
_PAUSE_SECONDS = 0.01
"""Tasks that fail wait for no commit, so a flood of them would never leave the event loop idle.
SQLite's thread would then hardly get the GIL, and every other workflow's commits would crawl."""
_SOONEST_ACKNOWLEDGE_SECONDS = 0.03
_LATEST_ACKNOWLEDGE_SECONDS = 1.0
_UNACKNOWLEDGED_SHARE = 0.2
"""Of the lease's age. However often a shard changes hands, little of its work is repeated."""

QUEUE_LAG = Histogram(
    "tt_persist_queue_lag_seconds",
    "From when a History task was due until it was done; sampled for all but timers.",
    ["queue"],
    buckets=LATENCY_BUCKETS_SECONDS,
    registry=REGISTRY,
)
_LAG_SAMPLE = 16
_HELD = Gauge(
    "tt_persist_queue_tasks", "Unfinished History tasks in memory.", ["queue"], registry=REGISTRY
)


@dataclass(slots=True)
class Item:
    task: QueueTask
    intent: Message | None
    """The task's data, if it is small and has not left memory."""
    since: float
    attempts: int = 0


class Pace(NamedTuple):
    batch_size: int
    concurrency: int
    gather_seconds: float = 0.0
    """A busy queue waits this long for a batch to fill, and a quiet one a tenth of it."""


@dataclass(slots=True)
class _Pool:
    """Either the fresh tasks or the failed ones: how much is held, and which are only stored."""

    count: int = 0
    size_bytes: int = 0
    unread: TaskIds = field(default_factory=TaskIds)
    being_read: TaskIds | None = None

    def enter(self, item: Item) -> None:
        self.count += 1
        self.size_bytes += len(item.task.data)

    def leave(self, item: Item) -> None:
        self.count -= 1
        self.size_bytes -= len(item.task.data)

    def has_room(self, task_count: int) -> bool:
        return self.count + task_count <= _HELD_TASKS and self.size_bytes <= _HELD_BYTES


class TaskQueue:
    def __init__(
        self,
        queue: Queue,
        lease: Lease,
        deps: HistoryDependencies,
        process: Callable[[Sequence[Item]], Awaitable[None]],
        pace: Pace,
    ) -> None:
        self._queue, self._lease, self._deps = queue, lease, deps
        self._process, self._pace = process, pace
        self._name = queue.name.lower()
        self._loop = asyncio.get_running_loop()
        self._work = Background()
        self._unfinished: dict[int, Item] = {}
        self._ready = ReadyTasks[Item]()
        self._running = self._failures_since_pause = 0
        self._is_paused = False
        self._fresh, self._failed = _Pool(), _Pool()
        self._resting = TaskIds()
        """Failed tasks that are only stored, and not yet due to be read again."""
        self._failures = TaskFailures(f"a {self._name} task")
        self._highest_done_id = self._acknowledged_id = 0
        self._acknowledging = False
        self._began_at = self._loop.time()
        self._last_batch_at = float("-inf")
        self._held_reported = 0
        self._closed = False

    def start(self, finished_id: int) -> None:
        """Tasks up to `finished_id` are known to be done, though they may still be stored."""
        last_inherited_id = (self._lease.held.range_id << TASK_ID_RANGE_BITS) - 1
        if finished_id <= last_inherited_id:
            self._highest_done_id = finished_id
        self._fresh.unread.add(self._highest_done_id + 1, last_inherited_id)
        self._pump()
        if self._highest_done_id and self._deps.background:
            self._plan_acknowledgement()

    def offer(self, task: QueueTask, intent: Message | None) -> None:
        """The task has been committed."""
        if task.task_id in self._unfinished:
            return
        fresh, is_small = self._fresh, len(task.data) <= _SMALL_TASK_BYTES
        # Behind unread tasks a new one waits in the table, unless its workflow has few under way.
        if (not fresh.unread and fresh.has_room(1)) or (
            (is_small or fresh.size_bytes <= _HELD_BYTES)
            and self._ready.is_short(self._line_of(task), self._pace.concurrency)
        ):
            self._hold(Item(task, intent if is_small else None, self._loop.time()))
        else:
            fresh.unread.add(task.task_id, task.task_id)
        self._pump()

    async def step(self) -> int:
        """Without background work: try each waiting task once."""
        self._end_rest()
        for pool in (self._fresh, self._failed):
            if pool.unread:
                await self._read(pool, _begin_reading(pool))
        batches = list(self._ready.drain(self._pace.batch_size))
        await asyncio.gather(*map(self._attempt, batches))
        await self.acknowledge()
        return sum(map(len, batches))

    def close(self) -> None:
        self._closed = True
        self._work.cancel()
        self._deps.clock.set_busy(self, False)
        self._report_held(0)

    async def join(self) -> None:
        await self._work.join()

    def finished_level(self) -> int:
        """No task up to this ID is unfinished, unread or still committing."""
        level = min(self._lease.settled_task_id(), self._highest_done_id)
        return min([level, *(task_id - 1 for task_id in self._first_unfinished_ids())])

    def has_unfinished(self, through_task_id: int) -> bool:
        """Whether a committed task up to this ID may be unfinished."""
        return any(task_id <= through_task_id for task_id in self._first_unfinished_ids())

    async def acknowledge(self) -> None:
        level = self.finished_level()
        if level > self._acknowledged_id:
            await self._lease.acknowledge(self._queue, level)
            self._acknowledged_id = level

    def _first_unfinished_ids(self) -> list[int]:
        """The lowest ID in each place where tasks wait."""
        first_ids = [ids.first for ids in self._only_stored() if ids]
        return [*first_ids, min(self._unfinished)] if self._unfinished else first_ids

    def _only_stored(self) -> tuple[TaskIds | None, ...]:
        fresh, failed = self._fresh, self._failed
        return fresh.unread, fresh.being_read, failed.unread, failed.being_read, self._resting

    def _line_of(self, task: QueueTask) -> Hashable:
        """A batch comes from one line, so a queue that batches keeps all workflows together."""
        return task.key if self._pace.batch_size == 1 and self._deps.background else None

    def _pool_of(self, item: Item) -> _Pool:
        return self._failed if item.attempts else self._fresh

    def _hold(self, item: Item) -> None:
        self._unfinished[item.task.task_id] = item
        self._pool_of(item).enter(item)
        self._ready.add(_RETRIES if item.attempts else self._line_of(item.task), item)

    def _pump(self) -> None:
        if self._closed:
            return
        self._deps.clock.set_busy(self, bool(self._unfinished) or any(self._only_stored()))
        if not self._deps.background:
            return
        self._start_ready()
        # A page of failed tasks may overfill its pool. Others then make way, as they next fail.
        for pool, wanted_room in ((self._fresh, _PAGE_TASKS), (self._failed, 0)):
            if pool.unread and pool.being_read is None and pool.has_room(wanted_room):
                self._work.start(self._read(pool, _begin_reading(pool)))

    def _start_ready(self) -> None:
        if self._is_paused:
            return
        pace = self._pace
        while self._running < pace.concurrency and (turn := self._ready.take(pace.batch_size)):
            self._running += 1
            self._work.start(self._run(*turn))

    async def _run(self, line: Line[Item], batch: list[Item]) -> None:
        self._ready.note_begun(line)
        if line.waiting:
            self._start_ready()
        if self._pace.gather_seconds:
            await self._gather(line, batch)
        await self._attempt(batch)
        self._running -= 1
        self._ready.note_ended(line)
        self._pump()
        self._plan_acknowledgement()

    def _plan_acknowledgement(self) -> None:
        if not self._acknowledging and not self._closed:
            self._acknowledging = True
            self._work.start(self._acknowledge_later())

    async def _gather(self, line: Line[Item], batch: list[Item]) -> None:
        wait_seconds, batch_size = self._pace.gather_seconds, self._pace.batch_size
        if len(batch) + len(line.waiting) < batch_size:
            is_busy = self._loop.time() - self._last_batch_at < wait_seconds / 2
            await asyncio.sleep(wait_seconds if is_busy else wait_seconds / 10)
        batch += line.take(batch_size - len(batch))
        self._last_batch_at = self._loop.time()

    async def _attempt(self, batch: list[Item]) -> None:
        try:
            await self._process(batch)
        except Exception as error:
            if len(batch) > 1 and not is_transient(error):
                # One task may be at fault, and must not keep the others from being done.
                await self._attempt(batch[: len(batch) // 2])
                await self._attempt(batch[len(batch) // 2 :])
            else:
                self._put_off(batch, error)
            return
        for item in batch:
            task_id = item.task.task_id
            del self._unfinished[task_id]
            self._pool_of(item).leave(item)
            if task_id > self._highest_done_id:
                self._highest_done_id = task_id
            if task_id % _LAG_SAMPLE == 0:
                QUEUE_LAG.labels(self._name).observe(self._loop.time() - item.since)

    def _put_off(self, batch: list[Item], error: Exception) -> None:
        wait_seconds = self._failures.retry_seconds(batch[0].task, error, batch[0].attempts + 1)
        kept = []
        for item in batch:
            self._pool_of(item).leave(item)
            item.attempts += 1
            if self._failed.has_room(1):
                self._failed.enter(item)
                kept.append(item)
            else:
                self._leave_in_table(item.task.task_id)
        if not self._deps.background:
            self._retry(kept)
            return
        if kept:
            self._loop.call_later(wait_seconds, self._retry, kept, context=Context())
        self._failures_since_pause += 1
        if self._failures_since_pause >= _FAILURES_PER_PAUSE and not self._is_paused:
            self._is_paused = True
            self._loop.call_later(_PAUSE_SECONDS, self._end_pause, context=Context())

    def _end_pause(self) -> None:
        self._is_paused, self._failures_since_pause = False, 0
        self._pump()

    def _retry(self, batch: list[Item]) -> None:
        for item in batch:
            self._ready.add(_RETRIES, item)
        self._pump()

    def _leave_in_table(self, task_id: int) -> None:
        if not self._resting and self._deps.background:
            self._loop.call_later(BACKOFF.max_seconds, self._end_rest, context=Context())
        self._resting.add(task_id, task_id)
        del self._unfinished[task_id]

    def _end_rest(self) -> None:
        self._failed.unread.add_all(self._resting)
        self._resting = TaskIds()
        self._pump()

    async def _read(self, pool: _Pool, wanted: TaskIds) -> None:
        limit, attempt = min(wanted.count(), _PAGE_TASKS), 0
        while True:
            try:
                page = await self._deps.executions.read_tasks(
                    self._lease.held.shard_id, self._queue, wanted.first - 1, limit, _PAGE_BYTES
                )
                break
            except Exception as error:
                attempt += 1
                await asyncio.sleep(retry_seconds(f"reading {self._name} tasks", error, attempt))
        attempts = _ATTEMPTS_WHEN_READ_AGAIN if pool is self._failed else 0
        for task in page:
            if task.task_id in wanted and task.task_id not in self._unfinished:
                self._hold(Item(task, None, self._loop.time(), attempts))
        if len(page) == limit or sum(len(task.data) for task in page) >= _PAGE_BYTES:
            pool.unread.add_all(wanted, above=page[-1].task_id)
        pool.being_read = None
        self._pump()

    async def _acknowledge_later(self) -> None:
        while self._acknowledged_id < self._highest_done_id or self._unfinished:
            share_seconds = _UNACKNOWLEDGED_SHARE * (self._loop.time() - self._began_at)
            await asyncio.sleep(
                min(_SOONEST_ACKNOWLEDGE_SECONDS + share_seconds, _LATEST_ACKNOWLEDGE_SECONDS)
            )
            self._report_held(len(self._unfinished))
            try:
                await self.acknowledge()
            except Exception as error:
                retry_seconds(f"acknowledging {self._name} tasks", error, 1)
        self._report_held(0)
        self._acknowledging = False

    def _report_held(self, count: int) -> None:
        _HELD.labels(self._name).inc(count - self._held_reported)
        self._held_reported = count


def _begin_reading(pool: _Pool) -> TaskIds:
    """IDs that are added from now on are left for a later read, since this one may miss them."""
    pool.being_read = pool.unread.take_first(_PAGE_TASKS * _IDS_PER_TASK)
    return pool.being_read
