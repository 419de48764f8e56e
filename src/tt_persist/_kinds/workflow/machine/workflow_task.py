"""Workflow tasks: their scheduling, start, failure and timeout. `completion` handles replies."""

from temporalio.api.enums.v1 import EventType, SuggestContinueAsNewReason, WorkflowTaskFailedCause
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.enums.v1 import task_queue_pb2 as queues
from temporalio.api.enums.v1 import workflow_pb2 as enums
from temporalio.api.history.v1 import (
    HistoryEvent,
    WorkflowTaskFailedEventAttributes,
    WorkflowTaskStartedEventAttributes,
)

from tt_persist._api.errors import not_found
from tt_persist._api.times import SECOND_NS, duration_ns, set_ns, timestamp_ns
from tt_persist._api.tokens_pb2 import WorkflowTaskToken
from tt_persist._cluster.matching_pb2 import StartTaskRequest
from tt_persist._kinds.base.moves import NONE
from tt_persist._kinds.workflow.machine import buffer, builds, task_events
from tt_persist._kinds.workflow.machine.component import Component, Lifecycle, TaskNeed
from tt_persist._kinds.workflow.machine.run import BUFFERED_EVENTS, WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowIntent, WorkflowTask
from tt_persist._runtime.backoff import Backoff

SERVER_IDENTITY = "history-service"
FAILING_AFTER_FAILURES = 2
"""The number of failed tasks in a row after which queries and updates are refused."""

_SPECULATIVE_START_TIMEOUT_NS = 5 * SECOND_NS
_ATTEMPTS_WITHOUT_BACKOFF = 3
_BACKOFF = Backoff(first_seconds=5, max_seconds=600)
_UNHANDLED_COMMAND = WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_UNHANDLED_COMMAND

_MOVES = {
    NONE: {types.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED: "scheduled"},
    "scheduled": {
        types.EVENT_TYPE_WORKFLOW_TASK_STARTED: "started",
        types.EVENT_TYPE_WORKFLOW_TASK_TIMED_OUT: NONE,
    },
    "started": {
        types.EVENT_TYPE_WORKFLOW_TASK_COMPLETED: NONE,
        types.EVENT_TYPE_WORKFLOW_TASK_FAILED: NONE,
        types.EVENT_TYPE_WORKFLOW_TASK_TIMED_OUT: NONE,
    },
}


def need_of(run: WorkflowRun) -> TaskNeed:
    """Return the greatest need that any component has for a workflow task."""
    need = TaskNeed.NONE
    for component in run.components_in_use():
        if component.task_need:
            need = max(need, component.task_need(run))
    return need


def schedule(
    run: WorkflowRun, *, speculative: bool = False, dispatch: bool = True, since_ns: int = 0
) -> None:
    """Schedule a task, unless paused. `since_ns` is when the heartbeats before it began, if any."""
    state, now_ns = run.state, run.step.now_ns
    if state.buffer_sequence and buffer.flush(run):
        state.task_failures = 0
    if run.is_paused:
        state.task_is_held = True
        return
    task, timeout_ns = run.task, state.task_timeout_ns
    if speculative:
        task.form = WorkflowTask.SPECULATIVE
    elif state.task_failures:
        task.form = WorkflowTask.TRANSIENT
        if (slow_attempt := state.task_failures + 1 - _ATTEMPTS_WITHOUT_BACKOFF) > 0:
            timeout_ns += int(_BACKOFF.seconds_after(slow_attempt)) * SECOND_NS
    elif need_of(run) >= TaskNeed.EVENTS:
        # The task is written as it starts, after those events. On replay, Core SDKs take a
        # Scheduled event that directly follows a Completed one for a heartbeat, and merge the two.
        task.form = WorkflowTask.TRANSIENT
    is_written = task.form == WorkflowTask.WRITTEN
    event = run.events.add() if is_written else HistoryEvent(event_id=run.events.next_id)
    task.first_scheduled_at_ns = since_ns
    run.apply(task_events.fill_scheduled(run, event, now_ns, state.sticky_queue, timeout_ns))
    if not dispatch:
        return
    if task.sticky_queue or speculative:
        wait_ns = state.sticky_timeout_ns if task.sticky_queue else _SPECULATIVE_START_TIMEOUT_NS
        task.deadline_ns = now_ns + wait_ns
    run.intents.append(dispatch_intent(run))


