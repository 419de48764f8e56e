"""One run of a workflow."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

from google.protobuf.empty_pb2 import Empty
from temporalio.api.enums.v1 import EventType, WorkflowExecutionStatus
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.query.v1 import WorkflowQuery, WorkflowQueryResult
from temporalio.api.update.v1 import Outcome, Request

from tt_persist._api.errors import ServiceError, not_found
from tt_persist._api.times import set_ns
from tt_persist._kinds.base.entries import Collection, Entries
from tt_persist._kinds.base.run import Run
from tt_persist._kinds.stream.machine import streams
from tt_persist._kinds.workflow import workflow_pb2 as stored_form
from tt_persist._kinds.workflow.components.streams import consumed
from tt_persist._kinds.workflow.machine import external_payloads
from tt_persist.execution import EventBatch, Kind, StoredRun, StreamWrite, WorkflowKey

_RUNNING = WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_RUNNING
_SPARE_DEADLINES = 64
_MAXIMUM_INT64 = 2**63 - 1

ACTIVITIES = Collection("a", "activities", stored_form.PendingActivity)
BUFFERED_EVENTS = Collection("b", "buffered_events", HistoryEvent)
TIMERS = Collection("t", "timers", stored_form.PendingTimer)
CHILDREN = Collection("c", "children", stored_form.PendingChild)
ATTACHED_REQUESTS = Collection("i", "attached_requests", stored_form.AttachedRequest)
PROPERTIES = Collection("p", "properties", stored_form.WorkflowProperties)
RECEIVED_SIGNALS = Collection("r", "received_signals", stored_form.ReceivedSignal)
OUTGOING_SIGNALS = Collection("s", "outgoing_signals", Empty)
OUTGOING_CANCELS = Collection("x", "outgoing_cancels", Empty)
UPDATES = Collection("u", "updates", stored_form.RecordedUpdate)


@dataclass(slots=True)
class WaitingUpdate:
    """An update that the workflow has not accepted. It lives in memory only."""

    request: Request
    sent: bool = False
    rejection: Outcome | None = None
    error: ServiceError | None = None


@dataclass(slots=True)
class WaitingQuery:
    query: WorkflowQuery
    result: WorkflowQueryResult | None = None


class WorkflowRun(Run[stored_form.WorkflowState]):
    kind, noun = Kind.WORKFLOW, "workflow"
    state_type = stored_form.WorkflowState

    def __init__(self, key: WorkflowKey, run_id: str, stored: StoredRun | None = None) -> None:
        super().__init__(key, run_id, stored)
        self.activities = ACTIVITIES.of(self)
        self.buffer = BUFFERED_EVENTS.of(self)
        self.timers = TIMERS.of(self)
        self.waiting_updates: dict[str, WaitingUpdate] = {}
        self.waiting_queries: dict[str, WaitingQuery] = {}
        # Both indexes are built from the entries when first needed.
        self.activity_ids: dict[str, int] | None = None
        self.deadlines: list[tuple[int, bool, str]] | None = None
        """A heap of (time, is an activity, key), in which an item may be early or obsolete."""

    def _begin_afresh(self) -> None:
        super()._begin_afresh()
        self.has_news = False
        """An outside event was added, which a workflow task must carry to the workflow."""
        self.settled_updates: list[str] = []
        """Those that leave `waiting_updates` once the transition is committed."""
        self.initiated_child_ids: set[str] = set()
        """The workflow IDs of the children that this transition has initiated."""
        self.memo_bytes: int | None = None
        """The memo's size, once this transition has upserted it."""
        self.changed_indexes = False
        """This transition has built an index or changed it, other than by adding a deadline."""
        self.unconfirmed: Sequence[HistoryEvent] = ()
        """The events of this transition's stream and channel commands."""

    # Most runs never use these collections, so their views are made on demand.
    @property
    def children(self) -> Entries[stored_form.PendingChild]:
        return CHILDREN.of(self)

    @property
    def attached_requests(self) -> Entries[stored_form.AttachedRequest]:
        return ATTACHED_REQUESTS.of(self)

    @property
    def properties(self) -> Entries[stored_form.WorkflowProperties]:
        """At most one entry, under the empty key."""
        return PROPERTIES.of(self)

    @property
    def received_signals(self) -> Entries[stored_form.ReceivedSignal]:
        return RECEIVED_SIGNALS.of(self)

    @property
    def outgoing_signals(self) -> Entries[Empty]:
        """Keyed by their Initiated events' IDs, as are `outgoing_cancels`."""
        return OUTGOING_SIGNALS.of(self)

    @property
    def outgoing_cancels(self) -> Entries[Empty]:
        return OUTGOING_CANCELS.of(self)

    @property
    def updates(self) -> Entries[stored_form.RecordedUpdate]:
        return UPDATES.of(self)

    @property
    def is_open(self) -> bool:
        return self.state.status == _RUNNING

    @property
    def is_busy(self) -> bool:
        return self.is_open and (self.has_task or "queued" in self.activities.count_by(_phase_of))

    @property
    def running_activities(self) -> int:
        return self.activities.count_by(_phase_of)["running"] if self.is_open else 0

    @property
    def has_task(self) -> bool:
        return self.state.HasField("task")

    @property
    def has_started_task(self) -> bool:
        return self.state.task.started_event_id != 0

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
        if first_run_id and first_run_id != self.first_run_id:
            raise not_found("workflow execution not found")

    def add_event(self, event_type: EventType.ValueType, at_ns: int = 0) -> HistoryEvent:
        """An event that is never buffered."""
        event = self.events.add()
        event.event_type = event_type
        set_ns(event.event_time, at_ns or self.step.now_ns)
        return event

    def expect(self, deadline_ns: int, key: object, *, activity: bool) -> None:
        """Note a new deadline of an activity or a timer."""
        self.wake_by(deadline_ns)
        if self.deadlines is not None:
            heapq.heappush(self.deadlines, (deadline_ns, activity, str(key)))
            pending = len(self.activities) + len(self.timers)
            if len(self.deadlines) > 4 * pending + _SPARE_DEADLINES:
                self.deadlines = None

    def stream_removals(self) -> Sequence[StreamWrite]:
        if not self.state.uses_feeds:
            return ()
        held = () if self.state.feeds_handed_to else streams.removal(self)
        return (*held, consumed.removal(self))

    def roll_back(self) -> None:
        # Building the indexes reads every entry, which a refused request must not cause.
        if self.changed_indexes and self.book.changes:
            self.activity_ids = self.deadlines = None
        super().roll_back()

    def held_bytes(self) -> int:
        size_bytes = super().held_bytes()
        for update in self.waiting_updates.values():
            size_bytes += update.request.ByteSize()
        return size_bytes

    def _count_events(self, batches: Sequence[EventBatch]) -> None:
        for batch in batches:
            self.state.history_bytes += len(batch.data)
            if sizes := external_payloads.sizes_in(batch.data):
                self.state.external_payload_count += len(sizes)
                total_bytes = self.state.external_payload_bytes + sum(sizes)
                self.state.external_payload_bytes = min(total_bytes, _MAXIMUM_INT64)


def _phase_of(activity: stored_form.PendingActivity) -> str:
    if activity.started_at_ns:
        return "running"
    return "backing off" if activity.backing_off else "queued"
