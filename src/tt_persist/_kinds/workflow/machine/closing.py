"""The ways a run closes, and whom it then tells."""

from temporalio.api.command import v1 as commands
from temporalio.api.enums.v1 import (
    ContinueAsNewInitiator,
    ParentClosePolicy,
    RetryState,
    WorkflowExecutionStatus,
)
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.enums.v1 import task_queue_pb2 as queues
from temporalio.api.enums.v1 import workflow_pb2 as statuses
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import TerminateWorkflowExecutionRequest

from tt_persist._api.cron import check_cron
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.failures import cut_causes
from tt_persist._api.retry import check_retry_policy
from tt_persist._kinds.workflow.components import properties
from tt_persist._kinds.workflow.components import updates as update
from tt_persist._kinds.workflow.components.streams import state as feed_state
from tt_persist._kinds.workflow.machine import callbacks, chain, checks, start, workflow_task
from tt_persist._kinds.workflow.machine.fields import copy_set, text_payloads
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowIntent

_CONTINUE = "ContinueAsNewWorkflowExecutionCommand"


def complete(
    run: WorkflowRun,
    command: commands.CompleteWorkflowExecutionCommandAttributes,
    completed_event_id: int,
) -> HistoryEvent:
    checks.check_payload(run, command.result, "CompleteWorkflowExecutionCommandAttributes.Result")
    event = run.add_event(types.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED)
    attributes = event.workflow_execution_completed_event_attributes
    attributes.workflow_task_completed_event_id = completed_event_id
    result = command.result if command.HasField("result") else None
    if result is not None:
        attributes.result.CopyFrom(result)
    attributes.new_execution_run_id = chain.restart_after_success(run, result)
    return _close(run, event, statuses.WORKFLOW_EXECUTION_STATUS_COMPLETED)


def fail(
    run: WorkflowRun,
    command: commands.FailWorkflowExecutionCommandAttributes,
    completed_event_id: int,
) -> HistoryEvent:
    if not command.HasField("failure"):
        raise InvalidArgument("Failure is not set on FailWorkflowExecutionCommand.")
    cut_causes(command.failure)
    checks.check_payload(run, command.failure, "FailWorkflowExecutionCommandAttributes.Failure")
    event = run.add_event(types.EVENT_TYPE_WORKFLOW_EXECUTION_FAILED)
    attributes = event.workflow_execution_failed_event_attributes
    attributes.workflow_task_completed_event_id = completed_event_id
    attributes.failure.CopyFrom(command.failure)
    attributes.retry_state, attributes.new_execution_run_id = chain.restart_after_failure(
        run, command.failure
    )
    return _close(run, event, statuses.WORKFLOW_EXECUTION_STATUS_FAILED)


def cancel(
    run: WorkflowRun,
    command: commands.CancelWorkflowExecutionCommandAttributes,
    completed_event_id: int,
) -> HistoryEvent:
    checks.check_payload(run, command.details, "CancelWorkflowExecutionCommandAttributes.Details")
    event = run.add_event(types.EVENT_TYPE_WORKFLOW_EXECUTION_CANCELED)
    attributes = event.workflow_execution_canceled_event_attributes
    attributes.workflow_task_completed_event_id = completed_event_id
    copy_set(attributes, command, "details")
    return _close(run, event, statuses.WORKFLOW_EXECUTION_STATUS_CANCELED)


def continue_as_new(
    run: WorkflowRun,
    command: commands.ContinueAsNewWorkflowExecutionCommandAttributes,
    completed_event_id: int,
) -> HistoryEvent:
    backoff_ns = checks.check_duration(command.backoff_start_interval, "BackoffStartInterval")
    cut_causes(command.failure)
    template = _continuation(run, command)
    started = template.workflow_execution_started_event_attributes
    event = run.add_event(types.EVENT_TYPE_WORKFLOW_EXECUTION_CONTINUED_AS_NEW)
    attributes = event.workflow_execution_continued_as_new_event_attributes
    attributes.workflow_task_completed_event_id = completed_event_id
    attributes.initiator = command.initiator
    attributes.inherit_build_id = command.inherit_build_id
    copy_set(attributes, command, "failure", "backoff_start_interval")
    copy_set(
        attributes,
        started,
        *("workflow_type", "task_queue", "input", "workflow_run_timeout", "workflow_task_timeout"),
        *("last_completion_result", "header", "memo", "search_attributes"),
    )
    properties.drop_empty(attributes)
    attributes.new_execution_run_id = chain.follow(run, template, backoff_ns)
    if run.successor is not None:
        feed_state.hand_over(run, run.successor)
    return _close(run, event, statuses.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW)


