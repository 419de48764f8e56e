"""Reset: a new run that copies a history up to a workflow task, and goes on from there."""

from collections.abc import Sequence

from google.protobuf.empty_pb2 import Empty
from temporalio.api.enums.v1 import (
    ResetReapplyExcludeType,
    ResetReapplyType,
    UpdateAdmittedEventOrigin,
    WorkflowTaskFailedCause,
)
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.history.v1 import History, HistoryEvent
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.limits import Limits
from tt_persist._api.streams.signals import is_delivery
from tt_persist._api.times import timestamp_ns
from tt_persist._kinds.workflow.components import children as child
from tt_persist._kinds.workflow.components import properties
from tt_persist._kinds.workflow.components import timers as timer
from tt_persist._kinds.workflow.components import updates as update
from tt_persist._kinds.workflow.components.activities import commands as activity
from tt_persist._kinds.workflow.machine import buffer, callbacks, rebuild, start, workflow_task
from tt_persist._kinds.workflow.machine.fields import attributes_of, copy_set
from tt_persist._kinds.workflow.machine.rebuild import events_in
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import (
    AttachedRequest,
    ReceivedSignal,
    RecordedUpdate,
    WorkflowIntent,
)
from tt_persist.execution import EventBatch

_TASK_ENDINGS = {
    types.EVENT_TYPE_WORKFLOW_TASK_COMPLETED,
    types.EVENT_TYPE_WORKFLOW_TASK_FAILED,
    types.EVENT_TYPE_WORKFLOW_TASK_TIMED_OUT,
}
_CHILD_ENDINGS = buffer.CHILD_CLOSINGS | {types.EVENT_TYPE_START_CHILD_WORKFLOW_EXECUTION_FAILED}
_DELIVERY_ENDINGS = {
    types.EVENT_TYPE_EXTERNAL_WORKFLOW_EXECUTION_SIGNALED,
    types.EVENT_TYPE_SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_FAILED,
    types.EVENT_TYPE_EXTERNAL_WORKFLOW_EXECUTION_CANCEL_REQUESTED,
    types.EVENT_TYPE_REQUEST_CANCEL_EXTERNAL_WORKFLOW_EXECUTION_FAILED,
}
CHILD_PROGRESS = buffer.CHILD_CLOSINGS | {types.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_STARTED}
"""Reapplied from the base run, for the children that were pending at the reset point."""
_UPDATE_REQUESTS = {
    types.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_ADMITTED,
    types.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_ACCEPTED,
}
# The room that the new run needs for its first workflow task to start and to complete.
_TASK_EVENTS = 2
_TASK_BYTES = 4096


def is_outcome_to_reapply(event: HistoryEvent) -> bool:
    return event.event_type in CHILD_PROGRESS


def is_request_to_reapply(event: HistoryEvent, request: ResetWorkflowExecutionRequest) -> bool:
    """Whether the event records a caller's request, of a kind that the reset is to repeat."""
    excluded, scope = request.reset_reapply_exclude_types, request.reset_reapply_type
    if event.event_type == types.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED:
        return not (
            scope == ResetReapplyType.RESET_REAPPLY_TYPE_NONE
            or ResetReapplyExcludeType.RESET_REAPPLY_EXCLUDE_TYPE_SIGNAL in excluded
            or is_delivery(event)
        )
    if event.event_type in _UPDATE_REQUESTS:
        return not (
            scope == ResetReapplyType.RESET_REAPPLY_TYPE_NONE
            or scope == ResetReapplyType.RESET_REAPPLY_TYPE_SIGNAL
            or ResetReapplyExcludeType.RESET_REAPPLY_EXCLUDE_TYPE_UPDATE in excluded
        )
    return event.event_type == types.EVENT_TYPE_WORKFLOW_EXECUTION_OPTIONS_UPDATED


def check_size(limits: Limits, event_count: int, history_bytes: int, state_bytes: int = 0) -> None:
    """Refuse a reset whose new run would be terminated for its size before it had done a task."""
    for size, limit, what in (
        (event_count + _TASK_EVENTS, limits.history_events, "events"),
        (history_bytes + _TASK_BYTES, limits.history_bytes, "bytes of history"),
        (state_bytes + _TASK_BYTES, limits.state_bytes, "bytes of state"),
    ):
        if size > limit:
            raise InvalidArgument(
                f"The reset would make a run with more than the limit of {limit} {what}. "
                "Reset a later run, or exclude signals or updates from what is reapplied."
            )


