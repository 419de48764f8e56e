"""What a Matching host is given at its start, and what its partitions share."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from tt_persist._cluster.dependencies import Dependencies
from tt_persist._runtime.background import Background
from tt_persist._runtime.byte_budget import ByteBudget
from tt_persist.ownership._task_queues.keeper import ReadAhead
from tt_persist.tasks import TaskStore


@dataclass(slots=True, kw_only=True)
class MatchingDependencies(Dependencies):
    """What a Matching host can reach, and the bounds that all its partitions count against."""

    address: str
    tasks: TaskStore
    partitions: int = 1
    """How many partitions this host gives a task queue."""
    jobs: Background = field(default_factory=Background, init=False)
    query_budget: ByteBudget = field(init=False)
    """The memory for queries that wait for a worker."""
    read_ahead: ReadAhead = field(default_factory=ReadAhead, init=False)
    """How many stored tasks all the backlogs have in memory."""
    held_adders: set[asyncio.Future[Any]] = field(default_factory=set, init=False)
    """The callers whose tasks met no poller, and were held in memory instead of stored."""
    unsettled_starts: set[str] = field(default_factory=set, init=False)
    """The request IDs of the starts that History is making, or has yet to undo."""

    def __post_init__(self) -> None:
        if self.partitions < 1:
            raise ValueError(f"a task queue needs at least one partition; got {self.partitions}")
        self.query_budget = ByteBudget(self.limits.waiting_queries_bytes)
