"""Where each shard's tasks of one immediate queue are, and so how far they may be acknowledged."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tt_persist.execution import Queue, QueueTask
from tt_persist.ownership._lease import Lease
from tt_persist.ownership._shard_queues.task_ids import TaskIds


@dataclass(slots=True)
class Item:
    """A task that is held in memory."""

    shard: "ShardTasks"
    task: QueueTask
    parsed: Any
    """The task's data in parsed form, if it is small and came straight from its commit."""
    since: float
    attempts: int = 0
    runner: asyncio.Task[None] | None = None
    can_be_cancelled: bool = False
    """Whether `runner` is making an attempt at this task, and at no other."""


class ShardTasks:
    """One shard's part of an immediate queue.

    It outlasts a lease for as long as the shard is meant for this host, so a shard that is taken
    back does not repeat what this host has done.
    """

    def __init__(
        self, queue: Queue, lease: Lease, only_stored: Sequence[Mapping["ShardTasks", TaskIds]]
    ) -> None:
        self.queue, self.lease, self._only_stored = queue, lease, only_stored
        self.held: dict[int, Item] = {}
        self.parked: list[Item] = []
        """The held tasks whose turn came while the host had no lease."""
        self.highest_done_id = self.acknowledged_id = 0
        self.is_closed = False

    def first_unfinished_id(self) -> int | None:
        """Return the lowest ID that a committed and unfinished task may have."""
        stored = [place[self].first for place in self._only_stored if self in place]
        return min([*stored, *self.held], default=None)

    def finished_level(self) -> int:
        """Return the acknowledgement level: every task up to this ID has committed and is done."""
        level = min(self.lease.settled_task_id(), self.highest_done_id)
        first_id = self.first_unfinished_id()
        return level if first_id is None else min(level, first_id - 1)


class UnreadTasks:
    """Tasks that wait in the table to be read. Their shards take turns, one read at a time each."""

    def __init__(self, max_reads: int) -> None:
        self._max_reads = max_reads
        self.waiting: dict[ShardTasks, TaskIds] = {}
        self.being_read: dict[ShardTasks, TaskIds] = {}

    def begin_read(self, span: int) -> ShardTasks | None:
        """Move the first IDs of the next shard to `being_read`, if another read may begin."""
        if len(self.being_read) >= self._max_reads:
            return None
        shard = next((each for each in self.waiting if each not in self.being_read), None)
        if shard is not None:
            # The IDs are chosen now: the read may miss later ones, so they need another.
            ids = self.waiting.pop(shard)
            self.being_read[shard] = ids.take_first(span)
            if ids:
                self.waiting[shard] = ids
        return shard
