"""The workflows that a schedule starts: the request for each, and what becomes of it."""

from temporalio.api.enums.v1 import workflow_pb2 as enums
from temporalio.api.workflow.v1 import NewWorkflowExecutionInfo
from temporalio.api.workflowservice.v1 import StartWorkflowExecutionRequest

from tt_persist._api.search_attributes import encode_value
from tt_persist._api.text import cut
from tt_persist._api.times import SECOND_NS, set_ns
from tt_persist._kinds.schedule.machine.advance import advance
from tt_persist._kinds.schedule.machine.run import ScheduleRun
from tt_persist._kinds.schedule.schedule_pb2 import LaunchedAction
from tt_persist._kinds.workflow.calls_pb2 import ScheduledChainClosed, StartOnBehalfRequest
from tt_persist._kinds.workflow.components.versioning import overrides
from tt_persist._kinds.workflow.machine.fields import copy_set
from tt_persist.namespaces import AttributeType

RECENT_ACTIONS = 10
MAX_NOTES_BYTES = 1000
START_FIELDS = (
    *("workflow_type", "task_queue", "input", "header", "memo", "search_attributes"),
    *("workflow_execution_timeout", "workflow_run_timeout", "workflow_task_timeout"),
    *("retry_policy", "user_metadata", "priority", "versioning_override"),
)
"""The fields of a schedule's action that go unchanged into each start."""


def plain_start(workflow: NewWorkflowExecutionInfo) -> StartWorkflowExecutionRequest:
    request = StartWorkflowExecutionRequest()
    copy_set(request, workflow, *START_FIELDS)
    return request


def start_request(run: ScheduleRun, first_run_id: str) -> StartOnBehalfRequest | None:
    """Build the request that starts this action's workflow, or None if that is already done."""
    launched = run.launched(first_run_id)
    if launched is None or launched.started:
        return None
    call = StartOnBehalfRequest(
        request=plain_start(run.definition.action.start_workflow),
        run_id=first_run_id,
        schedule_id=run.key.workflow_id,
    )
    request, action = call.request, launched.action
    overrides.modernise(request)
    request.namespace, request.identity = run.step.namespace.name, run.identity
    request.workflow_id, request.request_id = launched.execution.workflow_id, first_run_id
    request.workflow_id_conflict_policy = enums.WORKFLOW_ID_CONFLICT_POLICY_FAIL
    request.workflow_id_reuse_policy = (
        enums.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE
        if action.manual or run.state.policies.keep_original_workflow_id
        else enums.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE
    )
    fields = request.search_attributes.indexed_fields
    whole_ns = action.nominal_ns - action.nominal_ns % SECOND_NS
    fields["TemporalScheduledStartTime"].CopyFrom(encode_value(whole_ns, AttributeType.DATETIME))
    fields["TemporalScheduledById"].CopyFrom(encode_value(call.schedule_id, AttributeType.KEYWORD))
    if launched.exclusive:
        copy_set(call, run.outcome, "last_completion_result", "continued_failure")
    return call


def record_started(run: ScheduleRun, first_run_id: str) -> None:
    launched = run.launched(first_run_id)
    if launched is not None and not launched.started:
        _count_start(run, launched)
        if not launched.exclusive:
            run.state.launched.remove(launched)
        advance(run)


def record_refused(run: ScheduleRun, first_run_id: str, id_in_use: bool) -> None:
    launched = run.launched(first_run_id)
    if launched is not None and not launched.started:
        run.state.launched.remove(launched)
        if id_in_use:
            run.state.info.overlap_skipped += 1
        else:
            run.state.info.buffer_dropped += 1
        advance(run)


def record_closed(run: ScheduleRun, closed: ScheduledChainClosed) -> None:
    """Record that a workflow has closed. The report may overtake its start, and may repeat."""
    state, launched = run.state, run.launched(closed.first_run_id)
    if launched is not None and not launched.started:
        _count_start(run, launched)
    for recent in state.info.recent_actions:
        if recent.start_workflow_result.run_id == closed.first_run_id:
            recent.start_workflow_status = closed.status
            run.visibility_changed = True
    if launched is not None:
        if launched.exclusive:
            _keep_outcome(run, closed)
            _pause_on_failure(run, closed, launched.execution.workflow_id)
        state.launched.remove(launched)
        state.active_at_ns = run.step.now_ns
        advance(run)


def _count_start(run: ScheduleRun, launched: LaunchedAction) -> None:
    info = run.state.info
    launched.started = True
    run.state.active_at_ns = run.step.now_ns
    info.action_count += 1
    recent = info.recent_actions.add(
        start_workflow_result=launched.execution,
        start_workflow_status=enums.WORKFLOW_EXECUTION_STATUS_RUNNING,
    )
    set_ns(recent.schedule_time, launched.action.due_ns)
    set_ns(recent.actual_time, run.step.now_ns)
    del info.recent_actions[:-RECENT_ACTIONS]


def _keep_outcome(run: ScheduleRun, closed: ScheduledChainClosed) -> None:
    outcome = run.outcome
    if closed.HasField("result"):
        outcome.last_completion_result.CopyFrom(closed.result)
    if closed.HasField("failure"):
        outcome.continued_failure.CopyFrom(closed.failure)
    elif closed.status == enums.WORKFLOW_EXECUTION_STATUS_COMPLETED:
        outcome.ClearField("continued_failure")
    run.outcome = outcome


def _pause_on_failure(run: ScheduleRun, closed: ScheduledChainClosed, workflow_id: str) -> None:
    state = run.state
    if not state.policies.pause_on_failure or state.switches.paused:
        return
    if closed.status == enums.WORKFLOW_EXECUTION_STATUS_FAILED:
        notes = f"paused due to workflow failure: {workflow_id}: {closed.failure.message}"
    elif closed.status == enums.WORKFLOW_EXECUTION_STATUS_TIMED_OUT:
        notes = f"paused due to workflow timeout: {workflow_id}"
    else:
        return
    # Cut to fit, so that a client can send the schedule back in an update.
    state.switches.notes = cut(notes, MAX_NOTES_BYTES)
    state.switches.paused = True
    state.revision += 1
