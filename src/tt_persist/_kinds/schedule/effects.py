"""History's handlers for schedules, and the delivery of their intents."""

import contextlib
import logging
from collections.abc import Callable
from typing import TypeVar

from google.protobuf.empty_pb2 import Empty
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import AlreadyExists, FailedPrecondition, InvalidArgument, NotFound
from tt_persist._cluster.calls import Target
from tt_persist._kinds.base.engine import Engine, Session, UnknownTask
from tt_persist._kinds.base.rpcs import AnyRpc
from tt_persist._kinds.base.spec import handles
from tt_persist._kinds.schedule.api import CREATE, PATCH
from tt_persist._kinds.schedule.machine import actions, changes
from tt_persist._kinds.schedule.machine.run import ScheduleRun
from tt_persist._kinds.schedule.schedule_pb2 import ScheduleIntent
from tt_persist._kinds.workflow.api.workflows import CANCEL_WORKFLOW, TERMINATE_WORKFLOW
from tt_persist._kinds.workflow.calls import RECORD_SCHEDULED_CHAIN_CLOSED, START_ON_BEHALF
from tt_persist._kinds.workflow.calls_pb2 import ScheduledChainClosed
from tt_persist._runtime.deadlines import long_poll_seconds
from tt_persist.execution import WorkflowKey
from tt_persist.namespaces import NamespaceState

_Result = TypeVar("_Result")
_WAIT_FOR_STARTS_SECONDS = 2.0
_log = logging.getLogger(__name__)


@handles(CREATE)
async def create(
    engine: Engine, target: Target, request: api.CreateScheduleRequest
) -> api.CreateScheduleResponse:
    async with engine.open(ScheduleRun, target) as session:
        if (run := await session.current()) is None:
            run = session.new_run()
            await session.apply(run, changes.create, request)
        changes.require_created_by(run, request)
        response = api.CreateScheduleResponse(conflict_token=changes.conflict_token(run))
        await _await_starts(session, run)
    return response


@handles(PATCH)
async def patch(
    engine: Engine, target: Target, request: api.PatchScheduleRequest
) -> api.PatchScheduleResponse:
    async with engine.open(ScheduleRun, target) as session:
        run = await session.load()
        await session.apply(run, changes.patch, request)
        await _await_starts(session, run)
    return api.PatchScheduleResponse()


async def _await_starts(session: Session[ScheduleRun], run: ScheduleRun) -> None:
    """Wait briefly for triggered workflows, which clients expect the next describe to show."""
    awaited = [each.execution.run_id for each in run.state.launched if not each.started]

    def have_started() -> bool:
        return all(each.started for each in map(run.launched, awaited) if each is not None)

    await session.wait(run, have_started, long_poll_seconds(_WAIT_FOR_STARTS_SECONDS))


@handles(RECORD_SCHEDULED_CHAIN_CLOSED)
async def record_chain_closed(
    engine: Engine, target: Target, closed: ScheduledChainClosed
) -> Empty:
    async with engine.open(ScheduleRun, target) as session:
        await session.apply(await session.load(), actions.record_closed, closed)
    return Empty()


async def deliver(engine: Engine, key: WorkflowKey, run_id: str, intent: ScheduleIntent) -> None:
    """Start or stop one of the schedule's workflows. No lock is held during the call to it."""
    # The schedule has been deleted, or the workflow has closed and will say so.
    with contextlib.suppress(NotFound):
        match intent.WhichOneof("intent"):
            case "start":
                await _start(engine, key, run_id, intent.start)
            case "cancel" | "terminate":
                await _stop(engine, key, run_id, intent)
            case unknown:
                raise UnknownTask(f"the schedule intent {unknown}")


async def _apply(
    engine: Engine, key: WorkflowKey, run_id: str, transition: Callable[..., _Result], *args: object
) -> _Result:
    async with engine.open(ScheduleRun, key) as session:
        return await session.apply(await session.load(run_id), transition, *args)


async def _start(engine: Engine, key: WorkflowKey, run_id: str, chain: WorkflowExecution) -> None:
    call = await _apply(engine, key, run_id, actions.start_request, chain.run_id)
    if call is None:
        return
    namespace = await engine.deps.namespaces.get_by_id(key.namespace_id)
    try:
        if namespace is None or namespace.state is not NamespaceState.REGISTERED:
            raise InvalidArgument("the namespace takes no new workflows")
        target = Target(key.namespace_id, chain.workflow_id)
        await engine.deps.history.call(START_ON_BEHALF, target, call)
    except (AlreadyExists, FailedPrecondition, InvalidArgument) as error:
        in_use = isinstance(error, AlreadyExists)
        _log.log(
            logging.INFO if in_use else logging.WARNING,
            "a schedule could not start a workflow",
            extra={"schedule_id": key.workflow_id, "error": error.message},
        )
        await _apply(engine, key, run_id, actions.record_refused, chain.run_id, in_use)
    else:
        await _apply(engine, key, run_id, actions.record_started, chain.run_id)


async def _stop(engine: Engine, key: WorkflowKey, run_id: str, intent: ScheduleIntent) -> None:
    identity = await _apply(engine, key, run_id, lambda run: run.identity)
    cancels = intent.HasField("cancel")
    rpc: AnyRpc = CANCEL_WORKFLOW if cancels else TERMINATE_WORKFLOW
    chain, done = (intent.cancel, "cancelled") if cancels else (intent.terminate, "terminated")
    request = rpc.request_type(first_execution_run_id=chain.run_id, identity=identity)
    request.reason = f"{done} by schedule overlap policy"
    await engine.deps.history.call(rpc, Target(key.namespace_id, chain.workflow_id), request)
