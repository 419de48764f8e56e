"""History's handlers that start a workflow, or join its ID's run, for clients or the outbox."""

from collections.abc import Callable

from temporalio.api.enums.v1 import WorkflowIdConflictPolicy
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.enums.v1.workflow_pb2 import WORKFLOW_EXECUTION_STATUS_RUNNING
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.fields import convert
from tt_persist._api.outbox_pb2 import ApplyOutboxRequest, ApplyOutboxResponse
from tt_persist._cluster.calls import Target
from tt_persist._cluster.history import APPLY_OUTBOX
from tt_persist._kinds.base.engine import Engine, Session
from tt_persist._kinds.base.spec import handles
from tt_persist._kinds.workflow.api.starts import SIGNAL_WITH_START, START_WORKFLOW
from tt_persist._kinds.workflow.calls import START_ON_BEHALF
from tt_persist._kinds.workflow.calls_pb2 import StartOnBehalfRequest
from tt_persist._kinds.workflow.components import callbacks, signals
from tt_persist._kinds.workflow.effects import versioning
from tt_persist._kinds.workflow.effects.worker_tasks import fill_started_task
from tt_persist._kinds.workflow.machine import chain, closing, repeats, start
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist.errors import AlreadyRunning, VersionConflict

_USE_EXISTING = WorkflowIdConflictPolicy.WORKFLOW_ID_CONFLICT_POLICY_USE_EXISTING

Opening = Callable[[WorkflowRun, HistoryEvent], None]
"""The part of a new run's first transition that follows its Started event."""


async def start_or_join(
    session: Session[WorkflowRun],
    request: api.StartWorkflowExecutionRequest,
    opening: Opening,
    on_behalf: StartOnBehalfRequest | None = None,
) -> tuple[WorkflowRun, bool]:
    """Return the run that answers the request, and whether this call has created it."""
    run_id = on_behalf.run_id if on_behalf else ""

    def open_run(run: WorkflowRun) -> WorkflowRun:
        opening(run, start.begin(run, request, on_behalf))
        return run

    def replace(current: WorkflowRun) -> WorkflowRun:
        # Terminate it first, since a run with a successor tells waiting updates to try again.
        new_run_id = run_id or current.step.new_id()
        if current.is_open:
            detail = f"terminated by new runID: {new_run_id}"
            closing.terminate_by_server(current, "TerminateIfRunning WorkflowIdReusePolicy", detail)
        run = chain.new_successor(current, new_run_id)
        repeats.hand_to_new_chain(current, run)
        return open_run(run)

    if not session.knows_current:
        # Most IDs are new, so the commit is tried before anything is read.
        try:
            return await session.apply(session.new_run(run_id), open_run), True
        except (AlreadyRunning, VersionConflict):
            pass
    if run_id and (earlier := await session.find(run_id)):
        return earlier, False
    current = await session.current()
    if current is None:
        return await session.apply(session.new_run(run_id), open_run), True
    if start.was_started_by(current, request.request_id):
        return current, False
    earlier_id = repeats.applied_by(current, repeats.Request.START, request.request_id)
    if earlier_id and (earlier := await session.find(earlier_id)):
        return earlier, False
    start.check_id_policies(current, request)
    if current.is_open and request.workflow_id_conflict_policy == _USE_EXISTING:
        return current, False
    return await session.apply(current, replace), True


def start_response(
    run: WorkflowRun, request: api.StartWorkflowExecutionRequest
) -> api.StartWorkflowExecutionResponse:
    response = api.StartWorkflowExecutionResponse(
        run_id=run.run_id,
        first_execution_run_id=run.first_run_id,
        started=run.state.request_id == request.request_id,
        # As in Temporal, a run that is joined is said to be running even if it is paused.
        status=WORKFLOW_EXECUTION_STATUS_RUNNING if run.is_paused else run.state.status,
    )
    link = response.link.workflow_event
    link.namespace, link.workflow_id, link.run_id = request.namespace, run.key[1], run.run_id
    if not response.started and (attached := run.attached_requests.get(request.request_id)):
        link.request_id_ref.request_id = request.request_id
        link.request_id_ref.event_type = attached.event_type
    else:
        first = link.event_ref
        first.event_id, first.event_type = 1, types.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED
    return response


