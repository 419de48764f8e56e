"""A shard's transfer queue or visibility queue, whose tasks are due as soon as they commit.

A commit hands its tasks over in memory. The table is read only for the tasks of earlier owners,
and for those that found memory full.

One workflow must not hold up the others. So workflows are served round-robin, and all the tasks
that have failed count as one workflow, with a bound on memory of their own.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from google.protobuf.message import Message
from prometheus_client import Gauge, Histogram

from tt_persist._api.limits import KIB, MIB
from tt_persist._kinds.base.engine import HistoryDependencies
from tt_persist._roles.history import retries
from tt_persist._roles.history.lease import Lease
from tt_persist._roles.history.ready_tasks import Flow, ReadyTasks
from tt_persist._roles.history.task_ids import TaskIds
from tt_persist._runtime.background import Background
from tt_persist.execution import TASK_ID_RANGE_BITS, Queue, QueueTask
from tt_persist.metrics import LATENCY_BUCKETS_SECONDS, REGISTRY

_MAX_HELD_TASKS = 5000
_MAX_HELD_BYTES = 4 * MIB
_PAGE_TASKS = 500
_PAGE_BYTES = MIB
_SMALL_TASK_BYTES = 4 * KIB
_IDS_PER_TASK = 8
"""The usual gap between the IDs of a queue's tasks. Timers and events draw on the same series."""
# The table keeps no count. This one gives the maximum backoff, and a warning at the next failure.
_ATTEMPTS_WHEN_READ_AGAIN = 9
_RETRIES = "retries"
"""The key of the flow that all failed tasks share."""
# Tasks that fail wait for no commit, so without pauses a flood of them would never leave the event
# loop idle. SQLite's thread would hardly get the GIL, and other workflows' commits would crawl.
_FAILURES_PER_PAUSE = 16
_PAUSE_SECONDS = 0.01
_MIN_ACKNOWLEDGE_SECONDS = 0.03
_MAX_ACKNOWLEDGE_SECONDS = 1.0
_UNACKNOWLEDGED_SHARE = 0.2
"""The wait before acknowledging, as a share of the lease's age, so that a move repeats little."""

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
    """A task that is held in memory."""

    task: QueueTask
    intent: Message | None
    """The task's data in parsed form, if it is small and came straight from its commit."""
    since: float
    attempts: int = 0


class Batching(NamedTuple):
    """How many tasks a queue processes in one call, and how many calls it makes at once."""

    batch_size: int
    concurrency: int
    gather_seconds: float = 0.0
    """How long a busy queue waits for a batch to fill. A quiet one waits a tenth as long."""


@dataclass(slots=True)
class _Pool:
    """The fresh tasks, or the failed ones: how much is in memory, and which are only stored."""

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

    def can_hold(self, task_count: int) -> bool:
        return self.count + task_count <= _MAX_HELD_TASKS and self.size_bytes <= _MAX_HELD_BYTES