def _apply_scheduled(run: WorkflowRun, event: HistoryEvent) -> None:
    task, attributes = run.task, event.workflow_task_scheduled_event_attributes
    at_ns, queue = timestamp_ns(event.event_time), attributes.task_queue
    task.scheduled_event_id, task.scheduled_at_ns = event.event_id, at_ns
    task.first_scheduled_at_ns = task.first_scheduled_at_ns or at_ns
    task.timeout_ns = duration_ns(attributes.start_to_close_timeout)
    if queue.kind == queues.TASK_QUEUE_KIND_STICKY:
        task.sticky_queue = queue.name
    run.state.task_failures = attributes.attempt - 1


def dispatch_intent(run: WorkflowRun) -> WorkflowIntent:
    state, intent = run.state, WorkflowIntent()
    task, dispatch = run.task, intent.dispatch
    dispatch.task_type = queues.TASK_QUEUE_TYPE_WORKFLOW
    dispatch.task_queue = state.task_queue
    if state.sticky_queue and not task.returned:
        dispatch.sticky_queue = task.sticky_queue
    dispatch.scheduled_event_id = task.scheduled_event_id
    dispatch.scheduled_at_ns = task.dispatched_again_at_ns or task.scheduled_at_ns
    priority = state.priority
    dispatch.priority = priority.priority_key
    dispatch.fairness_key = priority.fairness_key
    dispatch.fairness_weight = priority.fairness_weight
    if state.is_versioned:
        run.components.versioning.direct(run, dispatch.directive)
    return intent


def start_for_poller(run: WorkflowRun, request: StartTaskRequest) -> None:
    """Start the task that Matching has given to a poller. A repeated request changes nothing."""
    state, task = run.state, run.task
    is_repeat = task.started_event_id and task.request_id == request.request_id
    is_waiting = task.returned or (run.has_task and not task.started_event_id)
    is_stale = task.dispatched_again_at_ns not in (0, request.task.scheduled_at_ns)
    is_wanted = is_waiting and task.scheduled_event_id == request.task.scheduled_event_id
    if not is_repeat and (is_stale or run.is_paused or not is_wanted):
        raise not_found("Workflow task not found.")
    is_versioned = state.is_versioned or request.HasField("version")
    if is_versioned and not run.components.versioning.admit_workflow_task(run, request):
        return
    if is_repeat:
        return
    if task.returned:
        task.returned, task.request_id = False, request.request_id
        task.deadline_ns = run.step.now_ns + task.timeout_ns
        return
    if request.sticky_queue != state.sticky_queue:
        clear_sticky(run)
        if task.form == WorkflowTask.SPECULATIVE:
            task.sticky_queue = ""
    # The size must not depend on whether the events before this start share its commit.
    extra_bytes = run.events.uncommitted_bytes()
    build_id = "" if request.HasField("version") else request.build_id
    start(run, request.request_id, request.identity, build_id, extra_bytes)


def take_back(run: WorkflowRun, request: StartTaskRequest) -> None:
    """Dispatch the task again, if this request has started it, because no worker has got it.

    An event cannot be unwritten, so the next poller takes the Started event over.
    """
    task = run.task
    if task.started_event_id and task.request_id == request.request_id:
        task.returned, task.request_id = True, ""
        clear_sticky(run)
        run.intents.append(dispatch_intent(run))


def start_may_load(run: WorkflowRun) -> bool:
    """Say whether the start of a task may need something that is not in memory."""
    for component in run.components_in_use():  # noqa: SIM110
        if component.before_task_start:
            return True
    return False


