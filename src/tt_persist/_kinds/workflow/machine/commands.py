"""Applying a workflow task's commands and messages, in order."""

from collections.abc import Callable
from typing import Any, NamedTuple

from temporalio.api.command.v1 import Command, RecordMarkerCommandAttributes
from temporalio.api.enums.v1 import CommandType
from temporalio.api.enums.v1 import command_type_pb2 as commands
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.protocol.v1 import Message
from temporalio.api.workflowservice.v1 import RespondWorkflowTaskCompletedRequest

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.failures import cut_causes
from tt_persist._kinds.workflow.components import children as child
from tt_persist._kinds.workflow.components import external, properties
from tt_persist._kinds.workflow.components import timers as timer
from tt_persist._kinds.workflow.components import updates as update
from tt_persist._kinds.workflow.components.activities import commands as activity
from tt_persist._kinds.workflow.machine import checks, closing
from tt_persist._kinds.workflow.machine.fields import copy_set
from tt_persist._kinds.workflow.machine.run import WorkflowRun

_BAD_MESSAGE = "BAD_UPDATE_WORKFLOW_EXECUTION_MESSAGE"


def _record_marker(
    run: WorkflowRun, command: RecordMarkerCommandAttributes, completed_event_id: int
) -> HistoryEvent:
    checks.check_name(run, command.marker_name, "MarkerName", "RecordMarkerCommand")
    if sum(value.ByteSize() for value in command.details.values()) > run.step.limits.payload_bytes:
        raise checks.Oversized("RecordMarkerCommandAttributes.Details exceeds size limit.")
    event = run.add_event(types.EVENT_TYPE_MARKER_RECORDED)
    attributes = event.marker_recorded_event_attributes
    attributes.marker_name = command.marker_name
    attributes.workflow_task_completed_event_id = completed_event_id
    for name, payloads in command.details.items():
        attributes.details[name].CopyFrom(payloads)
    cut_causes(command.failure)
    copy_set(attributes, command, "header", "failure")
    return event


class _Handling(NamedTuple):
    apply: Callable[[WorkflowRun, Any, int], HistoryEvent]
    cause_name: str
    closes: bool = False


_HANDLING = {
    commands.COMMAND_TYPE_SCHEDULE_ACTIVITY_TASK: _Handling(
        activity.schedule, "BAD_SCHEDULE_ACTIVITY_ATTRIBUTES"
    ),
    commands.COMMAND_TYPE_REQUEST_CANCEL_ACTIVITY_TASK: _Handling(
        activity.request_cancel, "BAD_REQUEST_CANCEL_ACTIVITY_ATTRIBUTES"
    ),
    commands.COMMAND_TYPE_START_TIMER: _Handling(timer.start, "BAD_START_TIMER_ATTRIBUTES"),
    commands.COMMAND_TYPE_CANCEL_TIMER: _Handling(timer.cancel, "BAD_CANCEL_TIMER_ATTRIBUTES"),
    commands.COMMAND_TYPE_RECORD_MARKER: _Handling(_record_marker, "BAD_RECORD_MARKER_ATTRIBUTES"),
    commands.COMMAND_TYPE_START_CHILD_WORKFLOW_EXECUTION: _Handling(
        child.initiate, "BAD_START_CHILD_EXECUTION_ATTRIBUTES"
    ),
    commands.COMMAND_TYPE_SIGNAL_EXTERNAL_WORKFLOW_EXECUTION: _Handling(
        external.signal, "BAD_SIGNAL_WORKFLOW_EXECUTION_ATTRIBUTES"
    ),
    commands.COMMAND_TYPE_REQUEST_CANCEL_EXTERNAL_WORKFLOW_EXECUTION: _Handling(
        external.cancel, "BAD_REQUEST_CANCEL_EXTERNAL_WORKFLOW_EXECUTION_ATTRIBUTES"
    ),
    commands.COMMAND_TYPE_UPSERT_WORKFLOW_SEARCH_ATTRIBUTES: _Handling(
        properties.upsert_search_attributes, "BAD_SEARCH_ATTRIBUTES"
    ),
    commands.COMMAND_TYPE_MODIFY_WORKFLOW_PROPERTIES: _Handling(
        properties.upsert_memo, "BAD_MODIFY_WORKFLOW_PROPERTIES_ATTRIBUTES"
    ),
    commands.COMMAND_TYPE_COMPLETE_WORKFLOW_EXECUTION: _Handling(
        closing.complete, "BAD_COMPLETE_WORKFLOW_EXECUTION_ATTRIBUTES", closes=True
    ),
    commands.COMMAND_TYPE_FAIL_WORKFLOW_EXECUTION: _Handling(
        closing.fail, "BAD_FAIL_WORKFLOW_EXECUTION_ATTRIBUTES", closes=True
    ),
    commands.COMMAND_TYPE_CANCEL_WORKFLOW_EXECUTION: _Handling(
        closing.cancel, "BAD_CANCEL_WORKFLOW_EXECUTION_ATTRIBUTES", closes=True
    ),
    commands.COMMAND_TYPE_CONTINUE_AS_NEW_WORKFLOW_EXECUTION: _Handling(
        closing.continue_as_new, "BAD_CONTINUE_AS_NEW_ATTRIBUTES", closes=True
    ),
}
_ATTRIBUTES = {
    command_type: CommandType.Name(command_type).removeprefix("COMMAND_TYPE_").lower()
    + "_command_attributes"
    for command_type in _HANDLING
}


