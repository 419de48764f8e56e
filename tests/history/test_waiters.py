"""Each sort of waiter is kept, reported and asked for again in the same way."""

import pytest
from temporalio.api.enums.v1 import WorkflowExecutionStatus
from temporalio.api.history.v1 import HistoryEvent

from tt_persist._kinds.workflow.calls_pb2 import Parent, StartOnBehalfRequest
from tt_persist._kinds.workflow.machine import waiters
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowState
from tt_persist.execution import WorkflowKey

KEY = WorkflowKey("own", "workflow")
WAITERS = {
    "parent": (Parent(namespace_id="other", execution={"workflow_id": "p"}), ("other", "p")),
    "schedule_id": ("s", ("own", "s")),
}


@pytest.mark.parametrize("name", waiters.SORTS)
def test_an_inquiry_makes_the_report_that_the_close_made(name):
    sort, (waiter, address) = waiters.SORTS[name], WAITERS[name]
    event = HistoryEvent(workflow_execution_failed_event_attributes={"failure": {"message": "no"}})
    ending = "first", WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_FAILED, event
    first, last = WorkflowState(), WorkflowState()
    assert waiters.reports(last, *ending) == []
    waiters.inherit(first, StartOnBehalfRequest(run_id="first", **{name: waiter}))
    waiters.inherit(last, first)

    (report,) = waiters.reports(last, *ending)
    inquiry = waiters.inquiry(KEY, "first", **{name: waiter}).inquire
    assert waiters.reports(inquiry, *ending) == [report]
    target, request = sort.address(KEY, "last", getattr(report, sort.intent))
    assert target == address
    assert isinstance(request, sort.method.request_type)
