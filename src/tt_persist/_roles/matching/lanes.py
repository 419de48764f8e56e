"""The tasks that a partition has in memory: one first-in, first-out lane per priority."""

import asyncio
import enum
from collections import deque
from typing import Any

from tt_persist._cluster.matching_pb2 import QueuedTask

DEFAULT_PRIORITY = 3
LOWEST_PRIORITY = 5
_RATE_SAMPLES = 7


class Outcome(enum.Enum):
    """What the caller that added a task is told."""

    TAKEN = enum.auto()
    DECLINED = enum.auto()
    FAILED = enum.auto()
    UNLOADED = enum.auto()


class Task:
    """Something else keeps it safe: its adder, its backlog row, or a timeout in History."""

    adder: asyncio.Future[Outcome] | None = None
    task_id = 0
    """Of its backlog row, if it has one."""
    offered = False
    """By a child partition."""
    held_until = 0.0
    request_id = ""
    """Kept over attempts, so that a start whose answer was lost is recognised by History."""
    failures = 0
    was_started = False
    """For a poller that has since gone."""
    response: Any = None
    """What that poller was to get, while it is fresh and the host has room for it."""
    started_at = 0.0

    def __init__(self, queued: QueuedTask, lane: "Lane") -> None:
        self.queued = queued
        self.lane = lane

    @property
    def is_awaited(self) -> bool:
        return self.adder is not None and not self.adder.done()

    def answer(self, outcome: Outcome) -> None:
        if self.adder is not None and not self.adder.done():
            self.adder.set_result(outcome)


class Lane:
    """Tasks leave in this order: `again`, the backlog, `held`. Offers cut in by age."""

    def __init__(self, priority: int, now: float) -> None:
        self.priority = priority
        self.again: deque[Task] = deque()
        self.buffer: deque[Task] = deque()
        self.held: deque[Task] = deque()
        self.offers: deque[Task] = deque()

        self.unwritten_count = 0
        self.has_unread = False
        self.unread_count = 0
        self.read_level = 0
        self.unfinished: dict[int, None] = {}
        """IDs that were read and must stay in the store, in order."""
        self.finished_count = 0
        self.acknowledged_level = 0

        self.added = 0
        self.dispatched = 0
        self._samples = deque([(now, 0, 0)], maxlen=_RATE_SAMPLES)

    def has_backlog(self) -> bool:
        return bool(self.buffer or self.has_unread or self.unwritten_count)

    def is_empty(self) -> bool:
        return not (self.held or self.again or self.offers or self.has_backlog())

    def next_source(self) -> deque[Task] | None:
        """Where the next task is, unless there is none or it is being read or written."""
        own = self.again or self.buffer or (None if self.has_backlog() else self.held)
        if not self.offers:
            return own or None
        if own and own[0].queued.scheduled_at_ns <= self.offers[0].queued.scheduled_at_ns:
            return own
        return self.offers

    def stored_count(self) -> int:
        return self.unread_count + len(self.unfinished)

    def waiting_count(self) -> int:
        in_memory_only = sum(not task.task_id for task in self.again) if self.again else 0
        return self.stored_count() + self.unwritten_count + len(self.held) + in_memory_only

    def finished_level(self) -> int:
        """No task at or below this ID is needed any more."""
        return next(iter(self.unfinished)) - 1 if self.unfinished else self.read_level

    def sample(self, now: float) -> None:
        self._samples.append((now, self.added, self.dispatched))

    def rates(self, now: float) -> tuple[float, float]:
        """Tasks added and dispatched per second, since the oldest sample."""
        then, added, dispatched = self._samples[0]
        seconds = max(now - then, 1.0)
        return (self.added - added) / seconds, (self.dispatched - dispatched) / seconds


class Lanes:
    """Made on first use, because most queues see one priority."""

    def __init__(self) -> None:
        self.by_urgency: list[Lane] = []
        self._by_priority: dict[int, Lane] = {}

    def __getitem__(self, priority: int) -> Lane:
        if lane := self._by_priority.get(priority):
            return lane
        in_range = min(priority, LOWEST_PRIORITY) if priority > 0 else DEFAULT_PRIORITY
        if in_range != priority:
            return self[in_range]
        lane = self._by_priority[priority] = Lane(priority, asyncio.get_running_loop().time())
        # A new list, because the backlog may be part way through the old one.
        self.by_urgency = sorted([*self.by_urgency, lane], key=lambda each: each.priority)
        return lane

    def is_first(self, lane: Lane) -> bool:
        """Whether a new task in this lane would overtake nothing that should go before it."""
        for other in self.by_urgency:
            if not other.is_empty():
                return False
            if other is lane:
                break
        return True
