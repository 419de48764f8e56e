"""History's handlers for what a workflow asks of another, or tells its parent or its child."""

from google.protobuf.empty_pb2 import Empty

from tt_persist._cluster.calls import Target
from tt_persist._cluster.history_pb2 import RunReference
from tt_persist._kinds.base.engine import Engine
from tt_persist._kinds.base.spec import handles
from tt_persist._kinds.workflow import calls, calls_pb2
from tt_persist._kinds.workflow.components import children, signals
from tt_persist._kinds.workflow.machine import start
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
