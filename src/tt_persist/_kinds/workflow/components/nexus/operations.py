"""A run's pending Nexus operations: their state, their deadlines, and the events that end them."""

from collections.abc import Iterable

from temporalio.api.common.v1 import Link, Payload
from temporalio.api.enums.v1 import EventType, TimeoutType
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.failure.v1 import Failure
from temporalio.api.history.v1 import HistoryEvent, NexusOperationScheduledEventAttributes

from tt_persist._api.failures import shortened
from tt_persist._api.times import duration_ns, timestamp_ns
from tt_persist._kinds.base.entries import Collection
from tt_persist._kinds.workflow.machine import buffer
from tt_persist._kinds.workflow.machine.component import Deadlines
from tt_persist._kinds.workflow.machine.fields import attributes_of
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.nexus_pb2 import HandlerRequest, OperationAttempt, PendingOperation
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowIntent
from tt_persist._runtime.backoff import Backoff

OPERATIONS = Collection("n", "nexus_operations", PendingOperation)

SCHEDULED = types.EVENT_TYPE_NEXUS_OPERATION_SCHEDULED
STARTED = types.EVENT_TYPE_NEXUS_OPERATION_STARTED
COMPLETED = types.EVENT_TYPE_NEXUS_OPERATION_COMPLETED
FAILED = types.EVENT_TYPE_NEXUS_OPERATION_FAILED
CANCELED = types.EVENT_TYPE_NEXUS_OPERATION_CANCELED
TIMED_OUT = types.EVENT_TYPE_NEXUS_OPERATION_TIMED_OUT
ENDINGS = (COMPLETED, FAILED, CANCELED, TIMED_OUT)
CANCEL_REQUESTED = types.EVENT_TYPE_NEXUS_OPERATION_CANCEL_REQUESTED
CANCEL_DELIVERED = types.EVENT_TYPE_NEXUS_OPERATION_CANCEL_REQUEST_COMPLETED
CANCEL_REFUSED = types.EVENT_TYPE_NEXUS_OPERATION_CANCEL_REQUEST_FAILED

_ONLY_IN_EVENT = ("input", "nexus_header", "workflow_task_completed_event_id")
_RETRIES = Backoff(first_seconds=1, max_seconds=3600)
_OUTCOME_WAITS = Backoff(first_seconds=15, max_seconds=600)
"""The wait for an attempt's outcome. It grows, since the attempt may be in a long line."""


def request_of(operation: PendingOperation) -> HandlerRequest:
    """Return the request that may be under way: only a started operation can be cancelled."""
    return operation.cancel if operation.started_at_ns else operation.start


def timeouts_of(operation: PendingOperation) -> list[tuple[int, TimeoutType.ValueType]]:
    """Return the time and the type of each timeout that is running, earliest first."""
    scheduled, scheduled_at_ns = operation.scheduled, operation.scheduled_at_ns
    if operation.started_at_ns:
        since_ns, stage = operation.started_at_ns, scheduled.start_to_close_timeout
        stage_type = TimeoutType.TIMEOUT_TYPE_START_TO_CLOSE
    else:
        since_ns, stage = scheduled_at_ns, scheduled.schedule_to_start_timeout
        stage_type = TimeoutType.TIMEOUT_TYPE_SCHEDULE_TO_START
    timeouts = []
    if stage_ns := duration_ns(stage):
        timeouts.append((since_ns + stage_ns, stage_type))
    if whole_ns := duration_ns(scheduled.schedule_to_close_timeout):
        timeouts.append((scheduled_at_ns + whole_ns, TimeoutType.TIMEOUT_TYPE_SCHEDULE_TO_CLOSE))
    return sorted(timeouts)


