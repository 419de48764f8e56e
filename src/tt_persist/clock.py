"""Workflow time. Transport deadlines and retries use the event loop's time instead."""

import asyncio
import time
from collections.abc import Callable, Hashable
from contextvars import Context
from typing import Protocol


class Alarm(Protocol):
    def cancel(self) -> None: ...


class Clock(Protocol):
    def now_ns(self) -> int:
        """Unix time in nanoseconds."""

    def call_at(
        self, when_ns: int, callback: Callable[[], None], *, background: bool = False
    ) -> Alarm:
        """Call back on the event loop at about this time. The callback must check `now_ns`.

        A clock that skips time never skips for the sake of a `background` alarm.
        """

    def set_busy(self, work: Hashable, busy: bool) -> None:
        """Say whether `work` is under way. A clock that skips time waits until nothing is."""


class SystemClock:
    # The loop's clock stops while a machine sleeps, and ignores corrections to the wall clock.
    _LONGEST_WAIT_SECONDS = 10.0
    _SHORTEST_WAIT_SECONDS = 0.001

    def now_ns(self) -> int:
        return time.time_ns()

    def call_at(
        self, when_ns: int, callback: Callable[[], None], *, background: bool = False
    ) -> Alarm:
        wait_seconds = max((when_ns - time.time_ns()) / 1e9, self._SHORTEST_WAIT_SECONDS)
        # An empty context, or the callback would inherit the deadline of the call that set it.
        return asyncio.get_running_loop().call_later(
            min(wait_seconds, self._LONGEST_WAIT_SECONDS), callback, context=Context()
        )

    def set_busy(self, work: Hashable, busy: bool) -> None:
        pass
