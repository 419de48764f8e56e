"""The first-in, first-out flows into which fairness keys divide the tasks of one priority.

Each flow stores its tasks in a lane of its own, so any key's next task is one read away, however
long another's backlog is. When too many keys have tasks for each to have a flow, the rest share
flows. Their tasks are then given their turns as they arrive, and each joins a flow in which it
stands behind no later round. That takes as many flows as there are keys or rounds, whichever is
fewer: a million keys with a task each need one.
"""

import bisect
import heapq
from collections import deque
from operator import attrgetter
from typing import TYPE_CHECKING

from tt_persist._cluster import lanes
from tt_persist._roles.matching.fairness.policy import ROUND, KeyPolicy
from tt_persist.ownership._task_queues.lanes import Lane, Tally

if TYPE_CHECKING:
    from tt_persist._roles.matching.subqueues import Task

OWN_FLOWS = 1000
"""How many keys of one priority have a flow to themselves."""
OWN_FLOWS_UNDER_LIMIT = 5000
"""The same while keys have a rate limit, at which a key holds up all that share its flow."""
SHARING_KEYS = 100_000
"""How many further keys' last turns are remembered. One that is forgotten starts afresh."""
NO_LANE = -1
"""The lane of a flow whose tasks are never written from it."""
_last_round = attrgetter("last_round")


class Flow(Lane["Task"]):
    """Tasks that leave in this order: `requeued`, the backlog, `held`. An older offer leads."""

    def __init__(self, lane: int, tally: Tally, key: str | None) -> None:
        super().__init__(lane, tally)
        self.key = key
        """The fairness key of all its tasks, or None if it is shared or has yet to be read."""
        self.requeued: deque[Task] = deque()
        """The tasks that were put back after a start that failed or was cut short."""
        self.held: deque[Task] = deque()
        """The tasks that wait for a poller without having been stored."""
        self.offers: deque[Task] = deque()
        """The tasks that child partitions are offering."""
        self.unstored_count = 0
        """How many of its own tasks were only in memory, when its subqueue last looked."""
        self.turn = 0
        """The virtual time at which its next task is due."""
        self.stride = ROUND
        self.last_round = 0
        """The round of a shared flow's last task."""
        self.is_retired = False

    def has_backlog(self) -> bool:
        return bool(self.buffer or self.has_unread or self.unwritten_count)

    def next_source(self) -> "deque[Task] | None":
        """Return the deque with the next task, or None if there is none in memory yet."""
        own = self.requeued or self.buffer or (None if self.has_backlog() else self.held)
        if not self.offers:
            return own or None
        if own and own[0].queued.scheduled_at_ns <= self.offers[0].queued.scheduled_at_ns:
            return own
        return self.offers


class KeyedFlows:
    """The flows of one priority's fairness keys. Each lasts as long as it has tasks."""

    def __init__(self, priority: int, tally: Tally, policy: KeyPolicy) -> None:
        self._priority, self._tally, self.policy = priority, tally, policy
        self.unidentified: dict[Flow, None] = {}
        """The flows that were found in the store, and whose key their first row will tell."""
        self._by_slot: dict[int, Flow] = {}
        self._free_slots: list[int] = []
        """A heap of the slots that have been given up. Some may have been found in use since."""
        self._next_slot = 1
        self._own: dict[str, Flow] = {}
        self._guests: dict[str, Flow] = {}
        """The flows of sharing keys' offers, which are never stored."""
        self._shared: list[Flow] = []
        """The shared flows whose last round is known, in its order. The others take no tasks."""
        self._last_turns: dict[str, int] = {}

    def flow_for(self, task: "Task", clock: int) -> Flow:
        """Return the flow that a new task joins, and give the task its turn if that is shared."""
        key, task.turn = task.queued.fairness_key, 0
        if (flow := self._own.get(key)) is not None:
            return flow
        last_turn = self._last_turns.get(key, 0)
        most = OWN_FLOWS if self.policy.per_second is None else OWN_FLOWS_UNDER_LIMIT
        has_room = len(self._own) < most and last_turn <= clock
        if has_room and (flow := self._new_flow(key)) is not None:
            return self._own.setdefault(key, flow)
        if task.offered:
            if key not in self._guests:
                self._guests[key] = Flow(NO_LANE, self._tally, key)
            return self._guests[key]
        task.turn = max(last_turn, clock) + self.policy.stride(task.queued)
        self._note_turn(key, task.turn)
        return self._shared_flow(task.turn // ROUND)

    def own_flow(self, key: str) -> Flow | None:
        return self._own.get(key)

    def stored_in(self, lane: int) -> Flow:
        """Return the flow of a lane in which a take-over has found rows."""
        if (flow := self._by_slot.get(slot := lanes.slot_of(lane))) is None:
            flow = self._by_slot[slot] = Flow(lane, self._tally, None)
            self.unidentified[flow] = None
        return flow

    def note_read(self, flow: Flow, task: "Task") -> None:
        """Learn what an earlier owner knew from a task that it stored."""
        key = task.queued.fairness_key
        if task.turn:
            self._note_turn(key, task.turn)
        elif flow.key != key and (flow.key is not None or flow in self.unidentified):
            # A write whose outcome was unknown may have left a row in a lane that was then reused.
            if flow.key is not None and self._own.get(flow.key) is flow:
                del self._own[flow.key]
            flow.key = key
            self._own.setdefault(key, flow)

    def retire(self, flow: Flow) -> None:
        flow.is_retired = True
        self.unidentified.pop(flow, None)
        if flow.key is None:
            if flow in self._shared:
                self._shared.remove(flow)
        elif flow.number == NO_LANE:
            del self._guests[flow.key]
            return
        elif self._own.get(flow.key) is flow:
            del self._own[flow.key]
        del self._by_slot[slot := lanes.slot_of(flow.number)]
        if slot < self._next_slot:
            heapq.heappush(self._free_slots, slot)
        if not self._by_slot:
            self._last_turns.clear()

    def _new_flow(self, key: str | None) -> Flow | None:
        """Make a flow in the lowest free slot, if there is one, so that scans have few to read."""
        while self._free_slots or self._next_slot < lanes.SLOTS:
            if self._free_slots:
                slot = heapq.heappop(self._free_slots)
            else:
                slot, self._next_slot = self._next_slot, self._next_slot + 1
            if slot not in self._by_slot:
                lane = lanes.lane_of(self._priority, slot)
                return self._by_slot.setdefault(slot, Flow(lane, self._tally, key))
        return None

    def _shared_flow(self, task_round: int) -> Flow:
        """Return the shared flow that ends closest before this round, or else a new one."""
        if after := bisect.bisect_right(self._shared, task_round, key=_last_round):
            flow = self._shared[after - 1]
        elif (new := self._new_flow(None)) is not None:
            self._shared.insert(0, flow := new)
        else:
            # Every slot is in use, so the task has to stand behind later turns.
            return min(self._by_slot.values(), key=lambda f: f.unread_count + len(f.unfinished))
        flow.last_round = task_round
        return flow

    def _note_turn(self, key: str, turn: int) -> None:
        turns = self._last_turns
        turns[key] = max(turn, turns.get(key, 0))
        if len(turns) > SHARING_KEYS:
            # The keys with the earliest turns gain least by being forgotten.
            latest = heapq.nlargest(SHARING_KEYS * 3 // 4, turns, key=turns.__getitem__)
            self._last_turns = {each: turns[each] for each in latest}
