"""A pending activity's queue, timeouts, retry policy and priority, which operators may change."""

import re

from google.protobuf.field_mask_pb2 import FieldMask
from temporalio.api.activity.v1 import ActivityOptions
from temporalio.api.command.v1 import ScheduleActivityTaskCommandAttributes
from temporalio.api.enums.v1 import TaskQueueKind

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.retry import check_retry_policy, fill_retry_defaults
from tt_persist._api.times import set_ns
from tt_persist._kinds.base.attempts_pb2 import PendingActivity
from tt_persist._kinds.workflow.components.activities import commands
from tt_persist._kinds.workflow.machine import checks
from tt_persist._kinds.workflow.machine.fields import copy_set
from tt_persist._kinds.workflow.machine.run import WorkflowRun

_TIMEOUTS = (
    "schedule_to_close_timeout",
    "schedule_to_start_timeout",
    "start_to_close_timeout",
    "heartbeat_timeout",
)
_PARTS = ("task_queue", "retry_policy", "priority", *_TIMEOUTS)


def current(activity: PendingActivity) -> ActivityOptions:
    options = ActivityOptions()
    options.task_queue.name = activity.task_queue
    options.task_queue.kind = TaskQueueKind.TASK_QUEUE_KIND_NORMAL
    copy_set(options, activity, "retry_policy", "priority")
    set_ns(options.schedule_to_close_timeout, activity.schedule_to_close_ns)
    set_ns(options.schedule_to_start_timeout, activity.schedule_to_start_ns)
    set_ns(options.start_to_close_timeout, activity.start_to_close_ns)
    set_ns(options.heartbeat_timeout, activity.heartbeat_ns)
    return options


def restore(run: WorkflowRun, activity: PendingActivity) -> None:
    """Restore the options with which the workflow scheduled the activity."""
    event = run.events.get(activity.scheduled_event_id)
    original = ActivityOptions()
    copy_set(original, event.activity_task_scheduled_event_attributes, *_PARTS)
    _adopt(run, activity, original)


def change(
    run: WorkflowRun, activity: PendingActivity, wanted: ActivityOptions, mask: FieldMask
) -> None:
    options = current(activity)
    FieldMask(paths=[_checked_path(path, wanted) for path in mask.paths]).MergeMessage(
        wanted, options, replace_message_field=True, replace_repeated_field=True
    )
    _adopt(run, activity, options)


def _checked_path(path: str, wanted: ActivityOptions) -> str:
    """Check a path of the mask, which may be in camel case, and return it in snake case."""
    snake = re.sub("(?<=[a-z])(?=[A-Z])", "_", path).lower()
    part, _, inner = snake.partition(".")
    is_field = FieldMask(paths=[snake]).IsValidForDescriptor(wanted.DESCRIPTOR)
    if part not in _PARTS or not is_field:
        raise InvalidArgument(f"UpdateMask names {path!r}, which is not an option that can change.")
    if inner and not wanted.HasField(part):  # type: ignore[arg-type]
        raise InvalidArgument(f"{part.title().replace('_', '')} is not provided")
    return snake


def _adopt(run: WorkflowRun, activity: PendingActivity, options: ActivityOptions) -> None:
    """Set the options, with the checks and defaults of the command that schedules an activity."""
    command = ScheduleActivityTaskCommandAttributes(activity_id=activity.activity_id)
    command.activity_type.name = activity.activity_type
    copy_set(command, options, *_TIMEOUTS)
    (
        activity.schedule_to_close_ns,
        activity.schedule_to_start_ns,
        activity.start_to_close_ns,
        activity.heartbeat_ns,
    ) = commands.timeouts_ns(run, command)
    activity.task_queue = checks.check_task_queue(run, options.task_queue.name, "ActivityOptions")
    check_retry_policy(options.retry_policy)
    fill_retry_defaults(options.retry_policy)
    checks.check_priority(options.priority)
    activity.ClearField("priority")
    copy_set(activity, options, "retry_policy", "priority")
