"""Workflow updates. One is only in memory until it is accepted, so a rejection leaves no trace."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

from google.protobuf.message import DecodeError, Message
from temporalio.api.enums.v1 import SuggestContinueAsNewReason, UpdateAdmittedEventOrigin
from temporalio.api.enums.v1 import UpdateWorkflowExecutionLifecycleStage as Stage
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.enums.v1 import reset_pb2 as resets
from temporalio.api.history.v1 import HistoryEvent, WorkflowTaskStartedEventAttributes
from temporalio.api.protocol.v1 import Message as ProtocolMessage
from temporalio.api.update.v1 import Acceptance, Outcome, Rejection, Request, Response
from temporalio.api.workflowservice import v1 as api

from tt_persist._api import errors
from tt_persist._api.checks import CANONICAL_UUID
from tt_persist._api.failures import cut_causes
from tt_persist._api.nexus import serialization_context
from tt_persist._kinds.base.entries import Collection
from tt_persist._kinds.base.moves import NONE
from tt_persist._kinds.workflow.components import signals
from tt_persist._kinds.workflow.machine import checks, component, repeats, workflow_task
from tt_persist._kinds.workflow.machine.fields import attributes_of
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import RecordedUpdate

ADMITTED = Stage.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_ADMITTED
ACCEPTED = Stage.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_ACCEPTED
COMPLETED = Stage.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_COMPLETED

UPDATES = Collection("u", "updates", RecordedUpdate)

_Body = TypeVar("_Body", bound=Message)
_SHARE_TO_SUGGEST_CONTINUING = 0.9
_GENERATED_ID = re.compile(CANONICAL_UUID.pattern, re.IGNORECASE)
_ADMITTED_EVENT = types.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_ADMITTED
_ACCEPTED_EVENT = types.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_ACCEPTED
_COMPLETED_EVENT = types.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_COMPLETED

# Only an update that a reset has reapplied has an Admitted event.
_MOVES = {
    NONE: {_ADMITTED_EVENT: "admitted", _ACCEPTED_EVENT: "accepted"},
    "admitted": {_ACCEPTED_EVENT: "accepted"},
    "accepted": {_COMPLETED_EVENT: "completed"},
}


@dataclass(slots=True)
class WaitingUpdate:
    """An update that has been admitted in memory, and that the workflow has not accepted."""

    request: Request
    sent: bool = False
    rejection: Outcome | None = None
    error: errors.ServiceError | None = None


_WAITING = component.Volatile(dict[str, WaitingUpdate])
_ARRIVING = component.Scratch(list[str])
"""The IDs of the updates that begin to wait once the transition is committed."""
_SETTLED = component.Scratch(list[str])
"""The IDs of the updates that stop waiting once the transition is committed."""


def waiting_for(run: WorkflowRun, update_id: str) -> WaitingUpdate | None:
    return _WAITING.of(run).get(update_id)


def is_known(run: WorkflowRun, update_id: str) -> bool:
    return update_id in _WAITING.of(run) or update_id in UPDATES.of(run)


def has_or_may_get_outcome(run: WorkflowRun, request: Request) -> bool:
    """Say whether the run knows the update, and has not cut it short by closing."""
    if run.is_open:
        return is_known(run, request.meta.update_id)
    recorded = UPDATES.of(run).get(request.meta.update_id)
    return recorded is not None and recorded.completed_event_id != 0


def has_completed(run: WorkflowRun, request: Request) -> bool:
    """Say whether the run has completed this very request, and not merely one with its ID."""
    recorded = UPDATES.of(run).get(request.meta.update_id)
    if recorded is None or not recorded.completed_event_id:
        return False
    event = run.events.get(recorded.accepted_event_id)
    attributes = event.workflow_execution_update_accepted_event_attributes
    # The request of an update that a reset reapplied is in another event.
    return not attributes.HasField("accepted_request") or attributes.accepted_request == request


def admit(run: WorkflowRun, request: Request) -> WaitingUpdate | None:
    """Admit the update, or join the one with its ID. Return it if it is still only in memory."""
    update_id = request.meta.update_id
    if is_known(run, update_id):
        return _WAITING.of(run).get(update_id)
    run.require_open()
    if run.is_paused:
        raise errors.FailedPrecondition("Workflow is paused. Cannot update the workflow.")
    if run.state.task_failures >= workflow_task.FAILING_AFTER_FAILURES:
        raise errors.workflow_not_ready(
            "Unable to perform workflow execution update due to Workflow Task in failed state."
        )
    signals.refuse_while_closing(run)
    _check_limits(run, request)
    waiting = WaitingUpdate(request)
    _ARRIVING.of(run).append(update_id)
    run.on_commit.append(lambda: _WAITING.of(run).__setitem__(update_id, waiting))
    if not run.has_task:
        workflow_task.schedule(run, speculative=True)
    return waiting


def _check_limits(run: WorkflowRun, request: Request) -> None:
    limits, waiting = run.step.limits, _WAITING.of(run).values()
    if len(waiting) + run.state.open_updates >= limits.updates_in_flight > 0:
        raise errors.concurrency_limit(
            "limit on number of concurrent in-flight updates has been reached "
            f"({limits.updates_in_flight})"
        )
    if len(waiting) + len(UPDATES.of(run)) >= limits.updates_per_run > 0:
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


def outgoing_messages(run: WorkflowRun, again: bool) -> list[ProtocolMessage]:
    """Return the requests for the started task to carry: with `again`, also those sent before."""
    if _WAITING not in run.volatile:
        return []
    messages = []
    for update_id, waiting in _WAITING.of(run).items():
        # A task that is handed out again lacks the events buffered since, which must come first.
        is_due = again if waiting.sent else not run.buffer
        if is_due:
            waiting.sent = True
            message = ProtocolMessage(id=f"{update_id}/request", protocol_instance_id=update_id)
            message.event_id = run.task.started_event_id - 1
            message.body.Pack(waiting.request)
            messages.append(message)
    return messages


def _is_rejection(message: ProtocolMessage) -> bool:
    return message.body.Is(Rejection.DESCRIPTOR)


def _handle_message(run: WorkflowRun, message: ProtocolMessage) -> HistoryEvent | None:
    update_id = message.protocol_instance_id
    checks.check_name(run, update_id, "ProtocolInstanceId", "Message")
    checks.check_payload(run, message.body, f"Message type {message.body.TypeName()}")
    if _is_rejection(message):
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
    with contextlib.suppress(DecodeError):
        if message.body.Unpack(body):
            return body
    raise errors.InvalidArgument(f"unsupported or garbled message of type {message.body.type_url}")


def _accept(run: WorkflowRun, update_id: str, acceptance: Acceptance) -> HistoryEvent:
    recorded, waiting = UPDATES.of(run).get(update_id), _WAITING.of(run).get(update_id)
    if recorded is not None and recorded.accepted_event_id:
        raise errors.InvalidArgument(f"update {update_id} has already been accepted")
    event = run.add_event(_ACCEPTED_EVENT)
    attributes = event.workflow_execution_update_accepted_event_attributes
    attributes.protocol_instance_id = update_id
    attributes.accepted_request_message_id = f"{update_id}/request"
    sequencing_event_id = acceptance.accepted_request_sequencing_event_id
    attributes.accepted_request_sequencing_event_id = sequencing_event_id
    if waiting is not None:
        attributes.accepted_request.CopyFrom(waiting.request)
    elif recorded is None:
        # The request was lost with an earlier owner's memory, so the worker's copy serves.
        if not acceptance.HasField("accepted_request"):
            raise errors.InvalidArgument(f"update {update_id} wasn't found on the server")
        attributes.accepted_request.CopyFrom(acceptance.accepted_request)
    _stop_waiting(run, update_id)
    return run.apply(event)


def _update_id_of(event: HistoryEvent) -> str:
    return (
        event.workflow_execution_update_admitted_event_attributes.request.meta.update_id
        or event.workflow_execution_update_accepted_event_attributes.protocol_instance_id
        or event.workflow_execution_update_completed_event_attributes.meta.update_id
    )


def _apply_admitted(run: WorkflowRun, event: HistoryEvent) -> None:
    context = serialization_context.read(attributes_of(event).request)
    UPDATES.of(run).put(_update_id_of(event), RecordedUpdate(nexus_context=context))


def _apply_accepted(run: WorkflowRun, event: HistoryEvent) -> None:
    update_id, request = _update_id_of(event), attributes_of(event).accepted_request
    admitted = UPDATES.of(run).get(update_id)
    context = admitted.nexus_context if admitted else serialization_context.read(request)
    accepted = RecordedUpdate(accepted_event_id=event.event_id, nexus_context=context)
    UPDATES.of(run).put(update_id, accepted)
    run.state.open_updates += 1


def _complete(run: WorkflowRun, update_id: str, response: Response) -> HistoryEvent:
    recorded = UPDATES.of(run).get(update_id)
    if recorded is None or not recorded.accepted_event_id or recorded.completed_event_id:
        raise errors.InvalidArgument(f"update {update_id} is not awaiting a response")
    if response.outcome.WhichOneof("value") is None:
        raise errors.InvalidArgument(f"the response to update {update_id} has no outcome")
    event = run.add_event(_COMPLETED_EVENT)
    attributes = event.workflow_execution_update_completed_event_attributes
    attributes.accepted_event_id = recorded.accepted_event_id
    attributes.meta.CopyFrom(response.meta)
    attributes.meta.update_id = update_id
    cut_causes(response.outcome.failure)
    attributes.outcome.CopyFrom(response.outcome)
    return run.apply(event)


def _apply_completed(run: WorkflowRun, event: HistoryEvent) -> None:
    recorded = UPDATES.of(run).edit(_update_id_of(event))
    assert recorded is not None
    recorded.completed_event_id = event.event_id
    run.state.open_updates -= 1


def _reject(run: WorkflowRun, update_id: str, outcome: Outcome) -> None:
    recorded = UPDATES.of(run).get(update_id)
    if recorded is not None:
        if recorded.accepted_event_id:
            raise errors.InvalidArgument(f"update {update_id} has already been accepted")
        UPDATES.of(run).remove(update_id)
    if not run.is_open and (aborted := _WAITING.of(run).get(update_id)):
        # Messages follow the command that closed the run, but the worker's answer still stands.
        run.on_commit.append(lambda: setattr(aborted, "rejection", outcome))
    _stop_waiting(run, update_id, outcome)


def _stop_waiting(
    run: WorkflowRun, update_id: str, ending: Outcome | errors.ServiceError | None = None
) -> None:
    """Forget the update after the commit. If a transition does so twice, the first decides."""

    def effect() -> None:
        waiting = _WAITING.of(run).pop(update_id, None)
        if waiting is not None and isinstance(ending, Outcome):
            waiting.rejection = ending
        elif waiting is not None and isinstance(ending, errors.ServiceError):
            waiting.error = ending

    _SETTLED.of(run).append(update_id)
    run.on_commit.append(effect)


def _reject_ignored(
    run: WorkflowRun, request: api.RespondWorkflowTaskCompletedRequest, response: object
) -> None:
    """Reject the updates that the completed task carried and that the worker did not answer."""
    if request.force_create_new_workflow_task:
        return
    outcome = _server_failure(
        "UnprocessedUpdate",
        "Workflow Update is rejected because it wasn't processed by worker. "
        "Probably, Workflow Update is not supported by the worker.",
    )
    for update_id, waiting in _WAITING.of(run).items():
        if waiting.sent:
            _stop_waiting(run, update_id, outcome)


def _abort_sent(run: WorkflowRun) -> None:
    """Abort the updates of a task that had a bad command, and that would have it again."""
    error = errors.workflow_not_ready(
        "Unable to perform workflow execution update due to unexpected workflow task failure."
    )
    for update_id, waiting in _WAITING.of(run).items():
        if waiting.sent:
            _stop_waiting(run, update_id, error)


def _abort_at_close(run: WorkflowRun) -> None:
    error: errors.ServiceError = errors.not_found("workflow update was aborted by closing workflow")
    if run.successor is not None:
        error = errors.busy_workflow(signals.CLOSING)
    for update_id in _WAITING.of(run):
        _stop_waiting(run, update_id, error)


def stage(run: WorkflowRun, update_id: str, waiting: WaitingUpdate | None) -> Stage.ValueType:
    """Return the update's stage. `COMPLETED` also stands for one that has been aborted."""
    recorded = UPDATES.of(run).get(update_id)
    if recorded is not None:
        if recorded.completed_event_id or not run.is_open:
            return COMPLETED
        return ACCEPTED if recorded.accepted_event_id else ADMITTED
    return ADMITTED if waiting and not (waiting.rejection or waiting.error) else COMPLETED