class ImmediateQueue:
    """The processor of one queue. It retries each task until it is done, then acknowledges it."""

    def __init__(
        self,
        queue: Queue,
        lease: Lease,
        deps: HistoryDependencies,
        process: Callable[[Sequence[Item]], Awaitable[None]],
        batching: Batching,
    ) -> None:
        self._queue, self._lease, self._deps = queue, lease, deps
        self._process, self._batching = process, batching
        self._name = queue.name.lower()
        self._loop = asyncio.get_running_loop()
        self._gate, self._work = deps.gate, Background()
        self._start = self._gate.watch(self._work.start)
        self._unfinished: dict[int, Item] = {}
        self._ready = ReadyTasks[Item]()
        self._make_ready = self._gate.guard(self._ready.add, then=self._pump)
        self._running = self._failures_since_pause = 0
        self._is_paused = False
        self._fresh, self._failed = _Pool(), _Pool()
        self._backing_off = TaskIds()
        """The failed tasks that found memory full, and are not yet due to be read back."""
        self._failures = retries.TaskFailures(f"a {self._name} task")
        self._highest_done_id = self._acknowledged_id = 0
        self._acknowledging = False
        self._began_at = self._loop.time()
        self._last_batch_at = float("-inf")
        self._held_reported = 0
        self._closed = False

    def start(self, finished_id: int) -> None:
        """Begin on the tasks of earlier owners. Those up to `finished_id` are known to be done."""
        last_inherited_id = (self._lease.held.range_id << TASK_ID_RANGE_BITS) - 1
        if finished_id <= last_inherited_id:
            self._highest_done_id = finished_id
        self._fresh.unread.add(self._highest_done_id + 1, last_inherited_id)
        self._pump()
        if self._highest_done_id:
            self._plan_acknowledgement()

    def offer(self, task: QueueTask, intent: Message | None) -> None:
        """Take on a task that has just been committed."""
        if task.task_id in self._unfinished:
            return
        fresh, is_small = self._fresh, len(task.data) <= _SMALL_TASK_BYTES
        # Behind unread tasks a new one waits in the table, unless its workflow has few under way.
        if (not fresh.unread and fresh.can_hold(1)) or (
            (is_small or fresh.size_bytes <= _MAX_HELD_BYTES)
            and self._ready.is_short(self._flow_of(task), self._batching.concurrency)
        ):
            self._hold(Item(task, intent if is_small else None, self._loop.time()))
        else:
            fresh.unread.add(task.task_id, task.task_id)
        self._pump()

    def close(self) -> None:
        self._closed = True
        self._work.cancel()
        self._deps.clock.set_busy(self, False)
        self._report_held(0)

    async def join(self) -> None:
        await self._work.join()

    def finished_level(self) -> int:
        """Return the acknowledgement level: every task up to this ID has committed and is done."""
        level = min(self._lease.settled_task_id(), self._highest_done_id)
        return min([level, *(task_id - 1 for task_id in self._first_unfinished_ids())])

    def has_unfinished(self, through_task_id: int) -> bool:
        """Say whether a committed task up to this ID may be unfinished."""
        return any(task_id <= through_task_id for task_id in self._first_unfinished_ids())

    async def acknowledge(self) -> None:
        level = self.finished_level()
        if level > self._acknowledged_id:
            await self._lease.acknowledge(self._queue, level)
            self._acknowledged_id = level

    def _first_unfinished_ids(self) -> list[int]:
        """Return the lowest ID in each place where tasks wait."""
        first_ids = [ids.first for ids in self._only_stored() if ids]
        return [*first_ids, min(self._unfinished)] if self._unfinished else first_ids

    def _only_stored(self) -> tuple[TaskIds | None, ...]:
        fresh, failed = self._fresh, self._failed
        return fresh.unread, fresh.being_read, failed.unread, failed.being_read, self._backing_off

    def _flow_of(self, task: QueueTask) -> Hashable:
        # A batch comes from one flow, so a queue that batches keeps all workflows together.
        return task.key if self._batching.batch_size == 1 else None

    def _pool_of(self, item: Item) -> _Pool:
        return self._failed if item.attempts else self._fresh

    def _hold(self, item: Item) -> None:
        self._unfinished[item.task.task_id] = item
        self._pool_of(item).enter(item)
        self._make_ready(_RETRIES if item.attempts else self._flow_of(item.task), item)

    def _pump(self) -> None:
        """Start whatever can start: ready tasks, and reads of the table."""
        if self._closed:
            return
        self._deps.clock.set_busy(self, bool(self._unfinished) or any(self._only_stored()))
        self._start_ready()
        # A page of failed tasks may overfill its pool. Others then make way, as they next fail.
        for pool, task_count in ((self._fresh, _PAGE_TASKS), (self._failed, 0)):
            if pool.unread and pool.being_read is None and pool.can_hold(task_count):
                # The IDs are chosen now: the read may miss later ones, so they need another.
                pool.being_read = pool.unread.take_first(_PAGE_TASKS * _IDS_PER_TASK)
                self._start(self._read(pool, pool.being_read))

    def _start_ready(self) -> None:
        if self._is_paused:
            return
        batch_size, concurrency, _ = self._batching
        while self._running < concurrency and (taken := self._ready.take(batch_size)):
            self._running += 1
            self._start(self._run(*taken))

    async def _run(self, flow: Flow[Item], batch: list[Item]) -> None:
        self._ready.note_begun(flow)
        if flow.waiting:
            self._start_ready()
        if self._batching.gather_seconds:
            await self._gather(flow, batch)
        await self._attempt(batch)
        self._running -= 1
        self._ready.note_ended(flow)
        self._pump()
        self._plan_acknowledgement()

    def _plan_acknowledgement(self) -> None:
        if not self._acknowledging and not self._closed:
            self._acknowledging = True
            self._start(self._acknowledge_later())

    async def _gather(self, flow: Flow[Item], batch: list[Item]) -> None:
        wait_seconds, batch_size = self._batching.gather_seconds, self._batching.batch_size
        if len(batch) + len(flow.waiting) < batch_size:
            is_busy = self._loop.time() - self._last_batch_at < wait_seconds / 2
            await self._gate.pause(wait_seconds if is_busy else wait_seconds / 10)
        batch += flow.take(batch_size - len(batch))
        self._last_batch_at = self._loop.time()

    async def _attempt(self, batch: list[Item]) -> None:
        try:
            await self._process(batch)
        except Exception as error:
            if len(batch) > 1 and not retries.is_transient(error):
                # One task may be at fault, and must not keep the others from being done.
                await self._attempt(batch[: len(batch) // 2])
                await self._attempt(batch[len(batch) // 2 :])
            else:
                self._back_off(batch, error)
            return
        for item in batch:
            task_id = item.task.task_id
            del self._unfinished[task_id]
            self._pool_of(item).leave(item)
            if task_id > self._highest_done_id:
                self._highest_done_id = task_id
            if task_id % _LAG_SAMPLE == 0:
                QUEUE_LAG.labels(self._name).observe(self._loop.time() - item.since)

    def _back_off(self, batch: list[Item], error: Exception) -> None:
        wait_seconds = self._failures.retry_seconds(batch[0].task, error, batch[0].attempts + 1)
        kept = []
        for item in batch:
            self._pool_of(item).leave(item)
            item.attempts += 1
            if self._failed.can_hold(1):
                self._failed.enter(item)
                kept.append(item)
            else:
                self._leave_in_table(item.task.task_id)
        if kept:
            self._gate.call_later(wait_seconds, partial(self._retry, kept))
        self._failures_since_pause += 1
        if self._failures_since_pause >= _FAILURES_PER_PAUSE and not self._is_paused:
            self._is_paused = True
            self._start(self._pause())

    async def _pause(self) -> None:
        await self._gate.pause(_PAUSE_SECONDS)
        self._is_paused, self._failures_since_pause = False, 0
        self._pump()

    def _retry(self, batch: list[Item]) -> None:
        self._gate.count(len(batch))
        for item in batch:
            self._ready.add(_RETRIES, item)
        self._pump()

    def _leave_in_table(self, task_id: int) -> None:
        if not self._backing_off:
            self._gate.call_later(retries.BACKOFF.max_seconds, self._end_backoff)
        self._backing_off.add(task_id, task_id)
        del self._unfinished[task_id]

    def _end_backoff(self) -> None:
        self._gate.count(1)
        self._failed.unread.add_all(self._backing_off)
        self._backing_off = TaskIds()
        self._pump()

    async def _read(self, pool: _Pool, wanted: TaskIds) -> None:
        shard_id, after_id = self._lease.held.shard_id, wanted.first - 1
        store, limit = self._deps.executions, min(wanted.count(), _PAGE_TASKS)
        read = partial(store.read_tasks, shard_id, self._queue, after_id, limit, _PAGE_BYTES)
        page = await retries.read_until_answered(f"{self._name} tasks", read, self._gate)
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
            await self._gate.sleep(
                min(_MIN_ACKNOWLEDGE_SECONDS + share_seconds, _MAX_ACKNOWLEDGE_SECONDS)
            )
            self._report_held(len(self._unfinished))
            try:
                await self.acknowledge()
            except Exception as error:
                retries.retry_seconds(f"acknowledging {self._name} tasks", error, 1)
        self._report_held(0)
        self._acknowledging = False

    def _report_held(self, count: int) -> None:
        _HELD.labels(self._name).inc(count - self._held_reported)
        self._held_reported = count
