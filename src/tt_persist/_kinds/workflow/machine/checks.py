"""Refusing a worker's command. A refusal fails the workflow task, and none of it is applied."""

from collections.abc import Sized

from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message
from temporalio.api.common.v1 import Priority
from temporalio.api.enums.v1 import WorkflowTaskFailedCause

from tt_persist._api import checks
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.search_attributes import AttributesTooLarge
from tt_persist._api.task_queues import refuse_internal_queue
from tt_persist._api.times import duration_ns
from tt_persist._kinds.workflow.machine.run import WorkflowRun

_CAUSE_PREFIX = "WORKFLOW_TASK_FAILED_CAUSE_"


class BadCommand(Exception):
    """Names its cause. A plain `InvalidArgument` takes the cause of the command that raised it."""

    fails_the_call = True

    def __init__(self, cause_name: str, detail: str = "", *, terminate: bool = False) -> None:
        self.cause = WorkflowTaskFailedCause.Value(_CAUSE_PREFIX + cause_name)
        self.terminate = terminate
        title = cause_name.title().replace("_", "")
        self.message = f"{title}: {detail}" if detail else title
        super().__init__(self.message)


class Oversized(InvalidArgument):
    """No retry would shrink the payload, so the run is terminated."""


def blame(cause_name: str, error: InvalidArgument) -> BadCommand:
    return BadCommand(
        cause_name, error.message, terminate=isinstance(error, Oversized | AttributesTooLarge)
    )


def check_name(run: WorkflowRun, value: str, field: str, command: str) -> None:
    if not value:
        raise InvalidArgument(f"{field} is not set on {command}.")
    limit = run.step.limits.id_bytes
    if (length := len(value.encode())) > limit:
        raise InvalidArgument(
            f"{field} on {command} exceeds length limit. Length={length} Limit={limit}"
        )


def check_task_queue(run: WorkflowRun, name: str, command: str) -> str:
    """The queue to use: the run's own, unless the command names one."""
    if not name:
        return run.state.task_queue
    check_name(run, name, "TaskQueue", command)
    checks.check_queue_name(name, run.step.limits)
    if name != run.state.task_queue:
        refuse_internal_queue(name)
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


def check_room(pending: Sized, limit: int, what: str, cause_name: str) -> None:
    if len(pending) >= limit > 0:
        raise BadCommand(
            cause_name,
            f"the number of {what}, {len(pending)}, has reached the per-workflow limit of {limit}",
        )


def refuse_unbuilt(attributes: Message, *names: str) -> None:
    for name in names:
        if attributes.HasField(name):
            raise BadCommand("FEATURE_DISABLED", f"tt-persist does not support {name}")
