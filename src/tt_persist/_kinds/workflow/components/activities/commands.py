"""An activity's commands and its attempts' starts. `activity_outcome` ends them."""

from temporalio.api.command.v1 import (
    RequestCancelActivityTaskCommandAttributes,
    ScheduleActivityTaskCommandAttributes,
)
from temporalio.api.common.v1 import Priority
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.enums.v1 import task_queue_pb2 as queues
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import PollActivityTaskQueueResponse

from tt_persist._api.errors import InvalidArgument, not_found
from tt_persist._api.newer_fields import newer_fields, set_newer_fields
from tt_persist._api.retry import check_retry_policy, fill_retry_defaults
from tt_persist._api.times import duration_ns, set_ns
from tt_persist._api.tokens import encode_token
from tt_persist._api.tokens_pb2 import ActivityTaskToken
from tt_persist._cluster.matching_pb2 import StartTaskRequest
from tt_persist._kinds.workflow.machine import buffer, checks
from tt_persist._kinds.workflow.machine.fields import attributes_of, copy_set, text_payloads
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import PendingActivity, WorkflowIntent

_COMMAND = "ScheduleActivityTaskCommand"
NOT_FOUND = "invalid activityID or activity already timed out or invoking workflow is completed"


def ids(run: WorkflowRun) -> dict[str, int]:
    """Each pending activity's Scheduled event ID, by its activity ID."""
    if run.activity_ids is None:
        run.changed_indexes = True
        run.activity_ids = {a.activity_id: a.scheduled_event_id for _, a in run.activities.items()}
    return run.activity_ids


def schedule(
    run: WorkflowRun, command: ScheduleActivityTaskCommandAttributes, completed_event_id: int
) -> HistoryEvent:
    checks.check_name(run, command.activity_id, "ActivityId", _COMMAND)
    checks.check_name(run, command.activity_type.name, "ActivityType", _COMMAND)
    task_queue = checks.check_task_queue(run, command.task_queue.name, _COMMAND)
    whole_ns, queued_ns, attempt_ns, heartbeat_ns = timeouts_ns(run, command)
    if command.HasField("retry_policy"):
        check_retry_policy(command.retry_policy)
    if command.HasField("priority"):
        checks.check_priority(command.priority)
    checks.refuse_unbuilt(newer_fields(command), "session_options")
    checks.check_payload(run, command.input, "ScheduleActivityTaskCommandAttributes.Input")
    limit, cause = run.step.limits.pending_activities, "PENDING_ACTIVITIES_LIMIT_EXCEEDED"
    checks.check_room(run.activities, limit, "pending activities", cause)
    if command.activity_id in ids(run):
        raise checks.BadCommand(
            "SCHEDULE_ACTIVITY_DUPLICATE_ID", f"activity ID {command.activity_id} is in use"
        )

    event = run.add_event(types.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED)
    attributes = event.activity_task_scheduled_event_attributes
    attributes.activity_id = command.activity_id
    attributes.activity_type.name = command.activity_type.name
    attributes.task_queue.name = task_queue
    attributes.task_queue.kind = queues.TASK_QUEUE_KIND_NORMAL
    attributes.workflow_task_completed_event_id = completed_event_id
    attributes.use_workflow_build_id = command.use_workflow_build_id
    copy_set(attributes, command, "header", "input", "retry_policy", "priority")
    fill_retry_defaults(attributes.retry_policy)
    set_ns(attributes.schedule_to_close_timeout, whole_ns)
    set_ns(attributes.schedule_to_start_timeout, queued_ns)
    set_ns(attributes.start_to_close_timeout, attempt_ns)
    set_ns(attributes.heartbeat_timeout, heartbeat_ns)
    activity = track(run, event)
    if not command.request_eager_execution:
        dispatch(run, activity)
    return event


def timeouts_ns(
    run: WorkflowRun, command: ScheduleActivityTaskCommandAttributes
) -> tuple[int, int, int, int]:
    whole = checks.check_duration(command.schedule_to_close_timeout, "ScheduleToCloseTimeout")
    queued = checks.check_duration(command.schedule_to_start_timeout, "ScheduleToStartTimeout")
    attempt = checks.check_duration(command.start_to_close_timeout, "StartToCloseTimeout")
    heartbeat = checks.check_duration(command.heartbeat_timeout, "HeartbeatTimeout")
    if not whole and not attempt:
        raise InvalidArgument(
            "a valid StartToCloseTimeout or ScheduleToCloseTimeout must be set on the activity. "
            f"ActivityId={command.activity_id} ActivityType={command.activity_type.name}"
        )
    if run_timeout := run.state.run_timeout_ns:
        whole = min(whole or run_timeout, run_timeout)
    if whole:
        queued, attempt = min(queued or whole, whole), min(attempt or whole, whole)
    return whole, queued, attempt, min(heartbeat, attempt)


