"""Updates. One lives in memory until the workflow accepts it, so a rejection leaves no trace."""

from collections.abc import Callable
from typing import TypeVar

from google.protobuf.message import DecodeError, Message
from temporalio.api.enums.v1 import UpdateWorkflowExecutionLifecycleStage as Stage
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.protocol.v1 import Message as ProtocolMessage
from temporalio.api.update.v1 import Acceptance, Outcome, Rejection, Request, Response

from tt_persist._api import errors
from tt_persist._api.failures import cut_causes
from tt_persist._kinds.workflow.components import signals as signal
from tt_persist._kinds.workflow.machine import checks, workflow_task
from tt_persist._kinds.workflow.machine.run import WaitingUpdate, WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import RecordedUpdate

ADMITTED = Stage.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_ADMITTED
ACCEPTED = Stage.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_ACCEPTED
COMPLETED = Stage.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_COMPLETED

_Body = TypeVar("_Body", bound=Message)


def waiting_for(run: WorkflowRun, update_id: str) -> WaitingUpdate | None:
    return run.waiting_updates.get(update_id)


def is_known(run: WorkflowRun, update_id: str) -> bool:
    return update_id in run.waiting_updates or update_id in run.updates


def has_or_may_get_outcome(run: WorkflowRun, request: Request) -> bool:
    """Whether the run knows the update, and has not cut it short by closing."""
    if run.is_open:
        return is_known(run, request.meta.update_id)
    recorded = run.updates.get(request.meta.update_id)
    return recorded is not None and recorded.completed_event_id != 0


def has_completed(run: WorkflowRun, request: Request) -> bool:
    """Whether the run has completed this very request, and not merely one with its update ID."""
    recorded = run.updates.get(request.meta.update_id)
    if recorded is None or not recorded.completed_event_id:
        return False
    event = run.events.get(recorded.accepted_event_id)
    attributes = event.workflow_execution_update_accepted_event_attributes
    # The request of an update that a reset reapplied is in another event.
    return not attributes.HasField("accepted_request") or attributes.accepted_request == request


def admit(run: WorkflowRun, request: Request) -> WaitingUpdate | None:
    """What to wait on, besides the run's record of the update. A known ID joins that update."""
    update_id = request.meta.update_id
    if is_known(run, update_id):
        return run.waiting_updates.get(update_id)
    run.require_open()
    if run.state.task_failures >= workflow_task.FAILING_AFTER_FAILURES:
        raise errors.workflow_not_ready(
            "Unable to perform workflow execution update due to Workflow Task in failed state."
        )
    signal.refuse_while_closing(run)
    _check_room(run, request)
    waiting = WaitingUpdate(request)
    run.on_commit.append(lambda: run.waiting_updates.__setitem__(update_id, waiting))
    if not run.has_task:
        workflow_task.schedule(run, speculative=True)
    return waiting


def _check_room(run: WorkflowRun, request: Request) -> None:
    limits, waiting = run.step.limits, run.waiting_updates.values()
    if len(waiting) + run.state.open_updates >= limits.updates_in_flight > 0:
        raise errors.concurrency_limit(
            "limit on number of concurrent in-flight updates has been reached "
            f"({limits.updates_in_flight})"
        )
    if len(waiting) + len(run.updates) >= limits.updates_per_run > 0:
        raise errors.FailedPrecondition(
            "The limit on the total number of distinct updates in this workflow has been reached "
            f"({limits.updates_per_run}). Send fewer, or continue as new."
        )
    size_bytes = request.ByteSize() + sum(other.request.ByteSize() for other in waiting)
    if size_bytes >= limits.updates_in_flight_bytes > 0:
        raise errors.concurrency_limit(
            "limit on total payload size of in-flight updates has been reached "
            f"({limits.updates_in_flight_bytes} bytes)"
        )


