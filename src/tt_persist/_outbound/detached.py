"""Calls that may be slow, which a transfer task starts and does not wait for."""

import logging
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable, Hashable

from tt_persist._api.errors import ServiceError
from tt_persist._api.limits import MIB, Limits
from tt_persist._runtime.background import Background
from tt_persist._runtime.clock import Clock
from tt_persist._runtime.gate import Gate
from tt_persist.errors import StoreError
from tt_persist.ownership._errors import WrongOwner

Work = Callable[[], Awaitable[None]]

_MAX_WAITING_PER_DESTINATION = 10_000
_MAX_WAITING = 100_000
_MAX_HELD_BYTES = 64 * MIB
_BUSY_DESTINATIONS_SHARE = 0.75
"""The share of a host's calls beyond which only a destination that has none may start one."""
_log = logging.getLogger(__name__)


class DetachedCalls:
    """A History host's slow calls, of which each destination runs a bounded number at once.

    Nothing here is durable. A call is lost if the host stops, if too many wait, or if its outcome
    cannot be recorded. So the run must have a deadline at which it asks for the call again.
    """

    def __init__(self, limits: Limits, clock: Clock, gate: Gate) -> None:
        self._limits, self._clock = limits, clock
        self._tasks = Background()
        self._start_task = gate.watch(self._tasks.start)
        self._sizes: dict[Hashable, int] = {}
        """The bytes that each call holds while it waits or runs, by its key."""
        self._waiting: dict[Hashable, OrderedDict[Hashable, Work]] = {}
        """Each destination's calls by key, oldest first. Destinations take turns in this order."""
        self._running: Counter[Hashable] = Counter()
        self._running_count = self._held_bytes = 0
        self._is_stopped = False

    def start(self, destination: Hashable, key: Hashable, work: Work, size_bytes: int = 0) -> None:
        """Run the work in its destination's turn, unless work of this key already waits or runs.

        The work should read its request from the run, so that the `size_bytes` which it holds while
        it waits are few. It then makes the call, and records the outcome.
        """
        if self._is_stopped or key in self._sizes:
            return
        waiting_count = len(self._waiting.get(destination, ()))
        if not waiting_count and self._has_room(destination):
            self._begin(destination, key, work)
        elif (
            waiting_count < _MAX_WAITING_PER_DESTINATION
            and len(self._sizes) < _MAX_WAITING
            and self._held_bytes + size_bytes <= _MAX_HELD_BYTES
        ):
            self._waiting.setdefault(destination, OrderedDict())[key] = work
        else:
            return
        self._sizes[key] = size_bytes
        self._held_bytes += size_bytes
        self._clock.set_busy(self, True)

    async def stop(self) -> None:
        self._is_stopped = True
        self._waiting.clear()
        await self._tasks.stop()
        self._clock.set_busy(self, False)

    def _has_room(self, destination: Hashable) -> bool:
        running, most = self._running[destination], self._limits.outbound_calls
        if not running:
            return self._running_count < most
        # Holding no more than is left keeps some places free, however many destinations are dead.
        left = most * _BUSY_DESTINATIONS_SHARE - self._running_count
        return running < self._limits.outbound_calls_per_destination and running <= left

    def _begin(self, destination: Hashable, key: Hashable, work: Work) -> None:
        self._running[destination] += 1
        self._running_count += 1
        self._start_task(self._run(destination, key, work))

    async def _run(self, destination: Hashable, key: Hashable, work: Work) -> None:
        try:
            await work()
        except (ServiceError, StoreError, WrongOwner) as error:
            _log.info("a call's outcome was not recorded; it will be repeated: %s", error)
        finally:
            self._held_bytes -= self._sizes.pop(key)
            self._running_count -= 1
            self._running[destination] -= 1
            if not self._running[destination]:
                del self._running[destination]
            self._begin_next()
            self._clock.set_busy(self, bool(self._sizes))

    def _begin_next(self) -> None:
        while (destination := next(filter(self._has_room, self._waiting), None)) is not None:
            calls = self._waiting.pop(destination)
            self._begin(destination, *calls.popitem(last=False))
            if calls:
                self._waiting[destination] = calls