def start(
    run: WorkflowRun, request_id: str, identity: str, build_id: str = "", extra_bytes: int = 0
) -> None:
    """Start the task. Its event gives the committed history's size plus `extra_bytes`."""
    state, now_ns, in_use = run.state, run.step.now_ns, run.components_in_use()
    task = run.task
    # New events may change the outcome, so a retry that follows them is a first attempt again.
    is_due_to_be_written = task.form == WorkflowTask.TRANSIENT and (
        task.scheduled_event_id != run.events.next_id or not state.task_failures
    )
    is_written = is_due_to_be_written or task.form == WorkflowTask.WRITTEN
    for component in in_use if is_written else ():
        if component.before_task_start:
            component.before_task_start(run)
    if is_due_to_be_written:
        state.task_failures, task.form = 0, WorkflowTask.WRITTEN
        event = run.events.add()
        task_events.fill_scheduled(run, event, now_ns, task.sticky_queue, task.timeout_ns)
        run.apply(event)
    next_id = run.events.next_id
    event = run.events.add() if is_written else HistoryEvent(event_id=task.scheduled_event_id + 1)
    event.event_type = types.EVENT_TYPE_WORKFLOW_TASK_STARTED
    set_ns(event.event_time, now_ns)
    attributes = event.workflow_task_started_event_attributes
    attributes.scheduled_event_id = task.scheduled_event_id
    attributes.identity, attributes.request_id = identity, request_id
    if build_id:
        attributes.worker_version.build_id = build_id
    attributes.history_size_bytes = state.history_bytes + extra_bytes
    for component in in_use:
        if component.advise:
            component.advise(run, attributes)
    if next_id >= run.step.limits.suggest_continue_events:
        suggest_continuing(attributes, enums.SUGGEST_CONTINUE_AS_NEW_REASON_TOO_MANY_HISTORY_EVENTS)
    if attributes.history_size_bytes >= run.step.limits.suggest_continue_bytes:
        suggest_continuing(attributes, enums.SUGGEST_CONTINUE_AS_NEW_REASON_HISTORY_SIZE_TOO_LARGE)
    run.apply(event)


def suggest_continuing(
    started: WorkflowTaskStartedEventAttributes, reason: SuggestContinueAsNewReason.ValueType
) -> None:
    """Suggest that the workflow continue as new, with this reason ahead of any others."""
    started.suggest_continue_as_new = True
    started.suggest_continue_as_new_reasons.insert(0, reason)


def _apply_started(run: WorkflowRun, event: HistoryEvent) -> None:
    task, attributes = run.task, event.workflow_task_started_event_attributes
    task.started_event_id, task.started_at_ns = event.event_id, timestamp_ns(event.event_time)
    task.request_id, task.identity = attributes.request_id, attributes.identity
    if attributes.HasField("worker_version"):
        task.build_id = attributes.worker_version.build_id
    task.history_bytes = attributes.history_size_bytes
    task.target_version_changed = attributes.target_worker_deployment_version_changed
    if attributes.suggest_continue_as_new:
        task.continue_reasons[:] = attributes.suggest_continue_as_new_reasons
    task.deadline_ns = task.started_at_ns + task.timeout_ns


def _apply_completed(run: WorkflowRun, event: HistoryEvent) -> None:
    state, attributes = run.state, event.workflow_task_completed_event_attributes
    state.last_started_event_id = attributes.started_event_id
    state.task_failures, state.close_attempted = 0, False
    names_build = attributes.HasField("worker_version") or attributes.HasField("deployment_version")
    if names_build or attributes.binary_checksum or state.HasField("build"):
        builds.note_task(run, event)
    run.clear_task()
    if state.is_versioned or attributes.worker_deployment_name:
        run.components.versioning.apply_completed(run, event)


def require_held(run: WorkflowRun, token: WorkflowTaskToken) -> None:
    """Refuse a token that is not that of the started task."""
    task = run.task
    is_same_task = task.started_event_id and task.scheduled_event_id == token.scheduled_event_id
    if not is_same_task or task.started_at_ns != token.started_at_ns:
        raise not_found("Workflow task not found.")


