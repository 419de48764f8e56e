"""A run whose workflow tasks keep failing says so in a search attribute, for operators to list."""

from temporalio.api.enums.v1 import WorkflowTaskFailedCause

from tt_persist._api.search_attributes import encode_value
from tt_persist._kinds.workflow.components import properties
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist.namespaces import AttributeType

_ATTRIBUTE = "TemporalReportedProblems"
_REPORTED_AFTER_FAILURES = 5


def note_failed(run: WorkflowRun, cause: WorkflowTaskFailedCause.ValueType) -> None:
    known = cause in WorkflowTaskFailedCause.values()
    name = WorkflowTaskFailedCause.Name(cause) if known else str(cause)
    _note(run, "WorkflowTaskFailed", name.removeprefix("WORKFLOW_TASK_FAILED_CAUSE_"))


def note_timed_out(run: WorkflowRun) -> None:
    _note(run, "WorkflowTaskTimedOut", "START_TO_CLOSE")


def _note(run: WorkflowRun, category: str, cause_name: str) -> None:
    cause = cause_name.title().replace("_", "")
    run.state.task_problem[:] = [f"category={category}", f"cause={category}Cause{cause}"]


def count_failure(run: WorkflowRun) -> None:
    """The report names the last failure that is in the history."""
    run.state.failures_since_success += 1
    if run.state.failures_since_success >= _REPORTED_AFTER_FAILURES:
        _report(run, tuple(run.state.task_problem))


def clear(run: WorkflowRun) -> None:
    if run.state.failures_since_success >= _REPORTED_AFTER_FAILURES:
        _report(run, ())
    run.state.failures_since_success = 0
    run.state.ClearField("task_problem")


def _report(run: WorkflowRun, problem: tuple[str, ...]) -> None:
    properties.merge(run, {}, {_ATTRIBUTE: encode_value(problem, AttributeType.KEYWORD_LIST)})
