"""The order in which the flows of one priority give their tasks: self-clocked fair queueing.

A flow's next task is due one stride after the virtual time at which the flow was last served, or
began to wait. So a key earns nothing while it is idle, and nothing need be stored or remembered
about a key that has no tasks.
"""

import itertools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from sortedcontainers import SortedList

from tt_persist._roles.matching.fairness.flows import Flow
from tt_persist._roles.matching.fairness.policy import ROUND, KeyPolicy

if TYPE_CHECKING:
    from tt_persist._roles.matching.subqueues import Task

_MISSED_TURNS = 10_000
_Place = tuple[float, int, Flow]


class Turns:
    """The flows that have a task to give, each either ready or resting under a limit."""

    def __init__(self, policy: KeyPolicy) -> None:
        self.clock = 0
        """The latest turn that has been served."""
        self.ready_weight = 0
        """The sum of the ready flows' weights, in thousandths."""
        self.policy, self._revision = policy, policy.revision
        self._ready: SortedList[_Place] = SortedList()
        self._resting: SortedList[_Place] = SortedList()
        self._places: dict[Flow, tuple[SortedList[_Place], _Place]] = {}
        self._arrivals = itertools.count()
        self._missed: dict[str, int] = {}
        """The turns of keys that left unserved, as a key does between two offers of its task."""

    def enter(self, flow: Flow) -> None:
        if flow in self._places:
            return
        if flow.key is not None:
            if source := flow.next_source():
                flow.stride = self.policy.stride(source[0].queued)
            due = self.clock + flow.stride
            flow.turn = min(due, max(self._missed.pop(flow.key, due), self.clock))
        self._place(flow, self._ready, flow.turn)

    def leave(self, flow: Flow) -> None:
        if self._remove(flow) and flow.key is not None:
            self._missed[flow.key] = flow.turn
            if len(self._missed) > _MISSED_TURNS:
                del self._missed[next(iter(self._missed))]

    def first(self, now: float, wait_seconds_of: Callable[["Task", float], float]) -> Flow | None:
        """Return the flow whose turn it is, and rest those before it whose task has to wait."""
        if self._revision != self.policy.revision:
            self.start_afresh()
        while self._resting and self._resting[0][0] <= now:
            self.wake(self._resting[0][2])
        while self._ready:
            flow = self._ready[0][2]
            if not (source := flow.next_source()):
                return flow
            if flow.key is None and source[0].turn > flow.turn:
                flow.turn = source[0].turn
                self._place(flow, self._ready, flow.turn)
            elif wait_seconds := wait_seconds_of(source[0], now):
                self._place(flow, self._resting, now + wait_seconds)
            else:
                return flow
        return None

    def note_served(self, flow: Flow) -> None:
        self.clock = max(self.clock, flow.turn)
        self._remove(flow)

    def wake(self, flow: Flow) -> None:
        if self.is_resting(flow):
            if flow.key is not None:
                flow.turn = max(flow.turn, self.clock)
            self._place(flow, self._ready, flow.turn)

    def is_resting(self, flow: Flow) -> bool:
        return flow in self._places and self._places[flow][0] is self._resting

    def has_resting(self) -> bool:
        return bool(self._resting)

    def wakes_at(self) -> float:
        """Return when the first resting flow may go on, which may be never."""
        return self._resting[0][0] if self._resting else math.inf

    def start_afresh(self) -> None:
        """Give each flow a new turn, since the policy has changed or stored turns were found."""
        self._revision = self.policy.revision
        flows = sorted(self._places, key=lambda flow: (flow.turn, flow.number))
        shared = [flow.next_source() for flow in flows if flow.key is None]
        if shared and all(shared):
            self.clock = max(self.clock, min(each[0].turn for each in shared if each) - 1)
        for flow in flows:
            self._remove(flow)
            self.enter(flow)

    def _place(self, flow: Flow, line: "SortedList[_Place]", when: float) -> None:
        self._remove(flow)
        line.add(place := (when, next(self._arrivals), flow))
        self._places[flow] = line, place
        if line is self._ready:
            self.ready_weight += _weight_of(flow)

    def _remove(self, flow: Flow) -> bool:
        if (found := self._places.pop(flow, None)) is not None:
            line, place = found
            line.remove(place)
            if line is self._ready:
                self.ready_weight -= _weight_of(flow)
        return found is not None


def _weight_of(flow: Flow) -> int:
    return round(1000 * ROUND / flow.stride)
