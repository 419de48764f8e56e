"""Rebuilding a run."""

from collections.abc import Iterable, Iterator

from temporalio.api.history.v1 import History, HistoryEvent

from tt_persist._kinds.workflow.components.activities import commands as activity
from tt_persist._kinds.workflow.machine import workflow_task
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowIntent
from tt_persist.execution import EventBatch


def events_in(batches: Iterable[EventBatch]) -> Iterator[HistoryEvent]:
    for batch in batches:
        yield from History.FromString(batch.data).events


def owed_intents(run: WorkflowRun) -> list[WorkflowIntent]:
    """The transfer tasks that the open run's pending work depends on."""
    intents = [
        activity.dispatch_intent(run, pending)
        for _, pending in run.activities.numbered()
        if not pending.started_at_ns and not pending.backing_off
    ]
    if run.has_task and not run.has_started_task:
        intents.append(workflow_task.dispatch_intent(run))
    intents += [WorkflowIntent(start_child=n) for n, c in run.children.numbered() if not c.started]
    intents += [WorkflowIntent(signal_external=n) for n, _ in run.outgoing_signals.numbered()]
    intents += [WorkflowIntent(cancel_external=n) for n, _ in run.outgoing_cancels.numbered()]
    return intents
