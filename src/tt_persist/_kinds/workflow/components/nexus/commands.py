"""The commands that schedule a Nexus operation, and ask for its cancellation."""

from collections.abc import Iterable, Mapping

from temporalio.api.command.v1 import RequestCancelNexusOperationCommandAttributes as Cancel
from temporalio.api.command.v1 import ScheduleNexusOperationCommandAttributes as Schedule
from temporalio.api.history.v1 import HistoryEvent, NexusOperationScheduledEventAttributes
from temporalio.api.workflowservice.v1 import RespondWorkflowTaskCompletedRequest

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.limits import KIB
from tt_persist._api.text import camel_case
from tt_persist._api.times import set_ns
from tt_persist._kinds.workflow.components.nexus import operations
from tt_persist._kinds.workflow.components.nexus.operations import OPERATIONS
from tt_persist._kinds.workflow.machine import checks
from tt_persist._kinds.workflow.machine.commands import on_command
from tt_persist._kinds.workflow.machine.component import Scratch
from tt_persist._kinds.workflow.machine.fields import attributes_of, copy_set
from tt_persist._kinds.workflow.machine.run import WorkflowRun

ENDPOINT_IDS = Scratch(dict[str, str])
"""The ID of each endpoint that this transition has been told of. An empty one does not exist."""

_ATTRIBUTES = "ScheduleNexusOperationCommandAttributes"
_MAX_HEADER_BYTES = 8 * KIB
_RESERVED_HEADERS = frozenset(
    {
        "request-timeout",
        "xdc-redirection",
        "xdc-redirection-api",
        "caller-name",
        "caller-type",
        "call-initiation",
        "temporal-principal-type",
        "temporal-principal-name",
    }
)
"""The headers that a Temporal server would take for its own."""


class EndpointsNeeded(Exception):
    """Raised by a transition, so that its handler asks the registry and applies it again.

    The registry is another run, so this run's lock is given up first.
    """


def endpoints_in(request: RespondWorkflowTaskCompletedRequest) -> Iterable[str]:
    """Return the names of the endpoints on which the commands schedule operations, once each."""
    return dict.fromkeys(
        command.schedule_nexus_operation_command_attributes.endpoint
        for command in request.commands
        if command.command_type == schedule.command_type
    )


@on_command(
    "SCHEDULE_NEXUS_OPERATION",
    read="endpoint service operation input nexus_header schedule_to_close_timeout "
    "schedule_to_start_timeout start_to_close_timeout",
)
def schedule(run: WorkflowRun, command: Schedule) -> HistoryEvent:
    limits = run.step.limits
    if (endpoint_id := ENDPOINT_IDS.of(run).get(command.endpoint)) is None:
        raise EndpointsNeeded
    if not endpoint_id:
        raise InvalidArgument(f'endpoint "{command.endpoint[: limits.id_bytes]}" not found')
    for field, name in (("Service", command.service), ("Operation", command.operation)):
        if len(name.encode()) > limits.id_bytes:
            raise InvalidArgument(
                f"{_ATTRIBUTES}.{field} exceeds length limit of {limits.id_bytes}"
            )
    if command.input.ByteSize() > limits.payload_bytes:
        raise checks.Oversized(f"{_ATTRIBUTES}.Input exceeds size limit")
    header = _checked_header(command.nexus_header)
    if len(OPERATIONS.of(run)) >= (limit := limits.pending_nexus_operations):
        raise checks.BadCommand(
            "PENDING_NEXUS_OPERATIONS_LIMIT_EXCEEDED",
            f"workflow has reached the pending nexus operation limit of {limit} for this namespace",
        )

    event = run.add_event(operations.SCHEDULED)
    attributes = event.nexus_operation_scheduled_event_attributes
    attributes.endpoint, attributes.endpoint_id = command.endpoint, endpoint_id
    attributes.service, attributes.operation = command.service, command.operation
    attributes.request_id = run.step.new_id()
    attributes.nexus_header.update(header)
    copy_set(attributes, command, "input")
    _set_timeouts(attributes, command, run.state.run_timeout_ns)
    run.apply(event)
    operations.advance(run, event.event_id)
    return event


def _checked_header(header: Mapping[str, str]) -> dict[str, str]:
    """Return the header with its names in lower case."""
    if sum(len(text.encode()) for pair in header.items() for text in pair) > _MAX_HEADER_BYTES:
        raise InvalidArgument(f"{_ATTRIBUTES}.NexusHeader exceeds size limit")
    lowered = {name.lower(): value for name, value in sorted(header.items())}
    if reserved := lowered.keys() & _RESERVED_HEADERS:
        raise InvalidArgument(
            f'{_ATTRIBUTES}.NexusHeader contains a disallowed header key: "{min(reserved)}"'
        )
    return lowered


def _set_timeouts(
    attributes: NexusOperationScheduledEventAttributes, command: Schedule, run_timeout_ns: int
) -> None:
    """Keep the whole operation within the run's timeout, and each stage within the whole."""
    asked_ns = checks.check_duration(command.schedule_to_close_timeout, "ScheduleToCloseTimeout")
    whole_ns = min(filter(None, (asked_ns, run_timeout_ns)), default=0)
    if whole_ns or command.HasField("schedule_to_close_timeout"):
        set_ns(attributes.schedule_to_close_timeout, whole_ns)
    for name in ("schedule_to_start_timeout", "start_to_close_timeout"):
        if command.HasField(name):
            stage_ns = checks.check_duration(getattr(command, name), camel_case(name))
            set_ns(getattr(attributes, name), min(stage_ns, whole_ns or stage_ns))


@on_command("REQUEST_CANCEL_NEXUS_OPERATION", read="scheduled_event_id")
def request_cancel(run: WorkflowRun, command: Cancel) -> HistoryEvent:
    event_id = command.scheduled_event_id
    operation = OPERATIONS.of(run).get(event_id)
    if operation is None and not _has_buffered_ending(run, event_id):
        raise InvalidArgument(f"no operation is pending with the scheduled event ID {event_id}")
    if operation is not None and operation.cancel_requested_event_id:
        raise InvalidArgument(f"the cancellation of operation {event_id} is already requested")
    event = run.add_event(operations.CANCEL_REQUESTED)
    event.nexus_operation_cancel_requested_event_attributes.scheduled_event_id = event_id
    run.apply(event)
    if operation is not None and operation.started_at_ns:
        operations.advance(run, event_id)
    return event


def _has_buffered_ending(run: WorkflowRun, event_id: int) -> bool:
    """Say whether the operation has ended during this task, so that the worker cannot know."""
    return any(
        event.event_type in operations.ENDINGS
        and attributes_of(event).scheduled_event_id == event_id
        for _, event in run.buffer.items()
    )
