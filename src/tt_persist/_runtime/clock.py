"""The clocks of workflow time. Transport deadlines and backoff use the event loop's time."""

import asyncio
import heapq
import itertools
import logging
import time
from collections.abc import Callable, Hashable
from contextvars import Context
from typing import Protocol

logger = logging.getLogger(__name__)

# The loop's clock stops while a machine sleeps, and ignores corrections to the wall clock.
_MAX_WAIT_SECONDS = 10.0
_MIN_WAIT_SECONDS = 0.001


class Alarm(Protocol):
    """A callback that a clock has scheduled."""

    def cancel(self) -> None: ...


class Clock(Protocol):
    """The source of workflow time, which tests and the simulator replace."""

    def now_ns(self) -> int:
        """Return the Unix time in nanoseconds."""

    def call_at(
        self, when_ns: int, callback: Callable[[], None], *, background: bool = False
    ) -> Alarm:
        """Call back on the event loop at about this time. The callback must check `now_ns`.

        A clock that skips time never skips for the sake of a `background` alarm.
        """

    def set_busy(self, work: Hashable, busy: bool) -> None:
        """Say whether `work` is under way. A clock that skips time waits until nothing is."""


class WorkflowTime:
    """The time that workflows see. It follows a reference clock, but does not go back with it.

    When the reference is set back, time carries on from where it was, a tenth slower until the
    reference has caught up. Timers are then neither early nor stuck.
    """

    MAX_LEAD_NS = 48 * 3600 * 10**9
    """The maximum step back that is smoothed over. Without one, an absurd date would stick."""
    _SLOWDOWN = 10
    _RECENT_NS = 10 * 10**9

    def __init__(self) -> None:
        self.skipped_ns = 0
        self.on_skip: Callable[[], None] | None = None
        self._offset_ns: int | None = None
        """The reference minus the monotonic clock, or None if the reference is the wall clock."""
        self._last_ns = 0
        self._last_monotonic_ns = time.monotonic_ns()

    def now_ns(self) -> int:
        reference_ns, lead_ns = self.read()
        return reference_ns + lead_ns + self.skipped_ns

    def read(self) -> tuple[int, int]:
        """Return the reference's time, and the lead over it. Skips are not included."""
        if self._offset_ns is None:
            # In this order, a pause between the two readings cannot add to the lead.
            reference_ns, monotonic_ns = time.time_ns(), time.monotonic_ns()
        else:
            monotonic_ns = time.monotonic_ns()
            reference_ns = monotonic_ns + self._offset_ns
        passed_ns = monotonic_ns - self._last_monotonic_ns
        lead_ns = self._last_ns + passed_ns - passed_ns // self._SLOWDOWN - reference_ns
        if lead_ns < 0:
            lead_ns = 0
        elif lead_ns > self.MAX_LEAD_NS:
            logger.warning(
                "the clock was set back too far to make up for; pending timers keep their dates",
                extra={"seconds": round(lead_ns / 1e9)},
            )
            lead_ns = 0
        self._last_ns, self._last_monotonic_ns = reference_ns + lead_ns, monotonic_ns
        return reference_ns, lead_ns

    def follow(self, other_ns: int, asked_at_monotonic_ns: int) -> None:
        """Take another clock as the reference. It showed `other_ns` at some moment since then."""
        wall_ns, monotonic_ns = time.time_ns(), time.monotonic_ns()
        offset_ns = wall_ns - monotonic_ns if self._offset_ns is None else self._offset_ns
        # The offset moves no more than the answer demands, so a slow answer does not disturb it.
        lowest_ns, highest_ns = other_ns - monotonic_ns, other_ns - asked_at_monotonic_ns
        self._offset_ns = min(max(offset_ns, lowest_ns), highest_ns)

    def carry_on(self, then_reference_ns: int, then_lead_ns: int) -> None:
        """Move forward to the time that another process has reached, given its earlier `read`."""
        reference_ns, _ = self.read()
        passed_ns = reference_ns - then_reference_ns
        if not 0 <= passed_ns <= self._RECENT_NS:
            # The reference may have been put right since. Adding the lead to that step would
            # fire timers early.
            passed_ns = 0
        reached_ns = then_reference_ns + then_lead_ns + passed_ns - passed_ns // self._SLOWDOWN
        self._last_ns = max(self._last_ns, reached_ns)

    def skip_to(self, when_ns: int) -> None:
        if (length_ns := when_ns - self.now_ns()) > 0:
            self.skipped_ns += length_ns
            if self.on_skip is not None:
                self.on_skip()


