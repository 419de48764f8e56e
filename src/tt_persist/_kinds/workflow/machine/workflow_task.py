"""Workflow tasks: scheduled, started, failed, timed out. `completion` has the happy ending."""

from temporalio.api.enums.v1 import (
    SuggestContinueAsNewReason,
    TimeoutType,
    WorkflowTaskFailedCause,
)
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.enums.v1 import task_queue_pb2 as queues
from temporalio.api.history.v1 import WorkflowTaskFailedEventAttributes

from tt_persist._api.errors import not_found
from tt_persist._api.times import SECOND_NS
from tt_persist._api.tokens_pb2 import WorkflowTaskToken
from tt_persist._cluster.matching_pb2 import StartTaskRequest
from tt_persist._kinds.workflow.components import problems
from tt_persist._kinds.workflow.components.streams import delivery as feed_delivery
from tt_persist._kinds.workflow.machine import buffer, task_events
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowIntent, WorkflowTask

SERVER_IDENTITY = "history-service"
FAILING_AFTER_FAILURES = 2
"""From then on, queries and updates are refused instead of waiting."""

_SPECULATIVE_START_TIMEOUT_NS = 5 * SECOND_NS
_PROMPT_ATTEMPTS = 3
_FIRST_BACKOFF_NS = 5 * SECOND_NS
_LONGEST_BACKOFF_NS = 600 * SECOND_NS
_UPDATES_SHARE_TO_SUGGEST = 0.9


def ensure(run: WorkflowRun) -> None:
    if run.is_open and not run.has_task:
        schedule(run)


def schedule(
    run: WorkflowRun, *, speculative: bool = False, dispatch: bool = True, since_ns: int = 0
) -> None:
    state, now_ns = run.state, run.step.now_ns
    if buffer.flush(run):
        state.task_failures = 0
    task = state.task
    task.scheduled_event_id = run.events.next_id
    task.scheduled_at_ns = now_ns
    task.first_scheduled_at_ns = since_ns or now_ns
    task.sticky_queue = state.sticky_queue
    task.timeout_ns = state.task_timeout_ns
    if speculative:
        task.form = WorkflowTask.SPECULATIVE
    elif state.task_failures:
        task.form = WorkflowTask.TRANSIENT
        task.timeout_ns += _backoff_ns(state.task_failures + 1)
    elif state.has_undelivered:
        # Written at its start, after the deliveries. On replay, Core SDKs take a Scheduled event
        # that directly follows a Completed one for a heartbeat, and merge the two tasks.
        task.form = WorkflowTask.TRANSIENT
    else:
        task_events.fill_scheduled(run, run.events.add())
    if not dispatch:
        return
    if task.sticky_queue or speculative:
        wait_ns = state.sticky_timeout_ns if task.sticky_queue else _SPECULATIVE_START_TIMEOUT_NS
        task.deadline_ns = now_ns + wait_ns
        run.wake_by(task.deadline_ns)
    run.intents.append(dispatch_intent(run))


def dispatch_intent(run: WorkflowRun) -> WorkflowIntent:
    state = run.state
    task = state.task
    intent = WorkflowIntent()
    dispatch = intent.dispatch
    dispatch.task_type = queues.TASK_QUEUE_TYPE_WORKFLOW
    dispatch.task_queue = state.task_queue
    dispatch.sticky_queue = task.sticky_queue
    dispatch.scheduled_event_id = task.scheduled_event_id
    dispatch.scheduled_at_ns = task.scheduled_at_ns
    dispatch.priority = state.priority.priority_key
    return intent


def _backoff_ns(attempt: int) -> int:
    if attempt <= _PROMPT_ATTEMPTS:
        return 0
    return min(_FIRST_BACKOFF_NS << min(attempt - _PROMPT_ATTEMPTS - 1, 16), _LONGEST_BACKOFF_NS)


def start_for_poller(run: WorkflowRun, request: StartTaskRequest) -> None:
    state = run.state
    task = state.task
    if task.started_event_id and task.request_id == request.request_id:
        return
    if (
        not run.has_task
        or task.started_event_id
        or task.scheduled_event_id != request.task.scheduled_event_id
    ):
        raise not_found("Workflow task not found.")
    if request.sticky_queue != state.sticky_queue:
        clear_sticky(run)
        if task.form == WorkflowTask.SPECULATIVE:
            task.sticky_queue = ""
    start(run, request.request_id, request.identity, request.build_id)


