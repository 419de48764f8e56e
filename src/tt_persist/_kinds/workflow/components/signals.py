"""The signals and cancellation requests that a run receives."""

from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.enums.v1 import reset_pb2 as resets
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import InvalidArgument, busy_workflow, not_found
from tt_persist._api.streams.signals import refuse_reserved
from tt_persist._api.times import timestamp_ns
from tt_persist._kinds.base.entries import Collection
from tt_persist._kinds.base.moves import NONE
from tt_persist._kinds.workflow.calls_pb2 import Sender
from tt_persist._kinds.workflow.machine import buffer, repeats, reset
from tt_persist._kinds.workflow.machine.component import Component, Lifecycle, Reapply
from tt_persist._kinds.workflow.machine.fields import copy_set
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import ReceivedSignal

RECEIVED_SIGNALS = Collection("r", "received_signals", ReceivedSignal)
CLOSING = "workflow operation can not be applied because workflow is closing"

_SIGNALED = types.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED
_CANCEL_REQUESTED = types.EVENT_TYPE_WORKFLOW_EXECUTION_CANCEL_REQUESTED
_MOVES = {
    NONE: {_SIGNALED: NONE, _CANCEL_REQUESTED: "requested"},
    "requested": {_SIGNALED: "requested"},
}


def refuse_while_closing(run: WorkflowRun) -> None:
    """Refuse a request while a worker is trying again to close the run."""
    # A steady flow of signals would otherwise keep the run from ever closing.
    if run.state.close_attempted and run.has_started_task:
        raise busy_workflow(CLOSING)


def require_sender_allowed(run: WorkflowRun, sender: Sender) -> None:
    if sender.child_only and run.state.parent.execution != sender.execution:
        raise not_found("workflow parent does not match")


def received_by(run: WorkflowRun, request_id: str) -> str:
    """Return the ID of the run, this or an earlier one, that has received the signal, if any."""
    if request_id in RECEIVED_SIGNALS.of(run):
        return run.run_id
    return repeats.applied_by(run, repeats.Request.SIGNAL, request_id)


def receive(
    run: WorkflowRun,
    request: api.SignalWorkflowExecutionRequest | api.SignalWithStartWorkflowExecutionRequest,
    sender: Sender | None = None,
) -> None:
    """Record a signal, unless its request ID has been received already."""
    if received_by(run, request.request_id):
        return
    refuse_reserved(request.signal_name)
    run.require_open()
    if run.state.signal_count >= run.step.limits.signals_per_run > 0:
        raise InvalidArgument("exceeded workflow execution limit for signal events")
    refuse_while_closing(run)
    event = buffer.add_outside_event(run, _SIGNALED)
    event.links.extend(request.links)
    attributes = event.workflow_execution_signaled_event_attributes
    attributes.signal_name, attributes.identity = request.signal_name, request.identity
    attributes.request_id = request.request_id
    copy_set(attributes, request, "header")
    if isinstance(request, api.SignalWorkflowExecutionRequest):
        copy_set(attributes, request, "input")
        if run.state.backoff_ns and run.never_had_task:
            run.needs_task = False  # Only a signal-with-start cuts the first backoff short.
    elif request.HasField("signal_input"):
        attributes.input.CopyFrom(request.signal_input)
    if sender is not None:
        require_sender_allowed(run, sender)
        attributes.external_workflow_execution.CopyFrom(sender.execution)
    run.apply(event)


def _apply_signaled(run: WorkflowRun, event: HistoryEvent) -> None:
    run.state.signal_count += 1
    if request_id := event.workflow_execution_signaled_event_attributes.request_id:
        received = ReceivedSignal(received_at_ns=timestamp_ns(event.event_time))
        RECEIVED_SIGNALS.of(run).put(request_id, received)


def request_cancel(
    run: WorkflowRun,
    request: api.RequestCancelWorkflowExecutionRequest,
    sender: Sender | None = None,
) -> None:
    """Record a request to cancel the run, unless it is closed or has had one."""
    if not run.is_open:
        return
    run.require_chain(request.first_execution_run_id)
    if sender is not None:
        require_sender_allowed(run, sender)
    kind = repeats.Request.CANCEL
    if run.state.cancel_requested or repeats.applied_by(run, kind, request.request_id):
        return
    repeats.remember(run, kind, request.request_id)
    event = buffer.add_outside_event(run, _CANCEL_REQUESTED)
    event.links.extend(request.links)
    attributes = event.workflow_execution_cancel_requested_event_attributes
    attributes.cause, attributes.identity = request.reason, request.identity
    if sender is not None:
        attributes.external_workflow_execution.CopyFrom(sender.execution)
        attributes.external_initiated_event_id = sender.initiated_event_id
    run.apply(event)


def _apply_cancel_requested(run: WorkflowRun, event: HistoryEvent) -> None:
    run.state.cancel_requested = True


def _is_reapplied(request: api.ResetWorkflowExecutionRequest) -> bool:
    return (
        request.reset_reapply_type != resets.RESET_REAPPLY_TYPE_NONE
        and resets.RESET_REAPPLY_EXCLUDE_TYPE_SIGNAL not in request.reset_reapply_exclude_types
    )


def _applied_requests(run: WorkflowRun) -> list[tuple[bytes, str]]:
    received = sorted(RECEIVED_SIGNALS.of(run).items(), key=lambda pair: pair[1].received_at_ns)
    return [(repeats.Request.SIGNAL, request_id) for request_id, _ in received]


COMPONENT = Component(
    collections=[RECEIVED_SIGNALS],
    lifecycle=Lifecycle("run's cancellation", _MOVES),
    events={_SIGNALED: _apply_signaled, _CANCEL_REQUESTED: _apply_cancel_requested},
    reapply={_SIGNALED: Reapply(reset.repeat, _is_reapplied)},
    applied_requests=_applied_requests,
)