def track(run: WorkflowRun, event: HistoryEvent) -> PendingActivity:
    attributes = event.activity_task_scheduled_event_attributes
    activity = PendingActivity()
    activity.activity_id = attributes.activity_id
    activity.activity_type = attributes.activity_type.name
    activity.task_queue = attributes.task_queue.name
    activity.scheduled_event_id = event.event_id
    activity.scheduled_at_ns = activity.attempt_scheduled_at_ns = run.step.now_ns
    activity.attempt = 1
    activity.schedule_to_close_ns = duration_ns(attributes.schedule_to_close_timeout)
    activity.schedule_to_start_ns = duration_ns(attributes.schedule_to_start_timeout)
    activity.start_to_close_ns = duration_ns(attributes.start_to_close_timeout)
    activity.heartbeat_ns = duration_ns(attributes.heartbeat_timeout)
    copy_set(activity, attributes, "retry_policy", "priority")
    ids(run)[activity.activity_id] = event.event_id
    run.changed_indexes = True
    run.activities.put(event.event_id, activity)
    return activity


def forget(run: WorkflowRun, activity: PendingActivity) -> None:
    run.activities.remove(activity.scheduled_event_id)
    if run.activity_ids is not None:
        del run.activity_ids[activity.activity_id]
        run.changed_indexes = True


def await_attempt(activity: PendingActivity, due_ns: int) -> None:
    activity.backing_off, activity.attempt_scheduled_at_ns = True, due_ns
    if activity.drops_heartbeat:
        forget_heartbeat(activity)
    activity.was_reset = activity.drops_heartbeat = False


def forget_heartbeat(activity: PendingActivity) -> None:
    activity.ClearField("heartbeat_details")
    activity.heartbeat_at_ns = 0


def dispatch(run: WorkflowRun, activity: PendingActivity) -> None:
    activity.backing_off = False
    run.intents.append(dispatch_intent(run, activity))
    watch(run, activity)


def dispatch_intent(run: WorkflowRun, activity: PendingActivity) -> WorkflowIntent:
    intent = WorkflowIntent()
    task = intent.dispatch
    task.task_type = queues.TASK_QUEUE_TYPE_ACTIVITY
    task.task_queue = activity.task_queue
    task.scheduled_event_id = activity.scheduled_event_id
    task.attempt = activity.attempt
    task.scheduled_at_ns = activity.attempt_scheduled_at_ns
    task.priority = activity.priority.priority_key or run.state.priority.priority_key
    return intent


def deadlines_ns(activity: PendingActivity) -> tuple[int, int, int]:
    """When the activity, its current phase and its heartbeat run out; zero for never."""
    whole = activity.schedule_to_close_ns and (
        activity.scheduled_at_ns + activity.schedule_to_close_ns
    )
    if started_at_ns := activity.started_at_ns:
        heard_at_ns = max(started_at_ns, activity.heartbeat_at_ns)
        heartbeat = activity.heartbeat_ns and heard_at_ns + activity.heartbeat_ns
        return whole, started_at_ns + activity.start_to_close_ns, heartbeat
    if activity.backing_off:
        return whole, activity.attempt_scheduled_at_ns, 0
    queued_ns = activity.schedule_to_start_ns
    return whole, queued_ns and activity.attempt_scheduled_at_ns + queued_ns, 0


def next_deadline_ns(activity: PendingActivity) -> int:
    if activity.HasField("pause"):
        return 0
    return min(filter(None, deadlines_ns(activity)), default=0)


def watch(run: WorkflowRun, activity: PendingActivity) -> None:
    if deadline_ns := next_deadline_ns(activity):
        run.expect(deadline_ns, activity.scheduled_event_id, activity=True)


def start_for_poller(run: WorkflowRun, request: StartTaskRequest) -> PollActivityTaskQueueResponse:
    run.require_open()
    activity = run.activities.edit(request.task.scheduled_event_id)
    if (
        activity is None
        or activity.backing_off
        or activity.attempt_scheduled_at_ns != request.task.scheduled_at_ns
    ):
        raise not_found(NOT_FOUND)
    if not activity.started_at_ns:
        start(run, activity, request.request_id, request.identity, request.build_id)
    elif activity.request_id != request.request_id:
        raise not_found("Activity task already started.")
    return task_for_worker(run, activity)