def outcome(run: WorkflowRun, update_id: str, waiting: WaitingUpdate | None) -> Outcome:
    """Return the outcome of an update at the stage `COMPLETED`, or raise why it has none."""
    if waiting is not None and waiting.rejection is not None:
        return waiting.rejection
    recorded = UPDATES.of(run).get(update_id)
    if recorded is None or not recorded.accepted_event_id:
        if waiting is not None and (error := waiting.error) is not None:
            # Raise a copy, since a traceback on the kept error would hold `waiting` in a cycle.
            raise errors.error_for(error.code, error.message, *error.details)
        raise errors.not_found(f'update "{update_id}" not found')
    if recorded.completed_event_id:
        event = run.events.get(recorded.completed_event_id)
        return event.workflow_execution_update_completed_event_attributes.outcome
    return _server_failure(
        "AcceptedUpdateCompletedWorkflow",
        "Workflow Update failed because the Workflow completed before the Update completed.",
    )


def nexus_context(run: WorkflowRun, update_id: str, waiting: WaitingUpdate | None) -> bytes:
    """Return the context in which the worker encodes the outcome, if a Nexus handler gave one."""
    if (recorded := UPDATES.of(run).get(update_id)) is not None:
        return recorded.nexus_context
    return serialization_context.read(waiting.request) if waiting else b""


