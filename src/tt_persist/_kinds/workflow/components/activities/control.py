"""What an operator does to pending activities: pause, unpause, reset. None of it writes events."""

import zlib

from google.protobuf.duration_pb2 import Duration
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import not_found
from tt_persist._api.retry import retry_interval_ns
from tt_persist._api.search_attributes import encode_value
from tt_persist._api.times import duration_ns, set_ns
from tt_persist._kinds.workflow.components import properties
from tt_persist._kinds.workflow.components.activities import commands as activities
from tt_persist._kinds.workflow.components.activities import options as activity_options
from tt_persist._kinds.workflow.machine import repeats
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import PendingActivity
from tt_persist.namespaces import AttributeType

ControlRequest = (
    api.PauseActivityRequest
    | api.UnpauseActivityRequest
    | api.ResetActivityRequest
    | api.UpdateActivityOptionsRequest
)


def pause(run: WorkflowRun, request: api.PauseActivityRequest) -> api.PauseActivityResponse:
    """A running attempt may still end. No timeout passes, and no other attempt starts."""
    if repeats.applied_by(run, repeats.Request.PAUSE_ACTIVITY, request.request_id):
        return api.PauseActivityResponse()
    repeats.remember(run, repeats.Request.PAUSE_ACTIVITY, request.request_id)
    for activity in _chosen(run, request):
        if not activity.HasField("pause"):
            set_ns(activity.pause.pause_time, run.step.now_ns)
            activity.pause.manual.identity = request.identity
            activity.pause.manual.reason = request.reason
            activity.backing_off = not activity.started_at_ns
    _list_paused(run)
    return api.PauseActivityResponse()


def unpause(run: WorkflowRun, request: api.UnpauseActivityRequest) -> api.UnpauseActivityResponse:
    paused = [activity for activity in _chosen(run, request) if activity.HasField("pause")]
    for activity in paused:
        activity.ClearField("pause")
        if request.reset_attempts:
            activity.attempt = 1
        if request.reset_heartbeat:
            activities.forget_heartbeat(activity)
        _go_on(run, activity, _soon_ns(run, request.jitter))
    if paused:
        _list_paused(run)
    return api.UnpauseActivityResponse()


def reset(run: WorkflowRun, request: api.ResetActivityRequest) -> api.ResetActivityResponse:
    """Count attempts from one again. A running attempt hears of it through its heartbeats."""
    has_unpaused = False
    for activity in _chosen(run, request, restoring=request.restore_original_options):
        activity.attempt, activity.was_reset = 1, True
        activity.drops_heartbeat |= request.reset_heartbeat
        if request.restore_original_options:
            activity_options.restore(run, activity)
        runs_on = activity.started_at_ns and not activity.cancel_requested_event_id
        if activity.HasField("pause") and not runs_on and not request.keep_paused:
            activity.ClearField("pause")
            has_unpaused = True
        if not activity.HasField("pause"):
            _go_on(run, activity, _soon_ns(run, request.jitter))
    if has_unpaused:
        _list_paused(run)
    return api.ResetActivityResponse()


def update_options(
    run: WorkflowRun, request: api.UpdateActivityOptionsRequest
) -> api.UpdateActivityOptionsResponse:
    response = api.UpdateActivityOptionsResponse()
    for activity in _chosen(run, request, restoring=request.restore_original):
        if request.restore_original:
            activity_options.restore(run, activity)
        else:
            activity_options.change(run, activity, request.activity_options, request.update_mask)
        due_ns = 0
        if activity.attempt > 1:
            wait_ns = retry_interval_ns(activity.retry_policy, activity.attempt)
            due_ns = activity.last_attempt_ended_at_ns + wait_ns
        _go_on(run, activity, due_ns)
        response.activity_options.CopyFrom(activity_options.current(activity))
    return response


def _chosen(
    run: WorkflowRun, request: ControlRequest, *, restoring: bool = False
) -> list[PendingActivity]:
    run.require_open()
    by = request.WhichOneof("activity")
    if by == "id":
        keys = [activities.ids(run).get(request.id, 0)]
    else:
        pending = run.activities.numbered()
        keys = [key for key, each in pending if by != "type" or each.activity_type == request.type]
    chosen = [activity for key in keys if (activity := run.activities.edit(key)) is not None]
    if not chosen:
        raise not_found(
            "Can't find pending activity with such ID. "
            "Invalid activityID or activity already completed"
        )
    if restoring:
        run.events.require(activity.scheduled_event_id for activity in chosen)
    return chosen


def _go_on(run: WorkflowRun, activity: PendingActivity, due_ns: int) -> None:
    """Leave a running attempt to its deadlines, and offer any other anew."""
    if not activity.started_at_ns:
        # The new time also tells the attempt from a task that is still in some queue.
        activities.await_attempt(activity, max(due_ns, run.step.now_ns))
        activity.ClearField("last_failure")
        if due_ns <= run.step.now_ns and not activity.HasField("pause"):
            activities.dispatch(run, activity)
            return
    activities.watch(run, activity)


def _soon_ns(run: WorkflowRun, jitter: Duration) -> int:
    """A fresh ID is a transition's only source of chance."""
    return run.step.now_ns + (duration_ns(jitter) * zlib.crc32(run.step.new_id().encode()) >> 32)


def _pause_label(activity: PendingActivity) -> str:
    return f"property:activityType={activity.activity_type}" if activity.HasField("pause") else ""


def _list_paused(run: WorkflowRun) -> None:
    value = tuple(sorted(filter(None, run.activities.count_by(_pause_label))))
    properties.merge(
        run, {}, {"TemporalPauseInfo": encode_value(value, AttributeType.KEYWORD_LIST)}
    )
