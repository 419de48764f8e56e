"""A shard's timer queue. The earliest timers are in memory, and the rest are read in pages."""

import heapq
from collections.abc import Awaitable, Callable
from functools import partial

from tt_persist._kinds.base.engine import HistoryDependencies
from tt_persist._roles.history.immediate_queue import QUEUE_LAG
from tt_persist._roles.history.retries import TaskFailures, is_transient, read_until_answered
from tt_persist._runtime.background import Background
from tt_persist._runtime.clock import Alarm
from tt_persist.execution import TimerKey, TimerTask

_MAX_HELD_TIMERS = 4000
_PAGE_TIMERS = 1000
_CONCURRENCY = 64
_ATTEMPTS_IN_SLOT = 8
_MAX_DISPLACED = 1000
"""How many timers that keep failing may be retried outside the `_CONCURRENCY` slots."""
_READ_AGAIN_SECONDS = 60.0
"""How long the failing timers beyond that number wait in the table."""
_BEGINNING = TimerKey(0, 0)


class _Timeline:
    """The keys of timers in order, under one alarm. A removed timer's key goes when it surfaces."""

    def __init__(self, *, housekeeping: bool) -> None:
        self.housekeeping = housekeeping
        self.heap: list[TimerKey] = []
        self.alarm: Alarm | None = None
        self.alarm_at_ns: int | None = None


