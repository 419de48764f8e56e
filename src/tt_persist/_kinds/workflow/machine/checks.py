"""The checks of a worker's commands. One bad command fails the task, and none is applied."""

from collections.abc import Callable, MutableMapping, Sized
from typing import Any

from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message
from temporalio.api.common.v1 import Payload, Priority, SearchAttributes
from temporalio.api.enums.v1 import WorkflowTaskFailedCause

from tt_persist._api import checks, search_attributes
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.text import camel_case
from tt_persist._api.times import duration_ns
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist.namespaces import Namespace

_CAUSE_PREFIX = "WORKFLOW_TASK_FAILED_CAUSE_"


class BadCommand(Exception):
    """The refusal of a command, with its cause. An `InvalidArgument` gets the command's own."""

    fails_the_call = True
    """Whether the worker's call is refused too, and not only its task failed."""

    def __init__(self, cause_name: str, detail: str = "", *, terminate: bool = False) -> None:
        self.cause = WorkflowTaskFailedCause.Value(_CAUSE_PREFIX + cause_name)
        self.terminate = terminate
        title = camel_case(cause_name)
        self.message = f"{title}: {detail}" if detail else title
        super().__init__(self.message)


class Oversized(InvalidArgument):
    """The refusal of a payload that no retry would shrink, for which the run is terminated."""


def with_cause(cause_name: str, error: InvalidArgument) -> BadCommand:
    is_too_large = isinstance(error, Oversized | search_attributes.AttributesTooLarge)
    return BadCommand(cause_name, error.message, terminate=is_too_large)


def check_name(run: WorkflowRun, value: str, field: str, command: str) -> None:
    if not value:
        raise InvalidArgument(f"{field} is not set on {command}.")
    limit = run.step.limits.id_bytes
    if (length := len(value.encode())) > limit:
        raise InvalidArgument(
            f"{field} on {command} exceeds length limit. Length={length} Limit={limit}"
        )


def check_task_queue(run: WorkflowRun, name: str, command: str) -> str:
    """Return the queue that the command names, or else the run's own."""
    own = run.state.task_queue
    if not name or name == own:
        return own
    check_name(run, name, "TaskQueue", command)
    checks.check_queue_name(name, run.step.limits)
    checks.refuse_internal_queue(name)
    return name


def check_duration(duration: Duration, field: str) -> int:
    value_ns = duration_ns(duration)
    if value_ns < 0:
        raise InvalidArgument(f"invalid {field}: negative duration")
    return value_ns


def check_priority(priority: Priority) -> None:
    checks.check_priority(priority, "invalid priorities: ")


def check_payload(run: WorkflowRun, payload: Message, field: str) -> None:
    if payload.ByteSize() > run.step.limits.payload_bytes:
        raise Oversized(f"{field} exceeds size limit.")


def check_memo(run: WorkflowRun, memo: Message, field: str) -> None:
    if memo.ByteSize() > run.step.limits.memo_bytes:
        raise Oversized(f"{field} exceeds size limit.")


def check_count(pending: Sized, limit: int, what: str, cause_name: str) -> None:
    if len(pending) >= limit > 0:
        counted = f"the number of {what}, {len(pending)},"
        raise BadCommand(cause_name, f"{counted} has reached the per-workflow limit of {limit}")


def typed_search_attributes(
    run: WorkflowRun, attributes: SearchAttributes, namespace: Namespace
) -> SearchAttributes:
    """Check a command's search attributes, and return them as its event records them."""
    try:
        search_attributes.check_search_attributes(attributes, namespace, run.step.limits)
    except InvalidArgument as error:
        raise with_cause("BAD_SEARCH_ATTRIBUTES", error) from None
    return search_attributes.with_types(attributes, namespace)


def drop_empty(attributes: Any) -> None:
    """Remove empty memo fields and search attributes from an event that starts a run."""
    if attributes.HasField("memo") and not _prune(attributes.memo.fields, unsets_memo):
        attributes.ClearField("memo")
    if attributes.HasField("search_attributes") and not _prune(
        attributes.search_attributes.indexed_fields, search_attributes.is_empty
    ):
        attributes.ClearField("search_attributes")


def _prune(fields: MutableMapping[str, Payload], is_empty: Callable[[Payload], bool]) -> int:
    """Remove the empty fields, and count those that are left."""
    for name in [name for name, payload in fields.items() if is_empty(payload)]:
        del fields[name]
    return len(fields)


def unsets_memo(payload: Payload) -> bool:
    """Say whether the payload removes its key from a memo, in which JSON's null is a value."""
    return payload.data in (b"", b"[]") and search_attributes.is_empty(payload)
