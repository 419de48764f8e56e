"""Calls that may be slow, which a transfer task starts and does not wait for."""

import logging
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field

from tt_persist._api.errors import ServiceError
from tt_persist._api.limits import MIB, Limits
from tt_persist._runtime.background import Background
from tt_persist._runtime.clock import Clock
from tt_persist._runtime.gate import Gate
from tt_persist.errors import StoreError
from tt_persist.ownership._errors import WrongOwner

Work = Callable[[], Awaitable[None]]

_MAX_WAITING = 100_000
_MAX_WAITING_PER_DESTINATION = 10_000
_MAX_WAITING_BYTES = 64 * MIB
_MAX_WAITING_BYTES_PER_DESTINATION = 16 * MIB
_BUSY_DESTINATIONS_SHARE = 0.75
"""The share of a host's calls beyond which only a destination that has none may start one."""
_log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Line:
    """The calls that wait for one destination, oldest first, each with its key and its size."""

    calls: deque[tuple[Hashable, Work, int]] = field(default_factory=deque)
    size_bytes: int = 0


class DetachedCalls:
    """A History host's slow calls, of which each destination runs a bounded number at once.

    Nothing here is durable. A call is lost if the host stops, if too many wait, or if its outcome
    cannot be recorded. So the run must have a deadline at which it asks for the call again.
    """

    def __init__(self, limits: Limits, clock: Clock, gate: Gate) -> None:
        self._limits, self._clock = limits, clock
        self._tasks = Background()
        self._start_task = gate.watch(self._tasks.start)
        self._keys: set[Hashable] = set()
        """The keys of the calls that wait or run."""
        self._lines: dict[Hashable, _Line] = {}
        """The destinations that have calls waiting, in the order in which they take turns."""
        self._running: Counter[Hashable] = Counter()
        self._running_count = self._waiting_bytes = 0
        self._is_stopped = False

    def start(self, destination: Hashable, key: Hashable, work: Work, size_bytes: int = 0) -> bool:
        """Run the work in its destination's turn, and say whether there was room for it.

        Work whose key already waits or runs is not run again. It should read its request from the
        run when its turn comes, or else give as `size_bytes` what it holds until then.
        """
        if self._is_stopped:
            return False
        if key in self._keys:
            return True
        if destination not in self._lines and self._has_room(destination):
            self._begin(destination, key, work)
        elif self._may_wait(line := self._lines.get(destination, _Line()), size_bytes):
            line.calls.append((key, work, size_bytes))
            line.size_bytes += size_bytes
            self._waiting_bytes += size_bytes
            self._lines[destination] = line
        else:
            return False
        self._keys.add(key)
        self._clock.set_busy(self, True)
        return True

    async def stop(self) -> None:
        self._is_stopped = True
        self._lines.clear()
        await self._tasks.stop()
        self._clock.set_busy(self, False)

    def _has_room(self, destination: Hashable) -> bool:
        running, most = self._running[destination], self._limits.outbound_calls
        if not running:
            return self._running_count < most
        # Holding no more than is left keeps some places free, however many destinations are dead.
        left = most * _BUSY_DESTINATIONS_SHARE - self._running_count
        return running < self._limits.outbound_calls_per_destination and running <= left

    def _may_wait(self, line: _Line, size_bytes: int) -> bool:
        return (
            len(line.calls) < _MAX_WAITING_PER_DESTINATION
            and line.size_bytes + size_bytes <= _MAX_WAITING_BYTES_PER_DESTINATION
            and len(self._keys) - self._running_count < _MAX_WAITING
            and self._waiting_bytes + size_bytes <= _MAX_WAITING_BYTES
        )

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
            self._keys.remove(key)
            self._running_count -= 1
            self._running[destination] -= 1
            if not self._running[destination]:
                del self._running[destination]
            self._begin_next()
            self._clock.set_busy(self, bool(self._keys))

    def _begin_next(self) -> None:
        # Until the host is full, the search passes over only destinations with calls under way.
        while self._running_count < self._limits.outbound_calls:
            if (destination := next(filter(self._has_room, self._lines), None)) is None:
                return
            line = self._lines.pop(destination)
            key, work, size_bytes = line.calls.popleft()
            line.size_bytes -= size_bytes
            self._waiting_bytes -= size_bytes
            self._begin(destination, key, work)
            if line.calls:
                self._lines[destination] = line