def advance(run: WorkflowRun, event_id: int) -> None:
    """Ask for the attempt that the operation is ready for, if any, and to be woken for it.

    The attempt outlives its transfer task, so it is the run's timer that makes up for a lost one.
    """
    if (operation := OPERATIONS.of(run).edit(event_id)) is None:
        return
    request = request_of(operation)
    if request.phase == HandlerRequest.SCHEDULED:
        request.offers += 1
        request.due_ns = run.step.now_ns + _OUTCOME_WAITS.ns_after(request.offers)
        attempt = OperationAttempt(
            scheduled_event_id=event_id,
            is_cancel=bool(operation.started_at_ns),
            number=request.attempts,
            endpoint_id=operation.scheduled.endpoint_id,
        )
        run.intents.append(WorkflowIntent(call_handler=attempt))
    run.add_deadline(DEADLINES, event_id, operation)


def back_off(run: WorkflowRun, event_id: int, failure: Failure) -> None:
    operation = OPERATIONS.of(run).edit(event_id)
    assert operation is not None
    request, now_ns = request_of(operation), run.step.now_ns
    _end_attempt(request, HandlerRequest.BACKING_OFF, now_ns)
    request.last_failure.CopyFrom(failure)
    request.due_ns = now_ns + _RETRIES.ns_after(request.attempts)
    run.add_deadline(DEADLINES, event_id, operation)


def record_started(
    run: WorkflowRun, event_id: int, token: str, links: Iterable[Link], at_ns: int = 0
) -> None:
    event = _add_event(run, STARTED, event_id, at_ns)
    event.links.extend(links)
    attributes = event.nexus_operation_started_event_attributes
    # Older SDKs read the token under its first name.
    attributes.operation_token = attributes.operation_id = token
    run.apply(event)


def succeed(run: WorkflowRun, event_id: int, result: Payload, links: Iterable[Link] = ()) -> None:
    event = _add_event(run, COMPLETED, event_id)
    event.links.extend(links)
    event.nexus_operation_completed_event_attributes.result.CopyFrom(result)
    run.apply(event)


def fail(run: WorkflowRun, event_id: int, ending: EventType.ValueType, cause: Failure) -> None:
    operation = OPERATIONS.of(run).get(event_id)
    assert operation is not None
    event = _add_event(run, ending, event_id)
    failure, scheduled = attributes_of(event).failure, operation.scheduled
    failure.message = "nexus operation completed unsuccessfully"
    failure.cause.CopyFrom(cause)
    info = failure.nexus_operation_execution_failure_info
    info.scheduled_event_id, info.endpoint = event_id, scheduled.endpoint
    info.service, info.operation = scheduled.service, scheduled.operation
    info.operation_token = info.operation_id = operation.operation_token
    run.apply(event)


def time_out(run: WorkflowRun, event_id: int, timeout_type: TimeoutType.ValueType) -> None:
    cause = Failure(message="operation timed out")
    cause.timeout_failure_info.timeout_type = timeout_type
    fail(run, event_id, TIMED_OUT, cause)


def record_cancel_outcome(run: WorkflowRun, event_id: int, refusal: Failure | None) -> None:
    """Record that the handler has been told to cancel, or why it never will be."""
    operation = OPERATIONS.of(run).get(event_id)
    assert operation is not None
    event = buffer.add_outside_event(run, CANCEL_DELIVERED if refusal is None else CANCEL_REFUSED)
    event.worker_may_ignore = True
    attributes = attributes_of(event)
    attributes.scheduled_event_id = event_id
    attributes.requested_event_id = operation.cancel_requested_event_id
    if refusal is not None:
        attributes.failure.CopyFrom(refusal)
    run.apply(event)


def _add_event(
    run: WorkflowRun, event_type: EventType.ValueType, event_id: int, at_ns: int = 0
) -> HistoryEvent:
    operation = OPERATIONS.of(run).get(event_id)
    assert operation is not None
    event = buffer.add_outside_event(run, event_type, at_ns)
    attributes = attributes_of(event)
    attributes.scheduled_event_id, attributes.request_id = event_id, operation.scheduled.request_id
    return event