class SystemClock:
    """A clock that follows workflow time, and whose alarms are the event loop's timers."""

    def __init__(self, workflow_time: WorkflowTime | None = None) -> None:
        self._time = workflow_time or WorkflowTime()

    def now_ns(self) -> int:
        return self._time.now_ns()

    def call_at(
        self, when_ns: int, callback: Callable[[], None], *, background: bool = False
    ) -> Alarm:
        seconds = (when_ns - self._time.now_ns()) / 1e9
        seconds = min(max(seconds, _MIN_WAIT_SECONDS), _MAX_WAIT_SECONDS)
        # Without an empty context, the callback would inherit the deadline of the caller.
        return asyncio.get_running_loop().call_later(seconds, callback, context=Context())

    def set_busy(self, work: Hashable, busy: bool) -> None:
        pass


class SkippingClock(SystemClock):
    """A clock that runs at normal speed, and skips to the next alarm when unlocked and idle."""

    # Later than this, the longest duration would carry a deadline past 64 bits.
    MAX_TIME_NS = 6_000_000_000 * 10**9
    # A callback needs a few iterations of the loop to start its work and say that it is busy.
    _SETTLING_ITERATIONS = 20

    def __init__(self, workflow_time: WorkflowTime | None = None, *, locked: bool = True) -> None:
        super().__init__(workflow_time)
        self._locks = int(locked)
        self._busy: set[Hashable] = set()
        self._running_activities: dict[str, int] = {}
        self._unlocking_sleeps = 0
        self._has_runs = False
        self._alarms = _Alarms()
        self._background_alarms = _Alarms()
        self._next_ring: Alarm | None = None
        self._next_skip: asyncio.Handle | None = None
        self._awaited_lock: asyncio.Handle | None = None

    def call_at(
        self, when_ns: int, callback: Callable[[], None], *, background: bool = False
    ) -> Alarm:
        alarm = (self._background_alarms if background else self._alarms).add(when_ns, callback)
        self._plan_ring()
        self._plan_skip()
        return alarm

    def set_busy(self, work: Hashable, busy: bool) -> None:
        if busy:
            self._busy.add(work)
        else:
            self._busy.discard(work)
        self._plan_skip()

    def note_run(self, run_id: str, busy: bool, running_activities: int) -> None:
        """Say what a run waits for. Unlike other work, an activity may sleep on this clock."""
        self._has_runs = True
        if running_activities:
            self._running_activities[run_id] = running_activities
        else:
            self._running_activities.pop(run_id, None)
        self.set_busy(run_id, busy)

    def lock(self) -> None:
        self._locks += 1
        self._stop_awaiting_lock()

    def unlock(self) -> None:
        """Release a lock. Raise `ValueError` if none is held and a client has nothing to await.

        SDKs unlock once for each result that they await at the same time, even a finished run's.
        """
        is_unused = not (self._has_runs or self._busy) and self._alarms.earliest_ns() is None
        if self._locks <= 0 and is_unused:
            raise ValueError("time skipping is not locked")
        self._locks -= 1
        self._plan_skip()

    def await_lock(self, at_most_seconds: float) -> None:
        """Skip nothing until the next `lock`, which a client is about to send."""
        if self._locks <= 0:
            self._stop_awaiting_lock()
            loop = asyncio.get_running_loop()
            self._awaited_lock = loop.call_later(at_most_seconds, self._stop_awaiting_lock)
            self._plan_skip()

    async def skip_until(self, when_ns: int) -> None:
        """Unlock, and lock again at this time, before anything is skipped beyond it."""
        await self.sleep_until(when_ns, unlocking=True)

    async def sleep_until(self, when_ns: int, *, unlocking: bool = False) -> None:
        if when_ns > self.MAX_TIME_NS:
            raise ValueError("time cannot be skipped past the year 2160")
        if unlocking:
            self.unlock()
            self._unlocking_sleeps += 1
        reached = asyncio.Event()
        alarm = self.call_at(when_ns, reached.set)
        try:
            await reached.wait()
        finally:
            alarm.cancel()
            if unlocking:
                self._unlocking_sleeps -= 1
                self.lock()

    def close(self) -> None:
        """Drop every alarm."""
        self._alarms, self._background_alarms = _Alarms(), _Alarms()
        self.lock()
        self._plan_ring()

    def _stop_awaiting_lock(self) -> None:
        if self._awaited_lock is not None:
            self._awaited_lock.cancel()
            self._awaited_lock = None
        self._plan_skip()

    def _plan_skip(self, iterations_left: int = _SETTLING_ITERATIONS) -> None:
        if self._next_skip is not None:
            self._next_skip.cancel()
            self._next_skip = None
        if self._locks > 0 or self._busy or self._awaited_lock is not None:
            return
        # Nothing says who sleeps. A sleep that no client's lock accounts for is an activity's.
        if sum(self._running_activities.values()) > min(self._unlocking_sleeps, -self._locks):
            return
        earliest_ns = self._alarms.earliest_ns()
        if earliest_ns is None or earliest_ns > self.MAX_TIME_NS:
            return
        if iterations_left:
            loop = asyncio.get_running_loop()
            self._next_skip = loop.call_soon(self._plan_skip, iterations_left - 1)
        else:
            self._time.skip_to(self._next_stop_ns(earliest_ns))
            self._ring()

    def _next_stop_ns(self, goal_ns: int) -> int:
        """Stop short for background alarms, so that their work is done when the goal is reached.

        Each stop is at least halfway there, so one that keeps being set again causes only a few.
        """
        background_ns = self._background_alarms.earliest_ns()
        if background_ns is None:
            return goal_ns
        return min(max(background_ns, (self.now_ns() + goal_ns) // 2), goal_ns)

    def _plan_ring(self) -> None:
        if self._next_ring is not None:
            self._next_ring.cancel()
            self._next_ring = None
        times_ns = (self._alarms.earliest_ns(), self._background_alarms.earliest_ns())
        earliest_ns = min((each for each in times_ns if each is not None), default=None)
        if earliest_ns is not None:
            self._next_ring = super().call_at(earliest_ns, self._ring)

    def _ring(self) -> None:
        now_ns = self.now_ns()
        loop = asyncio.get_running_loop()
        for alarm in (*self._alarms.pop_due(now_ns), *self._background_alarms.pop_due(now_ns)):
            loop.call_soon(alarm.ring, context=Context())
        self._plan_ring()
        self._plan_skip()


class _SkippableAlarm:
    def __init__(self, callback: Callable[[], None]) -> None:
        self.callback: Callable[[], None] | None = callback

    def cancel(self) -> None:
        self.callback = None

    def ring(self) -> None:
        if self.callback is not None:
            self.callback()


class _Alarms:
    """A heap of alarms, by time and then arrival. Cancelled ones are swept when it has doubled."""

    _MIN_SWEEP_SIZE = 1024

    def __init__(self) -> None:
        self._heap: list[tuple[int, int, _SkippableAlarm]] = []
        self._arrivals = itertools.count()
        self._sweep_at = self._MIN_SWEEP_SIZE

    def add(self, when_ns: int, callback: Callable[[], None]) -> _SkippableAlarm:
        if len(self._heap) >= self._sweep_at:
            self._heap = [entry for entry in self._heap if entry[2].callback is not None]
            heapq.heapify(self._heap)
            self._sweep_at = max(self._MIN_SWEEP_SIZE, 2 * len(self._heap))
        alarm = _SkippableAlarm(callback)
        heapq.heappush(self._heap, (when_ns, next(self._arrivals), alarm))
        return alarm

    def earliest_ns(self) -> int | None:
        while self._heap and self._heap[0][2].callback is None:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def pop_due(self, now_ns: int) -> list[_SkippableAlarm]:
        due = []
        while self._heap and self._heap[0][0] <= now_ns:
            due.append(heapq.heappop(self._heap)[2])
        return due
