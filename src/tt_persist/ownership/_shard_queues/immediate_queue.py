"""A host's transfer queue or visibility queue, whose tasks are due as soon as they commit.

One queue serves all of the host's shards, so its batches and its bounds do not depend on their
number. A commit hands its tasks over in memory. The table is read only for the tasks of earlier
owners, and for those that found memory full.

One workflow must not hold up the others. So workflows are served round-robin, all the tasks that
keep failing count as one workflow, and those that have failed have a bound on memory of their own.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, cast

from prometheus_client import Gauge, Histogram

from tt_persist._runtime.background import Background
from tt_persist._runtime.clock import Clock
from tt_persist._runtime.gate import Gate
from tt_persist.execution import ExecutionStore, Queue, QueueTask
from tt_persist.metrics import LATENCY_BUCKETS_SECONDS, REGISTRY
from tt_persist.ownership._lease import Lease
from tt_persist.ownership._retries import BACKOFF, RetryPolicy, TaskFailures, read_while_open
from tt_persist.ownership._shard_queues.acknowledger import Acknowledger
from tt_persist.ownership._shard_queues.ready_tasks import Flow, ReadyTasks
from tt_persist.ownership._shard_queues.shard_tasks import Item, ShardTasks, UnreadTasks
from tt_persist.ownership._shard_queues.task_ids import TaskIds

_MAX_HELD_TASKS = 20_000
_MAX_HELD_BYTES = 16 << 20
_PAGE_TASKS = 500
_PAGE_BYTES = 1 << 20
_PAGES_AT_ONCE = 4
# The first page of a shard is read even if memory is full, and together with many others.
_FIRST_PAGE_TASKS = 16
_FIRST_PAGE_BYTES = 16 << 10
_FIRST_PAGES_AT_ONCE = 128
_SMALL_TASK_BYTES = 4 << 10
_IDS_PER_TASK = 8
"""The usual gap between the IDs of a queue's tasks. Timers and events draw on the same series."""
# The table keeps no count. This one gives the maximum backoff, and a warning at the next failure.
_ATTEMPTS_WHEN_READ_AGAIN = 9
_RETRIES = "retries"
"""The key of the flow that all the tasks that keep failing share."""
_RETRIES_IN_OWN_FLOW = 4
"""After a brief fault a task must not wait behind those, which may be many and slow."""
# Tasks that fail wait for no commit, so without pauses a flood of them would never leave the event
# loop idle. SQLite's thread would hardly get the GIL, and other workflows' commits would crawl.
_FAILURES_PER_PAUSE = 16
_PAUSE_SECONDS = 0.01

QUEUE_LAG = Histogram(
    "tt_persist_queue_lag_seconds",
    "From when a shard's task was due until it was done; sampled for all but timers.",
    ["queue"],
    buckets=LATENCY_BUCKETS_SECONDS,
    registry=REGISTRY,
)
_LAG_SAMPLE = 16
_HELD = Gauge(
    "tt_persist_queue_tasks", "Shards' unfinished tasks in memory.", ["queue"], registry=REGISTRY
)


class TaskProcessor(NamedTuple):
    """What carries out a queue's tasks, with how many in a call and how many calls at once."""

    process: Callable[[Sequence[Item]], Awaitable[None]]
    batch_size: int
    concurrency: int
    gather_seconds: float = 0.0
    """How long a busy queue waits for a batch to fill. A quiet one waits a tenth as long."""
    by_shard: bool = False
    """Whether shards take turns, and not workflows, because each has a consumer of its own."""


@dataclass(slots=True)
class _Pool:
    """The fresh tasks, or the failed ones: how much is in memory, and which are only stored."""

    unread: UnreadTasks
    count: int = 0
    size_bytes: int = 0

    def can_hold(self, task_count: int) -> bool:
        return self.count + task_count <= _MAX_HELD_TASKS and self.size_bytes <= _MAX_HELD_BYTES


