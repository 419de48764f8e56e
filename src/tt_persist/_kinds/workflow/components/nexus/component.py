"""The declaration of Nexus operations, with what a reset and a description need of them."""

from temporalio.api.enums.v1 import PendingNexusOperationState as State
from temporalio.api.enums.v1 import ResetReapplyExcludeType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflow.v1 import NexusOperationCancellationInfo, PendingNexusOperationInfo
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.fields import convert
from tt_persist._api.times import set_ns
from tt_persist._kinds.base.moves import NONE
from tt_persist._kinds.workflow.components.nexus import commands, operations
from tt_persist._kinds.workflow.components.nexus.operations import ENDINGS, OPERATIONS, STARTED
from tt_persist._kinds.workflow.machine import reset
from tt_persist._kinds.workflow.machine.component import Component, Lifecycle, Reapply
from tt_persist._kinds.workflow.machine.fields import attributes_of
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.nexus_pb2 import HandlerRequest

_MOVES = {
    NONE: {operations.SCHEDULED: "scheduled"},
    "scheduled": {
        STARTED: "started",
        operations.CANCEL_REQUESTED: "scheduled",
        **dict.fromkeys(ENDINGS, NONE),
    },
    "started": {
        operations.CANCEL_REQUESTED: "started",
        operations.CANCEL_DELIVERED: "started",
        operations.CANCEL_REFUSED: "started",
        **dict.fromkeys(ENDINGS, NONE),
    },
}
_STATES = {
    HandlerRequest.SCHEDULED: State.PENDING_NEXUS_OPERATION_STATE_SCHEDULED,
    HandlerRequest.BACKING_OFF: State.PENDING_NEXUS_OPERATION_STATE_BACKING_OFF,
    HandlerRequest.SUCCEEDED: State.PENDING_NEXUS_OPERATION_STATE_STARTED,
}


def _reapply(run: WorkflowRun, source: HistoryEvent) -> None:
    """Repeat the start or the ending of an operation that was pending at the reset point."""
    attributes = attributes_of(source)
    operation = OPERATIONS.of(run).get(attributes.scheduled_event_id)
    if operation is not None and operation.scheduled.request_id == attributes.request_id:
        reset.repeat(run, source)


def _resume(run: WorkflowRun) -> None:
    # A start is sent again under its request ID, by which the handler knows it for a repeat.
    for event_id, _ in OPERATIONS.of(run).numbered():
        operations.advance(run, event_id)


def _describe(run: WorkflowRun, response: api.DescribeWorkflowExecutionResponse) -> None:
    for event_id, operation in OPERATIONS.of(run).numbered():
        info = convert(operation.scheduled, PendingNexusOperationInfo)
        info.scheduled_event_id, info.state = event_id, _STATES[operation.start.phase]
        info.operation_token = info.operation_id = operation.operation_token
        set_ns(info.scheduled_time, operation.scheduled_at_ns)
        _describe_attempts(info, operation.start)
        if operation.cancel_requested_event_id:
            cancellation = info.cancellation_info
            cancellation.state = operation.cancel.phase  # type: ignore[assignment]
            if operation.started_at_ns:
                sendable_at_ns = max(operation.cancel_requested_at_ns, operation.started_at_ns)
                set_ns(cancellation.requested_time, sendable_at_ns)
            _describe_attempts(cancellation, operation.cancel)
        response.pending_nexus_operations.append(info)


def _describe_attempts(
    info: PendingNexusOperationInfo | NexusOperationCancellationInfo, request: HandlerRequest
) -> None:
    info.attempt = request.attempts
    if request.attempts:
        set_ns(info.last_attempt_complete_time, request.last_attempt_ended_at_ns)
    if request.HasField("last_failure"):
        info.last_attempt_failure.CopyFrom(request.last_failure)
    if request.phase == HandlerRequest.BACKING_OFF:
        set_ns(info.next_attempt_schedule_time, request.due_ns)


_UNLESS_EXCLUDED = Reapply(
    _reapply, excluded_by=ResetReapplyExcludeType.RESET_REAPPLY_EXCLUDE_TYPE_NEXUS
)

# It owes no transfer task: the run's timer asks again for an attempt that brings no outcome.
COMPONENT = Component(
    collections=[OPERATIONS],
    lifecycle=Lifecycle("Nexus operation", _MOVES, "scheduled_event_id"),
    commands=[commands.schedule, commands.request_cancel],
    events=operations.APPLIERS,
    endings=ENDINGS,
    deadlines=operations.DEADLINES,
    reapply=dict.fromkeys((STARTED, *ENDINGS), _UNLESS_EXCLUDED),
    resume=_resume,
    describe=_describe,
)
