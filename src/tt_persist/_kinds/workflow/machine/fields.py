"""Helpers for the protobuf messages of Temporal's API, many of which share field names."""

from typing import Any

from google.protobuf.message import Message
from temporalio.api.common.v1 import Priority
from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import RespondWorkflowTaskCompletedRequest

from tt_persist._api.versions import VERSIONED_MODE

_ATTRIBUTES = {
    event_type: f"{name.removeprefix('EVENT_TYPE_').lower()}_event_attributes"
    for name, event_type in EventType.items()
}


def attributes_of(event: HistoryEvent) -> Any:
    """Return the attributes for the event's type, whether or not they have been filled in."""
    return getattr(event, _ATTRIBUTES[event.event_type])


def enum_name(enum: Any, value: int) -> str:
    """Name a value of a protobuf enum, by its number if it is newer than the installed SDK."""
    return enum.Name(value) if value in enum.values() else str(value)


def next_run_id_in(closing_event: HistoryEvent) -> str:
    """Return the ID of the run that the event names as the chain's next, or an empty string."""
    return getattr(attributes_of(closing_event), "new_execution_run_id", "")


def copy_set(target: Message, source: Message, *names: str) -> None:
    """Copy the message fields that are set. SDKs tell an unset field from an empty one."""
    for name in names:
        if source.HasField(name):
            getattr(target, name).CopyFrom(getattr(source, name))


def note_build(attributes: Any, report: Any) -> None:
    """Record in an event the build that an unversioned worker's deployment options name, if any."""
    options = report.deployment_options
    if options.build_id and options.worker_versioning_mode != VERSIONED_MODE:
        attributes.worker_version.build_id = options.build_id


def build_id_of(request: RespondWorkflowTaskCompletedRequest) -> str:
    """Return the build for a Started event, which has none if the worker is versioned."""
    options = request.deployment_options
    if options.worker_versioning_mode == VERSIONED_MODE:
        return ""
    return options.build_id or request.worker_version_stamp.build_id


def inherited_priority(inherited: Priority, own: Priority) -> Priority:
    """Return a run's priority, overridden field by field by that of its activity or child."""
    merged = Priority()
    merged.CopyFrom(inherited)
    merged.MergeFrom(own)
    return merged
