"""Reset, which makes a new run from a copy of a history up to a workflow task."""

from collections.abc import Sequence

from temporalio.api.enums.v1 import WorkflowTaskFailedCause
from temporalio.api.history.v1 import History, HistoryEvent, WorkflowTaskFailedEventAttributes
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

from tt_persist._api.errors import FailedPrecondition, InvalidArgument
from tt_persist._api.limits import Limits
from tt_persist._kinds.base.moves import IllegalMove
from tt_persist._kinds.workflow.machine import buffer, rebuild, waiters, workflow_task
from tt_persist._kinds.workflow.machine.fields import copy_set
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowIntent
from tt_persist.execution import EventBatch

# What the new run needs for its first workflow task to start and to complete.
_TASK_EVENTS = 2
_TASK_BYTES = 4096


def is_request_to_reapply(event: HistoryEvent, request: ResetWorkflowExecutionRequest) -> bool:
    """Say whether the event records a caller's request, of a kind that the reset is to repeat."""
    how = WorkflowRun.components.reapply.get(event.event_type)
    if how is None or how.is_wanted is None or WorkflowRun.components.claimant_of(event):
        return False
    return how.is_wanted(request)


def is_outcome_to_reapply(event: HistoryEvent) -> bool:
    """Say whether the event may report on work that was pending at the reset point."""
    how = WorkflowRun.components.reapply.get(event.event_type)
    return how is not None and how.is_wanted is None


def check_size(limits: Limits, event_count: int, history_bytes: int, state_bytes: int = 0) -> None:
    """Refuse a reset whose new run would be terminated for its size before it had done a task."""
    for size, limit, what in (
        (event_count + _TASK_EVENTS, limits.history_events, "events"),
        (history_bytes + _TASK_BYTES, limits.history_bytes, "bytes of history"),
        (state_bytes + _TASK_BYTES, limits.state_bytes, "bytes of state"),
    ):
        if size > limit:
            raise InvalidArgument(
                f"The reset would make a run with more than the limit of {limit} {what}. "
                "Reset a later run, or exclude signals or updates from what is reapplied."
            )


def check_new_run(run: WorkflowRun, kept: Sequence[EventBatch]) -> None:
    history_bytes = sum(len(batch.data) for batch in kept) + run.events.added_bytes()
    changes = run.all_entries.changes.items()
    state_bytes = sum(len(name) + entry.ByteSize() for name, entry in changes if entry is not None)
    check_size(run.step.limits, run.events.next_id - 1, history_bytes, state_bytes)


def mark_base(base: WorkflowRun, mark: WorkflowIntent.ResetMark, run_id: str) -> None:
    """Name the new run in the base run, unless a later reset has named its own."""
    if base.state.reset_run_id == mark.previous_run_id:
        base.state.reset_run_id = run_id


def check_point(base: WorkflowRun, event_id: int) -> None:
    if not 1 < event_id < base.events.next_id:
        raise InvalidArgument("Workflow task finish ID must be > 1 && <= workflow last event ID.")


def batches_before(batches: Sequence[EventBatch], event_id: int) -> list[EventBatch]:
    kept = [batch for batch in batches if batch.first_event_id < event_id]
    if kept[-1].next_event_id > event_id:
        first_id = kept[-1].first_event_id
        history = History.FromString(kept[-1].data)
        del history.events[event_id - first_id :]
        kept[-1] = EventBatch(first_id, event_id, history.SerializeToString())
    return kept


def branch(
    run: WorkflowRun,
    base: WorkflowRun,
    request: ResetWorkflowExecutionRequest,
    kept: Sequence[EventBatch],
    later: Sequence[HistoryEvent],
) -> None:
    """Make the new `run` from the `kept` part of the base's history, and reapply `later`."""
    state = run.state
    try:
        rebuild.rebuild(run, kept)
    except IllegalMove as error:
        raise FailedPrecondition(f"The history cannot be reset: {error}.") from error
    if not run.has_task:
        raise InvalidArgument(
            "WorkflowTaskFinishEventId must be an event between WorkflowTaskScheduled and the "
            f"end of that workflow task: {request.workflow_task_finish_event_id} is not."
        )
    waiters.inherit(state, base.state)
    state.request_id, state.reset_request_id = base.state.request_id, request.request_id
    run.wake_at_ns = 0
    if not run.has_started_task:
        workflow_task.start(run, run.step.new_id(), workflow_task.SERVER_IDENTITY)
    failed = WorkflowTaskFailedEventAttributes(
        cause=WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_RESET_WORKFLOW,
        identity=request.identity or workflow_task.SERVER_IDENTITY,
        base_run_id=base.run_id,
        new_run_id=run.run_id,
    )
    failed.failure.message = request.reason
    failed.failure.reset_workflow_failure_info.SetInParent()
    workflow_task.fail(run, failed)
    for event in sorted(later, key=buffer.goes_last):
        how = run.components.reapply[event.event_type]
        if how.excluded_by not in request.reset_reapply_exclude_types:
            how.repeat(run, event)
    for operation in request.post_reset_operations:
        run.components.versioning.change_after_reset(run, operation)
    rebuild.resume(run)
    workflow_task.schedule(run)


def repeat(run: WorkflowRun, source: HistoryEvent) -> None:
    """Record a copy of another run's event, and apply it."""
    event = run.add_event(source.event_type)
    event.links.extend(source.links)
    event.worker_may_ignore = source.worker_may_ignore
    copy_set(event, source, source.WhichOneof("attributes") or "")
    run.apply(event)
