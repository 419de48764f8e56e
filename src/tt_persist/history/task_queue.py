"""A shard's transfer or visibility queue.

Commits hand their tasks over in memory. The table is read only for a gap: the tasks of earlier
owners, and those that came while memory was full.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context
from dataclasses import dataclass
from typing import NamedTuple

from google.protobuf.message import Message
from prometheus_client import Gauge, Histogram

from tt_persist.execution import TASK_ID_RANGE_BITS, Queue, QueueTask
from tt_persist.history.background import Background, is_passing, retry_seconds
from tt_persist.history.environment import Environment
from tt_persist.history.lease import Lease
from tt_persist.metrics import LATENCY_BUCKETS_SECONDS, REGISTRY

_HELD_TASKS = 5000
_PAGE_TASKS = 500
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
    """The task's data, if it has not left memory."""
    since: float
    attempts: int = 0


class Pace(NamedTuple):
    batch_size: int
    concurrency: int
    gather_seconds: float = 0.0
    """A busy queue waits this long for a batch to fill, and a quiet one a tenth of it."""


class _Gap(NamedTuple):
    after_id: int
    through_id: int


class TaskQueue:
    def __init__(
        self,
        queue: Queue,
        lease: Lease,
        env: Environment,
        process: Callable[[Sequence[Item]], Awaitable[None]],
        pace: Pace,
    ) -> None:
        self._queue, self._lease, self._env = queue, lease, env
        self._process, self._pace = process, pace
        self._name = queue.name.lower()
        self._loop = asyncio.get_running_loop()
        self._work = Background()
        self._unfinished: dict[int, Item] = {}
        self._ready: deque[Item] = deque()
        self._running = 0
        self._gap: _Gap | None = _Gap(0, (lease.held.range_id << TASK_ID_RANGE_BITS) - 1)
        self._gap_being_read: _Gap | None = None
        self._highest_done_id = self._acknowledged_id = 0
        self._acknowledging = False
        self._began_at = self._loop.time()
        self._last_batch_at = float("-inf")
        self._held_reported = 0
        self._closed = False

    def skip_through(self, task_id: int) -> None:
        """Before `start`: these tasks are known to be done, though they may still be stored."""
        if self._gap is not None and task_id <= self._gap.through_id:
            self._gap = self._gap._replace(after_id=task_id)
            self._highest_done_id = task_id

    def start(self) -> None:
        self._pump()
        if self._highest_done_id and self._env.background:
            self._plan_acknowledgement()

    def offer(self, task: QueueTask, intent: Message | None) -> None:
        """The task has been committed."""
        if task.task_id in self._unfinished:
            return
        # Behind a gap, new tasks wait their turn in the table.
        if self._gap is not None or len(self._unfinished) >= _HELD_TASKS:
            self._widen_gap(_Gap(task.task_id - 1, task.task_id))
        else:
            self._hold(task, intent)
        self._pump()

    async def step(self) -> int:
        """Without background work: try each waiting task once."""
        if self._gap is not None:
            self._gap_being_read, self._gap = self._gap, None
            await self._read_gap()
        batches = []
        while self._ready:
            batches.append(self._take_batch())
        await asyncio.gather(*map(self._attempt, batches))
        await self.acknowledge()
        return sum(map(len, batches))

    def close(self) -> None:
        self._closed = True
        self._work.cancel()
        self._env.clock.set_busy(self, False)
        self._report_held(0)

    async def join(self) -> None:
        await self._work.join()

    def finished_level(self) -> int:
        """No task up to this ID is unfinished, unread or still committing."""
        blockers = [gap.after_id + 1 for gap in (self._gap, self._gap_being_read) if gap]
        blockers += [min(self._unfinished)] if self._unfinished else []
        level = min(self._lease.settled_task_id(), self._highest_done_id)
        return min([level, *(task_id - 1 for task_id in blockers)])

    async def acknowledge(self) -> None:
        level = self.finished_level()
        if level > self._acknowledged_id:
            await self._lease.acknowledge(self._queue, level)
            self._acknowledged_id = level

    def _hold(self, task: QueueTask, intent: Message | None) -> None:
        item = self._unfinished[task.task_id] = Item(task, intent, self._loop.time())
        self._ready.append(item)

    def _widen_gap(self, gap: _Gap) -> None:
        if self._gap is not None:
            gap = _Gap(min(gap.after_id, self._gap.after_id), max(gap[1], self._gap.through_id))
        self._gap = gap

    def _pump(self) -> None:
        if self._closed:
            return
        self._env.clock.set_busy(self, bool(self._unfinished or self._gap or self._gap_being_read))
        if not self._env.background:
            return
        while self._ready and self._running < self._pace.concurrency:
            self._running += 1
            self._work.start(self._run(None if self._pace.gather_seconds else self._take_batch()))
        has_room = len(self._unfinished) <= _HELD_TASKS - _PAGE_TASKS
        if self._gap is not None and self._gap_being_read is None and has_room:
            self._gap_being_read, self._gap = self._gap, None
            self._work.start(self._read_gap())

    def _take_batch(self) -> list[Item]:
        return [self._ready.popleft() for _ in range(min(len(self._ready), self._pace.batch_size))]

    async def _run(self, batch: list[Item] | None) -> None:
        if batch is None:
            await self._gather()
            batch = self._take_batch()
        await self._attempt(batch)
        self._running -= 1
        self._pump()
        self._plan_acknowledgement()

    def _plan_acknowledgement(self) -> None:
        if not self._acknowledging and not self._closed:
            self._acknowledging = True
            self._work.start(self._acknowledge_later())

    async def _gather(self) -> None:
        wait_seconds = self._pace.gather_seconds
        if len(self._ready) < self._pace.batch_size:
            is_busy = self._loop.time() - self._last_batch_at < wait_seconds / 2
            await asyncio.sleep(wait_seconds if is_busy else wait_seconds / 10)
        self._last_batch_at = self._loop.time()

    async def _attempt(self, batch: list[Item]) -> None:
        try:
            await self._process(batch)
        except Exception as error:
            if len(batch) > 1 and not is_passing(error):
                # One task may be at fault, and must not keep the others from being done.
                await self._attempt(batch[: len(batch) // 2])
                await self._attempt(batch[len(batch) // 2 :])
                return
            batch[0].attempts += 1
            wait_seconds = retry_seconds(f"a {self._name} task", error, batch[0].attempts)
            if self._env.background:
                self._loop.call_later(wait_seconds, self._retry, batch, context=Context())
            else:
                self._retry(batch)
            return
        for item in batch:
            task_id = item.task.task_id
            del self._unfinished[task_id]
            if task_id > self._highest_done_id:
                self._highest_done_id = task_id
            if task_id % _LAG_SAMPLE == 0:
                QUEUE_LAG.labels(self._name).observe(self._loop.time() - item.since)

    def _retry(self, batch: list[Item]) -> None:
        self._ready.extend(batch)
        self._pump()

    async def _read_gap(self) -> None:
        gap, attempt = self._gap_being_read, 0
        assert gap is not None
        while True:
            try:
                page = await self._env.executions.read_tasks(
                    self._lease.held.shard_id, self._queue, gap.after_id, _PAGE_TASKS
                )
                break
            except Exception as error:
                attempt += 1
                await asyncio.sleep(retry_seconds(f"reading {self._name} tasks", error, attempt))
        for task in page:
            if task.task_id <= gap.through_id and task.task_id not in self._unfinished:
                self._hold(task, None)
        if len(page) == _PAGE_TASKS and page[-1].task_id < gap.through_id:
            self._widen_gap(_Gap(page[-1].task_id, gap.through_id))
        self._gap_being_read = None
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
