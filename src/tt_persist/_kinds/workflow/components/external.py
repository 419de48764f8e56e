"""The signals and cancellation requests that a run sends to another workflow."""

import uuid

from google.protobuf.empty_pb2 import Empty
from temporalio.api.command import v1 as commands
from temporalio.api.enums.v1 import (
    CancelExternalWorkflowExecutionFailedCause,
    CommandType,
    SignalExternalWorkflowExecutionFailedCause,
)
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.history.v1 import HistoryEvent

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.fields import Fields
from tt_persist._api.streams.signals import refuse_reserved
from tt_persist._kinds.base.entries import Collection
from tt_persist._kinds.base.moves import NONE
from tt_persist._kinds.workflow.components import children
from tt_persist._kinds.workflow.machine import buffer, checks
from tt_persist._kinds.workflow.machine.component import Command, Component, Lifecycle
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

_LIFECYCLE = Lifecycle.of(
    "request to another workflow",
    {
        NONE: {_SIGNAL_INITIATED: "signalling", _CANCEL_INITIATED: "cancelling"},
        "signalling": {_SIGNALED: NONE, _SIGNAL_FAILED: NONE},
        "cancelling": {_CANCEL_REQUESTED: NONE, _CANCEL_FAILED: NONE},
    },
    "initiated_event_id",
)


def _check_target(run: WorkflowRun, workflow_id: str, run_id: str, command: str) -> None:
    checks.check_name(run, workflow_id, "WorkflowId", command)
    if run_id:
        try:
            uuid.UUID(run_id)
        except ValueError:
            raise InvalidArgument(f"Invalid RunId set on {command}. RunId={run_id}") from None


def _signal(
    run: WorkflowRun, command: commands.SignalExternalWorkflowExecutionCommandAttributes
) -> HistoryEvent:
    refuse_reserved(command.signal_name)
    namespace = run.step.namespace_named(command.namespace)
    _check_target(run, command.execution.workflow_id, command.execution.run_id, _SIGNAL)
    checks.check_name(run, command.signal_name, "SignalName", _SIGNAL)
    limit, cause = run.step.limits.pending_signals, "PENDING_SIGNALS_LIMIT_EXCEEDED"
    checks.check_count(
        OUTGOING_SIGNALS.of(run), limit, "pending signals to external workflows", cause
    )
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


def undelivered(run: WorkflowRun, initiated_event_id: int) -> HistoryEvent | None:
    """Return the Initiated event of a signal or cancellation that is still to be sent."""
    pending = initiated_event_id in OUTGOING_SIGNALS.of(run) or (
        initiated_event_id in OUTGOING_CANCELS.of(run)
    )
    return run.events.get(initiated_event_id) if pending and run.is_open else None


def record_signal_outcome(
    run: WorkflowRun,
    initiated_event_id: int,
    namespace: str,
    cause: SignalExternalWorkflowExecutionFailedCause.ValueType | None,
) -> None:
    if (initiated := undelivered(run, initiated_event_id)) is None:
        return
    sent = initiated.signal_external_workflow_execution_initiated_event_attributes
    if cause is None:
        event = buffer.add_outside_event(run, _SIGNALED)
        event.external_workflow_execution_signaled_event_attributes.control = sent.control
    else:
        event = buffer.add_outside_event(run, _SIGNAL_FAILED)
        failed = event.signal_external_workflow_execution_failed_event_attributes
        failed.cause, failed.control = cause, sent.control
    _name_target(event, initiated, namespace)
    run.apply(event)


def record_cancel_outcome(
    run: WorkflowRun,
    initiated_event_id: int,
    namespace: str,
    cause: CancelExternalWorkflowExecutionFailedCause.ValueType | None,
) -> None:
    if (initiated := undelivered(run, initiated_event_id)) is None:
        return
    if cause is None:
        event = buffer.add_outside_event(run, _CANCEL_REQUESTED)
        event.external_workflow_execution_cancel_requested_event_attributes.SetInParent()
    else:
        event = buffer.add_outside_event(run, _CANCEL_FAILED)
        event.request_cancel_external_workflow_execution_failed_event_attributes.cause = cause
    _name_target(event, initiated, namespace)
    run.apply(event)


def _name_target(event: HistoryEvent, initiated: HistoryEvent, namespace: str) -> None:
    attributes, sent = attributes_of(event), attributes_of(initiated)
    attributes.initiated_event_id = initiated.event_id
    attributes.namespace, attributes.namespace_id = namespace, sent.namespace_id
    attributes.workflow_execution.CopyFrom(sent.workflow_execution)


def _apply_initiated(run: WorkflowRun, event: HistoryEvent) -> None:
    outgoing = OUTGOING_SIGNALS if event.event_type == _SIGNAL_INITIATED else OUTGOING_CANCELS
    outgoing.of(run).put(event.event_id, Empty())


def _apply_outcome(run: WorkflowRun, event: HistoryEvent) -> None:
    is_signal = event.event_type in (_SIGNALED, _SIGNAL_FAILED)
    outgoing = OUTGOING_SIGNALS if is_signal else OUTGOING_CANCELS
    outgoing.of(run).remove(attributes_of(event).initiated_event_id)


def _owed(run: WorkflowRun) -> list[WorkflowIntent]:
    signals = [WorkflowIntent(signal_external=n) for n, _ in OUTGOING_SIGNALS.of(run).numbered()]
    cancels = [WorkflowIntent(cancel_external=n) for n, _ in OUTGOING_CANCELS.of(run).numbered()]
    return signals + cancels


COMPONENT = Component(
    collections=[OUTGOING_SIGNALS, OUTGOING_CANCELS],
    lifecycle=_LIFECYCLE,
    commands=[
        Command(
            CommandType.COMMAND_TYPE_SIGNAL_EXTERNAL_WORKFLOW_EXECUTION,
            "BAD_SIGNAL_WORKFLOW_EXECUTION_ATTRIBUTES",
            _signal,
            Fields(read="namespace execution signal_name input control child_workflow_only header"),
        ),
        Command(
            CommandType.COMMAND_TYPE_REQUEST_CANCEL_EXTERNAL_WORKFLOW_EXECUTION,
            "BAD_REQUEST_CANCEL_EXTERNAL_WORKFLOW_EXECUTION_ATTRIBUTES",
            _cancel,
            Fields(read="namespace workflow_id run_id control child_workflow_only reason"),
        ),
    ],
    events={
        **dict.fromkeys((_SIGNAL_INITIATED, _CANCEL_INITIATED), _apply_initiated),
        **dict.fromkeys((_SIGNALED, _SIGNAL_FAILED), _apply_outcome),
        **dict.fromkeys((_CANCEL_REQUESTED, _CANCEL_FAILED), _apply_outcome),
    },
    owed=_owed,
)
