"""History's handlers for standalone activities, and the way of their tasks to a poller."""

import contextlib
from collections.abc import AsyncIterator
from functools import partial

from google.protobuf.empty_pb2 import Empty
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.nexus import serialization_context
from tt_persist._api.tokens import decode_token
from tt_persist._api.tokens_pb2 import ActivityVersionToken
from tt_persist._cluster import history
from tt_persist._cluster.calls import Target
from tt_persist._cluster.matching_pb2 import StartTaskRequest
from tt_persist._cluster.reservations import Reservation
from tt_persist._kinds.activity import api as rpcs
from tt_persist._kinds.activity.activity_pb2 import ActivityIntent
from tt_persist._kinds.activity.machine import describe, starts, work
from tt_persist._kinds.activity.machine.run import ActivityRun
from tt_persist._kinds.base import activity_reports as reports
from tt_persist._kinds.base import dispatch
from tt_persist._kinds.base.activity_reports import IF_STANDALONE
from tt_persist._kinds.base.dispatch_pb2 import Dispatch
from tt_persist._kinds.base.engine import Engine
from tt_persist._kinds.base.spec import Handover, OwedTask, handles, handles_report
from tt_persist._runtime.deadlines import long_poll_seconds
from tt_persist.errors import AlreadyRunning, VersionConflict
from tt_persist.execution import ExecutionStore, WorkflowKey


@handles(rpcs.START)
async def start(
    engine: Engine, target: Target, request: api.StartActivityExecutionRequest
) -> api.StartActivityExecutionResponse:
    async with engine.open(ActivityRun, target) as session:
        if not session.knows_current:
            # Most IDs are new, so the commit is tried before anything is read.
            with contextlib.suppress(AlreadyRunning, VersionConflict):
                await session.apply(run := session.new_run(), starts.begin, request)
                return api.StartActivityExecutionResponse(run_id=run.run_id, started=True)
        current = await session.current()
        if current and (run_id := await session.apply(current, starts.use_existing, request)):
            return api.StartActivityExecutionResponse(run_id=run_id)
        await session.apply(run := session.new_run(), starts.begin, request, current)
        return api.StartActivityExecutionResponse(run_id=run.run_id, started=True)


@handles(rpcs.POLL_OUTCOME)
async def poll_outcome(
    engine: Engine, target: Target, request: api.PollActivityExecutionRequest
) -> api.PollActivityExecutionResponse:
    # A run's outcome never changes, but a deposed owner may take an earlier run for the current.
    async with engine.open(ActivityRun, target, allow_stale=bool(request.run_id)) as session:
        run = await session.load(request.run_id)
        while run.is_open:
            run_id = run.run_id
            del run
            if not await session.watch(run_id, long_poll_seconds(), until_closed=True):
                return api.PollActivityExecutionResponse()
            run = await session.load(run_id)
        response = api.PollActivityExecutionResponse(run_id=run.run_id, outcome=run.state.outcome)
        if run.state.nexus_context:
            serialization_context.write(response, run.state.nexus_context)
        return response


@handles(rpcs.DESCRIBE)
async def describe_activity(
    engine: Engine, target: Target, request: api.DescribeActivityExecutionRequest
) -> api.DescribeActivityExecutionResponse:
    async with engine.open(ActivityRun, target) as session:
        run = await session.load(request.run_id)
        if request.long_poll_token and _version_seen(request) == run.version:
            del run
            if not await session.watch(request.run_id, long_poll_seconds(), until_closed=False):
                return api.DescribeActivityExecutionResponse()
            run = await session.load(request.run_id)
        return describe.describe(run, request)


def _version_seen(request: api.DescribeActivityExecutionRequest) -> int:
    try:
        seen = decode_token(ActivityVersionToken, request.long_poll_token)
    except InvalidArgument:
        raise InvalidArgument("invalid long poll token") from None
    if seen.run_id != request.run_id:
        raise InvalidArgument("long poll token does not match execution")
    return seen.version


@handles(history.START_STANDALONE_TASK)
async def start_task(
    engine: Engine, target: Target, request: StartTaskRequest
) -> api.PollActivityTaskQueueResponse:
    async with engine.open(ActivityRun, target) as session:
        run = await session.load(request.task.run_id)
        return await session.apply(run, work.start_for_poller, request)


@handles(history.RETURN_STANDALONE_TASK)
async def return_task(engine: Engine, target: Target, request: StartTaskRequest) -> Empty:
    async with engine.open(ActivityRun, target) as session:
        await session.apply(await session.load(request.task.run_id), work.take_back, request)
    return Empty()


heartbeat = handles_report(IF_STANDALONE[reports.HEARTBEAT_ACTIVITY], ActivityRun, work.heartbeat)
complete = handles_report(IF_STANDALONE[reports.COMPLETE_ACTIVITY], ActivityRun, work.complete)
fail = handles_report(IF_STANDALONE[reports.FAIL_ACTIVITY], ActivityRun, work.fail)
cancel = handles_report(IF_STANDALONE[reports.CANCEL_ACTIVITY], ActivityRun, work.cancel)


def _start_for(run: ActivityRun, what: Dispatch, reservation: Reservation) -> Handover:
    return Handover(reservation, work.start_for_poller(run, reservation.start))


start_reserved = partial(dispatch.start_reserved, start=_start_for)


async def deliver(engine: Engine, key: WorkflowKey, run_id: str, intent: ActivityIntent) -> None:
    await dispatch.add_to_queue(engine, key, run_id, intent.dispatch)


async def owed_tasks(run: ActivityRun, executions: ExecutionStore) -> AsyncIterator[OwedTask]:
    if run.is_busy:
        yield OwedTask(run, run.dispatch_intent())
