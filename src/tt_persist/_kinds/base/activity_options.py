"""An activity's options, as a workflow's command or a client's start gives them."""

from temporalio.api.activity.v1 import ActivityExecutionInfo, ActivityOptions
from temporalio.api.command.v1 import ScheduleActivityTaskCommandAttributes
from temporalio.api.common.v1 import RetryPolicy
from temporalio.api.history.v1 import ActivityTaskScheduledEventAttributes
from temporalio.api.workflowservice.v1 import StartActivityExecutionRequest

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.retry import fill_retry_defaults
from tt_persist._api.times import duration_ns, set_ns
from tt_persist._kinds.base.attempts_pb2 import PendingActivity

Timeouts = tuple[int, int, int, int]
"""Schedule-to-close, schedule-to-start, start-to-close and heartbeat, in nanoseconds."""
_Asked = ScheduleActivityTaskCommandAttributes | StartActivityExecutionRequest
_Settled = ActivityTaskScheduledEventAttributes | StartActivityExecutionRequest
_TIMEOUT_NAMES = ("ScheduleToClose", "ScheduleToStart", "StartToClose", "Heartbeat")

DEFAULT_RETRY_POLICY = RetryPolicy()
fill_retry_defaults(DEFAULT_RETRY_POLICY)


def checked_timeouts(asked: _Asked, longest_ns: int = 0) -> Timeouts:
    """Check the four timeouts, and return them with each within those that enclose it."""
    whole, queued, attempt, heartbeat = given = (
        duration_ns(asked.schedule_to_close_timeout),
        duration_ns(asked.schedule_to_start_timeout),
        duration_ns(asked.start_to_close_timeout),
        duration_ns(asked.heartbeat_timeout),
    )
    if min(given) < 0:
        name = next(name for name, ns in zip(_TIMEOUT_NAMES, given, strict=True) if ns < 0)
        raise InvalidArgument(f"invalid {name}Timeout: negative duration")
    if not whole and not attempt:
        raise InvalidArgument(
            "a valid StartToCloseTimeout or ScheduleToCloseTimeout must be set on the activity. "
            f"ActivityId={asked.activity_id} ActivityType={asked.activity_type.name}"
        )
    if longest_ns:
        whole = min(whole or longest_ns, longest_ns)
    if whole:
        queued, attempt = min(queued or whole, whole), min(attempt or whole, whole)
    return whole, queued, attempt, min(heartbeat, attempt)


def timeouts_of(activity: PendingActivity) -> Timeouts:
    return (
        activity.schedule_to_close_ns,
        activity.schedule_to_start_ns,
        activity.start_to_close_ns,
        activity.heartbeat_ns,
    )


def set_timeouts(
    target: _Settled | ActivityOptions | ActivityExecutionInfo, timeouts: Timeouts
) -> None:
    set_ns(target.schedule_to_close_timeout, timeouts[0])
    set_ns(target.schedule_to_start_timeout, timeouts[1])
    set_ns(target.start_to_close_timeout, timeouts[2])
    set_ns(target.heartbeat_timeout, timeouts[3])


def schedule(activity: PendingActivity, options: _Settled, at_ns: int) -> None:
    """Fill in a new activity from options that have their defaults. Its first attempt is queued."""
    activity.activity_id = options.activity_id
    activity.activity_type = options.activity_type.name
    activity.task_queue = options.task_queue.name
    activity.scheduled_at_ns = activity.attempt_scheduled_at_ns = at_ns
    activity.attempt = 1
    activity.schedule_to_close_ns = duration_ns(options.schedule_to_close_timeout)
    activity.schedule_to_start_ns = duration_ns(options.schedule_to_start_timeout)
    activity.start_to_close_ns = duration_ns(options.start_to_close_timeout)
    activity.heartbeat_ns = duration_ns(options.heartbeat_timeout)
    if options.HasField("retry_policy"):
        activity.retry_policy.CopyFrom(options.retry_policy)
    if options.HasField("priority"):
        activity.priority.CopyFrom(options.priority)
