"""The signals and cancellation requests that a run sends to another workflow."""

import uuid

from google.protobuf.empty_pb2 import Empty
from temporalio.api.command import v1 as commands
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.enums.v1 import failed_cause_pb2 as causes
from temporalio.api.history.v1 import HistoryEvent

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.streams.signals import refuse_reserved
from tt_persist._kinds.base.entries import Collection
from tt_persist._kinds.base.moves import NONE
from tt_persist._kinds.workflow.components import children
from tt_persist._kinds.workflow.machine import buffer, checks
from tt_persist._kinds.workflow.machine.commands import on_command
from tt_persist._kinds.workflow.machine.component import Component, Lifecycle
from tt_persist._kinds.workflow.machine.fields import attributes_of, copy_set
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowIntent

# Both are keyed by the IDs of their Initiated events.
OUTGOING_SIGNALS = Collection("s", "outgoing_signals", Empty)
OUTGOING_CANCELS = Collection("x", "outgoing_cancels", Empty)

_SIGNAL = "SignalExternalWorkflowExecutionCommand"
_CANCEL = "RequestCancelExternalWorkflowExecutionCommand"
_SIGNAL_INITIATED = types.EVENT_TYPE_SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_INITIATED
_SIGNALED = types.EVENT_TYPE_EXTERNAL_WORKFLOW_EXECUTION_SIGNALED
_SIGNAL_FAILED = types.EVENT_TYPE_SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_FAILED
_CANCEL_INITIATED = types.EVENT_TYPE_REQUEST_CANCEL_EXTERNAL_WORKFLOW_EXECUTION_INITIATED
_CANCEL_REQUESTED = types.EVENT_TYPE_EXTERNAL_WORKFLOW_EXECUTION_CANCEL_REQUESTED
_CANCEL_FAILED = types.EVENT_TYPE_REQUEST_CANCEL_EXTERNAL_WORKFLOW_EXECUTION_FAILED

_MOVES = {
    NONE: {_SIGNAL_INITIATED: "signalling", _CANCEL_INITIATED: "cancelling"},
    "signalling": {_SIGNALED: NONE, _SIGNAL_FAILED: NONE},
    "cancelling": {_CANCEL_REQUESTED: NONE, _CANCEL_FAILED: NONE},
}


def _check_target(run: WorkflowRun, workflow_id: str, run_id: str, command: str) -> None:
    checks.check_name(run, workflow_id, "WorkflowId", command)
    if run_id:
        try:
            uuid.UUID(run_id)
        except ValueError:
            raise InvalidArgument(f"Invalid RunId set on {command}. RunId={run_id}") from None


@on_command(
    "SIGNAL_EXTERNAL_WORKFLOW_EXECUTION",
    read="namespace execution signal_name input control child_workflow_only header",
    cause="BAD_SIGNAL_WORKFLOW_EXECUTION_ATTRIBUTES",
)
def _signal(
    run: WorkflowRun, command: commands.SignalExternalWorkflowExecutionCommandAttributes
) -> HistoryEvent:
    refuse_reserved(command.signal_name)
    namespace = run.step.namespace_named(command.namespace)
    _check_target(run, command.execution.workflow_id, command.execution.run_id, _SIGNAL)
    checks.check_name(run, command.signal_name, "SignalName", _SIGNAL)
    limit, cause = run.step.limits.pending_signals, "PENDING_SIGNALS_LIMIT_EXCEEDED"
    what = "pending signals to external workflows"
    checks.check_count(OUTGOING_SIGNALS.of(run), limit, what, cause)
    checks.check_payload(run, command.input, f"{_SIGNAL}Attributes.Input")
    event = run.add_event(_SIGNAL_INITIATED)
    attributes = event.signal_external_workflow_execution_initiated_event_attributes
    attributes.namespace, attributes.namespace_id = command.namespace, namespace.id
    attributes.workflow_execution.CopyFrom(command.execution)
    attributes.signal_name, attributes.control = command.signal_name, command.control
    attributes.child_workflow_only = command.child_workflow_only
    copy_set(attributes, command, "input", "header")
    run.intents.append(WorkflowIntent(signal_external=event.event_id))
    return run.apply(event)


