"""A standalone activity's attempts: their starts, their workers' reports, and their timeouts."""

from temporalio.api.enums.v1 import activity_pb2 as enums
from temporalio.api.failure.v1 import Failure
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import not_found
from tt_persist._api.nexus import serialization_context
from tt_persist._api.retry import RETRIED_TIMEOUTS
from tt_persist._api.tokens import encode_token
from tt_persist._api.tokens_pb2 import ActivityTaskToken
from tt_persist._cluster.matching_pb2 import StartTaskRequest
from tt_persist._kinds.activity.machine import stopping
from tt_persist._kinds.activity.machine.run import ActivityRun
from tt_persist._kinds.base import activity_views, attempts
from tt_persist._kinds.base.attempts_pb2 import PendingActivity

_NOT_FOUND = "activity task not found"


def start_for_poller(
    run: ActivityRun, request: StartTaskRequest
) -> api.PollActivityTaskQueueResponse:
    """Start the attempt that Matching has given to a poller, unless its task is stale."""
    activity = run.state.activity
    is_current = activity.attempt_scheduled_at_ns == request.task.scheduled_at_ns
    if not run.is_open or activity.backing_off or not is_current:
        raise not_found(_NOT_FOUND)
    if not activity.started_at_ns:
        attempts.start(activity, run.step.now_ns, request.request_id, request.identity, "")
    elif activity.request_id != request.request_id:
        raise not_found("Activity task already started.")
    # Matching repeats a start whose outcome it has missed, and may have another poller by then.
    activity.identity = request.identity
    activity.ClearField("version")
    if request.HasField("version"):
        activity.version.CopyFrom(request.version)
    return _task_of(run, activity)


def _task_of(run: ActivityRun, activity: PendingActivity) -> api.PollActivityTaskQueueResponse:
    token = ActivityTaskToken()
    token.namespace_id, token.activity_id = run.key.namespace_id, activity.activity_id
    token.run_id, token.attempt = run.run_id, activity.attempt
    task, given = api.PollActivityTaskQueueResponse(), run.given
    task.task_token, task.activity_run_id = encode_token(token), run.run_id
    task.workflow_namespace = run.step.namespace.name
    task.workflow_execution.SetInParent()
    if given.HasField("input"):
        task.input.CopyFrom(given.input)
    if given.HasField("header"):
        task.header.CopyFrom(given.header)
    if activity.HasField("priority"):
        task.priority.CopyFrom(activity.priority)
    if run.state.nexus_context:
        serialization_context.write(task, run.state.nexus_context)
    activity_views.fill_task(task, activity)
    return task


def take_back(run: ActivityRun, request: StartTaskRequest) -> None:
    """Queue the attempt again, if this request has started it, because no worker has got it."""
    activity = run.state.activity
    if run.is_open and activity.request_id == request.request_id:
        attempts.undo_start(activity)
        if activity.cancel_requested_event_id:
            stopping.cancel_unstarted(run)
        else:
            run.intents.append(run.dispatch_intent())


def heartbeat(
    run: ActivityRun, token: ActivityTaskToken, request: api.RecordActivityTaskHeartbeatRequest
) -> api.RecordActivityTaskHeartbeatResponse:
    activity = _running_activity(run, token)
    details = request.details if request.HasField("details") else None
    attempts.heartbeat(activity, run.step.now_ns, details)
    cancel_requested = activity.cancel_requested_event_id != 0
    return api.RecordActivityTaskHeartbeatResponse(cancel_requested=cancel_requested)


def complete(
    run: ActivityRun, token: ActivityTaskToken, request: api.RespondActivityTaskCompletedRequest
) -> api.RespondActivityTaskCompletedResponse:
    activity = _running_activity(run, token)
    activity.identity, activity.last_attempt_ended_at_ns = request.identity, run.step.now_ns
    run.state.outcome.result.CopyFrom(request.result)
    run.close(enums.ACTIVITY_EXECUTION_STATUS_COMPLETED)
    return api.RespondActivityTaskCompletedResponse()


def fail(
    run: ActivityRun, token: ActivityTaskToken, request: api.RespondActivityTaskFailedRequest
) -> api.RespondActivityTaskFailedResponse:
    activity = _running_activity(run, token)
    if request.HasField("last_heartbeat_details"):
        attempts.heartbeat(activity, run.step.now_ns, request.last_heartbeat_details)
    if not (request.HasField("failure") and _retry(run, request.failure)):
        activity.identity = request.identity
        _end_with_attempt(run, enums.ACTIVITY_EXECUTION_STATUS_FAILED, request.failure)
    return api.RespondActivityTaskFailedResponse()


def cancel(
    run: ActivityRun, token: ActivityTaskToken, request: api.RespondActivityTaskCanceledRequest
) -> api.RespondActivityTaskCanceledResponse:
    if not _running_activity(run, token).cancel_requested_event_id:
        raise stopping.invalid_transition("Started")
    stopping.end_canceled(run, request.details if request.HasField("details") else None)
    return api.RespondActivityTaskCanceledResponse()


def wake(run: ActivityRun) -> None:
    """Act on every deadline that has passed. The run finds its next one as it is committed."""
    activity, now_ns = run.state.activity, run.step.now_ns
    if not run.is_open:
        run.delete = run.state.retained_until_ns <= now_ns
    while run.is_open and 0 < attempts.next_deadline_ns(activity) <= now_ns:
        if (failure := attempts.next_timeout(activity)) is None:
            attempts.offer(activity)
            run.intents.append(run.dispatch_intent())
        elif failure.timeout_failure_info.timeout_type not in RETRIED_TIMEOUTS:
            run.state.outcome.failure.CopyFrom(failure)
            run.close(enums.ACTIVITY_EXECUTION_STATUS_TIMED_OUT)
        elif not _retry(run, failure):
            _end_with_attempt(run, enums.ACTIVITY_EXECUTION_STATUS_TIMED_OUT, failure)


def _running_activity(run: ActivityRun, token: ActivityTaskToken) -> PendingActivity:
    """Return the activity whose running attempt the token names. A report by ID names any."""
    activity = run.state.activity
    if not (run.is_open and activity.started_at_ns and token.attempt in (0, activity.attempt)):
        raise not_found(_NOT_FOUND)
    return activity


def _retry(run: ActivityRun, failure: Failure) -> bool:
    """End the running attempt and back off, unless no attempt may follow."""
    activity, step = run.state.activity, run.step
    started_at_ns, max_bytes = activity.started_at_ns, step.limits.retry_failure_bytes
    if attempts.retry(activity, step.now_ns, failure, max_bytes) != attempts.RETRYING:
        return False
    run.state.earlier_started_at_ns = started_at_ns
    return True


def _end_with_attempt(
    run: ActivityRun, status: enums.ActivityExecutionStatus.ValueType, failure: Failure
) -> None:
    run.state.activity.last_attempt_ended_at_ns = run.step.now_ns
    run.state.activity.ClearField("last_failure")
    run.state.outcome.failure.CopyFrom(failure)
    run.close(status)