def _server_failure(failure_type: str, message: str) -> Outcome:
    result = Outcome()
    result.failure.message, result.failure.source = message, "Server"
    result.failure.application_failure_info.type = failure_type
    result.failure.application_failure_info.non_retryable = True
    return result


def _take_rejections(run: WorkflowRun, request: api.RespondWorkflowTaskFailedRequest) -> None:
    # A rejection needs no event, so it stands. An update that was accepted is sent again.
    for message in request.messages:
        if message.protocol_instance_id in _WAITING.of(run) and _is_rejection(message):
            _handle_message(run, message)


def _task_need(run: WorkflowRun) -> component.TaskNeed:
    all_sent = all(waiting.sent for waiting in _WAITING.of(run).values())
    return component.TaskNeed.NONE if all_sent else component.TaskNeed.MESSAGES


def _advise(run: WorkflowRun, started: WorkflowTaskStartedEventAttributes) -> None:
    waiting = {*_WAITING.of(run), *_ARRIVING.of(run)}.difference(_SETTLED.of(run))
    count = len(UPDATES.of(run)) + len(waiting)
    if count and count >= run.step.limits.updates_per_run * _SHARE_TO_SUGGEST_CONTINUING:
        reason = SuggestContinueAsNewReason.SUGGEST_CONTINUE_AS_NEW_REASON_TOO_MANY_UPDATES
        workflow_task.suggest_continuing(started, reason)