def start(run: WorkflowRun, request_id: str, identity: str, build_id: str = "") -> None:
    state, now_ns, limits = run.state, run.step.now_ns, run.step.limits
    task = state.task
    # New events may change the outcome, so a retry that follows them is a first attempt again.
    is_due_to_be_written = task.form == WorkflowTask.TRANSIENT and (
        task.scheduled_event_id != run.events.next_id or not state.task_failures
    )
    if (
        state.has_undelivered
        and (is_due_to_be_written or task.form == WorkflowTask.WRITTEN)
        and not run.unconfirmed
    ):
        feed_delivery.deliver(run)
    if is_due_to_be_written:
        state.task_failures = 0
        task.scheduled_event_id = run.events.next_id
        task.scheduled_at_ns = now_ns
        task_events.write(run)
    written = task.form == WorkflowTask.WRITTEN
    task.started_event_id = run.events.next_id if written else task.scheduled_event_id + 1
    task.started_at_ns = now_ns
    task.request_id, task.identity, task.build_id = request_id, identity, build_id
    task.history_bytes = state.history_bytes + state.consumed_bytes
    reasons = SuggestContinueAsNewReason
    if task.history_bytes >= limits.suggest_continue_bytes:
        task.continue_reasons.append(reasons.SUGGEST_CONTINUE_AS_NEW_REASON_HISTORY_SIZE_TOO_LARGE)
    if run.events.next_id >= limits.suggest_continue_events:
        task.continue_reasons.append(reasons.SUGGEST_CONTINUE_AS_NEW_REASON_TOO_MANY_HISTORY_EVENTS)
    updates = len(run.updates)
    if run.waiting_updates:
        updates += len(run.waiting_updates.keys() - run.settled_updates)
    if updates and updates >= limits.updates_per_run * _UPDATES_SHARE_TO_SUGGEST:
        task.continue_reasons.append(reasons.SUGGEST_CONTINUE_AS_NEW_REASON_TOO_MANY_UPDATES)
    task.deadline_ns = now_ns + task.timeout_ns
    run.wake_by(task.deadline_ns)
    if written:
        task_events.fill_started(run, run.events.add())


def require_held(run: WorkflowRun, token: WorkflowTaskToken) -> None:
    task = run.state.task
    if (
        not task.started_event_id
        or task.scheduled_event_id != token.scheduled_event_id
        or task.started_at_ns != token.started_at_ns
    ):
        raise not_found("Workflow task not found.")


def clear_sticky(run: WorkflowRun) -> None:
    run.state.sticky_queue = ""
    run.state.sticky_timeout_ns = 0


def fail(
    run: WorkflowRun, cause: WorkflowTaskFailedCause.ValueType, identity: str
) -> WorkflowTaskFailedEventAttributes:
    """End the started task. The caller may add to the event, and schedules what follows."""
    task = run.state.task
    if task.form == WorkflowTask.SPECULATIVE:
        task_events.write(run)
    attributes = WorkflowTaskFailedEventAttributes()
    if task.form == WorkflowTask.WRITTEN:
        event = run.add_event(types.EVENT_TYPE_WORKFLOW_TASK_FAILED)
        attributes = event.workflow_task_failed_event_attributes
        attributes.scheduled_event_id = task.scheduled_event_id
        attributes.started_event_id = task.started_event_id
        attributes.cause, attributes.identity = cause, identity
        problems.note_failed(run, cause)
    if cause == WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_UNHANDLED_COMMAND:
        run.state.close_attempted = True
    _abandon(run)
    return attributes


def force_close(run: WorkflowRun) -> None:
    """Take back the task that a worker holds, if one does, and write what waited for it."""
    if run.has_started_task:
        cause = WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_FORCE_CLOSE_COMMAND
        fail(run, cause, SERVER_IDENTITY)
        buffer.flush(run)


def time_out(run: WorkflowRun) -> None:
    task = run.state.task
    if task.form == WorkflowTask.SPECULATIVE:
        task_events.write(run)
    if task.form == WorkflowTask.WRITTEN:
        event = run.add_event(types.EVENT_TYPE_WORKFLOW_TASK_TIMED_OUT)
        attributes = event.workflow_task_timed_out_event_attributes
        attributes.scheduled_event_id = task.scheduled_event_id
        attributes.started_event_id = task.started_event_id
        attributes.timeout_type = (
            TimeoutType.TIMEOUT_TYPE_START_TO_CLOSE
            if task.started_event_id
            else TimeoutType.TIMEOUT_TYPE_SCHEDULE_TO_START
        )
        if task.started_event_id:
            problems.note_timed_out(run)
    _abandon(run)
    schedule(run)


def _abandon(run: WorkflowRun) -> None:
    state = run.state
    # A sticky worker's stale cache, or its absence, says nothing against the workflow's code.
    counts = run.has_started_task and not state.sticky_queue
    state.task_failures = state.task_failures + 1 if counts else 0
    if counts:
        problems.count_failure(run)
    clear_sticky(run)
    state.ClearField("task")