def _continuation(
    run: WorkflowRun, command: commands.ContinueAsNewWorkflowExecutionCommandAttributes
) -> HistoryEvent:
    state = run.state
    template = HistoryEvent()
    started = template.workflow_execution_started_event_attributes
    started.workflow_type.name = command.workflow_type.name or state.workflow_type
    checks.check_name(run, started.workflow_type.name, "WorkflowType", _CONTINUE)
    started.task_queue.name = checks.check_task_queue(run, command.task_queue.name, _CONTINUE)
    started.task_queue.kind = queues.TASK_QUEUE_KIND_NORMAL
    run_ns = checks.check_duration(command.workflow_run_timeout, "WorkflowRunTimeout")
    task_ns = checks.check_duration(command.workflow_task_timeout, "WorkflowTaskTimeout")
    started.workflow_run_timeout.SetInParent()
    start.set_timeouts(
        started,
        state.execution_timeout_ns,
        run_ns or state.run_timeout_ns,
        task_ns or state.task_timeout_ns,
    )
    if command.initial_versioning_behavior:
        raise checks.BadCommand("FEATURE_DISABLED", "tt-persist does not support worker versioning")
    check_retry_policy(command.retry_policy)
    check_cron(command.cron_schedule)
    checks.check_payload(run, command.input, f"{_CONTINUE}Attributes. Input")
    checks.check_memo(run, command.memo, f"{_CONTINUE}Attributes. Memo")
    if command.HasField("search_attributes"):
        started.search_attributes.CopyFrom(
            properties.checked_attributes(run, command.search_attributes, run.step.namespace)
        )
    copy_set(started, command, "input", "header", "memo", "retry_policy", "last_completion_result")
    if command.HasField("failure"):
        started.continued_failure.CopyFrom(command.failure)
    started.cron_schedule = command.cron_schedule
    started.initiator = (
        command.initiator or ContinueAsNewInitiator.CONTINUE_AS_NEW_INITIATOR_WORKFLOW
    )
    started.attempt = 1
    return template


def terminate_on_request(run: WorkflowRun, request: TerminateWorkflowExecutionRequest) -> None:
    run.require_open()
    run.require_chain(request.first_execution_run_id)
    terminate(run, request)


def terminate_by_server(run: WorkflowRun, reason: str, detail: str = "") -> None:
    identity = workflow_task.SERVER_IDENTITY
    details = text_payloads(detail) if detail else None
    terminate(
        run, TerminateWorkflowExecutionRequest(reason=reason, identity=identity, details=details)
    )


def terminate(run: WorkflowRun, request: TerminateWorkflowExecutionRequest) -> None:
    workflow_task.force_close(run)
    event = run.add_event(types.EVENT_TYPE_WORKFLOW_EXECUTION_TERMINATED)
    event.links.extend(request.links)
    attributes = event.workflow_execution_terminated_event_attributes
    attributes.reason, attributes.identity = request.reason, request.identity
    copy_set(attributes, request, "details")
    _close(run, event, statuses.WORKFLOW_EXECUTION_STATUS_TERMINATED)


def time_out(run: WorkflowRun) -> None:
    workflow_task.force_close(run)
    event = run.add_event(types.EVENT_TYPE_WORKFLOW_EXECUTION_TIMED_OUT)
    attributes = event.workflow_execution_timed_out_event_attributes
    attributes.retry_state = RetryState.RETRY_STATE_TIMEOUT
    if not 0 < run.state.execution_expires_at_ns <= run.step.now_ns:
        attributes.retry_state, attributes.new_execution_run_id = chain.restart_after_failure(
            run, chain.timeout_failure()
        )
    _close(run, event, statuses.WORKFLOW_EXECUTION_STATUS_TIMED_OUT)


def delete(run: WorkflowRun) -> None:
    """Remove the run. Its tasks outlive it, and tell those who would otherwise wait for it."""
    if run.is_open:
        terminate_by_server(run, "Delete workflow execution")
    for _, child in run.children.items():
        if not child.started:
            # It may exist, and be waiting for this run to record its start. The run's close has
            # seen to its policy, so this task only lets it begin.
            release = WorkflowIntent(close_child=child)
            release.close_child.close_policy = ParentClosePolicy.PARENT_CLOSE_POLICY_ABANDON
            run.intents.append(release)
    run.delete = True


def _close(
    run: WorkflowRun, event: HistoryEvent, status: WorkflowExecutionStatus.ValueType
) -> HistoryEvent:
    state, step = run.state, run.step
    state.status = status
    state.closed_at_ns = step.now_ns
    state.ClearField("task")
    run.wake_at_ns = state.retained_until_ns = step.now_ns + step.namespace.retention_ns
    run.visibility_changed = True
    if run.buffer:
        for sequence, _ in run.buffer.items():
            run.buffer.remove(sequence)
    if run.waiting_updates:
        update.abort_at_close(run)
    if state.uses_feeds:
        feed_state.leave_all(run)
    # After a reset, the new run stands in this one's place towards its waiters and children.
    if not state.reset_run_id:
        _tell_others(run, event)
    return event


def _tell_others(run: WorkflowRun, event: HistoryEvent) -> None:
    # A reset to a run of an earlier chain gives this one a successor, and yet ends its chain.
    if run.successor is None or run.successor.first_run_id != run.first_run_id:
        run.intents += callbacks.reports(run.state, run.first_run_id, run.state.status, event)
    if children := run.children:
        for _, child in children.numbered():
            if child.close_policy != ParentClosePolicy.PARENT_CLOSE_POLICY_ABANDON:
                run.intents.append(WorkflowIntent(close_child=child))
