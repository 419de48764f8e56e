"""The requests that start and cancel an operation, their outcomes, and its completion."""

import contextlib
from collections.abc import Iterable
from typing import NamedTuple

from temporalio.api.common.v1 import Link, Payload
from temporalio.api.enums.v1 import TimeoutType
from temporalio.api.failure.v1 import Failure
from temporalio.api.nexus import v1 as nexus

from tt_persist._api.checks import MAX_LINKS, check_links, check_payloads
from tt_persist._api.errors import InvalidArgument, not_found
from tt_persist._api.failures import cut_causes, shortened
from tt_persist._api.nexus import failures, timeouts
from tt_persist._api.nexus.links import from_nexus_links, to_nexus_link
from tt_persist._api.text import camel_case
from tt_persist._api.times import SECOND_NS, duration_ns, set_ns, timestamp_ns
from tt_persist._cluster.nexus_pb2 import CallbackToken, CompleteOperationRequest, NexusOutcome
from tt_persist._kinds.workflow.components.nexus import operations
from tt_persist._kinds.workflow.components.nexus.operations import CANCELED, FAILED, OPERATIONS
from tt_persist._kinds.workflow.machine.links import link_to_event
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.nexus_pb2 import HandlerRequest, OperationAttempt, PendingOperation

_MAX_REQUEST_NS = 10 * SECOND_NS
_MIN_REQUEST_NS = 3 * SECOND_NS // 2
"""The least time for which a request is sent. With less, the operation times out at once."""
_MAX_CLOCK_SKEW_NS = 86_400 * SECOND_NS
_NOTHING = Payload(metadata={"encoding": b"binary/null"})
_WANTED = (HandlerRequest.SCHEDULED, HandlerRequest.BACKING_OFF)


class Prepared(NamedTuple):
    """A request that lacks only its callback, and how long its handler may take."""

    request: nexus.Request
    timeout_seconds: float


def prepare(run: WorkflowRun, attempt: OperationAttempt) -> Prepared | None:
    """Return the request for this attempt, unless it is no longer wanted or has no time left."""
    operation, event_id = _waiting_for(run, attempt), attempt.scheduled_event_id
    if operation is None or not _is_current(operation, attempt):
        return None
    timeout_ns = _MAX_REQUEST_NS
    for at_ns, timeout_type in operations.timeouts_of(operation):
        timeout_ns = min(timeout_ns, at_ns - run.step.now_ns)
        if timeout_ns < _MIN_REQUEST_NS:
            _run_out_of_time(run, attempt, timeout_type)
            return None
    scheduled = run.events.get(event_id).nexus_operation_scheduled_event_attributes
    request = nexus.Request(endpoint=scheduled.endpoint, header=scheduled.nexus_header)
    request.capabilities.temporal_failure_responses = True
    set_ns(request.scheduled_time, run.step.now_ns)
    if attempt.is_cancel:
        cancel = request.cancel_operation
        cancel.service, cancel.operation = scheduled.service, scheduled.operation
        cancel.operation_token = cancel.operation_id = operation.operation_token
    else:
        start = request.start_operation
        start.service, start.operation = scheduled.service, scheduled.operation
        start.request_id = scheduled.request_id
        start.payload.CopyFrom(scheduled.input if scheduled.HasField("input") else _NOTHING)
        start.links.append(to_nexus_link(link_to_event(run, event_id, operations.SCHEDULED)))
        left_ns = _time_to_close_ns(operation, run.step.now_ns)
        if left_ns is not None and timeouts.OPERATION not in request.header:
            request.header[timeouts.OPERATION] = timeouts.write(left_ns / SECOND_NS)
    return Prepared(request, timeout_ns / SECOND_NS)


def record_outcome(run: WorkflowRun, attempt: OperationAttempt, outcome: NexusOutcome) -> None:
    """Act on what came of an attempt. An earlier attempt's outcome counts only if it is final."""
    if (operation := _waiting_for(run, attempt)) is None:
        return
    event_id, failure = attempt.scheduled_event_id, outcome.failure
    if outcome.HasField("response"):
        if attempt.is_cancel:
            operations.record_cancel_outcome(run, event_id, None)
            return
        if (fault := _take_start(run, event_id, outcome.response.start_operation)) is None:
            return
        failure = fault
    if not failures.is_retryable(failure):
        if attempt.is_cancel:
            operations.record_cancel_outcome(run, event_id, _storable(run, failure))
        else:
            operations.fail(run, event_id, FAILED, _storable(run, failure))
    elif _is_current(operation, attempt):
        kept = shortened(_storable(run, failure), run.step.limits.retry_failure_bytes)
        operations.back_off(run, event_id, kept)


