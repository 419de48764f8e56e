"""History's handler for a request from the outbox, whose commit also removes its row."""

from tt_persist._api.outbox_pb2 import ApplyOutboxRequest, ApplyOutboxResponse
from tt_persist._cluster.calls import Target
from tt_persist._cluster.history import APPLY_OUTBOX
from tt_persist._kinds.base.engine import Engine
from tt_persist._kinds.base.spec import handles
from tt_persist._kinds.workflow.components import signals
from tt_persist._kinds.workflow.effects import starts
from tt_persist._kinds.workflow.machine.run import WorkflowRun


@handles(APPLY_OUTBOX)
async def apply_row(engine: Engine, target: Target, row: ApplyOutboxRequest) -> ApplyOutboxResponse:
    request = row.request
    async with engine.open(WorkflowRun, target) as session:
        session.consumes = row.id
        if request.HasField("start"):
            await starts.start_in(session, request.start)
        elif request.HasField("signal"):
            run = await session.load(request.signal.workflow_execution.run_id)
            await session.apply(run, signals.receive, request.signal)
        else:
            await starts.signal_with_start_in(session, request.signal_with_start)
        return ApplyOutboxResponse(consumed=session.consumes is None)
