"""The dispatch of a workflow task's commands and messages to the components, in order."""

from collections.abc import Callable, Mapping
from typing import Any

from temporalio.api.command.v1 import Command
from temporalio.api.enums.v1 import CommandType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.protocol.v1 import Message
from temporalio.api.workflowservice.v1 import RespondWorkflowTaskCompletedRequest

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.fields import Fields
from tt_persist._kinds.workflow.machine import checks, component
from tt_persist._kinds.workflow.machine.fields import attributes_of
from tt_persist._kinds.workflow.machine.run import WorkflowRun

_PROTOCOL_MESSAGE = CommandType.COMMAND_TYPE_PROTOCOL_MESSAGE
ATTRIBUTES = {
    command_type: f"{name.removeprefix('COMMAND_TYPE_').lower()}_command_attributes"
    for name, command_type in CommandType.items()
}
"""The field of a `Command` that holds the attributes of each type."""


def on_command(
    name: str,
    read: str,
    *,
    refused: Mapping[str, str] | None = None,
    cause: str = "",
    closes_run: bool = False,
) -> Callable[[Callable[[WorkflowRun, Any], HistoryEvent]], component.Command]:
    """Declare the handler of a `CommandType`, with the fields that it reads and refuses.

    `cause` names the `WorkflowTaskFailedCause` of a bad one, unless that follows from `name`.
    """
    command_type, fields = CommandType.Value(f"COMMAND_TYPE_{name}"), Fields(read, refused=refused)
    cause = cause or f"BAD_{name}_ATTRIBUTES"
    return lambda handle: component.Command(command_type, cause, handle, fields, closes_run)


def handle_all(
    run: WorkflowRun, request: RespondWorkflowTaskCompletedRequest, completed_event_id: int
) -> None:
    """Handle the commands, and then the messages to which no command refers."""
    messages = {each.id: each for each in request.messages} if request.messages else {}
    seen_sequence = run.state.buffer_sequence
    for command in request.commands:
        if not run.is_open:
            raise InvalidArgument(
                "invalid command sequence: the command that closes the workflow must be the last."
            )
        if command.command_type == _PROTOCOL_MESSAGE:
            event = _handle_message(run, _take_message(run, command, messages))
        else:
            event = _handle(run, command, seen_sequence)
            attributes_of(event).workflow_task_completed_event_id = completed_event_id
        if event is not None and command.HasField("user_metadata"):
            event.user_metadata.CopyFrom(command.user_metadata)
        if event is not None and command.event_group_markers:
            event.event_group_markers.extend(command.event_group_markers)
    for message in messages.values():
        _handle_message(run, message)


def _handle(run: WorkflowRun, command: Command, seen_sequence: int) -> HistoryEvent:
    if command.command_type not in run.components.commands:
        raise InvalidArgument(f"unknown command type: {command.command_type}")
    name = ATTRIBUTES[command.command_type]
    attributes = getattr(command, name)
    for declared in run.components.commands[command.command_type]:
        if declared.claims is None or declared.claims(attributes):
            break
    # The worker has not missed what this task's own commands buffered, such as a cancellation.
    if declared.closes_run and run.buffer and run.buffer.numbered()[0][0] <= seen_sequence:
        raise checks.BadCommand("UNHANDLED_COMMAND")
    try:
        if not command.HasField(name):  # type: ignore[arg-type]
            raise InvalidArgument(f"{name} is not set on the command.")
        fields = declared.fields
        if fields.refused and (path := fields.find_refused(attributes)):
            detail = f"tt-persist does not support {fields.refused[path]}"
            raise checks.BadCommand("FEATURE_DISABLED", detail)
        return declared.handle(run, attributes)
    except InvalidArgument as error:
        raise checks.with_cause(declared.cause_name, error) from None


def _take_message(run: WorkflowRun, command: Command, messages: dict[str, Message]) -> Message:
    message_id = command.protocol_message_command_attributes.message_id
    if message_id not in messages:
        detail = f"ProtocolMessageCommand referenced absent message ID {message_id}"
        raise checks.BadCommand(run.components.messages.cause_name, detail)
    return messages.pop(message_id)


def _handle_message(run: WorkflowRun, message: Message) -> HistoryEvent | None:
    try:
        return run.components.messages.handle(run, message)
    except InvalidArgument as error:
        raise checks.with_cause(run.components.messages.cause_name, error) from None
