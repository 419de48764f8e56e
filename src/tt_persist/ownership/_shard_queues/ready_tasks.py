"""The tasks of an immediate queue that are ready to start, served fairly between workflows."""

from collections import deque
from collections.abc import Hashable
from typing import Generic, TypeVar

_ItemT = TypeVar("_ItemT")

MAX_RUNNING_PER_FLOW = 160
"""A bound below the queue's concurrency, so that one flow's slow tasks cannot starve the others."""
_MAX_STARTS_PER_ITERATION = 8
"""How many tasks one flow starts in an iteration of the event loop, which every call waits for."""
_SHORT_FLOW_TASKS = 8


class Flow(Generic[_ItemT]):
    """The tasks that share a key, first in, first out. The term is that of fair queuing."""

    def __init__(self, key: Hashable) -> None:
        self.key = key
        self.waiting: deque[_ItemT] = deque()
        self.running = self.starting = 0
        self.is_in_rotation = False

    def take(self, count: int) -> list[_ItemT]:
        if len(self.waiting) > count:
            return [self.waiting.popleft() for _ in range(count)]
        taken = list(self.waiting)
        self.waiting.clear()
        return taken


class ReadyTasks(Generic[_ItemT]):
    """Flows of tasks, from which batches are taken round-robin.

    Whoever takes a batch calls `note_begun` and then `note_ended` for it.
    """

    def __init__(self) -> None:
        self._flows: dict[Hashable, Flow[_ItemT]] = {}
        self._rotation: deque[Flow[_ItemT]] = deque()

    def add(self, key: Hashable, item: _ItemT) -> None:
        flow = self._flows.get(key)
        if flow is None:
            flow = self._flows[key] = Flow(key)
        flow.waiting.append(item)
        if not flow.is_in_rotation:
            self._rotate_in(flow)

    def has_flow(self, key: Hashable) -> bool:
        """Say whether the key has a task that waits or runs."""
        return key in self._flows

    def is_short(self, key: Hashable, max_flows: int) -> bool:
        """Say whether the key has few tasks under way, and is one of few keys that have any."""
        flow = self._flows.get(key)
        if flow is None:
            return len(self._flows) < max_flows
        few_tasks = len(flow.waiting) + flow.running < _SHORT_FLOW_TASKS
        return few_tasks and len(self._flows) <= max_flows

    def take(self, batch_size: int) -> tuple[Flow[_ItemT], list[_ItemT]] | None:
        """Return the next flow and a batch of its tasks, or None if no flow may start one."""
        while self._rotation:
            flow = self._rotation.popleft()
            flow.is_in_rotation = False
            # An earlier batch may have emptied the flow, by being filled up after it was taken.
            if batch := flow.take(batch_size):
                flow.running += 1
                flow.starting += 1
                if flow.waiting:
                    self._rotate_in(flow)
                return flow, batch
        return None

    def note_begun(self, flow: Flow[_ItemT]) -> None:
        flow.starting -= 1
        if flow.waiting:
            self._rotate_in(flow)

    def note_ended(self, flow: Flow[_ItemT]) -> None:
        flow.running -= 1
        if flow.waiting:
            self._rotate_in(flow)
        elif not flow.running:
            del self._flows[flow.key]

    def _rotate_in(self, flow: Flow[_ItemT]) -> None:
        if (
            flow.waiting
            and not flow.is_in_rotation
            and flow.running < MAX_RUNNING_PER_FLOW
            and flow.starting < _MAX_STARTS_PER_ITERATION
        ):
            flow.is_in_rotation = True
            self._rotation.append(flow)
