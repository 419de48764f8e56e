"""One run of a workflow, in memory."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from temporalio.api.enums.v1 import EventType, WorkflowExecutionStatus
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.query.v1 import WorkflowQuery, WorkflowQueryResult

from tt_persist._api.errors import not_found
from tt_persist._api.times import set_ns
from tt_persist._kinds.base.entries import Collection, Entries
from tt_persist._kinds.base.run import Run
from tt_persist._kinds.workflow.machine import external_payloads
from tt_persist._kinds.workflow.machine.component import Component, Components, Deadlines
from tt_persist._kinds.workflow.workflow_pb2 import AttachedRequest, WorkflowState
from tt_persist.execution import EventBatch, Kind, StoredRun, StreamWrite, WorkflowKey

_RUNNING = WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_RUNNING
_PAUSED = WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_PAUSED
_OPEN = (_RUNNING, _PAUSED)
_SPARE_DEADLINES = 64
_MAX_INT64 = 2**63 - 1

BUFFERED_EVENTS = Collection("b", "buffered_events", HistoryEvent)
ATTACHED_REQUESTS = Collection("i", "attached_requests", AttachedRequest)


@dataclass(slots=True)
class WaitingQuery:
    """A query that waits, in memory only, for the next workflow task to carry it."""

    query: WorkflowQuery
    result: WorkflowQueryResult | None = None


class Deadline(NamedTuple):
    """An item of a run's heap of deadlines. It may be earlier than its entry's, or obsolete."""

    due_ns: int
    rank: int
    """The index in `Components.deadlines` of the component that owns the entry."""
    order: int
    key: str


class WorkflowRun(Run[WorkflowState]):
    """A workflow run's mutable state. Each component reaches its own part of it."""

    kind, noun = Kind.WORKFLOW, "workflow"
    state_type = WorkflowState
    components: ClassVar[Components]
    """Set by `components.registry`, since the components import this module."""
    is_open = False
    """Follows `state.status`, which only `set_status` may change. A paused run is open."""
    is_paused = False
    """Follows it too. A paused run schedules no workflow task, and starts no task of any type."""

    def __init__(self, key: WorkflowKey, run_id: str, stored: StoredRun | None = None) -> None:
        super().__init__(key, run_id, stored)
        self.buffer = BUFFERED_EVENTS.of(self)
        self.waiting_queries: dict[str, WaitingQuery] = {}
        self.indexes: dict[object, Any] = {}
        """What components derive from their entries when they first need it."""
        self.deadlines: list[Deadline] | None = None
        """The heap of the components' deadlines, which is an index too."""

    def _parse_state(self) -> None:
        super()._parse_state()
        status = self.state.status
        self.is_open, self.is_paused = status in _OPEN, status == _PAUSED
        self.task = self.state.task
        """`state.task`, which protobuf would wrap again on each use. `clear_task` removes it."""

    def _begin_afresh(self) -> None:
        super()._begin_afresh()
        self.needs_task = False
        """An event was added that a workflow task must carry to the worker."""
        self.task_identity: str | None = None
        """The worker that started the task whose commands are being handled, during that time."""
        self.changed_indexes = False
        """This transition has built an index or changed it, other than by adding a deadline."""
        self.scratch: dict[object, Any] = {}

    def add_event(self, event_type: EventType.ValueType, at_ns: int = 0) -> HistoryEvent:
        """Append an event that is never buffered. The caller fills it in, and applies it."""
        event = self.events.add()
        event.event_type = event_type
        set_ns(event.event_time, at_ns or self.step.now_ns)
        return event

    def apply(self, event: HistoryEvent) -> HistoryEvent:
        """Change the state as the event says, whether it is new or read from a history."""
        components, event_type = self.components, event.event_type
        if event_type in components.claimants and (claimant := components.claimant_of(event)):
            claimant.events[event_type](self, event)
        else:
            for apply in components.appliers[event_type]:
                apply(self, event)
        return event

    def components_in_use(self) -> Sequence[Component]:
        """Return the components that have state in this run. The others' hooks are skipped."""
        marks = [*self.all_entries.saved, *self.all_entries.counts, *self.volatile]
        for flag in self.components.flags:
            if getattr(self.state, flag):
                marks.append(flag)
        return self.components.marked_by(*marks) if marks else ()

    def add_deadline(self, deadlines: Deadlines, key: object, entry: object) -> None:
        """Ask to be woken by the entry's next deadline, if it has one."""
        if not (due_ns := deadlines.due_ns(entry)):
            return
        self.wake_by(due_ns)
        if self.deadlines is not None:
            declared = self.components.deadlines
            item = Deadline(due_ns, declared.index(deadlines), deadlines.order(entry), str(key))
            heapq.heappush(self.deadlines, item)
            pending = sum(len(each.collection.of(self)) for each in declared)
            if len(self.deadlines) > 4 * pending + _SPARE_DEADLINES:
                self.deadlines = None

    def next_wake_ns(self) -> int:
        # The task's deadline counts only now, so one that its start has replaced costs no timer.
        if deadline_ns := self.task.deadline_ns:
            return min(self.wake_at_ns or deadline_ns, deadline_ns)
        return self.wake_at_ns

    @property
    def attached_requests(self) -> Entries[AttachedRequest]:
        return ATTACHED_REQUESTS.of(self)

    def set_status(self, status: WorkflowExecutionStatus.ValueType) -> None:
        self.state.status = status
        self.is_open, self.is_paused = status in _OPEN, status == _PAUSED

    def clear_task(self) -> None:
        self.state.ClearField("task")
        self.task = self.state.task

    @property
    def is_busy(self) -> bool:
        if self.is_paused:
            return self.has_started_task and not self.task.returned
        return self.is_open and (self.has_task or any(queued for queued, _ in self._work()))

    @property
    def running_activities(self) -> int:
        return sum(running for _, running in self._work()) if self.is_open else 0

    @property
    def wakes_for_housekeeping(self) -> bool:
        # A closed run wakes before its retention only to retry a callback.
        return not self.is_open and self.wake_at_ns >= self.state.retained_until_ns

    def _work(self) -> list[tuple[int, int]]:
        return [each.count_work(self) for each in self.components_in_use() if each.count_work]

    @property
    def has_task(self) -> bool:
        return self.state.HasField("task")

    @property
    def has_started_task(self) -> bool:
        return self.task.started_event_id != 0

    @property
    def never_had_task(self) -> bool:
        return not self.has_task and not self.state.last_started_event_id

    @property
    def first_run_id(self) -> str:
        return self.state.first_run_id or self.run_id

    def require_open(self) -> None:
        if not self.is_open:
            raise not_found("workflow execution already completed")

    def require_chain(self, first_run_id: str) -> None:
        """Refuse a request that names the first run of another chain."""
        if first_run_id and first_run_id != self.first_run_id:
            raise not_found("workflow execution not found")

    def stream_removals(self) -> Sequence[StreamWrite]:
        hooks = [each.stream_removals for each in self.components_in_use() if each.stream_removals]
        return [removal for hook in hooks for removal in hook(self)]

    def roll_back(self) -> None:
        # Building the indexes reads every entry, which a refused request must not cause.
        if self.changed_indexes and self.all_entries.changes:
            self.indexes, self.deadlines = {}, None
        super().roll_back()

    def _volatile_bytes(self) -> int:
        return sum(each.held_bytes(self) for each in self.components_in_use() if each.held_bytes)

    def _count_events(self, batches: Sequence[EventBatch]) -> None:
        for batch in batches:
            self.state.history_bytes += len(batch.data)
            if sizes := external_payloads.sizes_in(batch.data):
                self.state.external_payload_count += len(sizes)
                total_bytes = self.state.external_payload_bytes + sum(sizes)
                self.state.external_payload_bytes = min(total_bytes, _MAX_INT64)