def _end_attempt(
    request: HandlerRequest, phase: HandlerRequest.Phase.ValueType, at_ns: int
) -> None:
    ended = HandlerRequest(phase=phase, last_attempt_ended_at_ns=at_ns)
    ended.attempts = request.attempts + 1
    request.CopyFrom(ended)


def _apply_scheduled(run: WorkflowRun, event: HistoryEvent) -> None:
    fields = event.nexus_operation_scheduled_event_attributes.ListFields()
    kept = {field.name: value for field, value in fields if field.name not in _ONLY_IN_EVENT}
    operation = PendingOperation(
        scheduled=NexusOperationScheduledEventAttributes(**kept),
        scheduled_at_ns=timestamp_ns(event.event_time),
        start=HandlerRequest(phase=HandlerRequest.SCHEDULED),
    )
    OPERATIONS.of(run).put(event.event_id, operation)


def _apply_started(run: WorkflowRun, event: HistoryEvent) -> None:
    attributes = event.nexus_operation_started_event_attributes
    operation = OPERATIONS.of(run).edit(attributes.scheduled_event_id)
    assert operation is not None
    operation.started_at_ns = timestamp_ns(event.event_time)
    operation.operation_token = attributes.operation_token or attributes.operation_id
    _end_attempt(operation.start, HandlerRequest.SUCCEEDED, operation.started_at_ns)
    if operation.cancel_requested_event_id:
        operation.cancel.phase = HandlerRequest.SCHEDULED


def _apply_cancel_requested(run: WorkflowRun, event: HistoryEvent) -> None:
    operation = OPERATIONS.of(run).edit(attributes_of(event).scheduled_event_id)
    # The operation is gone if its ending was in the buffer.
    if operation is not None and not operation.cancel_requested_event_id:
        operation.cancel_requested_event_id = event.event_id
        operation.cancel_requested_at_ns = timestamp_ns(event.event_time)
        if operation.started_at_ns:
            operation.cancel.phase = HandlerRequest.SCHEDULED


def _apply_cancel_outcome(run: WorkflowRun, event: HistoryEvent) -> None:
    attributes, is_refused = attributes_of(event), event.event_type == CANCEL_REFUSED
    operation = OPERATIONS.of(run).edit(attributes.scheduled_event_id)
    assert operation is not None
    phase = HandlerRequest.FAILED if is_refused else HandlerRequest.SUCCEEDED
    _end_attempt(operation.cancel, phase, timestamp_ns(event.event_time))
    if is_refused:
        limit_bytes = run.step.limits.retry_failure_bytes
        operation.cancel.last_failure.CopyFrom(shortened(attributes.failure, limit_bytes))


def _apply_ended(run: WorkflowRun, event: HistoryEvent) -> None:
    OPERATIONS.of(run).remove(attributes_of(event).scheduled_event_id)


APPLIERS = {
    SCHEDULED: _apply_scheduled,
    STARTED: _apply_started,
    CANCEL_REQUESTED: _apply_cancel_requested,
    CANCEL_DELIVERED: _apply_cancel_outcome,
    CANCEL_REFUSED: _apply_cancel_outcome,
    **dict.fromkeys(ENDINGS, _apply_ended),
}


def _due_ns(operation: PendingOperation) -> int:
    times_ns = [request_of(operation).due_ns, *(at_ns for at_ns, _ in timeouts_of(operation))]
    return min(filter(None, times_ns), default=0)


def _reach_deadline(run: WorkflowRun, key: str, operation: PendingOperation) -> None:
    timeouts = timeouts_of(operation)
    if timeouts and timeouts[0][0] <= run.step.now_ns:
        time_out(run, int(key), timeouts[0][1])
    else:
        request_of(operation).phase = HandlerRequest.SCHEDULED
        OPERATIONS.of(run).put(key, operation)
        advance(run, int(key))


DEADLINES = Deadlines(OPERATIONS, _due_ns, _reach_deadline)
