"""History's handler that resets a workflow to an earlier workflow task."""

import copy
from collections.abc import AsyncIterator

from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.limits import MIB
from tt_persist._cluster.calls import Target
from tt_persist._kinds.base.engine import Engine, Session
from tt_persist._kinds.base.spec import handles
from tt_persist._kinds.workflow.api.workflows import RESET_WORKFLOW
from tt_persist._kinds.workflow.effects import versioning
from tt_persist._kinds.workflow.effects.registry import COMPONENT_EFFECTS
from tt_persist._kinds.workflow.machine import chain, closing, repeats, reset
from tt_persist._kinds.workflow.machine.rebuild import events_in
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowIntent

_RESETTER = "history-resetter"
_PAGE_BYTES = MIB


@handles(RESET_WORKFLOW)
async def reset_workflow(
    engine: Engine, target: Target, request: api.ResetWorkflowExecutionRequest
) -> api.ResetWorkflowExecutionResponse:
    point, run_id = request.workflow_task_finish_event_id, engine.deps.new_id()
    if request.post_reset_operations:
        await versioning.check_reset(engine, target, request)
    async with engine.open(WorkflowRun, target) as session:
        current = await session.current()
        if current is not None and (made_id := _made_by(current, request.request_id)):
            return api.ResetWorkflowExecutionResponse(run_id=made_id)
        base = await session.load(request.workflow_execution.run_id)
        reset.check_point(base, point)
        kept = reset.batches_before(await session.read_events(base, 1, point), point)
        later = await _events_to_reapply(session, base, request)
        hooks = [each.prepare_reset for each in COMPONENT_EFFECTS if each.prepare_reset]
        finishes = [await prepare(session, base, current, kept) for prepare in hooks]
        mark = WorkflowIntent.ResetMark(
            base_run_id=base.run_id, previous_run_id=base.state.reset_run_id
        )

        def branch(run: WorkflowRun, replaced: WorkflowRun | None = None) -> None:
            reset.branch(run, base, request, kept, later)
            for finish in finishes:
                finish(run, replaced)
            reset.check_new_run(run, kept)
            if current is None or current.run_id != base.run_id:
                # A commit holds two runs at most. The task makes the mark after a crash.
                run.intents.append(WorkflowIntent(mark_reset_base=mark))

        def replace(run: WorkflowRun) -> None:
            successor = chain.new_successor(run, run_id)
            branch(successor, run)
            repeats.hand_to_reset(run, successor, base)
            if run.run_id == base.run_id:
                reset.mark_base(run, mark, run_id)
            termination = api.TerminateWorkflowExecutionRequest(
                reason=request.reason, identity=request.identity or _RESETTER
            )
            if run.is_open:
                closing.terminate(run, termination)

        # Runs are loaded again, since reading the chain may have pushed them out of the cache.
        if current is not None:
            await session.apply(await session.load(current.run_id), replace)
        else:
            await session.apply(session.new_run(run_id), branch)
        await session.apply(await session.load(base.run_id), reset.mark_base, mark, run_id)
    return api.ResetWorkflowExecutionResponse(run_id=run_id)


def _made_by(current: WorkflowRun, request_id: str) -> str:
    """Return the ID of the run that a reset with this request ID has made, or an empty string."""
    if current.state.reset_request_id == request_id:
        return current.run_id
    return repeats.applied_by(current, repeats.Request.RESET, request_id)


async def _events_from(
    session: Session[WorkflowRun], run: WorkflowRun, first_id: int
) -> AsyncIterator[HistoryEvent]:
    """Yield the stored events, read a page at a time, and then the buffered events."""
    while batches := await session.read_events(run, first_id, run.events.next_id, _PAGE_BYTES):
        for event in events_in(batches):
            if event.event_id >= first_id:
                yield event
        first_id = batches[-1].next_event_id
    for _, event in run.buffer.numbered():
        yield event


async def _events_to_reapply(
    session: Session[WorkflowRun], base: WorkflowRun, request: api.ResetWorkflowExecutionRequest
) -> list[HistoryEvent]:
    """Collect the events to reapply, from the reset point on through each continue-as-new."""
    events: list[HistoryEvent] = []
    run: WorkflowRun | None = base
    first_id, count, size_bytes = request.workflow_task_finish_event_id, 0, 0
    while run is not None:
        next_run_id = ""
        async for event in _events_from(session, run, first_id):
            continued = event.workflow_execution_continued_as_new_event_attributes
            next_run_id = continued.new_execution_run_id
            if reset.is_request_to_reapply(event, request):
                count, size_bytes = count + 1, size_bytes + event.ByteSize()
            elif run is not base or not reset.is_outcome_to_reapply(event):
                continue
            # A copy does not keep the rest of its batch in memory.
            events.append(copy.deepcopy(event))
        # A chain may be far too long to read to its end.
        reset.check_size(session.shard.deps.limits, count, size_bytes)
        run, first_id = await session.find(next_run_id) if next_run_id else None, 1
    return events