def clear_sticky(run: WorkflowRun) -> None:
    run.state.sticky_queue, run.state.sticky_timeout_ns = "", 0


def fail(run: WorkflowRun, details: WorkflowTaskFailedEventAttributes) -> None:
    """Fail the started task. The caller schedules what follows."""
    event, task = _ending(run, types.EVENT_TYPE_WORKFLOW_TASK_FAILED), run.task
    attributes = event.workflow_task_failed_event_attributes
    attributes.CopyFrom(details)
    attributes.scheduled_event_id = task.scheduled_event_id
    attributes.started_event_id = task.started_event_id
    run.apply(event)


def force_close(run: WorkflowRun) -> None:
    """Fail the task that a worker has, if there is one, and flush the buffered events."""
    if run.has_started_task:
        cause = WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_FORCE_CLOSE_COMMAND
        fail(run, WorkflowTaskFailedEventAttributes(cause=cause, identity=SERVER_IDENTITY))
        buffer.flush(run)


def reach_deadline(run: WorkflowRun) -> None:
    if not run.task.returned:
        time_out(run)
        return
    # No worker is at fault. But a workflow reads the time from the Started event, so a task that
    # has waited this long gives way to a new one, as the same attempt.
    failures = run.state.task_failures
    cause = WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_FORCE_CLOSE_COMMAND
    fail(run, WorkflowTaskFailedEventAttributes(cause=cause, identity=SERVER_IDENTITY))
    run.state.task_failures = failures
    schedule(run)


def time_out(run: WorkflowRun) -> None:
    event, task = _ending(run, types.EVENT_TYPE_WORKFLOW_TASK_TIMED_OUT), run.task
    attributes = event.workflow_task_timed_out_event_attributes
    attributes.scheduled_event_id = task.scheduled_event_id
    attributes.started_event_id = task.started_event_id
    attributes.timeout_type = enums.TIMEOUT_TYPE_SCHEDULE_TO_START
    if task.started_event_id:
        attributes.timeout_type = enums.TIMEOUT_TYPE_START_TO_CLOSE
    run.apply(event)
    schedule(run)


def _ending(run: WorkflowRun, event_type: EventType.ValueType) -> HistoryEvent:
    """Return the event that ends the task. A transient task's has no ID, and is not recorded."""
    if run.task.form == WorkflowTask.SPECULATIVE:
        task_events.write(run)
    if run.task.form == WorkflowTask.TRANSIENT:
        return HistoryEvent(event_type=event_type)
    return run.add_event(event_type)


def _apply_failed_or_timed_out(run: WorkflowRun, event: HistoryEvent) -> None:
    state, failed = run.state, event.workflow_task_failed_event_attributes
    # A sticky worker's stale cache, or its absence, says nothing against the workflow's code.
    counts = run.has_started_task and not state.sticky_queue
    state.task_failures = state.task_failures + 1 if counts else 0
    state.close_attempted |= failed.cause == _UNHANDLED_COMMAND
    if is_reset(event):
        state.task_failures, state.close_attempted = 0, False
    clear_sticky(run)
    run.clear_task()


def is_reset(event: HistoryEvent) -> bool:
    """Say whether this is the task failure with which a reset begins its new run."""
    # The cause would not tell, since a worker may give any cause.
    return bool(event.workflow_task_failed_event_attributes.new_run_id)


COMPONENT = Component(
    collections=[BUFFERED_EVENTS],
    lifecycle=Lifecycle("workflow task", _MOVES),
    events={
        types.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED: _apply_scheduled,
        types.EVENT_TYPE_WORKFLOW_TASK_STARTED: _apply_started,
        types.EVENT_TYPE_WORKFLOW_TASK_COMPLETED: _apply_completed,
        types.EVENT_TYPE_WORKFLOW_TASK_FAILED: _apply_failed_or_timed_out,
        types.EVENT_TYPE_WORKFLOW_TASK_TIMED_OUT: _apply_failed_or_timed_out,
    },
    owed=lambda run: [dispatch_intent(run)] if run.has_task and not run.has_started_task else [],
)