def outgoing_messages(run: WorkflowRun, *, again: bool) -> list[ProtocolMessage]:
    """The requests for the started task to carry; with `again`, also those sent before."""
    messages = []
    for update_id, waiting in run.waiting_updates.items():
        if again or not waiting.sent:
            waiting.sent = True
            message = ProtocolMessage(
                id=_request_message_id(update_id),
                protocol_instance_id=update_id,
                event_id=run.state.task.started_event_id - 1,
            )
            message.body.Pack(waiting.request)
            messages.append(message)
    return messages


def _request_message_id(update_id: str) -> str:
    return f"{update_id}/request"


def is_rejection(message: ProtocolMessage) -> bool:
    return message.body.Is(Rejection.DESCRIPTOR)


def apply_message(run: WorkflowRun, message: ProtocolMessage) -> HistoryEvent | None:
    update_id = message.protocol_instance_id
    checks.check_name(run, update_id, "ProtocolInstanceId", "Message")
    checks.check_payload(run, message.body, f"Message type {message.body.TypeName()}")
    if is_rejection(message):
        failure = _body(message, Rejection).failure
        cut_causes(failure)
        _reject(run, update_id, Outcome(failure=failure))
        return None
    if not run.is_open:
        return None
    if message.body.Is(Acceptance.DESCRIPTOR):
        return _accept(run, update_id, _body(message, Acceptance))
    return _complete(run, update_id, _body(message, Response))


def _body(message: ProtocolMessage, body_type: type[_Body]) -> _Body:
    body = body_type()
    try:
        if message.body.Unpack(body):
            return body
    except DecodeError:
        pass
    raise errors.InvalidArgument(f"unsupported or garbled message of type {message.body.type_url}")


def _accept(run: WorkflowRun, update_id: str, acceptance: Acceptance) -> HistoryEvent:
    recorded, waiting = run.updates.get(update_id), run.waiting_updates.get(update_id)
    if recorded is not None and recorded.accepted_event_id:
        raise errors.InvalidArgument(f"update {update_id} has already been accepted")
    event = run.add_event(types.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_ACCEPTED)
    attributes = event.workflow_execution_update_accepted_event_attributes
    attributes.protocol_instance_id = update_id
    attributes.accepted_request_message_id = _request_message_id(update_id)
    attributes.accepted_request_sequencing_event_id = (
        acceptance.accepted_request_sequencing_event_id
    )
    if waiting is not None:
        attributes.accepted_request.CopyFrom(waiting.request)
    elif recorded is None:
        # The request was lost with an earlier owner's memory, so the worker's copy serves.
        if not acceptance.HasField("accepted_request"):
            raise errors.InvalidArgument(f"update {update_id} wasn't found on the server")
        attributes.accepted_request.CopyFrom(acceptance.accepted_request)
    track_accepted(run, update_id, event.event_id)
    _stop_waiting(run, update_id)
    return event


def track_accepted(run: WorkflowRun, update_id: str, event_id: int) -> None:
    run.updates.put(update_id, RecordedUpdate(accepted_event_id=event_id))
    run.state.open_updates += 1


def _complete(run: WorkflowRun, update_id: str, response: Response) -> HistoryEvent:
    recorded = run.updates.get(update_id)
    if recorded is None or not recorded.accepted_event_id or recorded.completed_event_id:
        raise errors.InvalidArgument(f"update {update_id} is not awaiting a response")
    if response.outcome.WhichOneof("value") is None:
        raise errors.InvalidArgument(f"the response to update {update_id} has no outcome")
    event = run.add_event(types.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_COMPLETED)
    attributes = event.workflow_execution_update_completed_event_attributes
    attributes.accepted_event_id = recorded.accepted_event_id
    attributes.meta.CopyFrom(response.meta)
    attributes.meta.update_id = update_id
    cut_causes(response.outcome.failure)
    attributes.outcome.CopyFrom(response.outcome)
    track_completed(run, update_id, event.event_id)
    return event


def track_completed(run: WorkflowRun, update_id: str, event_id: int) -> None:
    recorded = run.updates.edit(update_id)
    assert recorded is not None
    recorded.completed_event_id = event_id
    run.state.open_updates -= 1


