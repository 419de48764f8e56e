"""An activity's attempt as others see it: Matching, its worker, and a client that describes it."""

from temporalio.api.activity.v1 import ActivityExecutionInfo
from temporalio.api.common.v1 import Priority
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.api.enums.v1.task_queue_pb2 import TASK_QUEUE_TYPE_ACTIVITY
from temporalio.api.workflow.v1 import PendingActivityInfo
from temporalio.api.workflowservice.v1 import PollActivityTaskQueueResponse

from tt_persist._api.times import set_ns
from tt_persist._kinds.base import attempts
from tt_persist._kinds.base.attempts_pb2 import PendingActivity
from tt_persist._kinds.base.dispatch_pb2 import Dispatch

_NO_PRIORITY = Priority()
_SHOWN_STATES = {
    attempts.QUEUED: PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED,
    attempts.BACKING_OFF: PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED,
    attempts.RUNNING: PendingActivityState.PENDING_ACTIVITY_STATE_STARTED,
    attempts.PAUSE_REQUESTED: PendingActivityState.PENDING_ACTIVITY_STATE_PAUSE_REQUESTED,
    attempts.PAUSED: PendingActivityState.PENDING_ACTIVITY_STATE_PAUSED,
}


def fill_dispatch(
    task: Dispatch, activity: PendingActivity, inherited: Priority = _NO_PRIORITY
) -> None:
    task.task_type = TASK_QUEUE_TYPE_ACTIVITY
    task.task_queue = activity.task_queue
    task.scheduled_event_id = activity.scheduled_event_id
    task.attempt = activity.attempt
    task.scheduled_at_ns = activity.attempt_scheduled_at_ns
    own = activity.priority
    task.priority = own.priority_key or inherited.priority_key
    task.fairness_key = own.fairness_key or inherited.fairness_key
    task.fairness_weight = own.fairness_weight or inherited.fairness_weight


def fill_task(task: PollActivityTaskQueueResponse, activity: PendingActivity) -> None:
    """Fill in a started attempt. Its owner adds the token, the input and the priority."""
    task.activity_id, task.activity_type.name = activity.activity_id, activity.activity_type
    task.attempt = activity.attempt
    if activity.HasField("retry_policy"):
        task.retry_policy.CopyFrom(activity.retry_policy)
    if activity.HasField("heartbeat_details"):
        task.heartbeat_details.CopyFrom(activity.heartbeat_details)
    set_ns(task.schedule_to_close_timeout, activity.schedule_to_close_ns)
    set_ns(task.start_to_close_timeout, activity.start_to_close_ns)
    set_ns(task.heartbeat_timeout, activity.heartbeat_ns)
    set_ns(task.scheduled_time, activity.scheduled_at_ns)
    set_ns(task.current_attempt_scheduled_time, activity.attempt_scheduled_at_ns)
    set_ns(task.started_time, activity.started_at_ns)


def shown_state(activity: PendingActivity) -> PendingActivityState.ValueType:
    if activity.cancel_requested_event_id:
        return PendingActivityState.PENDING_ACTIVITY_STATE_CANCEL_REQUESTED
    return _SHOWN_STATES[attempts.phase_of(activity)]


def fill_description(
    info: PendingActivityInfo | ActivityExecutionInfo, activity: PendingActivity
) -> None:
    """Fill in the fields that the descriptions of both sorts of activity have."""
    info.activity_id, info.activity_type.name = activity.activity_id, activity.activity_type
    info.attempt = activity.attempt
    info.last_worker_identity = activity.identity or activity.heartbeat_identity
    for name in ("heartbeat_details", "last_failure", "priority"):
        if activity.HasField(name):
            getattr(info, name).CopyFrom(getattr(activity, name))
    if activity.HasField("version"):
        info.last_deployment_version.CopyFrom(activity.version)
    for timestamp, at_ns in (
        (info.last_started_time, activity.started_at_ns),
        (info.last_heartbeat_time, activity.heartbeat_at_ns),
        (info.last_attempt_complete_time, activity.last_attempt_ended_at_ns),
        (info.expiration_time, attempts.deadlines_ns(activity)[0]),
    ):
        if at_ns:
            set_ns(timestamp, at_ns)
