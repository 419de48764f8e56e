"""Resetting a workflow to an earlier workflow task."""

from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice import v1 as api

from tt_persist.history.workflows.subject import Subject, WorkflowSession
from tt_persist.rpc import history as methods
from tt_persist.rpc.calls import Handlers, Target
from tt_persist.workflow import chain, closing, feed_reset, repeats, reset
from tt_persist.workflow.run import WorkflowRun

_RESETTER = "history-resetter"


class Resets(Subject):
    def handlers(self) -> Handlers:
        return {methods.RESET_WORKFLOW: self._reset}

    async def _reset(
        self, target: Target, request: api.ResetWorkflowExecutionRequest
    ) -> api.ResetWorkflowExecutionResponse:
        point, run_id = request.workflow_task_finish_event_id, self._env.new_id()
        async with self._open(target) as session:
            current = await session.current()
            if current is not None and (made_id := _made_by(current, request.request_id)):
                return api.ResetWorkflowExecutionResponse(run_id=made_id)
            base = await session.load(request.workflow_execution.run_id)
            reset.check_point(base, point)
            kept = reset.batches_before(await session.read_events(base, 1, point), point)
            later = await _events_to_reapply(session, base, point)

            def branch(run: WorkflowRun, replaced: WorkflowRun | None = None) -> None:
                reset.branch(run, base, request, kept, later)
                feed_reset.resume(run, reset.events_in(kept), base, replaced)

            def mark(run: WorkflowRun) -> None:
                run.state.reset_run_id = run_id

            def replace(run: WorkflowRun) -> None:
                successor = chain.new_successor(run, run_id)
                branch(successor, run if run.is_open or run.state.uses_feeds else None)
                repeats.hand_to_reset(run, successor, base)
                if run is base:
                    mark(run)
                termination = api.TerminateWorkflowExecutionRequest(
                    reason=request.reason, identity=_RESETTER
                )
                if run.is_open:
                    closing.terminate(run, termination)

            if current is not None:
                await session.apply(current, replace)
            else:
                await session.apply(session.new_run(run_id), branch)
            await session.apply(await session.load(base.run_id), mark)
        return api.ResetWorkflowExecutionResponse(run_id=run_id)


def _made_by(current: WorkflowRun, request_id: str) -> str:
    """The ID of the run that a reset with this request ID has made, or else nothing."""
    if current.state.reset_request_id == request_id:
        return current.run_id
    return repeats.applied_by(current, repeats.Request.RESET, request_id)


async def _events_to_reapply(
    session: WorkflowSession, base: WorkflowRun, first_id: int
) -> list[HistoryEvent]:
    """From the base run after the reset point, and from the runs that it continued as."""
    events: list[HistoryEvent] = []
    run: WorkflowRun | None = base
    while run is not None:
        next_run_id = ""
        batches = await session.read_events(run, first_id, run.events.next_id)
        for event in reset.events_in(batches):
            if event.event_id >= first_id and reset.may_be_reapplied(event):
                events.append(event)
            continued = event.workflow_execution_continued_as_new_event_attributes
            next_run_id = continued.new_execution_run_id
        events += [event for _, event in run.buffer.numbered() if reset.may_be_reapplied(event)]
        run, first_id = await session.find(next_run_id) if next_run_id else None, 1
    return events
