"""The three queues of a History host, which its shards join and leave."""

import asyncio
from collections.abc import Awaitable, Sequence
from typing import Protocol

from tt_persist._roles.history.acknowledger import Acknowledger
from tt_persist._roles.history.immediate_queue import Batching, ImmediateQueue
from tt_persist._roles.history.lease import Lease
from tt_persist._roles.history.shard_tasks import Item
from tt_persist._roles.history.timer_queue import TimerQueue
from tt_persist._runtime.clock import Clock, SkippingClock
from tt_persist._runtime.gate import Gate
from tt_persist.execution import ExecutionStore, Queue, TimerTask

# This has room for two dozen workflows that each run as many slow tasks as they may.
_TRANSFERS = Batching(batch_size=1, concurrency=4096)
# The wait lets a short run's start and close become one write.
_VISIBILITY = Batching(batch_size=200, concurrency=4, gather_seconds=0.25)
# A clock that skips time waits for the queues, so there the wait would delay every skip.
_VISIBILITY_WHEN_SKIPPING = _VISIBILITY._replace(gather_seconds=0.0)


class Processors(Protocol):
    """The executors of transfer, visibility and timer tasks."""

    def transfer(self, items: Sequence[Item]) -> Awaitable[None]: ...

    def update_visibility(self, items: Sequence[Item]) -> Awaitable[None]: ...

    def fire(self, timer: TimerTask) -> Awaitable[None]: ...


class HostQueues:
    """A host's transfer, visibility and timer queues. A shard that has no work costs them none."""

    def __init__(self, work: Processors, store: ExecutionStore, clock: Clock, gate: Gate) -> None:
        self._acknowledger = Acknowledger(gate)
        shared = (self._acknowledger, store, clock, gate)
        batching = _VISIBILITY_WHEN_SKIPPING if isinstance(clock, SkippingClock) else _VISIBILITY
        self.transfers = ImmediateQueue(Queue.TRANSFER, work.transfer, _TRANSFERS, *shared)
        self.visibility = ImmediateQueue(
            Queue.VISIBILITY, work.update_visibility, batching, *shared
        )
        self.timers = TimerQueue(work.fire, store, clock, gate)

    def open(self, lease: Lease) -> None:
        """Serve a shard under a lease that has just been taken."""
        self.timers.open(lease)
        self.transfers.open(lease)
        self.visibility.open(lease)

    def suspend(self, shard_id: int) -> None:
        """Follow the end of a lease. Tasks wait for the next one, and timers are read again."""
        self.timers.close(shard_id)

    def close(self, shard_id: int) -> None:
        """Hand over a suspended shard, which is now meant for another host."""
        self.transfers.close(shard_id)
        self.visibility.close(shard_id)

    async def stop(self) -> None:
        await asyncio.gather(self.timers.stop(), self.transfers.stop(), self.visibility.stop())
        await self._acknowledger.stop()
