"""The commands that schedule and cancel an activity, and the starts of its attempts."""

from temporalio.api.command import v1 as commands
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.enums.v1 import task_queue_pb2 as queues
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import InvalidArgument, not_found
from tt_persist._api.newer_fields import set_newer_fields
from tt_persist._api.retry import check_retry_policy, fill_retry_defaults
from tt_persist._api.text import text_payloads
from tt_persist._api.tokens import encode_token
from tt_persist._api.tokens_pb2 import ActivityTaskToken
from tt_persist._cluster.matching_pb2 import StartTaskRequest
from tt_persist._kinds.base import activity_options, activity_views, attempts
from tt_persist._kinds.base.attempts_pb2 import PendingActivity
from tt_persist._kinds.workflow.components.activities import outcome, rule_pauses, state
from tt_persist._kinds.workflow.components.activities.state import ACTIVITIES
from tt_persist._kinds.workflow.machine import checks, fields
from tt_persist._kinds.workflow.machine.commands import on_command
from tt_persist._kinds.workflow.machine.component import Scratch
from tt_persist._kinds.workflow.machine.fields import attributes_of, copy_set
from tt_persist._kinds.workflow.machine.run import WorkflowRun

_COMMAND = "ScheduleActivityTaskCommand"
_EAGER = Scratch(list[int])
"""The Scheduled event IDs of the activities that this task's worker wants to run itself."""


@on_command(
    "SCHEDULE_ACTIVITY_TASK",
    read="activity_id activity_type task_queue header input schedule_to_close_timeout priority "
    "schedule_to_start_timeout start_to_close_timeout heartbeat_timeout retry_policy "
    "request_eager_execution use_workflow_build_id",
    refused={"session_options": "session_options"},
    cause="BAD_SCHEDULE_ACTIVITY_ATTRIBUTES",
)
def schedule(
    run: WorkflowRun, command: commands.ScheduleActivityTaskCommandAttributes
) -> HistoryEvent:
    checks.check_name(run, command.activity_id, "ActivityId", _COMMAND)
    checks.check_name(run, command.activity_type.name, "ActivityType", _COMMAND)
    task_queue = checks.check_task_queue(run, command.task_queue.name, _COMMAND)
    timeouts = activity_options.checked_timeouts(command, run.state.run_timeout_ns)
    if has_policy := command.HasField("retry_policy"):
        check_retry_policy(command.retry_policy)
    if command.HasField("priority"):
        checks.check_priority(command.priority)
    checks.check_payload(run, command.input, "ScheduleActivityTaskCommandAttributes.Input")
    limit, cause = run.step.limits.pending_activities, "PENDING_ACTIVITIES_LIMIT_EXCEEDED"
    # A workflow that runs one activity at a time never needs the index of their IDs.
    if pending := ACTIVITIES.of(run):
        checks.check_count(pending, limit, "pending activities", cause)
        if command.activity_id in state.event_ids(run):
            detail = f"activity ID {command.activity_id} is in use"
            raise checks.BadCommand("SCHEDULE_ACTIVITY_DUPLICATE_ID", detail)

    event = run.add_event(types.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED)
    attributes = event.activity_task_scheduled_event_attributes
    attributes.activity_id = command.activity_id
    attributes.activity_type.name = command.activity_type.name
    queue = attributes.task_queue
    queue.name, queue.kind = task_queue, queues.TASK_QUEUE_KIND_NORMAL
    attributes.use_workflow_build_id = command.use_workflow_build_id
    copy_set(attributes, command, "header", "input", "retry_policy", "priority")
    if has_policy:
        fill_retry_defaults(attributes.retry_policy)
    else:
        attributes.retry_policy.CopyFrom(activity_options.DEFAULT_RETRY_POLICY)
    activity_options.set_timeouts(attributes, timeouts)
    run.apply(event)
    if command.request_eager_execution:
        _EAGER.of(run).append(event.event_id)
    elif (activity := pending.get(event.event_id)) is not None:
        outcome.follow_up(run, activity)
    return event


def start_for_poller(
    run: WorkflowRun, request: StartTaskRequest
) -> api.PollActivityTaskQueueResponse:
    """Start the attempt that Matching has given to a poller, unless its task is stale."""
    run.require_open()
    activity = ACTIVITIES.of(run).edit(request.task.scheduled_event_id)
    due_ns = request.task.scheduled_at_ns
    if activity is None or activity.backing_off or activity.attempt_scheduled_at_ns != due_ns:
        raise not_found(state.NOT_FOUND)
    if activity.started_at_ns and activity.request_id != request.request_id:
        raise not_found("Activity task already started.")
    if not activity.started_at_ns:
        if run.is_paused:
            raise not_found("Workflow is paused.")
        if run.step.namespace.workflow_rules and rule_pauses.pause_if_matched(run, activity):
            run.refusal = not_found("Activity is paused by a workflow rule.")
            return api.PollActivityTaskQueueResponse()
    is_versioned = run.state.is_versioned or request.HasField("version")
    if is_versioned and not run.components.versioning.admit_activity(run, activity, request):
        return api.PollActivityTaskQueueResponse()
    if not activity.started_at_ns:
        build_id = "" if request.HasField("version") else request.build_id
        _start(run, activity, request.request_id, request.identity, build_id)
    return _fill_task(api.PollActivityTaskQueueResponse(), run, activity)