@handles(START_WORKFLOW)
async def start_workflow(
    engine: Engine, target: Target, request: api.StartWorkflowExecutionRequest
) -> api.StartWorkflowExecutionResponse:
    if request.HasField("versioning_override"):
        await versioning.check_start(engine, target, request)
    async with engine.open(WorkflowRun, target) as session:
        return await start_in(session, request)


async def start_in(
    session: Session[WorkflowRun], request: api.StartWorkflowExecutionRequest
) -> api.StartWorkflowExecutionResponse:
    def opening(run: WorkflowRun, event: HistoryEvent) -> None:
        if request.request_eager_execution and start.may_start_eagerly(run, request):
            start.start_eagerly(run, event, request)
        else:
            start.schedule_first_task(run)

    run, created = await start_or_join(session, request, opening)
    if not created and run.is_open and not start.was_started_by(run, request.request_id):
        await session.apply(run, callbacks.attach, request)
    response = start_response(run, request)
    if request.request_eager_execution and run.task.request_id == request.request_id:
        await fill_started_task(response.eager_workflow_task, session, run, partial=False)
    return response


@handles(START_ON_BEHALF)
async def start_on_behalf(
    engine: Engine, target: Target, on_behalf: StartOnBehalfRequest
) -> api.StartWorkflowExecutionResponse:
    if on_behalf.request.HasField("versioning_override"):
        await versioning.check_start(engine, target, on_behalf.request)
    if on_behalf.changes_task_queue:
        await versioning.settle_inheritance(engine, target, on_behalf)
    async with engine.open(WorkflowRun, target) as session:
        run, _ = await start_or_join(
            session, on_behalf.request, lambda run, _: start.schedule_first_task(run), on_behalf
        )
        return start_response(run, on_behalf.request)


@handles(SIGNAL_WITH_START)
async def signal_with_start(
    engine: Engine, target: Target, request: api.SignalWithStartWorkflowExecutionRequest
) -> api.SignalWithStartWorkflowExecutionResponse:
    if request.HasField("versioning_override"):
        await versioning.check_start(engine, target, request)
    async with engine.open(WorkflowRun, target) as session:
        return await signal_with_start_in(session, request)


async def signal_with_start_in(
    session: Session[WorkflowRun], request: api.SignalWithStartWorkflowExecutionRequest
) -> api.SignalWithStartWorkflowExecutionResponse:
    def opening(run: WorkflowRun, _: HistoryEvent) -> None:
        signals.receive(run, request)
        start.schedule_first_task(run)

    run, created = await session.current(), False
    if run is not None and (receiver_id := signals.received_by(run, request.request_id)):
        run = await session.find(receiver_id) or run
    else:
        plain = convert(request, api.StartWorkflowExecutionRequest)
        run, created = await start_or_join(session, plain, opening)
        if not created:
            await session.apply(run, signals.receive, request)
    return api.SignalWithStartWorkflowExecutionResponse(
        run_id=run.run_id, first_execution_run_id=run.first_run_id, started=created
    )


@handles(APPLY_OUTBOX)
async def apply_row(engine: Engine, target: Target, row: ApplyOutboxRequest) -> ApplyOutboxResponse:
    """Apply a request from the outbox, in a commit that also removes its row."""
    request = row.request
    starting = request.start if request.HasField("start") else request.signal_with_start
    if starting.HasField("versioning_override"):
        await versioning.check_start(engine, target, starting)
    async with engine.open(WorkflowRun, target) as session:
        session.consumes = row.id
        if request.HasField("start"):
            await start_in(session, request.start)
        elif request.HasField("signal"):
            run = await session.load(request.signal.workflow_execution.run_id)
            await session.apply(run, signals.receive, request.signal)
        else:
            await signal_with_start_in(session, request.signal_with_start)
        return ApplyOutboxResponse(consumed=session.consumes is None)
