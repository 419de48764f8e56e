"""A workflow that a schedule started tells the schedule when its chain of runs has closed."""

from temporalio.api.history.v1 import HistoryEvent

from tt_persist.proto.history_pb2 import ScheduledChainClosed
from tt_persist.proto.workflow_pb2 import WorkflowIntent
from tt_persist.workflow.fields import copy_set
from tt_persist.workflow.run import WorkflowRun


def report_close(run: WorkflowRun, event: HistoryEvent) -> None:
    # A reset to a run of an earlier chain gives this one a successor, and yet ends it.
    if run.successor is not None and run.successor.first_run_id == run.first_run_id:
        return
    closed = ScheduledChainClosed(
        schedule_id=run.state.schedule_id, first_run_id=run.first_run_id, status=run.state.status
    )
    copy_set(closed, event.workflow_execution_completed_event_attributes, "result")
    copy_set(closed, event.workflow_execution_failed_event_attributes, "failure")
    run.intents.append(WorkflowIntent(report_to_schedule=closed))
