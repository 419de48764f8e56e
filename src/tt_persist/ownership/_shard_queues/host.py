"""The queues of a host, which its shards join and leave."""

import asyncio
from collections.abc import Collection, Mapping
from typing import NamedTuple

from tt_persist._runtime.clock import Clock
from tt_persist._runtime.gate import Gate
from tt_persist.execution import Commit, ExecutionStore, Queue
from tt_persist.ownership._lease import Lease
from tt_persist.ownership._retries import RetryPolicy
from tt_persist.ownership._shard_queues.acknowledger import Acknowledger
from tt_persist.ownership._shard_queues.immediate_queue import ImmediateQueue, TaskProcessor
from tt_persist.ownership._shard_queues.timer_queue import TimerProcessor, TimerQueue


class Processors(NamedTuple):
    """What an engine does with the tasks of each queue, and with timers."""

    tasks: Mapping[Queue, TaskProcessor]
    timers: TimerProcessor
    policy: RetryPolicy


class HostQueues:
    """A host's immediate queues and its timer queue. A shard that has no work costs them none."""

    def __init__(self, work: Processors, store: ExecutionStore, clock: Clock, gate: Gate) -> None:
        self._acknowledger = Acknowledger(gate)
        shared = (work.policy, self._acknowledger, store, clock, gate)
        self.tasks = {queue: ImmediateQueue(queue, work.tasks[queue], *shared) for queue in Queue}
        self.timers = TimerQueue(work.timers, work.policy, store, clock, gate)

    def open(self, lease: Lease) -> None:
        """Serve a shard under a lease that has just been taken."""
        self.timers.open(lease)
        for queue in self.tasks.values():
            queue.open(lease)

    def follow(
        self,
        lease: Lease,
        commit: Commit,
        parsed: Mapping[int, object],
        housekeeping: Collection[int],
    ) -> None:
        """Take on the tasks and timers of a commit that has just been stored."""
        for task in commit.tasks:
            self.tasks[task.queue].offer(lease, task, parsed.get(task.task_id))
        if commit.timers or commit.spent_timers:
            self.timers.update(lease, commit.timers, commit.spent_timers, housekeeping)

    def suspend(self, shard_id: int) -> None:
        """Follow the end of a lease. Tasks wait for the next one, and timers are read again."""
        self.timers.close(shard_id)

    def close(self, shard_id: int) -> None:
        """Hand over a suspended shard, which is now meant for another host."""
        for queue in self.tasks.values():
            queue.close(shard_id)

    async def stop(self) -> None:
        await asyncio.gather(self.timers.stop(), *(each.stop() for each in self.tasks.values()))
        await self._acknowledger.stop()