def apply_all(
    run: WorkflowRun, request: RespondWorkflowTaskCompletedRequest, completed_event_id: int
) -> list[int]:
    """Returns the Scheduled event IDs of the activities that the worker wants to run itself."""
    messages = {message.id: message for message in request.messages}
    seen_sequence = run.state.buffer_sequence
    eager = []
    for command in request.commands:
        if not run.is_open:
            raise InvalidArgument(
                "invalid command sequence: the command that closes the workflow must be the last."
            )
        if command.command_type == commands.COMMAND_TYPE_PROTOCOL_MESSAGE:
            event = _apply_message(run, _take_message(command, messages))
        else:
            event = _apply(run, command, completed_event_id, seen_sequence)
        if event is None:
            continue
        _annotate(event, command)
        if command.schedule_activity_task_command_attributes.request_eager_execution:
            eager.append(event.event_id)
    for message in messages.values():
        _apply_message(run, message)
    return eager


def _apply(
    run: WorkflowRun, command: Command, completed_event_id: int, seen_sequence: int
) -> HistoryEvent:
    handling = _HANDLING.get(command.command_type)
    if handling is None:
        if "nexus" in (command.WhichOneof("attributes") or ""):
            raise checks.BadCommand("FEATURE_DISABLED", "tt-persist does not support Nexus")
        raise InvalidArgument(f"unknown command type: {command.command_type}")
    # What this task's own commands buffered, such as an activity's cancellation, is no news.
    if handling.closes and run.buffer and run.buffer.numbered()[0][0] <= seen_sequence:
        raise checks.BadCommand("UNHANDLED_COMMAND")
    name = _ATTRIBUTES[command.command_type]
    try:
        if not command.HasField(name):  # type: ignore[arg-type]
            raise InvalidArgument(f"{name} is not set on the command.")
        return handling.apply(run, getattr(command, name), completed_event_id)
    except InvalidArgument as error:
        raise checks.blame(handling.cause_name, error) from None


def _take_message(command: Command, messages: dict[str, Message]) -> Message:
    message_id = command.protocol_message_command_attributes.message_id
    if message_id not in messages:
        detail = f"ProtocolMessageCommand referenced absent message ID {message_id}"
        raise checks.BadCommand(_BAD_MESSAGE, detail)
    return messages.pop(message_id)


def _apply_message(run: WorkflowRun, message: Message) -> HistoryEvent | None:
    try:
        return update.apply_message(run, message)
    except InvalidArgument as error:
        raise checks.blame(_BAD_MESSAGE, error) from None


def _annotate(event: HistoryEvent, command: Command) -> None:
    if command.HasField("user_metadata"):
        event.user_metadata.CopyFrom(command.user_metadata)
    if command.event_group_markers:
        event.event_group_markers.extend(command.event_group_markers)
