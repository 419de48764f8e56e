"""An operator's requests to pause, unpause, reset or change activities. None writes an event."""

import re
import zlib

from google.protobuf.duration_pb2 import Duration
from google.protobuf.field_mask_pb2 import FieldMask
from temporalio.api.activity.v1 import ActivityOptions
from temporalio.api.command.v1 import ScheduleActivityTaskCommandAttributes
from temporalio.api.enums.v1 import TaskQueueKind
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import InvalidArgument, not_found
from tt_persist._api.retry import check_retry_policy, fill_retry_defaults, retry_interval_ns
from tt_persist._api.text import camel_case
from tt_persist._api.times import duration_ns
from tt_persist._kinds.base import activity_options, attempts
from tt_persist._kinds.base.attempts_pb2 import PendingActivity
from tt_persist._kinds.workflow.calls_pb2 import ControlActivitiesRequest
from tt_persist._kinds.workflow.components import pausing
from tt_persist._kinds.workflow.components.activities import outcome
from tt_persist._kinds.workflow.components.activities.state import ACTIVITIES, event_ids
from tt_persist._kinds.workflow.machine import checks, repeats
from tt_persist._kinds.workflow.machine.fields import copy_set
from tt_persist._kinds.workflow.machine.run import WorkflowRun

ControlRequest = (
    api.PauseActivityRequest
    | api.UnpauseActivityRequest
    | api.ResetActivityRequest
    | api.UpdateActivityOptionsRequest
)
_TIMEOUTS = (
    "schedule_to_close_timeout",
    "schedule_to_start_timeout",
    "start_to_close_timeout",
    "heartbeat_timeout",
)
_PARTS = ("task_queue", "retry_policy", "priority", *_TIMEOUTS)


def pause(run: WorkflowRun, request: api.PauseActivityRequest) -> api.PauseActivityResponse:
    if repeats.applied_by(run, repeats.Request.PAUSE_ACTIVITY, request.request_id):
        return api.PauseActivityResponse()
    repeats.remember(run, repeats.Request.PAUSE_ACTIVITY, request.request_id)
    for activity in _chosen(run, request):
        if not activity.HasField("pause"):
            attempts.pause(activity, run.step.now_ns)
            manual = activity.pause.manual
            manual.identity, manual.reason = request.identity, request.reason
    pausing.show_pauses(run)
    return api.PauseActivityResponse()


def unpause(run: WorkflowRun, request: api.UnpauseActivityRequest) -> api.UnpauseActivityResponse:
    paused = [activity for activity in _chosen(run, request) if activity.HasField("pause")]
    for activity in paused:
        attempts.unpause(activity)
        if request.reset_attempts:
            activity.attempt = 1
        if request.reset_heartbeat:
            attempts.forget_heartbeat(activity)
        _reschedule(run, activity, _jittered_now_ns(run, request.jitter))
    if paused:
        pausing.show_pauses(run)
    return api.UnpauseActivityResponse()


def reset(run: WorkflowRun, request: api.ResetActivityRequest) -> api.ResetActivityResponse:
    """Count attempts from one again. A running attempt is told in a heartbeat's reply."""
    has_unpaused = False
    for activity in _chosen(run, request, restoring=request.restore_original_options):
        activity.attempt, activity.was_reset = 1, True
        activity.drops_heartbeat |= request.reset_heartbeat
        if request.restore_original_options:
            _restore_options(run, activity)
        runs_on = activity.started_at_ns and not activity.cancel_requested_event_id
        if activity.HasField("pause") and not runs_on and not request.keep_paused:
            attempts.unpause(activity)
            has_unpaused = True
        if not activity.HasField("pause"):
            _reschedule(run, activity, _jittered_now_ns(run, request.jitter))
    if has_unpaused:
        pausing.show_pauses(run)
    return api.ResetActivityResponse()


def update_options(
    run: WorkflowRun, request: api.UpdateActivityOptionsRequest
) -> api.UpdateActivityOptionsResponse:
    response = api.UpdateActivityOptionsResponse()
    for activity in _chosen(run, request, restoring=request.restore_original):
        if request.restore_original:
            _restore_options(run, activity)
        else:
            _change_options(run, activity, request.activity_options, request.update_mask)
        due_ns = 0
        if activity.attempt > 1:
            wait_ns = retry_interval_ns(activity.retry_policy, activity.attempt)
            due_ns = activity.last_attempt_ended_at_ns + wait_ns
        _reschedule(run, activity, due_ns)
        response.activity_options.CopyFrom(options_of(activity))
    return response


