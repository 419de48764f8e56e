"""The last step of every transition on a workflow."""

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.limits import Limits
from tt_persist._kinds.workflow.machine import closing, workflow_task
from tt_persist._kinds.workflow.machine.run import WorkflowRun


def finish(run: WorkflowRun) -> None:
    """Schedule a workflow task for new events, and terminate a run that exceeds its limits."""
    buffer, limits = run.buffer, run.step.limits
    if run.needs_task:
        if buffer and (
            len(buffer) > limits.buffered_events
            or buffer.size_bytes() > limits.buffered_events_bytes
        ):
            workflow_task.force_close(run)
        if run.is_open and not run.has_task:
            workflow_task.schedule(run)
    grows = run.events.next_id != run.events.committed_next_id or run.all_entries.changes
    if not run.version or not grows or not run.is_open:
        return
    if reason := _exceeded_limit(run, limits):
        run.roll_back()
        closing.terminate_by_server(run, reason)
        run.refusal = InvalidArgument(reason)


def _exceeded_limit(run: WorkflowRun, limits: Limits) -> str:
    if run.state.history_bytes > limits.history_bytes:
        return "Workflow history size exceeds limit."
    if run.events.next_id - 1 > limits.history_events:
        return "Workflow history count exceeds limit."
    if run.size_bytes() > limits.state_bytes:
        return "Workflow mutable state size exceeds limit."
    return ""
