"""What all parts of one run share: the loop, the dice, the rates of faults and the trace."""

import hashlib
import uuid
from collections import Counter
from collections.abc import Callable, Hashable
from contextvars import Context
from dataclasses import dataclass
from random import Random

from simulation.loop import VirtualLoop
from tt_persist._runtime.clock import Alarm

_EPOCH_NS = 1_800_000_000 * 10**9
LATEST_SECONDS = 4.0
"""The longest that a late call or write is held up."""
_LONGEST_ALARM_SECONDS = 2.0
"""As on a real machine, an alarm that is far off rings early, in case the clock has been set."""


@dataclass(frozen=True, slots=True)
class Rates:
    """The chance of each fault, per message or per call to a store."""

    lost_message: float = 0.0
    late_message: float = 0.0
    doubled_call: float = 0.0
    failed_operation: float = 0.0
    slow_operation: float = 0.0
    unknown_outcome: float = 0.0
    broken_handover: float = 0.0
    """The chance, for each reserved poller, that something happens during its commit."""


class World:
    def __init__(self, seed: int) -> None:
        self.loop = VirtualLoop()
        self.random = Random(seed)
        self.rates = Rates()
        self.quiet_at = 0.0
        """By then everything that was held up has arrived."""
        self.skipped_seconds = 0.0
        """How far every wall clock has been moved on."""
        self.faults = Counter[str]()
        self.trace: list[tuple[object, ...]] = []

    def note(self, *words: object) -> None:
        self.trace.append((self.loop.now, *words))

    def fault(self, kind: str, *words: object) -> None:
        self.faults[kind] += 1
        self.note("FAULT", kind, *words)

    def latency_seconds(self) -> float:
        """Mostly a millisecond or two, with a tail that reorders messages."""
        return 0.0002 + 0.02 * self.random.random() ** 6

    def hold_up_seconds(self) -> float:
        seconds = LATEST_SECONDS * self.random.random() ** 3
        self.quiet_at = max(self.quiet_at, self.loop.now + seconds)
        return seconds

    def new_id(self) -> str:
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))

    def digest(self) -> str:
        return hashlib.sha256(repr(self.trace).encode()).hexdigest()[:16]


class SkewedClock:
    """One machine's wall clock, which may be wrong and may be corrected in either direction."""

    def __init__(self, world: World, skew_seconds: float) -> None:
        self._world, self._loop = world, world.loop
        self.skew_seconds = skew_seconds

    def now_ns(self) -> int:
        seconds = self._loop.now + self._world.skipped_seconds + self.skew_seconds
        return _EPOCH_NS + int(seconds * 1e9)

    def call_at(
        self, when_ns: int, callback: Callable[[], None], *, background: bool = False
    ) -> Alarm:
        wait_seconds = min(max((when_ns - self.now_ns()) / 1e9, 0.001), _LONGEST_ALARM_SECONDS)
        alarm: Alarm = self._loop.call_later(wait_seconds, callback, context=Context())
        return alarm

    def set_busy(self, work: Hashable, busy: bool) -> None:
        pass
