"""The search attribute by which operators can list the runs whose workflow tasks keep failing."""

from temporalio.api.enums.v1 import WorkflowTaskFailedCause
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.history.v1 import HistoryEvent

from tt_persist._kinds.workflow.components import properties
from tt_persist._kinds.workflow.machine import workflow_task
from tt_persist._kinds.workflow.machine.component import Component
from tt_persist._kinds.workflow.machine.run import WorkflowRun

_ATTRIBUTE = "TemporalReportedProblems"
_REPORTED_AFTER_FAILURES = 5


def _apply_failed(run: WorkflowRun, event: HistoryEvent) -> None:
    if workflow_task.is_reset(event):
        _clear(run, event)
    cause = event.workflow_task_failed_event_attributes.cause
    known = cause in WorkflowTaskFailedCause.values()
    name = WorkflowTaskFailedCause.Name(cause) if known else str(cause)
    _count(run, event, "WorkflowTaskFailed", name.removeprefix("WORKFLOW_TASK_FAILED_CAUSE_"))


def _apply_timed_out(run: WorkflowRun, event: HistoryEvent) -> None:
    if event.workflow_task_timed_out_event_attributes.started_event_id:
        _count(run, event, "WorkflowTaskTimedOut", "START_TO_CLOSE")


def _count(run: WorkflowRun, event: HistoryEvent, category: str, cause_name: str) -> None:
    state = run.state
    # The report names the last failure that is in the history, which a transient task's is not.
    if event.event_id:
        cause = cause_name.title().replace("_", "")
        state.task_problem[:] = [f"category={category}", f"cause={category}Cause{cause}"]
    # The workflow task has applied the event already, and does not count a sticky task's failure.
    if state.task_failures or workflow_task.is_reset(event):
        state.failures_since_success += 1
        if state.failures_since_success >= _REPORTED_AFTER_FAILURES:
            properties.set_keywords(run, _ATTRIBUTE, tuple(state.task_problem))


def _clear(run: WorkflowRun, event: HistoryEvent) -> None:
    state = run.state
    if state.task_problem:
        if state.failures_since_success >= _REPORTED_AFTER_FAILURES:
            properties.set_keywords(run, _ATTRIBUTE, ())
        state.failures_since_success = 0
        state.ClearField("task_problem")


COMPONENT = Component(
    events={
        types.EVENT_TYPE_WORKFLOW_TASK_FAILED: _apply_failed,
        types.EVENT_TYPE_WORKFLOW_TASK_TIMED_OUT: _apply_timed_out,
        types.EVENT_TYPE_WORKFLOW_TASK_COMPLETED: _clear,
    }
)