def complete(run: WorkflowRun, token: CallbackToken, request: CompleteOperationRequest) -> None:
    """End the operation that a verified token names. Only the first completion finds it."""
    run.require_open()
    event_id, limits = token.scheduled_event_id, run.step.limits
    operation = OPERATIONS.of(run).get(event_id)
    if operation is None or operation.scheduled.request_id != token.request_id:
        raise not_found("operation not found")
    check_payloads(request.result, limits)
    if not operation.started_at_ns:
        if fault := _token_fault(run, request.operation_token):
            raise InvalidArgument(fault)
        # The time is the handler's word, and must not stop the history from being read.
        at_ns = timestamp_ns(request.start_time)
        at_ns = at_ns if 0 < at_ns < run.step.now_ns + _MAX_CLOCK_SKEW_NS else 0
        links = _valid_links(request.links)
        operations.record_started(run, event_id, request.operation_token, links, at_ns)
    match request.WhichOneof("outcome"):
        case "failure":
            operations.fail(run, event_id, FAILED, _storable(run, request.failure))
        case "cancellation":
            _record_cancelled(run, event_id, request.cancellation)
        case outcome:
            operations.succeed(run, event_id, request.result if outcome else _NOTHING)


def _waiting_for(run: WorkflowRun, attempt: OperationAttempt) -> PendingOperation | None:
    """Return the operation if it still needs an answer to this request, from whichever attempt."""
    operation = OPERATIONS.of(run).get(attempt.scheduled_event_id)
    if operation is None or not run.is_open:
        return None
    request = operation.cancel if attempt.is_cancel else operation.start
    return operation if request.phase in _WANTED else None


def _is_current(operation: PendingOperation, attempt: OperationAttempt) -> bool:
    return operations.request_of(operation).attempts == attempt.number


def _take_start(
    run: WorkflowRun, event_id: int, response: nexus.StartOperationResponse
) -> Failure | None:
    """Record a handler's answer to a start, or return why it cannot be taken."""
    match response.WhichOneof("variant"):
        case "sync_success":
            done = response.sync_success
            if done.payload.ByteSize() > run.step.limits.payload_bytes:
                return failures.call_error("http: response body too large", retryable=False)
            result = done.payload if done.HasField("payload") else _NOTHING
            operations.succeed(run, event_id, result, _valid_links(from_nexus_links(done.links)))
        case "async_success":
            started = response.async_success
            if fault := _token_fault(run, started.operation_token):
                return failures.call_error(fault, retryable=False)
            links = _valid_links(from_nexus_links(started.links))
            operations.record_started(run, event_id, started.operation_token, links)
            operations.advance(run, event_id)
        case "failure":
            if response.failure.HasField("canceled_failure_info"):
                _record_cancelled(run, event_id, response.failure)
            else:
                operations.fail(run, event_id, FAILED, _storable(run, response.failure))
        case _:
            return failures.handler_error("INTERNAL", "empty outcome")
    return None


def _record_cancelled(run: WorkflowRun, event_id: int, failure: Failure) -> None:
    operations.fail(run, event_id, CANCELED, failures.as_cancellation(_storable(run, failure)))


def _run_out_of_time(
    run: WorkflowRun, attempt: OperationAttempt, timeout_type: TimeoutType.ValueType
) -> None:
    if attempt.is_cancel:
        name = camel_case(TimeoutType.Name(timeout_type), "TIMEOUT_TYPE_")
        message = f"not enough time to execute another request before {name} timeout"
        refusal = failures.call_error(message, retryable=False)
        operations.record_cancel_outcome(run, attempt.scheduled_event_id, refusal)
    else:
        operations.time_out(run, attempt.scheduled_event_id, timeout_type)


def _time_to_close_ns(operation: PendingOperation, now_ns: int) -> int | None:
    """Return how long an operation that started now could take, unless that has no limit."""
    limits_ns = []
    if stage_ns := duration_ns(operation.scheduled.start_to_close_timeout):
        limits_ns.append(stage_ns)
    if whole_ns := duration_ns(operation.scheduled.schedule_to_close_timeout):
        limits_ns.append(operation.scheduled_at_ns + whole_ns - now_ns)
    return min(limits_ns, default=None)


def _token_fault(run: WorkflowRun, token: str) -> str:
    size_bytes, limit_bytes = len(token.encode()), run.step.limits.nexus_operation_token_bytes
    if size_bytes <= limit_bytes:
        return ""
    return f"invalid operation token: length exceeds allowed limit ({size_bytes}/{limit_bytes})"


def _valid_links(links: Iterable[Link]) -> list[Link]:
    """Return as many of a handler's links as a client could attach to a request."""
    kept = []
    for link in links:
        with contextlib.suppress(InvalidArgument):
            check_links([link])
            kept.append(link)
    return kept[:MAX_LINKS]


def _storable(run: WorkflowRun, failure: Failure) -> Failure:
    """Return a copy of a handler's failure that a history can hold."""
    storable = Failure()
    storable.CopyFrom(failure)
    cut_causes(storable)
    return shortened(storable, run.step.limits.payload_bytes)
