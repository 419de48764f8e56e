"""A host's timer queue. Each shard's earliest timers are in memory, and the rest are read in pages.

The timers of all shards wait in one order and under the same alarms, and share one bound on memory.
"""

import heapq
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple

from tt_persist._runtime.background import Background
from tt_persist._runtime.clock import Alarm, Clock, SkippingClock
from tt_persist._runtime.gate import Gate
from tt_persist.execution import ExecutionStore, TimerKey, TimerTask
from tt_persist.ownership._lease import Lease
from tt_persist.ownership._retries import RetryPolicy, TaskFailures, read_while_open
from tt_persist.ownership._shard_queues.immediate_queue import QUEUE_LAG

_MAX_HELD_TIMERS = 32_768
"""The bound for a host, of which each of its shards has an equal share."""
_PAGE_TIMERS = 1000
_FIRST_PAGE_TIMERS = 16
"""Few, since a host reads these for every shard that it takes."""
_MIN_COMPACTED_KEYS = 64
_CONCURRENCY = 256
"""How many timers fire at once, in a host or, if they are `by_shard`, in each shard."""
_ATTEMPTS_IN_SLOT = 8
_MAX_DISPLACED = 4000
"""How many timers that keep failing may be retried outside the `_CONCURRENCY` slots."""
_READ_AGAIN_SECONDS = 60.0
"""How long the failing timers beyond that number wait in the table."""

_Key = tuple[int, int]
"""A `TimerKey`, or a plain tuple that equals one."""
_BEGINNING = (0, 0)
_LAG = QUEUE_LAG.labels("timer")


class TimerProcessor(NamedTuple):
    """What fires a timer. It must not return before a commit has spent that timer."""

    fire: Callable[[TimerTask], Awaitable[None]]
    by_shard: bool = False
    """Whether each shard has slots of its own, because each has a consumer of its own."""


class _ShardTimers:
    """The timers of one shard under one lease."""

    def __init__(self, shard_id: int, horizon: _Key | None) -> None:
        self.shard_id = shard_id
        self.held: dict[_Key, tuple[TimerTask, bool]] = {}
        """Each timer in memory, and whether it is only for housekeeping."""
        self.firing: set[_Key] = set()
        """The timers that have left `held` to be fired, until they are spent."""
        self.slots_used = 0
        self.overdue: deque[_Key] = deque()
        """The held timers that came due while the shard had no slot of its own to spare."""
        self.spent_while_reading: set[_Key] = set()
        self.horizon = horizon
        """The key up to which every timer is in memory, or None if all of them are."""
        self.has_work_beyond_horizon = False
        self.is_reading = self.will_read_again = self.is_closed = False


class _Timeline:
    """The keys of timers in order, under one alarm. A removed timer's key goes when it surfaces."""

    def __init__(self, *, housekeeping: bool) -> None:
        self.housekeeping = housekeeping
        self.heap: list[tuple[_Key, int]] = []
        """Each key with its shard's ID."""
        self.compact_at = _MIN_COMPACTED_KEYS
        self.alarm: Alarm | None = None
        self.alarm_at_ns: int | None = None


