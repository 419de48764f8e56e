"""The removal of finished tasks from the tables, for all the shards of a host together."""

import asyncio
import contextlib
import itertools

from tt_persist._runtime.background import Background
from tt_persist._runtime.gate import Gate
from tt_persist.errors import StoreError
from tt_persist.ownership._errors import WrongOwner
from tt_persist.ownership._retries import retry_seconds
from tt_persist.ownership._shard_queues.shard_tasks import ShardTasks

_MIN_WAIT_SECONDS = 0.03
_MAX_WAIT_SECONDS = 1.0
_UNACKNOWLEDGED_SHARE = 0.2
"""The wait before a round, as a share of the time since a shard came, so a move repeats little."""
_MIN_PER_ROUND = 32
_TASKS_PER_ACKNOWLEDGEMENT = 8
_HAND_OVER_SECONDS = 2.0


class Acknowledger:
    """A loop that acknowledges tasks in rounds, whose calls a store can put in one write.

    A busy host makes one acknowledgement for several tasks, however many shards they are spread
    over, and its shards take turns. So a crash repeats about a second's tasks, or a few for each
    shard if that is more. A round that follows no work takes in every shard.
    """

    def __init__(self, gate: Gate) -> None:
        self.due: dict[ShardTasks, None] = {}
        """The shards with finished tasks in the table. The first has waited longest."""
        self._gate, self._rounds, self._hand_overs = gate, Background(), Background()
        self._start = gate.watch(self._rounds.start)
        self._loop = asyncio.get_running_loop()
        self._shard_came_at = self._loop.time()
        self._finished_since_round = 0
        self._is_running = False

    def note_new_shard(self) -> None:
        self._shard_came_at = self._loop.time()

    def note_finished(self, task_count: int) -> None:
        """Count finished tasks, whose shards the caller has put in `due`."""
        self._finished_since_round += task_count
        if not self._is_running:
            self._is_running = True
            self._start(self._run())

    def hand_over(self, shard: ShardTasks) -> None:
        """Acknowledge for the last time, for a shard that is about to be closed."""
        self.due.pop(shard, None)
        if (level := shard.finished_level()) > shard.acknowledged_id:
            self._hand_overs.start(_acknowledge_briefly(shard, level))

    async def stop(self) -> None:
        await self._rounds.stop()
        await self._hand_overs.join()

    async def _run(self) -> None:
        while self.due:
            share_seconds = _UNACKNOWLEDGED_SHARE * (self._loop.time() - self._shard_came_at)
            await self._gate.sleep(min(_MIN_WAIT_SECONDS + share_seconds, _MAX_WAIT_SECONDS))
            finished, self._finished_since_round = self._finished_since_round, 0
            most = max(finished // _TASKS_PER_ACKNOWLEDGEMENT, _MIN_PER_ROUND) if finished else None
            await self._acknowledge_round(list(itertools.islice(self.due, most)))
        self._is_running = False

    async def _acknowledge_round(self, shards: list[ShardTasks]) -> None:
        writes = [_acknowledge(shard) for shard in shards if shard.lease.is_held]
        for outcome in await asyncio.gather(*writes, return_exceptions=True):
            if isinstance(outcome, Exception):
                retry_seconds("acknowledging tasks", outcome, 1)
                break
        for shard in shards:
            self.due.pop(shard, None)
            if shard.acknowledged_id < shard.highest_done_id and not shard.is_closed:
                self.due[shard] = None


async def _acknowledge(shard: ShardTasks) -> None:
    if not shard.is_closed and (level := shard.finished_level()) > shard.acknowledged_id:
        await shard.lease.acknowledge(shard.queue, level)
        shard.acknowledged_id = level


async def _acknowledge_briefly(shard: ShardTasks, level: int) -> None:
    # This only spares the next owner from repeating tasks, so it may fail.
    with contextlib.suppress(WrongOwner, StoreError, TimeoutError):
        async with asyncio.timeout(_HAND_OVER_SECONDS):
            await shard.lease.acknowledge(shard.queue, level)