@on_command(
    "REQUEST_CANCEL_EXTERNAL_WORKFLOW_EXECUTION",
    read="namespace workflow_id run_id control child_workflow_only reason",
)
def _cancel(
    run: WorkflowRun, command: commands.RequestCancelExternalWorkflowExecutionCommandAttributes
) -> HistoryEvent:
    namespace = run.step.namespace_named(command.namespace)
    _check_target(run, command.workflow_id, command.run_id, _CANCEL)
    if command.workflow_id in children.JUST_INITIATED.of(run):
        raise InvalidArgument(
            "Start and RequestCancel for child workflow is not allowed in same workflow task. "
            f"WorkflowId={command.workflow_id}"
        )
    limit, cause = run.step.limits.pending_cancels, "PENDING_REQUEST_CANCEL_LIMIT_EXCEEDED"
    what = "pending requests to cancel external workflows"
    checks.check_count(OUTGOING_CANCELS.of(run), limit, what, cause)
    event = run.add_event(_CANCEL_INITIATED)
    attributes = event.request_cancel_external_workflow_execution_initiated_event_attributes
    attributes.namespace, attributes.namespace_id = command.namespace, namespace.id
    attributes.workflow_execution.workflow_id = command.workflow_id
    attributes.workflow_execution.run_id = command.run_id
    attributes.control, attributes.reason = command.control, command.reason
    attributes.child_workflow_only = command.child_workflow_only
    run.intents.append(WorkflowIntent(cancel_external=event.event_id))
    return run.apply(event)


def undelivered(run: WorkflowRun, event_id: int) -> HistoryEvent | None:
    """Return the Initiated event of a signal or cancellation that is still to be sent."""
    is_pending = event_id in OUTGOING_SIGNALS.of(run) or event_id in OUTGOING_CANCELS.of(run)
    return run.events.get(event_id) if is_pending and run.is_open else None


def record_outcome(run: WorkflowRun, event_id: int, namespace: str, cause: str) -> None:
    """Record a request's delivery, or else the cause of its failure, named without its prefix."""
    if (initiated := undelivered(run, event_id)) is None:
        return
    is_signal, sent = initiated.event_type == _SIGNAL_INITIATED, attributes_of(initiated)
    if is_signal:
        event = buffer.add_outside_event(run, _SIGNAL_FAILED if cause else _SIGNALED)
        attributes_of(event).control = sent.control
    else:
        event = buffer.add_outside_event(run, _CANCEL_FAILED if cause else _CANCEL_REQUESTED)
    attributes = attributes_of(event)
    if cause:
        prefix = f"{'SIGNAL' if is_signal else 'CANCEL'}_EXTERNAL_WORKFLOW_EXECUTION_FAILED_CAUSE"
        attributes.cause = getattr(causes, f"{prefix}_{cause}")
    attributes.initiated_event_id = event_id
    attributes.namespace, attributes.namespace_id = namespace, sent.namespace_id
    attributes.workflow_execution.CopyFrom(sent.workflow_execution)
    run.apply(event)


def _apply_initiated(run: WorkflowRun, event: HistoryEvent) -> None:
    outgoing = OUTGOING_SIGNALS if event.event_type == _SIGNAL_INITIATED else OUTGOING_CANCELS
    outgoing.of(run).put(event.event_id, Empty())


def _apply_outcome(run: WorkflowRun, event: HistoryEvent) -> None:
    outgoing = OUTGOING_SIGNALS if event.event_type in _MOVES["signalling"] else OUTGOING_CANCELS
    outgoing.of(run).remove(attributes_of(event).initiated_event_id)


def _owed(run: WorkflowRun) -> list[WorkflowIntent]:
    signals = [WorkflowIntent(signal_external=n) for n, _ in OUTGOING_SIGNALS.of(run).numbered()]
    cancels = [WorkflowIntent(cancel_external=n) for n, _ in OUTGOING_CANCELS.of(run).numbered()]
    return signals + cancels


COMPONENT = Component(
    collections=[OUTGOING_SIGNALS, OUTGOING_CANCELS],
    lifecycle=Lifecycle("request to another workflow", _MOVES, "initiated_event_id"),
    commands=[_signal, _cancel],
    events={
        **dict.fromkeys(_MOVES[NONE], _apply_initiated),
        **dict.fromkeys((*_MOVES["signalling"], *_MOVES["cancelling"]), _apply_outcome),
    },
    owed=_owed,
    awaits_other_runs=lambda run: bool(OUTGOING_SIGNALS.of(run) or OUTGOING_CANCELS.of(run)),
)