def take_back(run: WorkflowRun, request: StartTaskRequest) -> None:
    """Queue the attempt again, if this request has started it, because no worker has got it."""
    run.require_open()
    activity = ACTIVITIES.of(run).get(request.task.scheduled_event_id)
    if activity is None or activity.request_id != request.request_id:
        return
    attempts.undo_start(activity)
    ACTIVITIES.of(run).put(activity.scheduled_event_id, activity)
    if activity.cancel_requested_event_id:
        _cancel_unstarted(run, activity, activity.cancel_requested_event_id)
    else:
        outcome.follow_up(run, activity)


def _start(
    run: WorkflowRun, activity: PendingActivity, request_id: str, identity: str, build_id: str
) -> None:
    # There is no event yet: only the last attempt's start is recorded, when the activity closes.
    attempts.start(activity, run.step.now_ns, request_id, identity, build_id)
    run.add_deadline(outcome.DEADLINES, activity.scheduled_event_id, activity)


def start_eagerly(
    run: WorkflowRun,
    request: api.RespondWorkflowTaskCompletedRequest,
    response: api.RespondWorkflowTaskCompletedResponse,
) -> None:
    """Start the activities that the worker has just scheduled and has asked to run itself."""
    for event_id in _EAGER.of(run):
        if (activity := ACTIVITIES.of(run).edit(event_id)) is None:
            continue
        has_rules = run.step.namespace.workflow_rules
        if run.is_paused or (has_rules and rule_pauses.pause_if_matched(run, activity)):
            outcome.follow_up(run, activity)
        else:
            _start(run, activity, run.step.new_id(), request.identity, fields.build_id_of(request))
            _fill_task(response.activity_tasks.add(), run, activity)


def _fill_task(
    task: api.PollActivityTaskQueueResponse, run: WorkflowRun, activity: PendingActivity
) -> api.PollActivityTaskQueueResponse:
    event = run.events.get(activity.scheduled_event_id)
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
    set_newer_fields(task, scheduled_event_id=activity.scheduled_event_id)
    copy_set(task, event.activity_task_scheduled_event_attributes, "header", "input")
    if activity.HasField("priority") or run.state.HasField("priority"):
        task.priority.CopyFrom(fields.inherited_priority(run.state.priority, activity.priority))
    activity_views.fill_task(task, activity)
    return task


@on_command(
    "REQUEST_CANCEL_ACTIVITY_TASK",
    read="scheduled_event_id",
    cause="BAD_REQUEST_CANCEL_ACTIVITY_ATTRIBUTES",
)
def request_cancel(
    run: WorkflowRun, command: commands.RequestCancelActivityTaskCommandAttributes
) -> HistoryEvent:
    scheduled_event_id = command.scheduled_event_id
    if scheduled_event_id <= 0:
        raise InvalidArgument("ScheduledEventId is not set on RequestCancelActivityTaskCommand.")
    activity = ACTIVITIES.of(run).get(scheduled_event_id)
    if activity is None and not _closed_meanwhile(run, scheduled_event_id):
        raise InvalidArgument(f"no activity is pending with ScheduledEventId={scheduled_event_id}")
    if activity is not None and activity.cancel_requested_event_id:
        raise InvalidArgument(f"activity {activity.activity_id} has already been asked to cancel")
    event = run.add_event(types.EVENT_TYPE_ACTIVITY_TASK_CANCEL_REQUESTED)
    event.activity_task_cancel_requested_event_attributes.scheduled_event_id = scheduled_event_id
    run.apply(event)
    if activity is not None and not activity.started_at_ns:
        _cancel_unstarted(run, activity, event.event_id)
    return event


def _cancel_unstarted(run: WorkflowRun, activity: PendingActivity, request_event_id: int) -> None:
    canceled = outcome.closing_event(run, activity, types.EVENT_TYPE_ACTIVITY_TASK_CANCELED)
    attributes = canceled.activity_task_canceled_event_attributes
    attributes.latest_cancel_requested_event_id = request_event_id
    attributes.identity = run.task_identity or ""
    attributes.details.CopyFrom(text_payloads("ACTIVITY_ID_NOT_STARTED"))
    run.apply(canceled)


def _closed_meanwhile(run: WorkflowRun, scheduled_event_id: int) -> bool:
    return any(
        attributes_of(event).scheduled_event_id == scheduled_event_id
        for _, event in run.buffer.items()
        if event.event_type in state.ENDINGS
    )