class TimerQueue:
    """The processor of a host's timers, which Temporal calls a scheduled queue.

    A timer leaves the table with the commit that replaces it, so there is no acknowledgement level.
    """

    def __init__(
        self,
        processor: TimerProcessor,
        policy: RetryPolicy,
        store: ExecutionStore,
        clock: Clock,
        gate: Gate,
    ) -> None:
        self._fire, self._by_shard = processor
        self._policy, self._store, self._clock, self._gate = policy, store, clock, gate
        self._work = Background()
        self._start = gate.watch(self._work.start)
        self._admit = gate.guard(self._begin_firing, then=self._pump)
        self._shards: dict[int, _ShardTimers] = {}
        self._share = _MAX_HELD_TIMERS
        # A clock that skips time does so for work, but not for retention, so each has its alarm.
        self._timelines = (_Timeline(housekeeping=False), _Timeline(housekeeping=True))
        # On any other clock, a removed timer's alarm may as well ring: that is cheaper than a move.
        self._clock_skips = isinstance(clock, SkippingClock)
        self._reading = self._firing = self._displaced = 0
        self._failures = TaskFailures("a timer task", policy)
        self._is_stopped = False

    def open(self, lease: Lease) -> None:
        shard_id = lease.held.shard_id
        shard = _ShardTimers(shard_id, None if lease.is_first else _BEGINNING)
        self._shards[shard_id] = shard
        self._share_out()
        self._read_if_empty(shard)

    def close(self, shard_id: int) -> None:
        self._shards.pop(shard_id).is_closed = True
        self._share_out()
        if self._clock_skips:
            self._pump()

    async def stop(self) -> None:
        self._is_stopped = True
        self._clock.set_busy(self, False)
        for timeline in self._timelines:
            self._set_alarm(timeline, None)
        await self._work.stop()

    def update(
        self,
        lease: Lease,
        added: Sequence[TimerTask],
        spent: Sequence[TimerKey],
        housekeeping: Collection[int] = (),
    ) -> None:
        """Follow a commit. `housekeeping` has the IDs of the new timers that are only for that."""
        if not lease.is_held:
            return  # The next owner reads the table.
        shard = self._shards[lease.held.shard_id]
        for key in spent:
            shard.held.pop(key, None)
            shard.firing.discard(key)
        if shard.is_reading:
            shard.spent_while_reading.update(spent)
        is_alarm_late = False
        for timer in added:
            is_alarm_late |= self._hold(shard, timer, timer.task_id in housekeeping)
        if not shard.held:
            self._read_if_empty(shard)
        elif len(shard.held) > self._share and not shard.is_reading:
            self._cut(shard, sorted(shard.held)[self._share // 2])
        if is_alarm_late or self._clock_skips:
            self._pump()

    def is_unspent(self, lease: Lease, timer: TimerTask) -> bool:
        """Say whether a timer that is being fired under this lease has yet to be spent."""
        key = (timer.fire_at_ns, timer.task_id)
        return lease.is_held and key in self._shards[lease.held.shard_id].firing

    def _share_out(self) -> None:
        self._share = max(_MAX_HELD_TIMERS // max(len(self._shards), 1), 2)

    def _hold(self, shard: _ShardTimers, timer: TimerTask, housekeeping: bool) -> bool:
        """Hold a timer unless it is beyond the horizon. Say whether it precedes its alarm."""
        key = (timer.fire_at_ns, timer.task_id)
        if shard.horizon is not None and key > shard.horizon and not shard.is_reading:
            if not housekeeping:
                self._note_work_beyond_horizon(shard)
            return False
        if key in shard.held or key in shard.firing:
            return False
        shard.held[key] = (timer, housekeeping)
        timeline = self._timelines[housekeeping and not shard.has_work_beyond_horizon]
        heapq.heappush(timeline.heap, (key, shard.shard_id))
        if len(timeline.heap) > timeline.compact_at:
            self._compact(timeline)
        return timeline.alarm_at_ns is None or timer.fire_at_ns < timeline.alarm_at_ns

    def _note_work_beyond_horizon(self, shard: _ShardTimers) -> None:
        """Count the held timers as work, since the work is read only once they have fired."""
        if not shard.has_work_beyond_horizon:
            shard.has_work_beyond_horizon = True
            for key, (_, housekeeping) in shard.held.items():
                if housekeeping:
                    heapq.heappush(self._timelines[False].heap, (key, shard.shard_id))

    def _compact(self, timeline: _Timeline) -> None:
        shards = self._shards
        live = {(key, n) for key, n in timeline.heap if n in shards and key in shards[n].held}
        timeline.heap = list(live)
        heapq.heapify(timeline.heap)
        timeline.compact_at = max(2 * len(live), _MIN_COMPACTED_KEYS)

    def _cut(self, shard: _ShardTimers, horizon: _Key) -> None:
        """Drop from memory the timers beyond a new horizon."""
        held, shard.horizon = shard.held, horizon
        shard.held = {key: each for key, each in held.items() if key <= horizon}
        if any(key > horizon and not housekeeping for key, (_, housekeeping) in held.items()):
            self._note_work_beyond_horizon(shard)

    def _earliest(self, timeline: _Timeline) -> tuple[_Key, _ShardTimers] | None:
        heap = timeline.heap
        while heap:
            key, shard_id = heap[0]
            if (shard := self._shards.get(shard_id)) and key in shard.held:
                return key, shard
            heapq.heappop(heap)
        return None

    def _pump(self) -> None:
        """Fire the timers that are due, and set the alarms."""
        if self._is_stopped:
            return
        now_ns = self._clock.now_ns()
        for timeline in self._timelines:
            while self._by_shard or self._firing < _CONCURRENCY:
                earliest = self._earliest(timeline)
                if earliest is None or earliest[0][0] > now_ns:
                    self._set_alarm(timeline, earliest[0][0] if earliest else None)
                    break
                key, shard = earliest
                if shard.slots_used < _CONCURRENCY:
                    self._take_due(shard, key)
                else:
                    shard.overdue.append(key)
                    heapq.heappop(timeline.heap)
        self._clock.set_busy(self, self._reading + self._firing > 0)

    def _take_due(self, shard: _ShardTimers, key: _Key) -> None:
        shard.firing.add(key)
        self._admit(shard, shard.held.pop(key)[0])
        self._read_if_empty(shard)

    def _set_alarm(self, timeline: _Timeline, at_ns: int | None) -> None:
        if at_ns == timeline.alarm_at_ns:
            return
        if timeline.alarm is not None:
            timeline.alarm.cancel()
        timeline.alarm, timeline.alarm_at_ns = None, at_ns
        if at_ns is not None:
            timeline.alarm = self._clock.call_at(
                at_ns, lambda: self._ring(timeline), background=timeline.housekeeping
            )

    def _ring(self, timeline: _Timeline) -> None:
        timeline.alarm = timeline.alarm_at_ns = None
        self._pump()

    def _begin_firing(self, shard: _ShardTimers, timer: TimerTask) -> None:
        if not shard.is_closed:
            self._firing += 1
            shard.slots_used += 1
            self._start(self._run(shard, timer))

    async def _run(self, shard: _ShardTimers, timer: TimerTask) -> None:
        key, attempt, has_slot = (timer.fire_at_ns, timer.task_id), 0, True
        while key in shard.firing and not shard.is_closed:
            try:
                await self._fire(timer)
            except Exception as error:
                attempt += 1
                wait_seconds = self._failures.retry_seconds(timer, error, attempt)
                is_at_fault = not self._policy.is_transient(error)
            else:
                _LAG.observe((self._clock.now_ns() - timer.fire_at_ns) / 1e9)
                break
            if shard.is_closed:
                break
            # During an outage timers keep their slots, which limits the calls to the database.
            # A run that always fails gives its slot up, or a few such would stop the host.
            if has_slot and (is_at_fault or attempt > _ATTEMPTS_IN_SLOT):
                if self._displaced < _MAX_DISPLACED:
                    has_slot = False
                    self._displaced += 1
                    self._free_slot(shard)
                elif is_at_fault:
                    self._read_again_later(shard)
                    break
            await self._gate.sleep(wait_seconds)
            self._gate.count(1)
        shard.firing.discard(key)
        if has_slot:
            self._free_slot(shard)
        else:
            self._displaced -= 1

    def _free_slot(self, shard: _ShardTimers) -> None:
        self._firing -= 1
        shard.slots_used -= 1
        while shard.overdue and shard.slots_used < _CONCURRENCY and not shard.is_closed:
            if (key := shard.overdue.popleft()) in shard.held:
                self._take_due(shard, key)
        self._pump()

    def _read_again_later(self, shard: _ShardTimers) -> None:
        if not shard.will_read_again:
            shard.will_read_again = True
            self._gate.call_later(_READ_AGAIN_SECONDS, partial(self._read_again, shard))

    def _read_again(self, shard: _ShardTimers) -> None:
        shard.will_read_again = False
        if shard.is_closed:
            return
        if shard.is_reading:
            self._read_again_later(shard)
        else:
            self._cut(shard, _BEGINNING)
            self._read_if_empty(shard)

    def _read_if_empty(self, shard: _ShardTimers) -> None:
        if shard.horizon is not None and not shard.held and not shard.is_reading:
            shard.is_reading = True
            self._reading += 1
            self._clock.set_busy(self, True)
            self._start(self._read_page(shard, shard.horizon))

    async def _read_page(self, shard: _ShardTimers, horizon: _Key) -> None:
        # While `is_reading`, every new timer is held, since the page may or may not show it.
        after = None if horizon == _BEGINNING else TimerKey(*horizon)
        limit = min(_PAGE_TIMERS if after else _FIRST_PAGE_TIMERS, self._share // 2)
        read = partial(self._store.read_timers, shard.shard_id, after, limit)
        page = await read_while_open(shard, "timers", read, self._gate)
        shard.has_work_beyond_horizon = False
        for timer in page:
            if (timer.fire_at_ns, timer.task_id) not in shard.spent_while_reading:
                self._hold(shard, timer, housekeeping=False)
        shard.spent_while_reading.clear()
        shard.is_reading = False
        self._reading -= 1
        if len(page) == limit:
            self._cut(shard, (page[-1].fire_at_ns, page[-1].task_id))
            self._note_work_beyond_horizon(shard)
            self._read_if_empty(shard)
        else:
            shard.horizon = None
        self._pump()
