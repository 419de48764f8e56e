"""How an activity's attempt ends: a worker's reply or a timeout, then a retry or the close."""

from temporalio.api.enums.v1 import EventType, RetryState, TimeoutType
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.failure.v1 import Failure
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import InvalidArgument, not_found
from tt_persist._api.newer_fields import newer_fields, set_newer_fields
from tt_persist._api.retry import plan_retry, timeout_name
from tt_persist._api.tokens_pb2 import ActivityTaskToken
from tt_persist._kinds.workflow.components.activities import commands as activities
from tt_persist._kinds.workflow.machine import buffer
from tt_persist._kinds.workflow.machine.fields import copy_set, note_build
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import PendingActivity

_RETRIED_TIMEOUTS = (TimeoutType.TIMEOUT_TYPE_START_TO_CLOSE, TimeoutType.TIMEOUT_TYPE_HEARTBEAT)


def heartbeat(
    run: WorkflowRun, token: ActivityTaskToken, request: api.RecordActivityTaskHeartbeatRequest
) -> api.RecordActivityTaskHeartbeatResponse:
    activity = _held(run, token)
    activity.ClearField("heartbeat_details")
    if request.HasField("details"):
        activity.heartbeat_details.CopyFrom(request.details)
    activity.heartbeat_at_ns = run.step.now_ns
    if request.identity and request.identity != activity.identity:
        activity.heartbeat_identity = request.identity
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
    event, started_event_id = _close(run, activity, types.EVENT_TYPE_ACTIVITY_TASK_COMPLETED)
    attributes = event.activity_task_completed_event_attributes
    attributes.scheduled_event_id = activity.scheduled_event_id
    attributes.started_event_id = started_event_id
    attributes.identity = request.identity
    note_build(attributes, request)
    copy_set(attributes, request, "result")
    return api.RespondActivityTaskCompletedResponse()


def fail(
    run: WorkflowRun, token: ActivityTaskToken, request: api.RespondActivityTaskFailedRequest
) -> api.RespondActivityTaskFailedResponse:
    activity = _held(run, token)
    if request.HasField("last_heartbeat_details"):
        activity.heartbeat_details.CopyFrom(request.last_heartbeat_details)
        activity.heartbeat_at_ns = run.step.now_ns
    retry_state = _retry(run, activity, request.failure)
    if retry_state != RetryState.RETRY_STATE_IN_PROGRESS:
        event, started_event_id = _close(run, activity, types.EVENT_TYPE_ACTIVITY_TASK_FAILED)
        attributes = event.activity_task_failed_event_attributes
        attributes.scheduled_event_id = activity.scheduled_event_id
        attributes.started_event_id = started_event_id
        attributes.identity = request.identity
        note_build(attributes, request)
        attributes.retry_state = retry_state
        set_newer_fields(attributes, cause=newer_fields(request).cause)
        copy_set(attributes, request, "failure")
    return api.RespondActivityTaskFailedResponse()


def cancel(
    run: WorkflowRun, token: ActivityTaskToken, request: api.RespondActivityTaskCanceledRequest
) -> api.RespondActivityTaskCanceledResponse:
    activity = _held(run, token)
    if not activity.cancel_requested_event_id:
        raise InvalidArgument(
            "unable to mark activity as canceled without activity being request canceled first"
        )
    event, started_event_id = _close(run, activity, types.EVENT_TYPE_ACTIVITY_TASK_CANCELED)
    attributes = event.activity_task_canceled_event_attributes
    attributes.scheduled_event_id = activity.scheduled_event_id
    attributes.started_event_id = started_event_id
    attributes.latest_cancel_requested_event_id = activity.cancel_requested_event_id
    attributes.identity = request.identity
    note_build(attributes, request)
    copy_set(attributes, request, "details")
    return api.RespondActivityTaskCanceledResponse()


def reach_deadline(run: WorkflowRun, activity: PendingActivity) -> None:
    """The activity's next deadline has passed."""
    whole_ns, phase_ns, _ = activities.deadlines_ns(activity)
    deadline_ns = activities.next_deadline_ns(activity)
    if deadline_ns == phase_ns and not activity.started_at_ns:
        if activity.backing_off:
            activities.dispatch(run, activity)
        else:
            _time_out(run, activity, TimeoutType.TIMEOUT_TYPE_SCHEDULE_TO_START)
    elif deadline_ns == whole_ns:
        _time_out(run, activity, TimeoutType.TIMEOUT_TYPE_SCHEDULE_TO_CLOSE)
    elif deadline_ns == phase_ns:
        _time_out(run, activity, TimeoutType.TIMEOUT_TYPE_START_TO_CLOSE)
    else:
        _time_out(run, activity, TimeoutType.TIMEOUT_TYPE_HEARTBEAT)


