"""The ways in which a run closes, and the reports that it then sends."""

from temporalio.api.command import v1 as commands
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.enums.v1 import task_queue_pb2 as queues
from temporalio.api.enums.v1 import workflow_pb2 as enums
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import TerminateWorkflowExecutionRequest

from tt_persist._api.checks import check_enum
from tt_persist._api.cron import check_cron
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.failures import cut_causes
from tt_persist._api.retry import check_retry_policy
from tt_persist._api.text import text_payloads
from tt_persist._api.times import timestamp_ns
from tt_persist._kinds.base.moves import NONE
from tt_persist._kinds.workflow.machine import chain, checks, start, waiters, workflow_task
from tt_persist._kinds.workflow.machine.commands import on_command
from tt_persist._kinds.workflow.machine.component import Component, Lifecycle
from tt_persist._kinds.workflow.machine.fields import copy_set
from tt_persist._kinds.workflow.machine.run import WorkflowRun

_CONTINUE = "ContinueAsNewWorkflowExecutionCommand"
_STATUSES = {
    types.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED: enums.WORKFLOW_EXECUTION_STATUS_COMPLETED,
    types.EVENT_TYPE_WORKFLOW_EXECUTION_FAILED: enums.WORKFLOW_EXECUTION_STATUS_FAILED,
    types.EVENT_TYPE_WORKFLOW_EXECUTION_CANCELED: enums.WORKFLOW_EXECUTION_STATUS_CANCELED,
    types.EVENT_TYPE_WORKFLOW_EXECUTION_TERMINATED: enums.WORKFLOW_EXECUTION_STATUS_TERMINATED,
    types.EVENT_TYPE_WORKFLOW_EXECUTION_TIMED_OUT: enums.WORKFLOW_EXECUTION_STATUS_TIMED_OUT,
    types.EVENT_TYPE_WORKFLOW_EXECUTION_CONTINUED_AS_NEW: (
        enums.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW
    ),
}
_MOVES = {
    NONE: {types.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED: "running"},
    "running": dict.fromkeys(_STATUSES, "closed"),
}


@on_command("COMPLETE_WORKFLOW_EXECUTION", read="result", closes_run=True)
def _complete(
    run: WorkflowRun, command: commands.CompleteWorkflowExecutionCommandAttributes
) -> HistoryEvent:
    checks.check_payload(run, command.result, "CompleteWorkflowExecutionCommandAttributes.Result")
    event = run.add_event(types.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED)
    attributes = event.workflow_execution_completed_event_attributes
    result = command.result if command.HasField("result") else None
    if result is not None:
        attributes.result.CopyFrom(result)
    attributes.new_execution_run_id = chain.restart_after_success(run, result)
    return _close(run, event)


@on_command("FAIL_WORKFLOW_EXECUTION", read="failure", closes_run=True)
def _fail(
    run: WorkflowRun, command: commands.FailWorkflowExecutionCommandAttributes
) -> HistoryEvent:
    if not command.HasField("failure"):
        raise InvalidArgument("Failure is not set on FailWorkflowExecutionCommand.")
    cut_causes(command.failure)
    checks.check_payload(run, command.failure, "FailWorkflowExecutionCommandAttributes.Failure")
    event = run.add_event(types.EVENT_TYPE_WORKFLOW_EXECUTION_FAILED)
    attributes = event.workflow_execution_failed_event_attributes
    attributes.failure.CopyFrom(command.failure)
    attributes.retry_state, attributes.new_execution_run_id = chain.restart_after_failure(
        run, command.failure
    )
    return _close(run, event)


@on_command("CANCEL_WORKFLOW_EXECUTION", read="details", closes_run=True)
def _cancel(
    run: WorkflowRun, command: commands.CancelWorkflowExecutionCommandAttributes
) -> HistoryEvent:
    checks.check_payload(run, command.details, "CancelWorkflowExecutionCommandAttributes.Details")
    event = run.add_event(types.EVENT_TYPE_WORKFLOW_EXECUTION_CANCELED)
    event.workflow_execution_canceled_event_attributes.SetInParent()
    copy_set(event.workflow_execution_canceled_event_attributes, command, "details")
    return _close(run, event)


@on_command(
    "CONTINUE_AS_NEW_WORKFLOW_EXECUTION",
    read="workflow_type task_queue input workflow_run_timeout workflow_task_timeout header memo "
    "backoff_start_interval retry_policy initiator failure last_completion_result cron_schedule "
    "search_attributes inherit_build_id initial_versioning_behavior",
    cause="BAD_CONTINUE_AS_NEW_ATTRIBUTES",
    closes_run=True,
)
def _continue_as_new(
    run: WorkflowRun, command: commands.ContinueAsNewWorkflowExecutionCommandAttributes
) -> HistoryEvent:
    backoff_ns = checks.check_duration(command.backoff_start_interval, "BackoffStartInterval")
    cut_causes(command.failure)
    template = _continuation(run, command)
    started = template.workflow_execution_started_event_attributes
    event = run.add_event(types.EVENT_TYPE_WORKFLOW_EXECUTION_CONTINUED_AS_NEW)
    attributes = event.workflow_execution_continued_as_new_event_attributes
    attributes.initiator = command.initiator
    attributes.inherit_build_id = command.inherit_build_id
    copy_set(attributes, command, "failure", "backoff_start_interval")
    copy_set(attributes, started, "workflow_type", "task_queue", "input", "last_completion_result")
    copy_set(attributes, started, "workflow_run_timeout", "workflow_task_timeout")
    copy_set(attributes, started, "header", "memo", "search_attributes")
    checks.drop_empty(attributes)
    attributes.new_execution_run_id = chain.follow(run, template, backoff_ns, command)
    return _close(run, event)