def _is_reapplied(request: api.ResetWorkflowExecutionRequest) -> bool:
    return (
        request.reset_reapply_type
        not in (resets.RESET_REAPPLY_TYPE_NONE, resets.RESET_REAPPLY_TYPE_SIGNAL)
        and resets.RESET_REAPPLY_EXCLUDE_TYPE_UPDATE not in request.reset_reapply_exclude_types
    )


def _readmit(run: WorkflowRun, source: HistoryEvent) -> None:
    attributes, was_admitted = attributes_of(source), source.event_type == _ADMITTED_EVENT
    request = attributes.request if was_admitted else attributes.accepted_request
    if request.meta.update_id and request.meta.update_id not in UPDATES.of(run):
        event = run.add_event(_ADMITTED_EVENT)
        admitted = event.workflow_execution_update_admitted_event_attributes
        admitted.request.CopyFrom(request)
        admitted.origin = UpdateAdmittedEventOrigin.UPDATE_ADMITTED_EVENT_ORIGIN_REAPPLY
        run.apply(event)


def _applied_requests(run: WorkflowRun) -> Iterator[tuple[bytes, str]]:
    for update_id, update in sorted(UPDATES.of(run).items(), key=lambda u: u[1].completed_event_id):
        # An SDK makes a UUID for each call. A program that names its updates may use a name, such
        # as "approve", once in every run, and Temporal runs each of those.
        if update.completed_event_id and _GENERATED_ID.fullmatch(update_id):
            yield repeats.Request.UPDATE, update_id


COMPONENT = component.Component(
    collections=[UPDATES],
    volatile=[_WAITING],
    lifecycle=component.Lifecycle("update", _MOVES, _update_id_of),
    messages=component.MessageProtocol(
        "BAD_UPDATE_WORKFLOW_EXECUTION_MESSAGE", _handle_message, _is_rejection, outgoing_messages
    ),
    events={
        _ADMITTED_EVENT: _apply_admitted,
        _ACCEPTED_EVENT: _apply_accepted,
        _COMPLETED_EVENT: _apply_completed,
    },
    reapply=dict.fromkeys(
        (_ADMITTED_EVENT, _ACCEPTED_EVENT), component.Reapply(_readmit, _is_reapplied)
    ),
    task_need=_task_need,
    advise=_advise,
    after_commands=_reject_ignored,
    on_bad_command=_abort_sent,
    on_task_failed=_take_rejections,
    on_close=_abort_at_close,
    applied_requests=_applied_requests,
    held_bytes=lambda run: sum(each.request.ByteSize() for each in _WAITING.of(run).values()),
)