def start(
    run: WorkflowRun, activity: PendingActivity, request_id: str, identity: str, build_id: str
) -> None:
    """Writes no event: only the last attempt's start is recorded, when the activity closes."""
    activity.started_at_ns = run.step.now_ns
    activity.request_id, activity.identity, activity.build_id = request_id, identity, build_id
    watch(run, activity)


def task_for_worker(run: WorkflowRun, activity: PendingActivity) -> PollActivityTaskQueueResponse:
    event = run.events.get(activity.scheduled_event_id)
    task = PollActivityTaskQueueResponse()
    task.task_token = encode_token(
        ActivityTaskToken(
            namespace_id=run.key.namespace_id,
            workflow_id=run.key.workflow_id,
            run_id=run.run_id,
            scheduled_event_id=activity.scheduled_event_id,
            attempt=activity.attempt,
        )
    )
    task.workflow_namespace = run.step.namespace.name
    task.workflow_type.name = run.state.workflow_type
    execution = task.workflow_execution
    execution.workflow_id, execution.run_id = run.key.workflow_id, run.run_id
    task.activity_id = activity.activity_id
    task.attempt = activity.attempt
    set_newer_fields(task, scheduled_event_id=activity.scheduled_event_id)
    scheduled = event.activity_task_scheduled_event_attributes
    copy_set(task, scheduled, "activity_type", "header", "input")
    copy_set(task, activity, "retry_policy", "heartbeat_details")
    set_ns(task.schedule_to_close_timeout, activity.schedule_to_close_ns)
    set_ns(task.start_to_close_timeout, activity.start_to_close_ns)
    set_ns(task.heartbeat_timeout, activity.heartbeat_ns)
    if activity.HasField("priority") or run.state.HasField("priority"):
        task.priority.CopyFrom(inherited_priority(run, activity.priority))
    set_ns(task.scheduled_time, activity.scheduled_at_ns)
    set_ns(task.current_attempt_scheduled_time, activity.attempt_scheduled_at_ns)
    set_ns(task.started_time, activity.started_at_ns)
    return task


def inherited_priority(run: WorkflowRun, own: Priority) -> Priority:
    """The run's priority, overridden field by field."""
    merged = Priority()
    merged.CopyFrom(run.state.priority)
    merged.MergeFrom(own)
    return merged


def request_cancel(
    run: WorkflowRun, command: RequestCancelActivityTaskCommandAttributes, completed_event_id: int
) -> HistoryEvent:
    scheduled_event_id = command.scheduled_event_id
    if scheduled_event_id <= 0:
        raise InvalidArgument("ScheduledEventId is not set on RequestCancelActivityTaskCommand.")
    activity = run.activities.edit(scheduled_event_id)
    if activity is None and not _closed_meanwhile(run, scheduled_event_id):
        raise InvalidArgument(f"no activity is pending with ScheduledEventId={scheduled_event_id}")
    if activity is not None and activity.cancel_requested_event_id:
        raise InvalidArgument(f"activity {activity.activity_id} has already been asked to cancel")
    event = run.add_event(types.EVENT_TYPE_ACTIVITY_TASK_CANCEL_REQUESTED)
    attributes = event.activity_task_cancel_requested_event_attributes
    attributes.scheduled_event_id = scheduled_event_id
    attributes.workflow_task_completed_event_id = completed_event_id
    if activity is not None:
        activity.cancel_requested_event_id = event.event_id
        if not activity.started_at_ns:
            _cancel_unstarted(run, activity)
    return event


def _closed_meanwhile(run: WorkflowRun, scheduled_event_id: int) -> bool:
    return any(
        attributes_of(event).scheduled_event_id == scheduled_event_id
        for _, event in run.buffer.items()
        if event.event_type in buffer.ACTIVITY_CLOSINGS
    )


def _cancel_unstarted(run: WorkflowRun, activity: PendingActivity) -> None:
    event = buffer.add_outside_event(run, types.EVENT_TYPE_ACTIVITY_TASK_CANCELED)
    attributes = event.activity_task_canceled_event_attributes
    attributes.scheduled_event_id = activity.scheduled_event_id
    attributes.latest_cancel_requested_event_id = activity.cancel_requested_event_id
    attributes.identity = run.state.task.identity
    attributes.details.CopyFrom(text_payloads("ACTIVITY_ID_NOT_STARTED"))
    forget(run, activity)
