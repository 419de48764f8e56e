"""History's handlers for what other runs ask of a workflow or its chain, or report to it."""

from google.protobuf.empty_pb2 import Empty
from temporalio.api.enums.v1 import EventType, WorkflowExecutionStatus
from temporalio.api.history.v1 import HistoryEvent

from tt_persist._cluster.calls import Target
from tt_persist._cluster.history_pb2 import RunReference
from tt_persist._kinds.base.engine import Engine, Session
from tt_persist._kinds.base.spec import handles
from tt_persist._kinds.workflow import calls, calls_pb2
from tt_persist._kinds.workflow.calls_pb2 import ChainEnding, ChainReference
from tt_persist._kinds.workflow.components import children, signals
from tt_persist._kinds.workflow.components.activities import control
from tt_persist._kinds.workflow.machine import closing, start
from tt_persist._kinds.workflow.machine.fields import next_run_id_in
from tt_persist._kinds.workflow.machine.run import WorkflowRun


@handles(calls.SIGNAL_FROM_WORKFLOW)
async def receive_signal(
    engine: Engine, target: Target, call: calls_pb2.SignalFromWorkflowRequest
) -> Empty:
    async with engine.open(WorkflowRun, target) as session:
        run = await session.load(call.request.workflow_execution.run_id)
        await session.apply(run, signals.receive, call.request, call.sender)
    return Empty()


@handles(calls.CANCEL_FROM_WORKFLOW)
async def request_cancel(
    engine: Engine, target: Target, call: calls_pb2.CancelFromWorkflowRequest
) -> Empty:
    async with engine.open(WorkflowRun, target) as session:
        run = await session.load(call.request.workflow_execution.run_id)
        await session.apply(run, signals.request_cancel, call.request, call.sender)
    return Empty()


@handles(calls.CONTROL_ACTIVITIES)
async def control_activities(
    engine: Engine, target: Target, request: calls_pb2.ControlActivitiesRequest
) -> Empty:
    async with engine.open(WorkflowRun, target) as session:
        await session.apply(await session.load(request.run_id), control.apply_once, request)
    return Empty()


@handles(calls.RELEASE_CHILD)
async def release_child(engine: Engine, target: Target, child: RunReference) -> Empty:
    async with engine.open(WorkflowRun, target) as session:
        await session.apply(await session.load(child.run_id), start.release_child)
    return Empty()


@handles(calls.RECORD_CHILD_CLOSED)
async def record_child_closed(
    engine: Engine, target: Target, request: calls_pb2.RecordChildClosedRequest
) -> Empty:
    async with engine.open(WorkflowRun, target) as session:
        run = await session.find(request.parent_run_id)
        if run is None or not children.awaits(run, request):
            # A reset gives the parent's children to a new run.
            run = await session.load()
        await session.apply(run, children.record_closed, request)
    return Empty()


@handles(calls.FIND_CHAIN_ENDING)
async def find_ending(engine: Engine, target: Target, chain: ChainReference) -> ChainEnding:
    async with engine.open(WorkflowRun, target) as session:
        run = await _current_of(session, chain)
        run_id = run.run_id if run else chain.run_id
        while (run := await session.find(run_id)) is not None:
            if run.is_open:
                return ChainEnding()
            if not (next_run_id := await session.evaluate(run, _next_run_id)):
                event = await session.evaluate(run, _closing_event)
                return ChainEnding(run_id=run_id, closing_event=event, status=run.state.status)
            run_id = next_run_id
    # The chain's last run has been removed, and to those who wait that is a termination.
    event = HistoryEvent(event_type=EventType.EVENT_TYPE_WORKFLOW_EXECUTION_TERMINATED)
    event.workflow_execution_terminated_event_attributes.SetInParent()
    status = WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_TERMINATED
    return ChainEnding(run_id=run_id, closing_event=event, status=status)


@handles(calls.DELETE_CHAIN_FROM)
async def delete_from(engine: Engine, target: Target, chain: ChainReference) -> Empty:
    async with engine.open(WorkflowRun, target) as session:
        run_ids, run_id = [], chain.run_id
        while run_id and (run := await session.find(run_id)):
            run_ids.append(run_id)
            run_id = "" if run.is_open else await session.evaluate(run, _next_run_id)
        current = await _current_of(session, chain)
        if current is not None and current.run_id not in run_ids:
            run_ids.append(current.run_id)
        # The last goes first, so that a repeat of an interrupted call finds the rest.
        for run_id in reversed(run_ids):
            await session.apply(await session.load(run_id), closing.delete)
    return Empty()


async def _current_of(session: Session[WorkflowRun], chain: ChainReference) -> WorkflowRun | None:
    current = await session.current()
    return current if current and current.first_run_id == chain.first_run_id else None


def _closing_event(run: WorkflowRun) -> HistoryEvent:
    return run.events.get(run.events.next_id - 1)


def _next_run_id(run: WorkflowRun) -> str:
    """Return the ID of the run that has taken a closed run's place, or an empty string."""
    return run.state.reset_run_id or next_run_id_in(_closing_event(run))
