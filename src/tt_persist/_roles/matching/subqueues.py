"""The tasks that a partition has in memory, in one subqueue per priority."""

import asyncio
import enum
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from temporalio.api.workflowservice import v1 as api

from tt_persist._cluster.matching_pb2 import QueuedTask, StartTaskRequest
from tt_persist._roles.matching.fairness.flows import Flow, KeyedFlows
from tt_persist._roles.matching.fairness.policy import KeyPolicy
from tt_persist._roles.matching.fairness.turns import Turns
from tt_persist.ownership._task_queues.lanes import Tally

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
    flow: Flow | None = None
    """The flow that it has joined, if it has had to wait."""
    turn = 0
    """The virtual time at which it is due, if its flow is shared."""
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
    """A query, or a Nexus task, which travels likewise: in memory as long as its caller waits."""

    id: str
    task: api.PollWorkflowTaskQueueResponse | api.PollNexusTaskQueueResponse
    answer: asyncio.Future[Any]
    """The worker's answer, or None if the caller must look for its queue again."""


class Subqueue:
    """The tasks of one priority, in a flow for each fairness key.

    While no task has a key there is only the `plain` flow, and no turns are kept.
    """

    def __init__(self, priority: int, policy: KeyPolicy) -> None:
        self.priority = priority
        self.tally = Tally()
        self.plain = Flow(priority, self.tally, "")
        self.keyed: KeyedFlows | None = None
        self.turns: Turns | None = None
        self.occupied: dict[Flow, None] = {}
        """The flows in which a task waits."""
        self.holding: dict[Flow, None] = {}
        """The flows that have `held` tasks."""
        self._policy = policy
        self._unstored_count = 0

        self.added = 0
        self.dispatched = 0
        self._samples = deque([(asyncio.get_running_loop().time(), 0, 0)], maxlen=_RATE_SAMPLES)

    def is_empty(self) -> bool:
        return not self.occupied

    def waiting_count(self) -> int:
        return self.tally.stored + self.tally.unwritten + self._unstored_count

    def knows_its_keys(self) -> bool:
        """Say whether a new task can be put behind the stored tasks of its key."""
        return self.keyed is None or not self.keyed.unidentified

    def join(self, task: Task) -> Flow:
        """Return a task's flow, and choose one if it has none. The caller must `refresh` that."""
        if task.flow is None or task.flow.is_retired:
            if task.queued.fairness_key:
                keyed, turns = self._flows_and_turns()
                task.flow = keyed.flow_for(task, turns.clock)
            else:
                task.flow = self.plain
        return task.flow

    def hold(self, task: Task, *, first: bool = False) -> None:
        flow = self.join(task)
        flow.held.insert(0 if first else len(flow.held), task)
        self.refresh(flow)

    def requeue(self, task: Task, *, first: bool = False) -> None:
        flow = self.join(task)
        flow.requeued.insert(0 if first else len(flow.requeued), task)
        self.refresh(flow)

    def offer(self, task: Task) -> None:
        flow = self.join(task)
        flow.offers.append(task)
        self.refresh(flow)

    def withdraw(self, task: Task) -> bool:
        """Remove a task that is held or offered, and say whether it was."""
        if (flow := task.flow) is not None:
            for tasks in (flow.held, flow.offers):
                if task in tasks:
                    tasks.remove(task)
                    self.refresh(flow)
                    return True
        return False

    def next_flow(self, now: float, wait_seconds_of: Callable[[Task, float], float]) -> Flow | None:
        """Return the flow whose turn it is, or None if every key that has a task has to wait.

        The flow's task may still have to be read or written.
        """
        keyed, turns = self._flows_and_turns()
        if keyed.unidentified:
            return next(iter(keyed.unidentified))  # It may be the one, so nothing goes before it.
        flow = turns.first(now, wait_seconds_of)
        return flow if flow or turns.has_resting() else next(iter(self.occupied), None)

    def take(self, flow: Flow, source: deque[Task]) -> Task:
        task = source.popleft()
        if self.turns is not None:
            self.turns.note_served(flow)
        self.refresh(flow)
        return task

    def wake(self, task: Task) -> None:
        """Have the flow of a task's key looked at again, since it may no longer have to wait."""
        if self.keyed is not None and self.turns is not None:
            key = task.queued.fairness_key
            for flow in filter(None, (task.flow, self.keyed.own_flow(key) if key else self.plain)):
                self.turns.wake(flow)

    def clear(self) -> list[Task]:
        """Remove and return the tasks that are in memory."""
        tasks: list[Task] = []
        for flow in list(self.occupied):
            for source in (flow.requeued, flow.buffer, flow.held, flow.offers):
                tasks.extend(source)
                source.clear()
            self.refresh(flow)
        return tasks

    def heads(self) -> list[Task]:
        """Return some tasks, among which is the oldest."""
        sources = (each for f in self.occupied for each in (f.requeued, f.buffer, f.held))
        return [source[0] for source in sources if source]

    def stored_in(self, lane: int) -> Flow:
        return (
            self.plain if lane == self.plain.number else self._flows_and_turns()[0].stored_in(lane)
        )

    def follow(self, policy: KeyPolicy) -> None:
        self._policy = policy
        if self.keyed is not None and self.turns is not None:
            self.keyed.policy = self.turns.policy = policy
            policy.is_in_use = True

    def refresh(self, flow: Flow) -> None:
        """Take note of a change to a flow's tasks."""
        count = len(flow.held)
        if flow.requeued:
            count += sum(not task.task_id for task in flow.requeued)
        self._unstored_count += count - flow.unstored_count
        flow.unstored_count = count
        if flow.held:
            self.holding[flow] = None
        else:
            self.holding.pop(flow, None)
        is_stored = flow.buffer or flow.has_unread or flow.unwritten_count
        if is_stored or flow.requeued or flow.held or flow.offers:
            self.occupied[flow] = None
        else:
            self.occupied.pop(flow, None)
        if self.keyed is not None and not flow.is_retired:
            self._refresh_turn(flow)

    def _refresh_turn(self, flow: Flow) -> None:
        keyed, turns = self._flows_and_turns()
        # A flow that waits for a read keeps its turn. One that waits for a write holds up no other.
        if flow.has_unread or flow.next_source():
            turns.enter(flow)
        else:
            turns.leave(flow)
        if flow in keyed.unidentified and (flow.buffer or not flow.has_unread):
            del keyed.unidentified[flow]
            if not keyed.unidentified:
                turns.start_afresh()
        if flow is not self.plain and flow not in self.occupied and not flow.has_rows():
            keyed.retire(flow)

    def _flows_and_turns(self) -> tuple[KeyedFlows, Turns]:
        """Return what fairness needs, which is made when the first key appears."""
        if self.keyed is None or self.turns is None:
            self._policy.is_in_use = True
            self.keyed = KeyedFlows(self.priority, self.tally, self._policy)
            self.turns = Turns(self._policy)
            self._refresh_turn(self.plain)
        return self.keyed, self.turns

    def sample(self, now: float) -> None:
        self._samples.append((now, self.added, self.dispatched))

    def rates(self, now: float) -> tuple[float, float]:
        """Return the tasks added and dispatched per second, since the oldest sample."""
        then, added, dispatched = self._samples[0]
        seconds = max(now - then, 1.0)
        return (self.added - added) / seconds, (self.dispatched - dispatched) / seconds


class Subqueues(dict[int, Subqueue]):
    """A partition's subqueues by priority. Each is made on first use, as most queues need one."""

    def __init__(self, policy: KeyPolicy) -> None:
        self._policy = policy
        self.by_urgency: list[Subqueue] = []

    def __missing__(self, priority: int) -> Subqueue:
        if priority > LOWEST_PRIORITY:
            return self[LOWEST_PRIORITY]
        if priority <= 0:
            # Zero, which most tasks have, is kept as a second name.
            return self.setdefault(0, self[DEFAULT_PRIORITY])
        subqueue = self[priority] = Subqueue(priority, self._policy)
        # The list is replaced, because the backlog may be part way through the old one.
        self.by_urgency = sorted([*self.by_urgency, subqueue], key=lambda each: each.priority)
        return subqueue

    def follow(self, policy: KeyPolicy) -> None:
        """Take the weights from another queue's policy from now on."""
        self._policy = policy
        for subqueue in self.by_urgency:
            subqueue.follow(policy)

    def is_first(self, subqueue: Subqueue) -> bool:
        """Say whether a new task here would overtake nothing that should go before it."""
        for other in self.by_urgency:
            if other.priority <= subqueue.priority and not other.is_empty():
                return False
        return True
