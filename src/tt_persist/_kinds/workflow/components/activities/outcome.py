"""A worker's reports on an activity, and its timeouts. Each may retry or close the activity."""

from functools import partial

from temporalio.api.enums.v1 import EventType
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import InvalidArgument, not_found
from tt_persist._api.newer_fields import newer_fields, set_newer_fields
from tt_persist._api.tokens_pb2 import ActivityTaskToken
from tt_persist._kinds.base import attempts
from tt_persist._kinds.base.attempts_pb2 import PendingActivity
from tt_persist._kinds.workflow.components import pausing
from tt_persist._kinds.workflow.components.activities import rule_pauses, state
from tt_persist._kinds.workflow.components.activities.state import ACTIVITIES
from tt_persist._kinds.workflow.machine import buffer
from tt_persist._kinds.workflow.machine.component import Deadlines
from tt_persist._kinds.workflow.machine.fields import attributes_of, copy_set, note_build
from tt_persist._kinds.workflow.machine.run import WorkflowRun


def heartbeat(
    run: WorkflowRun, token: ActivityTaskToken, request: api.RecordActivityTaskHeartbeatRequest
) -> api.RecordActivityTaskHeartbeatResponse:
    activity = _held(run, token)
    details = request.details if request.HasField("details") else None
    attempts.heartbeat(activity, run.step.now_ns, details, request.identity)
    return api.RecordActivityTaskHeartbeatResponse(
        cancel_requested=activity.cancel_requested_event_id != 0,
        activity_paused=activity.HasField("pause"),
        activity_reset=activity.was_reset,
    )


def complete(
    run: WorkflowRun, token: ActivityTaskToken, request: api.RespondActivityTaskCompletedRequest
) -> api.RespondActivityTaskCompletedResponse:
    activity = _held(run, token, may_be_unstarted=not token.scheduled_event_id)
    if not activity.started_at_ns:
        activity.started_at_ns, activity.identity = run.step.now_ns, request.identity
    event = closing_event(run, activity, types.EVENT_TYPE_ACTIVITY_TASK_COMPLETED)
    attributes = event.activity_task_completed_event_attributes
    attributes.identity = request.identity
    note_build(attributes, request)
    copy_set(attributes, request, "result")
    run.apply(event)
    return api.RespondActivityTaskCompletedResponse()


def fail(
    run: WorkflowRun, token: ActivityTaskToken, request: api.RespondActivityTaskFailedRequest
) -> api.RespondActivityTaskFailedResponse:
    activity, step = _held(run, token), run.step
    if request.HasField("last_heartbeat_details"):
        attempts.heartbeat(activity, step.now_ns, request.last_heartbeat_details)
    max_bytes = step.limits.retry_failure_bytes
    may_pause = partial(rule_pauses.pause_if_matched, run)
    retry_state = attempts.retry(activity, step.now_ns, request.failure, max_bytes, may_pause)
    if retry_state == attempts.RETRYING:
        follow_up(run, activity)
    else:
        event = closing_event(run, activity, types.EVENT_TYPE_ACTIVITY_TASK_FAILED)
        attributes = event.activity_task_failed_event_attributes
        attributes.identity, attributes.retry_state = request.identity, retry_state
        note_build(attributes, request)
        set_newer_fields(attributes, cause=newer_fields(request).cause)
        copy_set(attributes, request, "failure")
        run.apply(event)
    return api.RespondActivityTaskFailedResponse()


def cancel(
    run: WorkflowRun, token: ActivityTaskToken, request: api.RespondActivityTaskCanceledRequest
) -> api.RespondActivityTaskCanceledResponse:
    activity = _held(run, token)
    if not activity.cancel_requested_event_id:
        raise InvalidArgument(
            "unable to mark activity as canceled without activity being request canceled first"
        )
    event = closing_event(run, activity, types.EVENT_TYPE_ACTIVITY_TASK_CANCELED)
    attributes = event.activity_task_canceled_event_attributes
    attributes.latest_cancel_requested_event_id = activity.cancel_requested_event_id
    attributes.identity = request.identity
    note_build(attributes, request)
    copy_set(attributes, request, "details")
    run.apply(event)
    return api.RespondActivityTaskCanceledResponse()


def _reach_deadline(run: WorkflowRun, key: str, activity: PendingActivity) -> None:
    ACTIVITIES.of(run).put(key, activity)
    now_ns, max_bytes = run.step.now_ns, run.step.limits.retry_failure_bytes
    may_pause = partial(rule_pauses.pause_if_matched, run)
    timed_out = attempts.reach_deadline(activity, now_ns, max_bytes, may_pause)
    if timed_out is None:
        if not activity.backing_off:
            may_pause(activity)
        follow_up(run, activity)
    else:
        event = closing_event(run, activity, types.EVENT_TYPE_ACTIVITY_TASK_TIMED_OUT)
        event.activity_task_timed_out_event_attributes.retry_state = timed_out.retry_state
        event.activity_task_timed_out_event_attributes.failure.CopyFrom(timed_out.failure)
        run.apply(event)


DEADLINES = Deadlines(ACTIVITIES, attempts.next_deadline_ns, _reach_deadline)


def follow_up(run: WorkflowRun, activity: PendingActivity) -> None:
    """Ask for what an activity's new phase needs: its timer, and its task if it is queued."""
    if not (activity.started_at_ns or activity.backing_off or run.is_paused):
        run.intents.append(state.dispatch_intent(run, activity))
    run.add_deadline(DEADLINES, activity.scheduled_event_id, activity)


def _held(
    run: WorkflowRun, token: ActivityTaskToken, *, may_be_unstarted: bool = False
) -> PendingActivity:
    """Return, to be changed, the activity whose running attempt the token names."""
    run.require_open()
    by_id = not token.scheduled_event_id
    key = state.event_ids(run).get(token.activity_id, 0) if by_id else token.scheduled_event_id
    if not key:
        raise not_found(
            f"cannot find pending activity with ActivityID {token.activity_id}, "
            "check workflow execution history for more details"
        )
    activity = ACTIVITIES.of(run).edit(key)
    if (
        activity is None
        or not (activity.started_at_ns or may_be_unstarted)
        or not (by_id or activity.attempt == token.attempt)
    ):
        raise not_found(state.NOT_FOUND)
    return activity


def closing_event(
    run: WorkflowRun, activity: PendingActivity, event_type: EventType.ValueType
) -> HistoryEvent:
    """Record the last attempt's start, and add the event that the caller fills in and applies."""
    if activity.HasField("pause"):
        activity.ClearField("pause")
        ACTIVITIES.of(run).put(activity.scheduled_event_id, activity)
        pausing.show_pauses(run)
    started_event_id = 0
    if activity.started_at_ns:
        started_type = types.EVENT_TYPE_ACTIVITY_TASK_STARTED
        started = buffer.add_outside_event(run, started_type, activity.started_at_ns)
        attributes = started.activity_task_started_event_attributes
        attributes.scheduled_event_id = activity.scheduled_event_id
        attributes.identity = activity.identity
        attributes.request_id = activity.request_id
        attributes.attempt = activity.attempt
        if activity.build_id:
            attributes.worker_version.build_id = activity.build_id
        copy_set(attributes, activity, "last_failure")
        started_event_id = run.apply(started).event_id
    event = buffer.add_outside_event(run, event_type)
    closed = attributes_of(event)
    closed.scheduled_event_id = activity.scheduled_event_id
    closed.started_event_id = started_event_id
    return event
