"""An operator's requests to pause, unpause, reset or change activities. None writes an event."""

import zlib

from google.protobuf.duration_pb2 import Duration
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import not_found
from tt_persist._api.retry import retry_interval_ns
from tt_persist._api.times import duration_ns
from tt_persist._kinds.base import attempts
from tt_persist._kinds.base.attempts_pb2 import PendingActivity
from tt_persist._kinds.workflow.components import properties
from tt_persist._kinds.workflow.components.activities import options, outcome
from tt_persist._kinds.workflow.components.activities.state import ACTIVITIES, event_ids
from tt_persist._kinds.workflow.machine import repeats
from tt_persist._kinds.workflow.machine.run import WorkflowRun

ControlRequest = (
    api.PauseActivityRequest
    | api.UnpauseActivityRequest
    | api.ResetActivityRequest
    | api.UpdateActivityOptionsRequest
)


def pause(run: WorkflowRun, request: api.PauseActivityRequest) -> api.PauseActivityResponse:
    if repeats.applied_by(run, repeats.Request.PAUSE_ACTIVITY, request.request_id):
        return api.PauseActivityResponse()
    repeats.remember(run, repeats.Request.PAUSE_ACTIVITY, request.request_id)
    for activity in _chosen(run, request):
        if not activity.HasField("pause"):
            attempts.pause(activity, run.step.now_ns, request.identity, request.reason)
    _show_paused(run)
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
        _show_paused(run)
    return api.UnpauseActivityResponse()


def reset(run: WorkflowRun, request: api.ResetActivityRequest) -> api.ResetActivityResponse:
    """Count attempts from one again. A running attempt is told in a heartbeat's reply."""
    has_unpaused = False
    for activity in _chosen(run, request, restoring=request.restore_original_options):
        activity.attempt, activity.was_reset = 1, True
        activity.drops_heartbeat |= request.reset_heartbeat
        if request.restore_original_options:
            options.restore(run, activity)
        runs_on = activity.started_at_ns and not activity.cancel_requested_event_id
        if activity.HasField("pause") and not runs_on and not request.keep_paused:
            attempts.unpause(activity)
            has_unpaused = True
        if not activity.HasField("pause"):
            _reschedule(run, activity, _jittered_now_ns(run, request.jitter))
    if has_unpaused:
        _show_paused(run)
    return api.ResetActivityResponse()


def update_options(
    run: WorkflowRun, request: api.UpdateActivityOptionsRequest
) -> api.UpdateActivityOptionsResponse:
    response = api.UpdateActivityOptionsResponse()
    for activity in _chosen(run, request, restoring=request.restore_original):
        if request.restore_original:
            options.restore(run, activity)
        else:
            options.change(run, activity, request.activity_options, request.update_mask)
        due_ns = 0
        if activity.attempt > 1:
            wait_ns = retry_interval_ns(activity.retry_policy, activity.attempt)
            due_ns = activity.last_attempt_ended_at_ns + wait_ns
        _reschedule(run, activity, due_ns)
        response.activity_options.CopyFrom(options.current(activity))
    return response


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


def _pause_label(activity: PendingActivity) -> str:
    return f"property:activityType={activity.activity_type}" if activity.HasField("pause") else ""


def _show_paused(run: WorkflowRun) -> None:
    """Name the types of the paused activities in a search attribute."""
    labels = tuple(sorted(filter(None, ACTIVITIES.of(run).count_by(_pause_label))))
    properties.set_keywords(run, "TemporalPauseInfo", labels)
