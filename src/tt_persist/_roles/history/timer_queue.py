"""A shard's timers. The earliest are in memory, and the table is read when those run out."""

import asyncio
import heapq
from collections.abc import Awaitable, Callable
from contextvars import Context

from tt_persist._kinds.base.engine import HistoryDependencies
from tt_persist._roles.history.retries import TaskFailures, is_transient, retry_seconds
from tt_persist._roles.history.task_queue import QUEUE_LAG
from tt_persist._runtime.background import Background
from tt_persist._runtime.clock import Alarm
from tt_persist.execution import TimerKey, TimerTask

_HELD_TIMERS = 4000
_PAGE_TIMERS = 1000
_CONCURRENCY = 64
_ATTEMPTS_IN_PLACE = 8
_MOST_DISPLACED = 1000
"""Timers that keep failing, and are tried again without one of the places."""
_READ_AGAIN_SECONDS = 60.0
"""After this long, the failing timers that were left in the table are tried again."""
_BEGINNING = TimerKey(0, 0)


class _Lane:
    """Timers in order, under one alarm. Keys that have been spent are skipped when they surface."""

    def __init__(self, *, housekeeping: bool) -> None:
        self.housekeeping = housekeeping
        self.heap: list[TimerKey] = []
        self.alarm: Alarm | None = None
        self.alarm_at_ns: int | None = None


