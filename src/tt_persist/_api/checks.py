"""Checks that requests share. Where Temporal makes the same check, the message is Temporal's."""

import functools
import re
import uuid
from collections.abc import Sequence
from typing import Any

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import Message
from temporalio.api.common.v1 import Link, Priority, WorkflowExecution
from temporalio.api.enums.v1 import TaskQueueKind
from temporalio.api.taskqueue.v1 import TaskQueue

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.limits import Limits

PAYLOAD_TOO_LARGE = "Blob data size exceeds limit."
PARTITION_PREFIX = "/_sys/"
CANONICAL_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")

MAX_LINKS = 10
_MAX_LINK_BYTES = 4000
_MAX_FAIRNESS_KEY_BYTES = 64
_NORMAL = TaskQueueKind.TASK_QUEUE_KIND_NORMAL
_STICKY = TaskQueueKind.TASK_QUEUE_KIND_STICKY
_LINK_FIELDS = {
    "workflow_event": ("namespace", "workflow_id", "run_id"),
    "workflow": ("namespace", "workflow_id", "run_id"),
    "activity": ("namespace", "activity_id", "run_id"),
    "nexus_operation": ("namespace", "operation_id", "run_id"),
    "batch_job": ("job_id",),
}


def unsupported(feature: str, field: str) -> InvalidArgument:
    """Return the error for an option that is not built. SDKs do not retry its status."""
    return InvalidArgument(f"tt-persist does not support {feature}, which {field} asks for.")


def check_length(text: str, name: str, limits: Limits) -> None:
    if len(text.encode()) > limits.id_bytes:
        raise InvalidArgument(f"{name} length exceeds limit.")


def check_required(text: str, name: str, limits: Limits) -> None:
    if not text:
        raise InvalidArgument(f"{name} is not set on request.")
    check_length(text, name, limits)


def check_present(request: Message, field: str, name: str) -> None:
    if not request.HasField(field):
        raise InvalidArgument(f"{name} is not set on request.")


def check_payloads(payloads: Message, limits: Limits) -> None:
    if payloads.ByteSize() > limits.payload_bytes:
        raise InvalidArgument(PAYLOAD_TOO_LARGE)


def check_enum(request: Message, field: str) -> None:
    """Refuse an unknown value. Protobuf lets through those that a newer API has added."""
    name, values = _enum_of(request.DESCRIPTOR, field)
    if (value := getattr(request, field)) not in values:
        raise InvalidArgument(f"Unknown {name}: {value}.")


@functools.cache
def _enum_of(message: Descriptor, field: str) -> tuple[str, frozenset[int]]:
    enum = message.fields_by_name[field].enum_type
    assert enum is not None
    return enum.name, frozenset(enum.values_by_number)


def canonical_run_id(run_id: str) -> str:
    if not run_id or CANONICAL_UUID.fullmatch(run_id):
        return run_id
    try:
        return str(uuid.UUID(run_id))
    except ValueError:
        raise InvalidArgument("Invalid RunId.") from None


def check_execution(request: Message, field: str, limits: Limits) -> None:
    """Check the run that `field` names, and make its run ID canonical."""
    check_present(request, field, "Execution")
    execution: WorkflowExecution = getattr(request, field)
    check_required(execution.workflow_id, "WorkflowId", limits)
    if run_id := execution.run_id:
        execution.run_id = canonical_run_id(run_id)


def check_task_queue(request: Any, limits: Limits, *, partition_allowed: bool = False) -> str:
    """Check the request's `task_queue`, fill in its kind, and return its name."""
    if not request.HasField("task_queue"):
        raise InvalidArgument("taskQueue is not set")
    queue: TaskQueue = request.task_queue
    name, kind = queue.name, queue.kind
    check_queue_name(name, limits, partition_allowed=partition_allowed)
    if not kind:
        queue.kind = _NORMAL
    elif kind == _STICKY:
        if normal_name := queue.normal_name:
            check_queue_name(normal_name, limits, partition_allowed=True)
    elif kind != _NORMAL:
        raise unsupported("task queues other than normal and sticky ones", "task_queue.kind")
    return name


def check_queue_name(name: str, limits: Limits, *, partition_allowed: bool = False) -> None:
    if not name:
        raise InvalidArgument("missing task queue name")
    if len(name.encode()) > limits.id_bytes:
        raise InvalidArgument("taskQueue length exceeds limit")
    if name.startswith(PARTITION_PREFIX) and not partition_allowed:
        raise InvalidArgument(
            f"task queue name cannot start with reserved prefix {PARTITION_PREFIX}"
        )


def refuse_internal_queue(name: str) -> None:
    """Refuse the reserved name. Nothing uses it here, but Temporal would refuse the program."""
    if name == "temporal-sys-per-ns-tq":
        raise InvalidArgument(f"cannot use internal per-namespace task queue:{name}")


def check_priority(priority: Priority, context: str = "") -> None:
    if priority.priority_key < 0:
        raise InvalidArgument(f"{context}priority key can't be negative")
    if priority.fairness_key:
        check_fairness_key(priority.fairness_key, context)
    if priority.fairness_weight < 0:
        raise InvalidArgument(f"{context}fairness weight must be greater than zero")


def check_fairness_key(key: str, context: str = "") -> None:
    if len(key.encode()) > _MAX_FAIRNESS_KEY_BYTES:
        raise InvalidArgument(f"{context}fairness key length exceeds limit")


def check_links(links: Sequence[Link]) -> None:
    if len(links) > MAX_LINKS:
        raise InvalidArgument(
            f"cannot attach more than {MAX_LINKS} links per request, got {len(links)}"
        )
    for link in links:
        if (size_bytes := link.ByteSize()) > _MAX_LINK_BYTES:
            raise InvalidArgument(
                f"link exceeds allowed size of {_MAX_LINK_BYTES}, got {size_bytes}"
            )
        variant = link.WhichOneof("variant")
        if variant is None or variant not in _LINK_FIELDS:
            raise InvalidArgument("unsupported link variant")
        for field in _LINK_FIELDS[variant]:
            if not getattr(getattr(link, variant), field):
                kind, part = variant.replace("_", " "), field.replace("_id", " ID")
                raise InvalidArgument(f"{kind} link must not have an empty {part} field")
        reference = link.workflow_event.event_ref
        if reference.event_id and not reference.event_type:
            raise InvalidArgument(
                "workflow event link ref cannot have an unspecified event type "
                "and a non-zero event ID"
            )
