"""Queries, which change nothing and see every event that was acknowledged before them."""

from collections.abc import Mapping

from temporalio.api.enums.v1 import QueryRejectCondition, WorkflowExecutionStatus
from temporalio.api.query.v1 import WorkflowQuery, WorkflowQueryResult

from tt_persist._api.errors import busy_workflow, workflow_not_ready
from tt_persist._kinds.workflow.machine import start, workflow_task
from tt_persist._kinds.workflow.machine.run import WaitingQuery, WorkflowRun


def is_rejected(run: WorkflowRun, condition: QueryRejectCondition.ValueType) -> bool:
    if run.is_open:
        return run.is_paused
    if condition == QueryRejectCondition.QUERY_REJECT_CONDITION_NOT_COMPLETED_CLEANLY:
        return run.state.status != WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_COMPLETED
    return condition == QueryRejectCondition.QUERY_REJECT_CONDITION_NOT_OPEN


def require_ready(run: WorkflowRun, deadline_ns: int) -> None:
    """Refuse a query that no worker could answer by the deadline."""
    if not run.is_open and not run.state.last_started_event_id:
        raise workflow_not_ready("Workflow execution closed before WorkflowTaskStarted event")
    if run.is_open and start.first_task_at_ns(run) > deadline_ns:
        raise workflow_not_ready("Workflow task is not scheduled yet.")
    if run.is_open and run.state.task_failures >= workflow_task.FAILING_AFTER_FAILURES:
        raise workflow_not_ready("Unable to query workflow due to Workflow Task in failed state.")


def _can_go_direct(run: WorkflowRun) -> bool:
    """Say whether the workflow has seen all its events, so that any worker's answer is current."""
    return not run.is_open or (not run.has_task and run.state.last_started_event_id != 0)


def must_wait(run: WorkflowRun) -> bool:
    """Say whether a query has to wait for a workflow task. A pause rejects those that wait."""
    return not run.is_paused and not _can_go_direct(run)


def hold(run: WorkflowRun, query_id: str, query: WorkflowQuery) -> WaitingQuery:
    """Keep the query for the next workflow task that starts. The caller removes it."""
    if len(run.waiting_queries) >= run.step.limits.buffered_queries:
        raise busy_workflow(
            "consistent query buffer is full, this may be caused by too many queries and "
            "workflow not able to process query fast enough"
        )
    waiting = run.waiting_queries[query_id] = WaitingQuery(query)
    return waiting


def take_results(run: WorkflowRun, results: Mapping[str, WorkflowQueryResult]) -> None:
    """Give waiting queries their results, once the transition has been committed."""

    def effect() -> None:
        for query_id, result in results.items():
            if waiting := run.waiting_queries.pop(query_id, None):
                waiting.result = result

    run.on_commit.append(effect)