class TimerQueue:
    """The processor of a shard's timers, which Temporal calls a scheduled queue.

    A timer leaves the table with the commit that replaces it, so there is no acknowledgement level.
    """

    def __init__(
        self, shard_id: int, deps: HistoryDependencies, fire: Callable[[TimerTask], Awaitable[None]]
    ) -> None:
        self._shard_id, self._deps, self._fire = shard_id, deps, fire
        self._gate, self._work = deps.gate, Background()
        self._start = self._gate.watch(self._work.start)
        self._admit = self._gate.guard(self._begin_firing, then=self._pump)
        self._held: dict[TimerKey, TimerTask] = {}
        # A clock that skips time does so for work, but not for retention, so each has its alarm.
        self._timelines = (_Timeline(housekeeping=False), _Timeline(housekeeping=True))
        self._horizon: TimerKey | None = _BEGINNING
        """The key up to which every timer is in memory, or None if all of them are."""
        self._work_beyond_horizon = True
        self._reading = False
        self._firing = self._displaced = 0
        self._failures = TaskFailures("a timer task")
        self._will_read_again = self._closed = False
        self._pump()

    def update(self, added: list[tuple[TimerTask, bool]], removed: list[TimerKey]) -> None:
        """Follow a commit. Each added timer comes with whether it is only for housekeeping."""
        for key in removed:
            self._held.pop(key, None)
        for timer, housekeeping in added:
            self._hold(timer, housekeeping)
        if len(self._held) > _MAX_HELD_TIMERS and not self._reading:
            self._cut(sorted(self._held)[_MAX_HELD_TIMERS // 2])
        self._pump()

    def close(self) -> None:
        self._closed = True
        self._work.cancel()
        self._deps.clock.set_busy(self, False)
        for timeline in self._timelines:
            self._set_alarm(timeline, None)

    async def join(self) -> None:
        await self._work.join()

    def _hold(self, timer: TimerTask, housekeeping: bool) -> None:
        key = TimerKey(timer.fire_at_ns, timer.task_id)
        if self._horizon is not None and key > self._horizon and not self._reading:
            self._work_beyond_horizon |= not housekeeping
        elif key not in self._held:
            self._held[key] = timer
            timeline = self._timelines[housekeeping]
            heapq.heappush(timeline.heap, key)
            if len(timeline.heap) > 2 * _MAX_HELD_TIMERS:
                self._compact(timeline)

    def _compact(self, timeline: _Timeline) -> None:
        timeline.heap = sorted(key for key in timeline.heap if key in self._held)

    def _cut(self, horizon: TimerKey) -> None:
        """Drop from memory the timers beyond a new horizon."""
        self._work_beyond_horizon |= any(
            key > horizon and key in self._held for key in self._timelines[False].heap
        )
        self._horizon = horizon
        self._held = {key: timer for key, timer in self._held.items() if key <= horizon}
        for timeline in self._timelines:
            self._compact(timeline)

    def _earliest(self, timeline: _Timeline) -> TimerKey | None:
        heap = timeline.heap
        while heap and heap[0] not in self._held:
            heapq.heappop(heap)
        return heap[0] if heap else None

    def _take_due(self) -> TimerTask | None:
        now_ns = self._deps.clock.now_ns()
        for timeline in self._timelines:
            key = self._earliest(timeline)
            if key is not None and key.fire_at_ns <= now_ns:
                return self._held.pop(key)
        return None

    def _pump(self) -> None:
        """Fire the timers that are due, read a page if none is held, and set the alarms."""
        if self._closed:
            return
        while self._firing < _CONCURRENCY and (timer := self._take_due()):
            self._admit(timer)
        if self._horizon is not None and not self._held and not self._reading:
            self._reading = True
            self._start(self._read_page())
        self._deps.clock.set_busy(self, self._reading or self._firing > 0)
        if self._firing < _CONCURRENCY:
            for timeline in self._timelines:
                key = self._earliest(timeline)
                if key is None and not timeline.housekeeping and self._work_beyond_horizon:
                    key = None if self._reading else self._horizon
                self._set_alarm(timeline, key.fire_at_ns if key else None)

    def _set_alarm(self, timeline: _Timeline, at_ns: int | None) -> None:
        if at_ns == timeline.alarm_at_ns:
            return
        if timeline.alarm is not None:
            timeline.alarm.cancel()
        timeline.alarm, timeline.alarm_at_ns = None, at_ns
        if at_ns is not None:
            timeline.alarm = self._deps.clock.call_at(
                at_ns, lambda: self._ring(timeline), background=timeline.housekeeping
            )

    def _ring(self, timeline: _Timeline) -> None:
        timeline.alarm = timeline.alarm_at_ns = None
        self._pump()

    def _begin_firing(self, timer: TimerTask) -> None:
        if not self._closed:
            self._firing += 1
            self._start(self._run(timer))

    async def _run(self, timer: TimerTask) -> None:
        attempt, has_slot = 0, True
        while True:
            try:
                await self._fire(timer)
                break
            except Exception as error:
                attempt += 1
                wait_seconds = self._failures.retry_seconds(timer, error, attempt)
                is_at_fault = not is_transient(error)
            # During an outage timers keep their slots, which limits the calls to the database.
            # A run that always fails gives its slot up, or a few such would stop the shard.
            if has_slot and (is_at_fault or attempt > _ATTEMPTS_IN_SLOT):
                if self._displaced < _MAX_DISPLACED:
                    has_slot = False
                    self._displaced += 1
                    self._free_slot()
                elif is_at_fault:
                    self._read_again_later()
                    self._free_slot()
                    return
            await self._gate.sleep(wait_seconds)
            self._gate.count(1)
        QUEUE_LAG.labels("timer").observe((self._deps.clock.now_ns() - timer.fire_at_ns) / 1e9)
        if has_slot:
            self._free_slot()
        else:
            self._displaced -= 1

    def _free_slot(self) -> None:
        self._firing -= 1
        self._pump()

    def _read_again_later(self) -> None:
        if not self._will_read_again:
            self._will_read_again = True
            self._gate.call_later(_READ_AGAIN_SECONDS, self._read_again)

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
        after = None if self._horizon == _BEGINNING else self._horizon
        read = partial(self._deps.executions.read_timers, self._shard_id, after, _PAGE_TIMERS)
        page = await read_until_answered("timers", read, self._gate)
        for timer in page:
            self._hold(timer, housekeeping=False)
        self._reading = False
        self._work_beyond_horizon = len(page) == _PAGE_TIMERS
        if self._work_beyond_horizon:
            self._cut(TimerKey(page[-1].fire_at_ns, page[-1].task_id))
        else:
            self._horizon = None
        self._pump()
