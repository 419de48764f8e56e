"""Waiters: how a chain of runs tells its parent or its schedule that it has closed.

A waiter is a field of one of `SORTS`, which says whom to tell. The start request brings it, each
run of the chain keeps it in its state, and the last run's close turns it into a report, which is a
transfer task. A waiter that may have missed its report sends the same field in an inquiry, and the
report is then made again. To add a sort, give those three messages the field and list it here.
"""

from collections.abc import Callable
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple, TypeAlias

from google.protobuf.message import Message
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import WorkflowExecutionStatus
from temporalio.api.history.v1 import HistoryEvent

from tt_persist._cluster.calls import Method, Target
from tt_persist._kinds.workflow import calls, calls_pb2
from tt_persist._kinds.workflow.machine.fields import copy_set
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowIntent, WorkflowState
from tt_persist.execution import WorkflowKey

_Status: TypeAlias = WorkflowExecutionStatus.ValueType
_Holder = WorkflowState | calls_pb2.StartOnBehalfRequest | WorkflowIntent.Inquiry


class Sort(NamedTuple):
    """One sort of waiter, and how it is told."""

    is_in: Callable[[_Holder], object]
    """Says whether a message has its field set."""
    intent: str
    """The field of `WorkflowIntent` that holds the report."""
    report: Callable[[Any, str, _Status, HistoryEvent], Message]
    """Makes the report from the waiter and the chain's first run ID, status and last event."""
    method: Method[Any, Any]
    address: Callable[[WorkflowKey, str, Any], tuple[Target, Message]]
    """Makes the call to `method` from the last run's key and ID, and its report."""


def _report_to_parent(
    parent: calls_pb2.Parent, first_run_id: str, _: _Status, event: HistoryEvent
) -> Message:
    return WorkflowIntent.Report(parent=parent, first_run_id=first_run_id, closing_event=event)


def _address_parent(
    key: WorkflowKey, run_id: str, report: WorkflowIntent.Report
) -> tuple[Target, Message]:
    parent = report.parent
    request = calls_pb2.RecordChildClosedRequest(
        parent_run_id=parent.execution.run_id,
        initiated_event_id=parent.initiated_event_id,
        child=WorkflowExecution(workflow_id=key.workflow_id, run_id=run_id),
        child_first_run_id=report.first_run_id,
        closing_event=report.closing_event,
    )
    return Target(parent.namespace_id, parent.execution.workflow_id), request


def _report_to_schedule(
    schedule_id: str, first_run_id: str, status: _Status, event: HistoryEvent
) -> Message:
    report = calls_pb2.ScheduledChainClosed(
        schedule_id=schedule_id, first_run_id=first_run_id, status=status
    )
    copy_set(report, event.workflow_execution_completed_event_attributes, "result")
    copy_set(report, event.workflow_execution_failed_event_attributes, "failure")
    return report


SORTS = {
    "parent": Sort(
        methodcaller("HasField", "parent"),
        "report_to_parent",
        _report_to_parent,
        calls.RECORD_CHILD_CLOSED,
        _address_parent,
    ),
    "schedule_id": Sort(
        attrgetter("schedule_id"),
        "report_to_schedule",
        _report_to_schedule,
        calls.RECORD_SCHEDULED_CHAIN_CLOSED,
        lambda key, _, report: (Target(key.namespace_id, report.schedule_id), report),
    ),
}
"""Each sort of waiter, by the name of its field."""


def waiters_in(holder: _Holder) -> dict[str, Any]:
    """Return the waiters that the message holds, by the names of their fields."""
    return {name: getattr(holder, name) for name, sort in SORTS.items() if sort.is_in(holder)}


def inherit(state: WorkflowState, source: _Holder) -> None:
    """Give a new run the waiters of its start request, or of the run that it follows."""
    state.MergeFrom(WorkflowState(**waiters_in(source)))


def reports(
    holder: _Holder, first_run_id: str, status: _Status, event: HistoryEvent
) -> list[WorkflowIntent]:
    """Return a report for each of the holder's waiters, given the event that closed the chain."""
    intents = []
    for name, sort in SORTS.items():
        if sort.is_in(holder):
            report: Any = sort.report(getattr(holder, name), first_run_id, status, event)
            intents.append(WorkflowIntent(**{sort.intent: report}))
    return intents


def to_parent(parent: WorkflowRun, initiated_event_id: int) -> calls_pb2.Parent:
    """Return the waiter that stands for this run in its child."""
    return calls_pb2.Parent(
        namespace_id=parent.key.namespace_id,
        execution=WorkflowExecution(workflow_id=parent.key.workflow_id, run_id=parent.run_id),
        initiated_event_id=initiated_event_id,
    )


def inquiry(key: WorkflowKey, first_run_id: str, **waiter: Any) -> WorkflowIntent:
    """Return the task that sends this waiter its report, if the chain has closed or is gone."""
    asked = WorkflowIntent.Inquiry(first_run_id=first_run_id, **waiter)
    asked.namespace_id, asked.workflow_id = key.namespace_id, key.workflow_id
    return WorkflowIntent(inquire=asked)
