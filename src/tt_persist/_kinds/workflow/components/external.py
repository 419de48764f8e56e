"""Signals and cancellation requests that a run sends to another workflow."""

import uuid

from google.protobuf.empty_pb2 import Empty
from temporalio.api.command import v1 as commands
from temporalio.api.enums.v1 import (
    CancelExternalWorkflowExecutionFailedCause,
    SignalExternalWorkflowExecutionFailedCause,
)
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.history.v1 import HistoryEvent

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.streams import signals as feed_signals
from tt_persist._kinds.workflow.components.streams import commands as feed_commands
from tt_persist._kinds.workflow.machine import buffer, checks
from tt_persist._kinds.workflow.machine.fields import attributes_of, copy_set
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowIntent

_SIGNAL = "SignalExternalWorkflowExecutionCommand"
_CANCEL = "RequestCancelExternalWorkflowExecutionCommand"


def _check_target(run: WorkflowRun, workflow_id: str, run_id: str, command: str) -> None:
    checks.check_name(run, workflow_id, "WorkflowId", command)
    if run_id:
        try:
            uuid.UUID(run_id)
        except ValueError:
            raise InvalidArgument(f"Invalid RunId set on {command}. RunId={run_id}") from None


def signal(
    run: WorkflowRun,
    command: commands.SignalExternalWorkflowExecutionCommandAttributes,
    completed_event_id: int,
) -> HistoryEvent:
    if command.execution.workflow_id == feed_signals.ADDRESS:
        return feed_commands.apply(run, command, completed_event_id)
    feed_signals.refuse_reserved(command.signal_name)
    namespace = run.step.namespace_named(command.namespace)
    _check_target(run, command.execution.workflow_id, command.execution.run_id, _SIGNAL)
    checks.check_name(run, command.signal_name, "SignalName", _SIGNAL)
    limit, cause = run.step.limits.pending_signals, "PENDING_SIGNALS_LIMIT_EXCEEDED"
    checks.check_room(run.outgoing_signals, limit, "pending signals to external workflows", cause)
    checks.check_payload(run, command.input, f"{_SIGNAL}Attributes.Input")
    event = run.add_event(types.EVENT_TYPE_SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_INITIATED)
    attributes = event.signal_external_workflow_execution_initiated_event_attributes
    attributes.workflow_task_completed_event_id = completed_event_id
    attributes.namespace, attributes.namespace_id = command.namespace, namespace.id
    attributes.workflow_execution.CopyFrom(command.execution)
    attributes.signal_name, attributes.control = command.signal_name, command.control
    attributes.child_workflow_only = command.child_workflow_only
    copy_set(attributes, command, "input", "header")
    run.outgoing_signals.put(event.event_id, Empty())
    run.intents.append(WorkflowIntent(signal_external=event.event_id))
    return event


def cancel(
    run: WorkflowRun,
    command: commands.RequestCancelExternalWorkflowExecutionCommandAttributes,
    completed_event_id: int,
) -> HistoryEvent:
    namespace = run.step.namespace_named(command.namespace)
    _check_target(run, command.workflow_id, command.run_id, _CANCEL)
    if command.workflow_id in run.initiated_child_ids:
        raise InvalidArgument(
            "Start and RequestCancel for child workflow is not allowed in same workflow task. "
            f"WorkflowId={command.workflow_id}"
        )
    limit, cause = run.step.limits.pending_cancels, "PENDING_REQUEST_CANCEL_LIMIT_EXCEEDED"
    what = "pending requests to cancel external workflows"
    checks.check_room(run.outgoing_cancels, limit, what, cause)
    event = run.add_event(types.EVENT_TYPE_REQUEST_CANCEL_EXTERNAL_WORKFLOW_EXECUTION_INITIATED)
    attributes = event.request_cancel_external_workflow_execution_initiated_event_attributes
    attributes.workflow_task_completed_event_id = completed_event_id
    attributes.namespace, attributes.namespace_id = command.namespace, namespace.id
    attributes.workflow_execution.workflow_id = command.workflow_id
    attributes.workflow_execution.run_id = command.run_id
    attributes.control, attributes.reason = command.control, command.reason
    attributes.child_workflow_only = command.child_workflow_only
    run.outgoing_cancels.put(event.event_id, Empty())
    run.intents.append(WorkflowIntent(cancel_external=event.event_id))
    return event


def undelivered(run: WorkflowRun, initiated_event_id: int) -> HistoryEvent | None:
    """The Initiated event of a signal or cancellation that is still to be sent."""
    pending = initiated_event_id in run.outgoing_signals or (
        initiated_event_id in run.outgoing_cancels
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
    run.outgoing_signals.remove(initiated_event_id)
    sent = initiated.signal_external_workflow_execution_initiated_event_attributes
    if cause is None:
        event = buffer.add_outside_event(run, types.EVENT_TYPE_EXTERNAL_WORKFLOW_EXECUTION_SIGNALED)
        event.external_workflow_execution_signaled_event_attributes.control = sent.control
    else:
        event = buffer.add_outside_event(
            run, types.EVENT_TYPE_SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_FAILED
        )
        failed = event.signal_external_workflow_execution_failed_event_attributes
        failed.cause, failed.control = cause, sent.control
    _name_target(event, initiated, namespace)


def record_cancel_outcome(
    run: WorkflowRun,
    initiated_event_id: int,
    namespace: str,
    cause: CancelExternalWorkflowExecutionFailedCause.ValueType | None,
) -> None:
    if (initiated := undelivered(run, initiated_event_id)) is None:
        return
    run.outgoing_cancels.remove(initiated_event_id)
    if cause is None:
        event = buffer.add_outside_event(
            run, types.EVENT_TYPE_EXTERNAL_WORKFLOW_EXECUTION_CANCEL_REQUESTED
        )
        event.external_workflow_execution_cancel_requested_event_attributes.SetInParent()
    else:
        event = buffer.add_outside_event(
            run, types.EVENT_TYPE_REQUEST_CANCEL_EXTERNAL_WORKFLOW_EXECUTION_FAILED
        )
        event.request_cancel_external_workflow_execution_failed_event_attributes.cause = cause
    _name_target(event, initiated, namespace)


def _name_target(event: HistoryEvent, initiated: HistoryEvent, namespace: str) -> None:
    attributes, sent = attributes_of(event), attributes_of(initiated)
    attributes.initiated_event_id = initiated.event_id
    attributes.namespace, attributes.namespace_id = namespace, sent.namespace_id
    attributes.workflow_execution.CopyFrom(sent.workflow_execution)