def _time_out(run: WorkflowRun, activity: PendingActivity, timeout: TimeoutType.ValueType) -> None:
    failure = Failure(message=f"activity {timeout_name(timeout)} timeout", source="Server")
    failure.timeout_failure_info.timeout_type = timeout
    if timeout in _RETRIED_TIMEOUTS or activity.cancel_requested_event_id:
        retry_state = _retry(run, activity, failure)
    else:
        retry_state = RetryState.RETRY_STATE_TIMEOUT
    if retry_state == RetryState.RETRY_STATE_IN_PROGRESS:
        return
    if (
        retry_state == RetryState.RETRY_STATE_TIMEOUT
        and timeout != TimeoutType.TIMEOUT_TYPE_SCHEDULE_TO_START
    ):
        failure.timeout_failure_info.timeout_type = TimeoutType.TIMEOUT_TYPE_SCHEDULE_TO_CLOSE
        failure.message = (
            "Not enough time to schedule next retry before activity ScheduleToClose timeout, "
            "giving up retrying"
        )
    if activity.HasField("heartbeat_details"):
        failure.timeout_failure_info.last_heartbeat_details.CopyFrom(activity.heartbeat_details)
    if activity.HasField("last_failure"):
        failure.cause.CopyFrom(activity.last_failure)
    event, started_event_id = _close(run, activity, types.EVENT_TYPE_ACTIVITY_TASK_TIMED_OUT)
    attributes = event.activity_task_timed_out_event_attributes
    attributes.scheduled_event_id = activity.scheduled_event_id
    attributes.started_event_id = started_event_id
    attributes.retry_state = retry_state
    attributes.failure.CopyFrom(failure)


def _held(
    run: WorkflowRun, token: ActivityTaskToken, *, may_be_unstarted: bool = False
) -> PendingActivity:
    run.require_open()
    by_id = not token.scheduled_event_id
    key = activities.ids(run).get(token.activity_id, 0) if by_id else token.scheduled_event_id
    if not key:
        raise not_found(
            f"cannot find pending activity with ActivityID {token.activity_id}, "
            "check workflow execution history for more details"
        )
    activity = run.activities.edit(key)
    if (
        activity is None
        or not (activity.started_at_ns or may_be_unstarted)
        or not (by_id or activity.attempt == token.attempt)
    ):
        raise not_found(activities.NOT_FOUND)
    return activity


def _retry(run: WorkflowRun, activity: PendingActivity, failure: Failure) -> RetryState.ValueType:
    if activity.cancel_requested_event_id:
        return RetryState.RETRY_STATE_CANCEL_REQUESTED
    now_ns = run.step.now_ns
    expires_at_ns = activities.deadlines_ns(activity)[0]
    time_left_ns = expires_at_ns - now_ns if expires_at_ns else None
    retry_state, wait_ns = plan_retry(
        activity.retry_policy, activity.attempt, failure, time_left_ns
    )
    if activity.HasField("pause") and retry_state != RetryState.RETRY_STATE_NON_RETRYABLE_FAILURE:
        # A worker ends a paused attempt by failing it, which must not use up the last one.
        retry_state, activity.backing_off = RetryState.RETRY_STATE_IN_PROGRESS, True
    elif retry_state == RetryState.RETRY_STATE_IN_PROGRESS:
        activities.await_attempt(activity, now_ns + wait_ns)
    if retry_state == RetryState.RETRY_STATE_IN_PROGRESS:
        activity.attempt += 1
        activity.last_attempt_ended_at_ns = now_ns
        activity.started_at_ns, activity.request_id = 0, ""
        activity.last_failure.CopyFrom(_shortened(failure, run.step.limits.retry_failure_bytes))
        activities.watch(run, activity)
    return retry_state


def _shortened(failure: Failure, limit_bytes: int) -> Failure:
    if failure.ByteSize() <= limit_bytes:
        return failure
    short = Failure(message="Failure exceeds size limit.")
    short.server_failure_info.SetInParent()
    cause = short.cause
    if failure.HasField("application_failure_info"):
        cause.application_failure_info.type = failure.application_failure_info.type[:limit_bytes]
    for name in ("source", "message", "stack_trace"):
        room_bytes = max(limit_bytes - cause.ByteSize(), 0)
        setattr(cause, name, getattr(failure, name).encode()[:room_bytes].decode(errors="ignore"))
    return short


def _close(
    run: WorkflowRun, activity: PendingActivity, event_type: EventType.ValueType
) -> tuple[HistoryEvent, int]:
    """The closing event, for the caller to fill in, and the ID of the Started event before it."""
    started_event_id = 0
    if activity.started_at_ns:
        started = buffer.add_outside_event(
            run, types.EVENT_TYPE_ACTIVITY_TASK_STARTED, activity.started_at_ns
        )
        attributes = started.activity_task_started_event_attributes
        attributes.scheduled_event_id = activity.scheduled_event_id
        attributes.identity = activity.identity
        attributes.request_id = activity.request_id
        attributes.attempt = activity.attempt
        if activity.build_id:
            attributes.worker_version.build_id = activity.build_id
        copy_set(attributes, activity, "last_failure")
        started_event_id = started.event_id
    activities.forget(run, activity)
    return buffer.add_outside_event(run, event_type), started_event_id