def _reject(run: WorkflowRun, update_id: str, outcome: Outcome) -> None:
    recorded = run.updates.get(update_id)
    if recorded is not None:
        if recorded.accepted_event_id:
            raise errors.InvalidArgument(f"update {update_id} has already been accepted")
        run.updates.remove(update_id)
    if not run.is_open and (aborted := run.waiting_updates.get(update_id)):
        # Messages follow the command that closed the run, but the worker's answer still stands.
        run.on_commit.append(lambda: setattr(aborted, "rejection", outcome))
    _stop_waiting(run, update_id, lambda waiting: setattr(waiting, "rejection", outcome))


def _stop_waiting(
    run: WorkflowRun, update_id: str, tell: Callable[[WaitingUpdate], None] | None = None
) -> None:
    """Of several calls for one update in a transition, the first decides."""

    def effect() -> None:
        waiting = run.waiting_updates.pop(update_id, None)
        if waiting is not None and tell is not None:
            tell(waiting)

    run.settled_updates.append(update_id)
    run.on_commit.append(effect)


def reject_ignored(run: WorkflowRun) -> None:
    """Reject what the completed task carried and the worker did not answer."""
    outcome = _server_failure(
        "UnprocessedUpdate",
        "Workflow Update is rejected because it wasn't processed by worker. "
        "Probably, Workflow Update is not supported by the worker.",
    )
    for update_id, waiting in run.waiting_updates.items():
        if waiting.sent:
            _stop_waiting(run, update_id, lambda ignored: setattr(ignored, "rejection", outcome))


def abort_sent(run: WorkflowRun) -> None:
    """The task that carried them was refused, and would be again."""
    error = errors.workflow_not_ready(
        "Unable to perform workflow execution update due to unexpected workflow task failure."
    )
    for update_id, waiting in run.waiting_updates.items():
        if waiting.sent:
            _stop_waiting(run, update_id, lambda aborted: setattr(aborted, "error", error))


def abort_at_close(run: WorkflowRun) -> None:
    error: errors.ServiceError = errors.not_found("workflow update was aborted by closing workflow")
    if run.successor is not None:
        error = errors.busy_workflow(
            "workflow operation can not be applied because workflow is closing"
        )

    def effect() -> None:
        for waiting in run.waiting_updates.values():
            waiting.error = error
        run.waiting_updates.clear()

    run.on_commit.append(effect)


def stage(run: WorkflowRun, update_id: str, waiting: WaitingUpdate | None) -> Stage.ValueType:
    """`COMPLETED` also stands for an update that has been given up."""
    recorded = run.updates.get(update_id)
    if recorded is not None:
        if recorded.completed_event_id or not run.is_open:
            return COMPLETED
        return ACCEPTED if recorded.accepted_event_id else ADMITTED
    return ADMITTED if waiting and not (waiting.rejection or waiting.error) else COMPLETED


def outcome(run: WorkflowRun, update_id: str, waiting: WaitingUpdate | None) -> Outcome:
    """Of an update at the stage `COMPLETED`."""
    if waiting is not None and waiting.rejection is not None:
        return waiting.rejection
    recorded = run.updates.get(update_id)
    if recorded is None or not recorded.accepted_event_id:
        if waiting is not None and waiting.error is not None:
            # A copy, since a traceback on the kept error would hold `waiting` in a cycle.
            raise errors.error_for(
                waiting.error.code, waiting.error.message, *waiting.error.details
            )
        raise errors.not_found(f'update "{update_id}" not found')
    if recorded.completed_event_id:
        event = run.events.get(recorded.completed_event_id)
        return event.workflow_execution_update_completed_event_attributes.outcome
    return _server_failure(
        "AcceptedUpdateCompletedWorkflow",
        "Workflow Update failed because the Workflow completed before the Update completed.",
    )


def _server_failure(failure_type: str, message: str) -> Outcome:
    result = Outcome()
    result.failure.message, result.failure.source = message, "Server"
    result.failure.application_failure_info.type = failure_type
    result.failure.application_failure_info.non_retryable = True
    return result
