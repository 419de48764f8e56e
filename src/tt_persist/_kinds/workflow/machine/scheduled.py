"""A workflow that a schedule started tells the schedule when its chain of runs has closed."""

from temporalio.api.enums.v1 import WorkflowExecutionStatus
from temporalio.api.history.v1 import HistoryEvent

from tt_persist._kinds.workflow.calls_pb2 import ScheduledChainClosed
from tt_persist._kinds.workflow.machine.fields import copy_set


def report_of_close(
    schedule_id: str,
    first_run_id: str,
    status: WorkflowExecutionStatus.ValueType,
    event: HistoryEvent,
) -> ScheduledChainClosed:
    closed = ScheduledChainClosed(schedule_id=schedule_id, first_run_id=first_run_id, status=status)
    copy_set(closed, event.workflow_execution_completed_event_attributes, "result")
    copy_set(closed, event.workflow_execution_failed_event_attributes, "failure")
    return closed