def check_new_run(run: WorkflowRun, kept: Sequence[EventBatch]) -> None:
    history_bytes = sum(len(batch.data) for batch in kept) + run.events.added_bytes()
    changes = run.book.changes.items()
    state_bytes = sum(len(name) + entry.ByteSize() for name, entry in changes if entry is not None)
    check_size(run.step.limits, run.events.next_id - 1, history_bytes, state_bytes)


def mark_base(base: WorkflowRun, mark: WorkflowIntent.ResetMark, run_id: str) -> None:
    if base.state.reset_run_id == mark.previous_run_id:
        base.state.reset_run_id = run_id


def check_point(base: WorkflowRun, event_id: int) -> None:
    if not 1 < event_id < base.events.next_id:
        raise InvalidArgument("Workflow task finish ID must be > 1 && <= workflow last event ID.")


def batches_before(batches: Sequence[EventBatch], event_id: int) -> list[EventBatch]:
    kept = [batch for batch in batches if batch.first_event_id < event_id]
    if kept[-1].next_event_id > event_id:
        first_id = kept[-1].first_event_id
        history = History.FromString(kept[-1].data)
        del history.events[event_id - first_id :]
        kept[-1] = EventBatch(first_id, event_id, history.SerializeToString())
    return kept


def branch(
    run: WorkflowRun,
    base: WorkflowRun,
    request: ResetWorkflowExecutionRequest,
    kept: Sequence[EventBatch],
    later: Sequence[HistoryEvent],
) -> None:
    """Make the new `run` from the `kept` part of the base's history and its `later` events."""
    state = run.state
    run.events.begin_with(kept)
    for event in events_in(kept):
        _replay(run, event)
    if not run.has_task:
        raise InvalidArgument(
            "WorkflowTaskFinishEventId must be an event between WorkflowTaskScheduled and the "
            f"end of that workflow task: {request.workflow_task_finish_event_id} is not."
        )
    callbacks.inherit(state, base.state)
    state.request_id, state.reset_request_id = base.state.request_id, request.request_id
    state.backoff_ns = 0
    state.original_started_at_ns = base.state.original_started_at_ns or base.state.started_at_ns
    run.wake_at_ns = 0
    if state.run_timeout_ns:
        timeout_ns = state.execution_timeout_ns
        start.set_expiry(run, timeout_ns and run.step.now_ns + timeout_ns)
    if not run.has_started_task:
        workflow_task.start(run, run.step.new_id(), workflow_task.SERVER_IDENTITY)
    cause = WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_RESET_WORKFLOW
    failed = workflow_task.fail(run, cause, request.identity or workflow_task.SERVER_IDENTITY)
    failed.base_run_id, failed.new_run_id = base.run_id, run.run_id
    failed.failure.message = request.reason
    failed.failure.reset_workflow_failure_info.SetInParent()
    state.task_failures = 0
    for event in sorted(later, key=buffer.goes_last):
        _reapply(run, event)
    _resume(run)
    workflow_task.schedule(run)


def _replay(run: WorkflowRun, event: HistoryEvent) -> None:
    """Bring the state up to an event that is already in the history."""
    state, kind, attributes = run.state, event.event_type, attributes_of(event)
    if kind == types.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED:
        start.track(run, attributes)
    elif kind == types.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED:
        state.task.scheduled_event_id = event.event_id
        state.task.scheduled_at_ns = timestamp_ns(event.event_time)
        state.task.timeout_ns = state.task_timeout_ns
    elif kind == types.EVENT_TYPE_WORKFLOW_TASK_STARTED:
        state.task.started_event_id = event.event_id
    elif kind in _TASK_ENDINGS:
        if kind == types.EVENT_TYPE_WORKFLOW_TASK_COMPLETED:
            state.last_started_event_id = attributes.started_event_id
        state.ClearField("task")
    elif kind == types.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED:
        activity.track(run, event)
    elif kind == types.EVENT_TYPE_ACTIVITY_TASK_CANCEL_REQUESTED:
        if pending := run.activities.edit(attributes.scheduled_event_id):
            pending.cancel_requested_event_id = event.event_id
    elif kind in buffer.ACTIVITY_CLOSINGS:
        if pending := run.activities.get(attributes.scheduled_event_id):
            activity.forget(run, pending)
    elif kind == types.EVENT_TYPE_TIMER_STARTED:
        timer.track(run, event)
    elif kind in (types.EVENT_TYPE_TIMER_FIRED, types.EVENT_TYPE_TIMER_CANCELED):
        run.timers.remove(attributes.timer_id)
    elif kind == types.EVENT_TYPE_UPSERT_WORKFLOW_SEARCH_ATTRIBUTES:
        properties.merge(run, {}, attributes.search_attributes.indexed_fields)
    elif kind == types.EVENT_TYPE_WORKFLOW_PROPERTIES_MODIFIED:
        properties.merge(run, attributes.upserted_memo.fields, {})
    else:
        _replay_exchange(run, event)