class ImmediateQueue:
    """The processor of one queue. It retries each task until it is done."""

    def __init__(
        self,
        queue: Queue,
        processor: TaskProcessor,
        policy: RetryPolicy,
        acknowledger: Acknowledger,
        store: ExecutionStore,
        clock: Clock,
        gate: Gate,
    ) -> None:
        self._queue, self._processor, self._policy = queue, processor, policy
        self._acknowledger, self._store, self._clock, self._gate = acknowledger, store, clock, gate
        self._name = queue.name.lower()
        self._loop, self._work = asyncio.get_running_loop(), Background()
        self._start = gate.watch(self._work.start)
        self._shards: dict[int, ShardTasks] = {}
        self._ready = ReadyTasks[Item]()
        self._make_ready = gate.guard(self._ready.add, then=self._pump)
        self._running = self._pauses = self._failures_since_pause = 0
        self._fresh = _Pool(UnreadTasks(_PAGES_AT_ONCE))
        self._failed = _Pool(UnreadTasks(_PAGES_AT_ONCE))
        self._urgent = UnreadTasks(_FIRST_PAGES_AT_ONCE)
        """The tasks of shards that have just been taken, or are starved."""
        self._backing_off: dict[ShardTasks, TaskIds] = {}
        """The failed tasks that found memory full, and are not yet due to be read back."""
        unread = (self._urgent, self._fresh.unread, self._failed.unread)
        self._waiting = (self._backing_off, *(each.waiting for each in unread))
        self._only_stored = (*self._waiting, *(each.being_read for each in unread))
        self._failures = TaskFailures(f"a {self._name} task", policy)
        self._lag, self._held = QUEUE_LAG.labels(self._name), _HELD.labels(self._name)
        self._last_batch_at = float("-inf")
        self._held_reported = 0
        self._is_busy = self._is_stopped = False

    def open(self, lease: Lease) -> None:
        """Serve a shard under a new lease, and begin on the tasks that this host has not seen."""
        shard_id = lease.held.shard_id
        shard = self._shards.get(shard_id)
        # A database that has lost writes gives out the same range IDs, and task IDs, again.
        if shard is None or lease.held.range_id <= shard.lease.held.range_id:
            self._forget(shard_id)
            shard = self._shards[shard_id] = ShardTasks(self._queue, lease, self._only_stored)
            self._acknowledger.note_new_shard()
            first_unseen_id = 1
        else:
            first_unseen_id = shard.lease.settled_task_id() + 1
            shard.lease = lease
            self._unpark(shard)
        if not lease.is_first and first_unseen_id < lease.first_id:
            self._ids_in(self._urgent.waiting, shard).add(first_unseen_id, lease.first_id - 1)
            self._pump()

    def close(self, shard_id: int) -> None:
        """Hand a shard over. The next owner repeats the tasks that are under way."""
        if shard := self._shards.get(shard_id):
            self._acknowledger.hand_over(shard)
            self._forget(shard_id)

    async def stop(self) -> None:
        self._is_stopped = True
        self._report(0, is_busy=False)
        await self._work.stop()

    def offer(self, lease: Lease, task: QueueTask, parsed: object) -> None:
        """Take on a task that has just been committed."""
        shard = self._shards.get(lease.held.shard_id)
        # Whoever holds a later lease reads the task from the table.
        if shard is None or shard.lease is not lease or task.task_id in shard.held:
            return
        fresh, is_small = self._fresh, len(task.data) <= _SMALL_TASK_BYTES
        flow, unread = self._flow_of(shard, task), fresh.unread.waiting
        # A new task waits in the table behind its shard's unread ones, or while other shards' lack
        # the room to be read. It goes ahead if its workflow has few under way.
        if (shard not in unread and fresh.can_hold(_PAGE_TASKS if unread else 1)) or (
            (is_small or fresh.size_bytes <= _MAX_HELD_BYTES)
            and self._ready.is_short(flow, self._processor.concurrency)
        ):
            self._hold(item := Item(shard, task, parsed if is_small else None, self._loop.time()))
            self._make_ready(flow, item)
            if not self._is_busy:
                self._is_busy = True
                self._clock.set_busy(self, True)
            if not self._pauses:
                self._start_ready()
        else:
            self._ids_in(unread, shard).add(task.task_id, task.task_id)
            self._feed_if_starved(shard)
            self._pump()

    def has_unfinished(self, shard_id: int, through_task_id: int) -> bool:
        """Say whether a committed task of the shard, up to this ID, may be unfinished."""
        if (shard := self._shards.get(shard_id)) is None:
            return True
        first_id = shard.first_unfinished_id()
        return first_id is not None and first_id <= through_task_id

    def _forget(self, shard_id: int) -> None:
        """Close a shard, and cancel its attempts. Its other tasks are dropped in their turn."""
        if shard := self._shards.pop(shard_id, None):
            shard.is_closed = True
            for item in shard.held.values():
                if item.can_be_cancelled and item.runner is not None:
                    item.runner.cancel()
            waited = [place.pop(shard) for place in self._waiting if shard in place]
            self._unpark(shard)
            if waited:
                self._pump()

    def _unpark(self, shard: ShardTasks) -> None:
        if parked := shard.parked:
            shard.parked = []
            for item in parked:
                self._make_ready(self._flow_of(item.shard, item.task, item.attempts), item)
            self._pump()

    def _ids_in(self, place: dict[ShardTasks, TaskIds], shard: ShardTasks) -> TaskIds:
        """Return the shard's IDs in this place, to which the caller must add some."""
        if shard not in place:
            place[shard] = TaskIds(sharers=len(self._shards))
        return place[shard]

    def _flow_of(self, shard: ShardTasks, task: QueueTask, attempts: int = 0) -> Hashable:
        if self._processor.by_shard:
            return shard
        if attempts > _RETRIES_IN_OWN_FLOW:
            return _RETRIES
        # A batch comes from one flow, so a queue that batches keeps all workflows together.
        return task.key if self._processor.batch_size == 1 else None

    def _is_starved(self, shard: ShardTasks) -> bool:
        """Say whether a shard has a consumer of its own, and no task to give it."""
        return self._processor.by_shard and not (self._ready.has_flow(shard) or shard.parked)

    def _feed_if_starved(self, shard: ShardTasks) -> None:
        """Read a small page in spite of full memory, which other shards may never give back."""
        unread, urgent = self._fresh.unread.waiting, self._urgent
        is_due_a_page = shard in urgent.waiting or shard in urgent.being_read
        if shard in unread and not is_due_a_page and self._is_starved(shard):
            urgent.waiting[shard] = unread[shard].take_first(_FIRST_PAGE_TASKS * _IDS_PER_TASK)
            if not unread[shard]:
                del unread[shard]

    def _hold(self, item: Item) -> None:
        item.shard.held[item.task.task_id] = item
        pool = self._failed if item.attempts else self._fresh
        pool.count += 1
        pool.size_bytes += len(item.task.data)

    def _let_go(self, item: Item) -> None:
        del item.shard.held[item.task.task_id]
        pool = self._failed if item.attempts else self._fresh
        pool.count -= 1
        pool.size_bytes -= len(item.task.data)

    def _pump(self) -> None:
        """Start whatever can start: ready tasks, and reads of the table."""
        if self._is_stopped:
            return
        held_count, has_stored = self._fresh.count + self._failed.count, any(self._only_stored)
        self._report(held_count, is_busy=has_stored or held_count > 0)
        if held_count:
            self._start_ready()
        if has_stored:
            fresh, failed = self._fresh, self._failed
            first_page_tasks = min(_FIRST_PAGE_TASKS, _PAGE_TASKS)
            self._start_reads(self._urgent, fresh, first_page_tasks, _FIRST_PAGE_BYTES)
            if fresh.unread.waiting and fresh.can_hold(_PAGE_TASKS):
                self._start_reads(fresh.unread, fresh, _PAGE_TASKS, _PAGE_BYTES)
            # Pages of failed tasks may overfill their pool. Others make way, as they next fail.
            if failed.unread.waiting and failed.can_hold(0):
                self._start_reads(failed.unread, failed, _PAGE_TASKS, _PAGE_BYTES)

    def _report(self, held_count: int, *, is_busy: bool) -> None:
        if held_count != self._held_reported:
            self._held.inc(held_count - self._held_reported)
            self._held_reported = held_count
        if is_busy != self._is_busy:
            self._is_busy = is_busy
            self._clock.set_busy(self, is_busy)

    def _start_ready(self) -> None:
        _, batch_size, concurrency, gather_seconds, _ = self._processor
        while not self._pauses and self._running < concurrency:
            if (taken := self._ready.take(batch_size)) is None:
                return
            flow, batch = taken
            self._running += 1
            # While one batch fills up, no other starts and takes tasks from it.
            gathers = gather_seconds > 0 and len(batch) < batch_size
            self._pauses += gathers
            batch[0].runner = self._start(self._run(flow, batch, gathers=gathers))

    async def _run(self, flow: Flow[Item], batch: list[Item], *, gathers: bool) -> None:
        self._ready.note_begun(flow)
        if gathers:
            await self._gather(flow, batch)
        if gathers or flow.waiting:
            self._start_ready()
        if batch := self._under_lease(batch):
            first = batch[0]
            # A larger batch may also have tasks of shards that stay.
            first.can_be_cancelled = self._processor.batch_size == 1
            try:
                await self._attempt(batch)
            except asyncio.CancelledError:
                if not (first.can_be_cancelled and first.shard.is_closed):
                    raise
                self._let_go(first)
            first.can_be_cancelled = False
        self._running -= 1
        self._ready.note_ended(flow)
        if self._processor.by_shard:
            self._feed_if_starved(cast(ShardTasks, flow.key))
        self._pump()

    async def _gather(self, flow: Flow[Item], batch: list[Item]) -> None:
        wait_seconds, batch_size = self._processor.gather_seconds, self._processor.batch_size
        if len(batch) + len(flow.waiting) < batch_size:
            is_busy = self._loop.time() - self._last_batch_at < wait_seconds / 2
            await self._gate.pause(wait_seconds if is_busy else wait_seconds / 10)
        batch += flow.take(batch_size - len(batch))
        self._last_batch_at = self._loop.time()
        self._pauses -= 1

    def _under_lease(self, batch: list[Item]) -> list[Item]:
        """Return the tasks that may run. The others are dropped, or wait for the next lease."""
        runnable = []
        for item in batch:
            if item.shard.is_closed:
                self._let_go(item)
            elif item.shard.lease.is_held:
                runnable.append(item)
            else:
                item.shard.parked.append(item)
        return runnable

    async def _attempt(self, batch: list[Item]) -> None:
        try:
            await self._processor.process(batch)
        except Exception as error:
            if len(batch) > 1 and self._policy.may_concern_one_run(error):
                # That run's task must not keep the others from being done.
                await self._attempt(batch[: len(batch) // 2])
                await self._attempt(batch[len(batch) // 2 :])
            else:
                self._back_off(batch, error)
            return
        due = self._acknowledger.due
        for item in batch:
            self._let_go(item)
            shard, task_id = item.shard, item.task.task_id
            if task_id > shard.highest_done_id:
                shard.highest_done_id = task_id
            due[shard] = None
            if task_id % _LAG_SAMPLE == 0:
                self._lag.observe(self._loop.time() - item.since)
        self._acknowledger.note_finished(len(batch))

    def _back_off(self, batch: list[Item], error: Exception) -> None:
        wait_seconds = self._failures.retry_seconds(batch[0].task, error, batch[0].attempts + 1)
        kept = []
        for item in batch:
            self._let_go(item)
            item.attempts += 1
            if item.shard.is_closed:
                continue
            if self._failed.can_hold(1):
                self._hold(item)
                kept.append(item)
            else:
                self._leave_in_table(item)
        if kept:
            self._gate.call_later(wait_seconds, partial(self._retry, kept))
        self._failures_since_pause += 1
        if self._failures_since_pause == _FAILURES_PER_PAUSE:
            self._pauses += 1
            self._start(self._pause())

    async def _pause(self) -> None:
        await self._gate.pause(_PAUSE_SECONDS)
        self._pauses -= 1
        self._failures_since_pause = 0
        self._pump()

    def _retry(self, batch: list[Item]) -> None:
        self._gate.count(len(batch))
        for item in batch:
            self._ready.add(self._flow_of(item.shard, item.task, item.attempts), item)
        self._pump()

    def _leave_in_table(self, item: Item) -> None:
        if not self._backing_off:
            self._gate.call_later(BACKOFF.max_seconds, self._end_backoff)
        self._ids_in(self._backing_off, item.shard).add(item.task.task_id, item.task.task_id)

    def _end_backoff(self) -> None:
        self._gate.count(1)
        for shard, ids in self._backing_off.items():
            self._ids_in(self._failed.unread.waiting, shard).add_all(ids)
        self._backing_off.clear()
        self._pump()

    def _start_reads(self, unread: UnreadTasks, pool: _Pool, limit: int, max_bytes: int) -> None:
        while shard := unread.begin_read(limit * _IDS_PER_TASK):
            self._start(self._read(shard, unread, pool, limit, max_bytes))

    async def _read(
        self, shard: ShardTasks, unread: UnreadTasks, pool: _Pool, limit: int, max_bytes: int
    ) -> None:
        """Read a page of the shard's tasks into a pool, and leave the rest for that pool."""
        wanted = unread.being_read[shard]
        shard_id, limit = shard.lease.held.shard_id, min(wanted.count(), limit)
        bounds = (shard_id, self._queue, wanted.first - 1, limit, max_bytes)
        read = partial(self._store.read_tasks, *bounds)
        page = await read_while_open(shard, f"{self._name} tasks", read, self._gate)
        attempts = _ATTEMPTS_WHEN_READ_AGAIN if pool is self._failed else 0
        for task in page:
            if task.task_id not in wanted or task.task_id in shard.held:
                continue
            has_room = len(task.data) <= _SMALL_TASK_BYTES or pool.size_bytes <= _MAX_HELD_BYTES
            if has_room or (unread is self._urgent and self._is_starved(shard)):
                self._hold(item := Item(shard, task, None, self._loop.time(), attempts))
                self._make_ready(self._flow_of(shard, task, attempts), item)
            else:
                self._ids_in(pool.unread.waiting, shard).add(task.task_id, task.task_id)
        is_full = len(page) == limit or sum(len(task.data) for task in page) >= max_bytes
        if is_full and wanted.last > page[-1].task_id:
            self._ids_in(pool.unread.waiting, shard).add_all(wanted, above=page[-1].task_id)
        del unread.being_read[shard]
        self._feed_if_starved(shard)
        self._pump()