def _continuation(
    run: WorkflowRun, command: commands.ContinueAsNewWorkflowExecutionCommandAttributes
) -> HistoryEvent:
    """Check the command, and return the next run's Started event as far as it gives it."""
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
    run_ns, task_ns = run_ns or state.run_timeout_ns, task_ns or state.task_timeout_ns
    start.set_timeouts(started, state.execution_timeout_ns, run_ns, task_ns)
    check_retry_policy(command.retry_policy)
    check_cron(command.cron_schedule)
    check_enum(command, "initial_versioning_behavior")
    checks.check_payload(run, command.input, f"{_CONTINUE}Attributes. Input")
    checks.check_memo(run, command.memo, f"{_CONTINUE}Attributes. Memo")
    if command.HasField("search_attributes"):
        typed = checks.typed_search_attributes(run, command.search_attributes, run.step.namespace)
        started.search_attributes.CopyFrom(typed)
    copy_set(started, command, "input", "header", "memo", "retry_policy", "last_completion_result")
    if command.HasField("failure"):
        started.continued_failure.CopyFrom(command.failure)
    started.cron_schedule = command.cron_schedule
    started.initiator = command.initiator or enums.CONTINUE_AS_NEW_INITIATOR_WORKFLOW
    started.attempt = 1
    return template


def terminate_on_request(run: WorkflowRun, request: TerminateWorkflowExecutionRequest) -> None:
    run.require_open()
    run.require_chain(request.first_execution_run_id)
    terminate(run, request)


def terminate_by_server(run: WorkflowRun, reason: str, detail: str = "") -> None:
    details = text_payloads(detail) if detail else None
    request = TerminateWorkflowExecutionRequest(reason=reason, details=details)
    request.identity = workflow_task.SERVER_IDENTITY
    terminate(run, request)


def terminate(run: WorkflowRun, request: TerminateWorkflowExecutionRequest) -> None:
    workflow_task.force_close(run)
    event = run.add_event(types.EVENT_TYPE_WORKFLOW_EXECUTION_TERMINATED)
    event.links.extend(request.links)
    attributes = event.workflow_execution_terminated_event_attributes
    attributes.reason, attributes.identity = request.reason, request.identity
    copy_set(attributes, request, "details")
    _close(run, event)


def time_out(run: WorkflowRun) -> None:
    workflow_task.force_close(run)
    event = run.add_event(types.EVENT_TYPE_WORKFLOW_EXECUTION_TIMED_OUT)
    attributes = event.workflow_execution_timed_out_event_attributes
    attributes.retry_state = enums.RETRY_STATE_TIMEOUT
    if not 0 < run.state.execution_expires_at_ns <= run.step.now_ns:
        attributes.retry_state, attributes.new_execution_run_id = chain.restart_after_failure(
            run, chain.timeout_failure()
        )
    _close(run, event)


def delete(run: WorkflowRun) -> None:
    """Remove the run. Its tasks outlive it, and tell those who would otherwise wait for it."""
    if run.is_open:
        terminate_by_server(run, "Delete workflow execution")
    for component in run.components_in_use():
        if component.on_delete:
            component.on_delete(run)
    run.delete = True


def _apply_closed(run: WorkflowRun, event: HistoryEvent) -> None:
    state = run.state
    run.set_status(_STATUSES[event.event_type])
    state.closed_at_ns = timestamp_ns(event.event_time)
    run.clear_task()
    run.wake_at_ns = state.retained_until_ns = state.closed_at_ns + run.step.namespace.retention_ns
    run.visibility_changed = True
    if state.buffer_sequence:
        for sequence, _ in run.buffer.items():
            run.buffer.remove(sequence)


def _close(run: WorkflowRun, event: HistoryEvent) -> HistoryEvent:
    state = run.state
    run.apply(event)
    for component in run.components_in_use():
        if component.on_close:
            component.on_close(run)
    # A reset to a run of an earlier chain gives this one a successor, and yet ends its chain.
    ends_chain = run.successor is None or run.successor.first_run_id != run.first_run_id
    # After a reset, the new run stands in this one's place towards those who wait for it.
    if ends_chain and not state.reset_run_id:
        run.intents += waiters.reports(state, run.first_run_id, state.status, event)
    return event


COMPONENT = Component(
    lifecycle=Lifecycle("run", _MOVES),
    events=dict.fromkeys(_STATUSES, _apply_closed),
    commands=[_complete, _fail, _cancel, _continue_as_new],
)