def _replay_exchange(run: WorkflowRun, event: HistoryEvent) -> None:
    """Events about other workflows and about clients."""
    kind, attributes = event.event_type, attributes_of(event)
    if kind == types.EVENT_TYPE_START_CHILD_WORKFLOW_EXECUTION_INITIATED:
        child.track(run, event)
    elif kind == types.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_STARTED:
        if pending := run.children.edit(attributes.initiated_event_id):
            pending.started, pending.started_event_id = True, event.event_id
            pending.first_run_id = attributes.workflow_execution.run_id
    elif kind in _CHILD_ENDINGS:
        run.children.remove(attributes.initiated_event_id)
    elif kind == types.EVENT_TYPE_SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_INITIATED:
        run.outgoing_signals.put(event.event_id, Empty())
    elif kind == types.EVENT_TYPE_REQUEST_CANCEL_EXTERNAL_WORKFLOW_EXECUTION_INITIATED:
        run.outgoing_cancels.put(event.event_id, Empty())
    elif kind in _DELIVERY_ENDINGS:
        run.outgoing_signals.remove(attributes.initiated_event_id)
        run.outgoing_cancels.remove(attributes.initiated_event_id)
    elif kind == types.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED and not is_delivery(event):
        run.state.signal_count += 1
        if attributes.request_id:
            run.received_signals.put(attributes.request_id, ReceivedSignal())
    elif kind == types.EVENT_TYPE_WORKFLOW_EXECUTION_CANCEL_REQUESTED:
        run.state.cancel_requested = True
    elif kind == types.EVENT_TYPE_WORKFLOW_EXECUTION_OPTIONS_UPDATED:
        if attributes.attached_request_id:
            attached = AttachedRequest(event_type=kind, event_id=event.event_id)
            run.attached_requests.put(attributes.attached_request_id, attached)
    elif kind == types.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_ADMITTED:
        run.updates.put(attributes.request.meta.update_id, RecordedUpdate())
    elif kind == types.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_ACCEPTED:
        update.track_accepted(run, attributes.protocol_instance_id, event.event_id)
    elif kind == types.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_COMPLETED:
        update.track_completed(run, attributes.meta.update_id, event.event_id)


def _reapply(run: WorkflowRun, source: HistoryEvent) -> None:
    """Repeat what the world told the base run after the reset point."""
    kind, attributes = source.event_type, attributes_of(source)
    if kind in (
        types.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED,
        types.EVENT_TYPE_WORKFLOW_EXECUTION_OPTIONS_UPDATED,
    ):
        event = _repeat(run, source)
    elif hasattr(attributes, "initiated_event_id"):
        pending = run.children.get(attributes.initiated_event_id)
        is_start = kind == types.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_STARTED
        if (
            pending is None
            or pending.started == is_start
            or pending.workflow_id != attributes.workflow_execution.workflow_id
        ):
            return
        event = _repeat(run, source)
        if not is_start:
            attributes_of(event).started_event_id = pending.started_event_id
    else:
        admitted = kind == types.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_ADMITTED
        asked = attributes.request if admitted else attributes.accepted_request
        if not asked.meta.update_id or asked.meta.update_id in run.updates:
            return
        event = run.add_event(types.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_ADMITTED)
        again = event.workflow_execution_update_admitted_event_attributes
        again.request.CopyFrom(asked)
        again.origin = UpdateAdmittedEventOrigin.UPDATE_ADMITTED_EVENT_ORIGIN_REAPPLY
    _replay_exchange(run, event)


def _repeat(run: WorkflowRun, source: HistoryEvent) -> HistoryEvent:
    event = run.add_event(source.event_type)
    event.links.extend(source.links)
    event.worker_may_ignore = source.worker_may_ignore
    copy_set(event, source, source.WhichOneof("attributes") or "")
    return event


def _resume(run: WorkflowRun) -> None:
    """Ask again for the work that was pending at the reset point."""
    for _, pending in run.activities.numbered():
        activity.watch(run, pending)
    for _, pending_timer in run.timers.items():
        run.wake_by(pending_timer.fire_at_ns)
    run.intents.extend(rebuild.owed_intents(run))
    # A child that closed while no run waited for it will not report again.
    run.intents += [
        child.inquiry(run, n, each) for n, each in run.children.numbered() if each.started
    ]
