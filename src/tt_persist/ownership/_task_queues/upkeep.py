"""How a host takes task queues as they are wanted, and checks on those that it holds."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from tt_persist._runtime.background import Background
from tt_persist._runtime.clock import Alarm
from tt_persist._runtime.gate import Gate
from tt_persist.errors import StoreError, StoreUnavailable

KeyT = TypeVar("KeyT")

LOADED_QUEUES = 100_000
"""How many task queues a host may have in use."""
IDLE_SECONDS = 300.0
"""How long a host keeps a task queue that nothing uses."""
SWEEP_SECONDS = 5.0
_UNSETTLED_SWEEP_SECONDS = 1.0
_UNSETTLED_SECONDS = 10.0


class Takes(Generic[KeyT]):
    """The takes of leases that are under way. Callers share one, and it outlives any of them."""

    def __init__(self, jobs: Background) -> None:
        self.under_way: dict[KeyT, asyncio.Task[StoreError | None]] = {}
        self._jobs = jobs

    async def share(self, key: KeyT, take: Callable[[], Awaitable[None]]) -> StoreError | None:
        """Wait for the queue's take, after starting it if there is none. Return what failed."""
        if (task := self.under_way.get(key)) is None:
            task = self.under_way[key] = self._jobs.start(self._run(key, take))
        await asyncio.wait([task])
        return StoreUnavailable("the host is stopping") if task.cancelled() else task.result()

    async def _run(self, key: KeyT, take: Callable[[], Awaitable[None]]) -> StoreError | None:
        try:
            await take()
        except StoreError as error:
            return error  # It is not raised, since every caller may have given up.
        finally:
            del self.under_way[key]
        return None


class Sweeper:
    """A timer that calls `sweep` every few seconds, until that says that no queue is left."""

    def __init__(self, sweep: Callable[[], bool], gate: Gate) -> None:
        self._sweep, self._gate = sweep, gate
        self._timer: Alarm | None = None
        self._unsettled_until = 0.0

    @property
    def is_unsettled(self) -> bool:
        """Whether hosts may still disagree about an owner, after a change of membership."""
        return asyncio.get_running_loop().time() < self._unsettled_until

    def start(self) -> None:
        if self._timer is None:
            seconds = _UNSETTLED_SWEEP_SECONDS if self.is_unsettled else SWEEP_SECONDS
            self._timer = self._gate.call_later(seconds, self._ring)

    def unsettle(self) -> None:
        """Sweep more often for a while, because the hosts have changed."""
        self._unsettled_until = asyncio.get_running_loop().time() + _UNSETTLED_SECONDS
        if self._timer is not None:
            self.stop()
            self.start()

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _ring(self) -> None:
        self._timer = None
        if self._sweep():
            self.start()
