"""The next run of a chain: a retry, a cron run, or a continue-as-new."""

from temporalio.api.command.v1 import ContinueAsNewWorkflowExecutionCommandAttributes
from temporalio.api.common.v1 import Payloads
from temporalio.api.enums.v1 import ContinueAsNewInitiator, RetryState, TimeoutType
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.failure.v1 import Failure
from temporalio.api.history.v1 import HistoryEvent

from tt_persist._api.nexus import serialization_context
from tt_persist._api.retry import plan_retry
from tt_persist._api.times import MILLISECOND_NS, set_ns
from tt_persist._kinds.workflow.machine import builds, repeats, start, waiters
from tt_persist._kinds.workflow.machine.fields import copy_set
from tt_persist._kinds.workflow.machine.run import WorkflowRun


def new_successor(run: WorkflowRun, run_id: str = "") -> WorkflowRun:
    run.successor = WorkflowRun(run.key, run_id or run.step.new_id())
    run.successor.step = run.step
    return run.successor


def follow(
    run: WorkflowRun,
    template: HistoryEvent,
    backoff_ns: int,
    command: ContinueAsNewWorkflowExecutionCommandAttributes | None = None,
) -> str:
    """Start the next run with a Started event like `template`, and return its ID."""
    state, now_ns = run.state, run.step.now_ns
    successor = new_successor(run)
    event = successor.add_event(types.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED)
    event.MergeFrom(template)
    attributes = event.workflow_execution_started_event_attributes
    attributes.continued_execution_run_id = run.run_id
    attributes.first_execution_run_id = run.first_run_id
    if state.execution_expires_at_ns:
        set_ns(attributes.workflow_execution_expiration_time, state.execution_expires_at_ns)
    lived_ns = max(now_ns - state.started_at_ns - state.backoff_ns, 0)
    backoff_ns = max(backoff_ns, run.step.limits.shortest_run_ms * MILLISECOND_NS - lived_ns)
    set_ns(attributes.first_workflow_task_backoff, backoff_ns)
    if command is not None:
        copy_set(attributes, state, "priority")
        if state.nexus_context:
            serialization_context.write(attributes, state.nexus_context)
    if state.is_versioned:
        run.components.versioning.bequeath(run, attributes, command)
    builds.hand_on(run, attributes)
    waiters.inherit(successor.state, state)
    start.open_run(successor, event, run.step.new_id())
    start.schedule_first_task(successor)
    repeats.hand_over(run, successor)
    for component in run.components.all:
        if component.on_successor:
            component.on_successor(run, successor, attributes.initiator, command is not None)
    return successor.run_id


def timeout_failure() -> Failure:
    failure = Failure(message="workflow timeout", source="Server")
    failure.timeout_failure_info.timeout_type = TimeoutType.TIMEOUT_TYPE_START_TO_CLOSE
    return failure


def restart_after_failure(run: WorkflowRun, failure: Failure) -> tuple[RetryState.ValueType, str]:
    """Retry, or else follow the cron schedule. Return the retry state and any new run's ID."""
    state = run.state
    retry_state = RetryState.RETRY_STATE_RETRY_POLICY_NOT_SET
    if not state.may_restart:
        return retry_state, ""
    template = _restart_template(run)
    attributes = template.workflow_execution_started_event_attributes
    attributes.continued_failure.CopyFrom(failure)
    if attributes.HasField("retry_policy"):
        expires_at_ns = state.execution_expires_at_ns
        time_left_ns = expires_at_ns - run.step.now_ns if expires_at_ns else None
        retry_state, wait_ns = plan_retry(
            attributes.retry_policy, attributes.attempt, failure, time_left_ns, cap_next_delay=True
        )
        if retry_state == RetryState.RETRY_STATE_IN_PROGRESS:
            attributes.attempt += 1
            attributes.initiator = ContinueAsNewInitiator.CONTINUE_AS_NEW_INITIATOR_RETRY
            return retry_state, follow(run, template, wait_ns)
    return retry_state, _follow_cron(run, template)


def restart_after_success(run: WorkflowRun, result: Payloads | None) -> str:
    """Follow the cron schedule, if there is one, and return the new run's ID."""
    if not run.state.may_restart:
        return ""
    template = _restart_template(run)
    attributes = template.workflow_execution_started_event_attributes
    attributes.ClearField("continued_failure")
    attributes.ClearField("last_completion_result")
    if result is not None:
        attributes.last_completion_result.CopyFrom(result)
    return _follow_cron(run, template)


def _restart_template(run: WorkflowRun) -> HistoryEvent:
    first = run.events.get(1)
    template = HistoryEvent(links=first.links)
    attributes = template.workflow_execution_started_event_attributes
    attributes.CopyFrom(first.workflow_execution_started_event_attributes)
    attributes.identity, attributes.eager_execution_accepted = "", False
    attributes.ClearField("completion_callbacks")
    return template


def _follow_cron(run: WorkflowRun, template: HistoryEvent) -> str:
    attributes = template.workflow_execution_started_event_attributes
    if not attributes.cron_schedule:
        return ""
    since_ns = run.state.started_at_ns + run.state.backoff_ns
    backoff_ns = start.cron_backoff_ns(attributes.cron_schedule, since_ns, run.step.now_ns)
    if backoff_ns is None:
        return ""
    attributes.attempt = 1
    attributes.initiator = ContinueAsNewInitiator.CONTINUE_AS_NEW_INITIATOR_CRON_SCHEDULE
    return follow(run, template, backoff_ns)
