"""The tasks that a partition has in memory, in one first-in, first-out subqueue per priority."""

import asyncio
import enum
from collections import deque
from dataclasses import dataclass

from temporalio.api.workflowservice import v1 as api

from tt_persist._cluster.matching_pb2 import QueuedTask, StartTaskRequest
from tt_persist.ownership._backlog_lanes import Lane, Tally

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
    """A task in memory.

    Losing this object loses nothing: the task is kept by the caller that is still adding it, by its
    backlog row, or by a timeout in History.
    """

    adder: asyncio.Future[Outcome] | None = None
    """The future on which the caller that is adding the task waits, if it has to wait."""
    task_id = 0
    """The ID of its backlog row, or zero if it has none."""
    offered = False
    """Whether a child partition has offered it to this root."""
    held_until = 0.0
    request_id = ""
    """The ID of its start, kept over attempts so that History recognises a repeat."""
    failures = 0
    start: StartTaskRequest
    """The request with which it was last started, or was to be."""

    def __init__(self, queued: QueuedTask, subqueue: "Subqueue") -> None:
        self.queued = queued
        self.subqueue = subqueue

    @property
    def is_awaited(self) -> bool:
        return self.adder is not None and not self.adder.done()

    def answer(self, outcome: Outcome) -> None:
        if self.adder is not None and not self.adder.done():
            self.adder.set_result(outcome)


@dataclass(eq=False)
class QueryTask:
    """A query that travels as a task of its own. It is in memory as long as its caller waits."""

    id: str
    task: api.PollWorkflowTaskQueueResponse
    answer: asyncio.Future[api.RespondQueryTaskCompletedRequest | None]


class Subqueue(Lane[Task]):
    """The tasks of one priority, and the state of their backlog.

    Tasks leave in this order: `requeued`, the backlog, `held`. An older offer goes before them.
    """

    def __init__(self, priority: int, now: float) -> None:
        super().__init__(priority, Tally())
        self.priority = priority
        self.requeued: deque[Task] = deque()
        """The tasks that were put back after a start that failed or was cut short."""
        self.held: deque[Task] = deque()
        """The tasks that wait for a poller without having been stored."""
        self.offers: deque[Task] = deque()
        """The tasks that child partitions are offering."""

        self.added = 0
        self.dispatched = 0
        self._samples = deque([(now, 0, 0)], maxlen=_RATE_SAMPLES)

    def has_backlog(self) -> bool:
        return bool(self.buffer or self.has_unread or self.unwritten_count)

    def is_empty(self) -> bool:
        in_memory = self.held or self.requeued or self.offers or self.buffer
        return not (in_memory or self.has_unread or self.unwritten_count)

    def next_source(self) -> deque[Task] | None:
        """Return the deque with the next task, or None if there is none in memory yet."""
        own = self.requeued or self.buffer or (None if self.has_backlog() else self.held)
        if not self.offers:
            return own or None
        if own and own[0].queued.scheduled_at_ns <= self.offers[0].queued.scheduled_at_ns:
            return own
        return self.offers

    def waiting_count(self) -> int:
        in_memory_only = sum(not task.task_id for task in self.requeued) if self.requeued else 0
        return self.tally.stored + self.unwritten_count + len(self.held) + in_memory_only

    def sample(self, now: float) -> None:
        self._samples.append((now, self.added, self.dispatched))

    def rates(self, now: float) -> tuple[float, float]:
        """Return the tasks added and dispatched per second, since the oldest sample."""
        then, added, dispatched = self._samples[0]
        seconds = max(now - then, 1.0)
        return (self.added - added) / seconds, (self.dispatched - dispatched) / seconds


class Subqueues(dict[int, Subqueue]):
    """A partition's subqueues by priority. Each is made on first use, as most queues need one."""

    def __init__(self) -> None:
        self.by_urgency: list[Subqueue] = []

    def __missing__(self, priority: int) -> Subqueue:
        if priority > LOWEST_PRIORITY:
            return self[LOWEST_PRIORITY]
        if priority <= 0:
            # Zero, which most tasks have, is kept as a second name.
            return self.setdefault(0, self[DEFAULT_PRIORITY])
        subqueue = self[priority] = Subqueue(priority, asyncio.get_running_loop().time())
        # The list is replaced, because the backlog may be part way through the old one.
        self.by_urgency = sorted([*self.by_urgency, subqueue], key=lambda each: each.priority)
        return subqueue

    def is_first(self, subqueue: Subqueue) -> bool:
        """Say whether a new task here would overtake nothing that should go before it."""
        for other in self.by_urgency:
            if other.priority <= subqueue.priority and not other.is_empty():
                return False
        return True