class TimerQueue:
    """A timer leaves the table with the commit that replaces it, so there is no level to track."""

    def __init__(
        self, shard_id: int, deps: HistoryDependencies, fire: Callable[[TimerTask], Awaitable[None]]
    ) -> None:
        self._shard_id, self._deps, self._fire = shard_id, deps, fire
        self._work = Background()
        self._held: dict[TimerKey, TimerTask] = {}
        # A test clock skips ahead for work, but not in order to delete a closed run.
        self._lanes = (_Lane(housekeeping=False), _Lane(housekeeping=True))
        self._horizon: TimerKey | None = _BEGINNING
        """Every timer up to here is in memory. None means all of them."""
        self._work_beyond_horizon = True
        self._reading = False
        self._firing = self._displaced = 0
        self._failures = TaskFailures("a timer task")
        self._will_read_again = self._closed = False

    def start(self) -> None:
        self._pump()

    def update(self, added: list[tuple[TimerTask, bool]], spent: list[TimerKey]) -> None:
        """What a commit did. Each added timer is marked as housekeeping or not."""
        for key in spent:
            self._held.pop(key, None)
        for timer, housekeeping in added:
            self._hold(timer, housekeeping)
        if len(self._held) > _HELD_TIMERS and not self._reading:
            self._cut(sorted(self._held)[_HELD_TIMERS // 2])
        self._pump()

    async def step(self) -> int:
        """Without background work: try each due timer once."""
        if self._needs_page():
            await self._read_page()
        due = list(iter(self._take_due, None))
        outcomes = await asyncio.gather(*map(self._fire, due), return_exceptions=True)
        for timer, outcome in zip(due, outcomes, strict=True):
            if isinstance(outcome, Exception):
                self._failures.retry_seconds(timer, outcome, 1)
                self._hold(timer, housekeeping=False)
        return len(due)

    def close(self) -> None:
        self._closed = True
        self._work.cancel()
        self._deps.clock.set_busy(self, False)
        for lane in self._lanes:
            self._set_alarm(lane, None)

    async def join(self) -> None:
        await self._work.join()

    def _hold(self, timer: TimerTask, housekeeping: bool) -> None:
        key = TimerKey(timer.fire_at_ns, timer.task_id)
        if self._horizon is not None and key > self._horizon and not self._reading:
            self._work_beyond_horizon |= not housekeeping
        elif key not in self._held:
            self._held[key] = timer
            lane = self._lanes[housekeeping]
            heapq.heappush(lane.heap, key)
            if len(lane.heap) > 2 * _HELD_TIMERS:
                self._compact(lane)

    def _compact(self, lane: _Lane) -> None:
        lane.heap = sorted(key for key in lane.heap if key in self._held)

    def _cut(self, horizon: TimerKey) -> None:
        self._work_beyond_horizon |= any(
            key > horizon and key in self._held for key in self._lanes[False].heap
        )
        self._horizon = horizon
        self._held = {key: timer for key, timer in self._held.items() if key <= horizon}
        for lane in self._lanes:
            self._compact(lane)

    def _earliest(self, lane: _Lane) -> TimerKey | None:
        heap = lane.heap
        while heap and heap[0] not in self._held:
            heapq.heappop(heap)
        return heap[0] if heap else None

    def _take_due(self) -> TimerTask | None:
        now_ns = self._deps.clock.now_ns()
        for lane in self._lanes:
            key = self._earliest(lane)
            if key is not None and key.fire_at_ns <= now_ns:
                return self._held.pop(key)
        return None

    def _needs_page(self) -> bool:
        return self._horizon is not None and not self._held and not self._reading

    def _pump(self) -> None:
        if self._closed or not self._deps.background:
            return
        while self._firing < _CONCURRENCY and (timer := self._take_due()):
            self._firing += 1
            self._work.start(self._run(timer))
        if self._needs_page():
            self._reading = True
            self._work.start(self._read_page())
        self._deps.clock.set_busy(self, self._reading or self._firing > 0)
        if self._firing < _CONCURRENCY:
            for lane in self._lanes:
                key = self._earliest(lane)
                if key is None and not lane.housekeeping and self._work_beyond_horizon:
                    key = None if self._reading else self._horizon
                self._set_alarm(lane, key.fire_at_ns if key else None)

    def _set_alarm(self, lane: _Lane, at_ns: int | None) -> None:
        if at_ns == lane.alarm_at_ns:
            return
        if lane.alarm is not None:
            lane.alarm.cancel()
        lane.alarm, lane.alarm_at_ns = None, at_ns
        if at_ns is not None:
            lane.alarm = self._deps.clock.call_at(
                at_ns, lambda: self._ring(lane), background=lane.housekeeping
            )

    def _ring(self, lane: _Lane) -> None:
        lane.alarm = lane.alarm_at_ns = None
        self._pump()

    async def _run(self, timer: TimerTask) -> None:
        attempt, has_place = 0, True
        while True:
            try:
                await self._fire(timer)
                break
            except Exception as error:
                attempt += 1
                wait_seconds = self._failures.retry_seconds(timer, error, attempt)
                is_at_fault = not is_transient(error)
            # An outage holds the places, but a run that always fails must not hold one for ever.
            if has_place and (is_at_fault or attempt > _ATTEMPTS_IN_PLACE):
                if self._displaced < _MOST_DISPLACED:
                    has_place = False
                    self._displaced += 1
                    self._leave_place()
                elif is_at_fault:
                    self._read_again_later()
                    self._leave_place()
                    return
            await asyncio.sleep(wait_seconds)
        QUEUE_LAG.labels("timer").observe((self._deps.clock.now_ns() - timer.fire_at_ns) / 1e9)
        if has_place:
            self._leave_place()
        else:
            self._displaced -= 1

    def _leave_place(self) -> None:
        self._firing -= 1
        self._pump()

    def _read_again_later(self) -> None:
        if not self._will_read_again:
            self._will_read_again = True
            loop = asyncio.get_running_loop()
            loop.call_later(_READ_AGAIN_SECONDS, self._read_again, context=Context())

    def _read_again(self) -> None:
        self._will_read_again = False
        if self._closed:
            return
        if self._reading:
            self._read_again_later()
        else:
            self._cut(_BEGINNING)
            self._pump()

    async def _read_page(self) -> None:
        # While `_reading`, every new timer is held, since the page may or may not show it.
        self._reading, attempt = True, 0
        after = None if self._horizon == _BEGINNING else self._horizon
        while True:
            try:
                page = await self._deps.executions.read_timers(self._shard_id, after, _PAGE_TIMERS)
                break
            except Exception as error:
                attempt += 1
                await asyncio.sleep(retry_seconds("reading timers", error, attempt))
        for timer in page:
            self._hold(timer, housekeeping=False)
        self._reading = False
        self._work_beyond_horizon = len(page) == _PAGE_TIMERS
        if self._work_beyond_horizon:
            self._cut(TimerKey(page[-1].fire_at_ns, page[-1].task_id))
        else:
            self._horizon = None
        self._pump()