def apply_once(run: WorkflowRun, request: ControlActivitiesRequest) -> None:
    """Apply a batch's request, unless it is a repeat, which could undo what has been done since."""
    if repeats.applied_by(run, repeats.Request.CONTROL_ACTIVITIES, request.request_id):
        return
    repeats.remember(run, repeats.Request.CONTROL_ACTIVITIES, request.request_id)
    if request.HasField("unpause"):
        unpause(run, request.unpause)
    elif request.HasField("reset"):
        reset(run, request.reset)
    else:
        update_options(run, request.update_options)


def _chosen(
    run: WorkflowRun, request: ControlRequest, *, restoring: bool = False
) -> list[PendingActivity]:
    """Return, to be changed, the activities that the request names by ID, by type or as all."""
    run.require_open()
    by = request.WhichOneof("activity")
    if by == "id":
        keys = [event_ids(run).get(request.id, 0)]
    else:
        pending = ACTIVITIES.of(run).numbered()
        keys = [key for key, each in pending if by != "type" or each.activity_type == request.type]
    chosen = [activity for key in keys if (activity := ACTIVITIES.of(run).edit(key)) is not None]
    if not chosen:
        raise not_found(
            "Can't find pending activity with such ID. "
            "Invalid activityID or activity already completed"
        )
    if restoring:
        run.events.require(activity.scheduled_event_id for activity in chosen)
    return chosen


def _reschedule(run: WorkflowRun, activity: PendingActivity, due_ns: int) -> None:
    """Make the attempt due at this time, unless it is already running."""
    if not activity.started_at_ns:
        attempts.postpone(activity, max(due_ns, run.step.now_ns))
        if due_ns <= run.step.now_ns and not activity.HasField("pause"):
            attempts.offer(activity)
    outcome.follow_up(run, activity)


def _jittered_now_ns(run: WorkflowRun, jitter: Duration) -> int:
    # A fresh ID is a transition's only source of randomness.
    return run.step.now_ns + (duration_ns(jitter) * zlib.crc32(run.step.new_id().encode()) >> 32)


def options_of(activity: PendingActivity) -> ActivityOptions:
    options = ActivityOptions()
    options.task_queue.name = activity.task_queue
    options.task_queue.kind = TaskQueueKind.TASK_QUEUE_KIND_NORMAL
    copy_set(options, activity, "retry_policy", "priority")
    activity_options.set_timeouts(options, activity_options.timeouts_of(activity))
    return options


def _restore_options(run: WorkflowRun, activity: PendingActivity) -> None:
    """Restore the options with which the workflow scheduled the activity."""
    event = run.events.get(activity.scheduled_event_id)
    original = ActivityOptions()
    copy_set(original, event.activity_task_scheduled_event_attributes, *_PARTS)
    _adopt(run, activity, original)


def _change_options(
    run: WorkflowRun, activity: PendingActivity, wanted: ActivityOptions, mask: FieldMask
) -> None:
    options = options_of(activity)
    FieldMask(paths=[checked_path(path, wanted) for path in mask.paths]).MergeMessage(
        wanted, options, replace_message_field=True, replace_repeated_field=True
    )
    _adopt(run, activity, options)


def checked_path(path: str, wanted: ActivityOptions) -> str:
    """Check a path of the mask, which may be in camel case, and return it in snake case."""
    snake = re.sub("(?<=[a-z])(?=[A-Z])", "_", path).lower()
    part, _, inner = snake.partition(".")
    is_field = FieldMask(paths=[snake]).IsValidForDescriptor(wanted.DESCRIPTOR)
    if part not in _PARTS or not is_field:
        raise InvalidArgument(f"UpdateMask names {path!r}, which is not an option that can change.")
    if inner and not wanted.HasField(part):  # type: ignore[arg-type]
        raise InvalidArgument(f"{camel_case(part)} is not provided")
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
    ) = activity_options.checked_timeouts(command, run.state.run_timeout_ns)
    activity.task_queue = checks.check_task_queue(run, options.task_queue.name, "ActivityOptions")
    check_retry_policy(options.retry_policy)
    fill_retry_defaults(options.retry_policy)
    checks.check_priority(options.priority)
    activity.ClearField("priority")
    copy_set(activity, options, "retry_policy", "priority")
