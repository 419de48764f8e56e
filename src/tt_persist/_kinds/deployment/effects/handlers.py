"""History's handlers for deployments."""

import contextlib
from collections.abc import Callable
from typing import TypeVar

from google.protobuf.empty_pb2 import Empty
from temporalio.api.deployment.v1 import WorkerDeploymentVersion
from temporalio.api.workflowservice import v1 as api

from tt_persist._api import versions
from tt_persist._api.errors import NotFound, Unavailable
from tt_persist._cluster.calls import Target
from tt_persist._cluster.history import READ_DEPLOYMENT, REGISTER_TASK_QUEUE
from tt_persist._cluster.history_pb2 import ReadDeploymentRequest, RegisterTaskQueueRequest
from tt_persist._cluster.matching_pb2 import QueueDeployment
from tt_persist._kinds.base.engine import Engine, Session
from tt_persist._kinds.base.spec import handles
from tt_persist._kinds.deployment import api as rpcs
from tt_persist._kinds.deployment.calls import REACTIVATE_VERSION
from tt_persist._kinds.deployment.effects.queues import ask_queues
from tt_persist._kinds.deployment.machine import describe, drainage, lifecycle, queues, routing
from tt_persist._kinds.deployment.machine.queues import Reports, ReportsNeeded
from tt_persist._kinds.deployment.machine.run import (
    VERSIONS,
    DeploymentRun,
    Queue,
    deployment_not_found,
)
from tt_persist._runtime.deadlines import long_poll_seconds
from tt_persist.visibility import Query

_Result = TypeVar("_Result")
_Transition = Callable[[DeploymentRun, Reports], _Result]
_WAIT_FOR_QUEUES_SECONDS = 10.0


@handles(REGISTER_TASK_QUEUE)
async def register(
    engine: Engine, target: Target, request: RegisterTaskQueueRequest
) -> QueueDeployment:
    versions.check_deployment_name(target.name, engine.deps.limits)
    versions.check_build_id(request.build_id, engine.deps.limits)
    queue = Queue(request.task_queue, request.task_type)

    def add(run: DeploymentRun, reports: Reports) -> QueueDeployment:
        lifecycle.register(run, request.build_id, queue, reports)
        return queues.views(run, [queue])[queue]

    return await _apply(engine, target, add, creates=True)


@handles(READ_DEPLOYMENT)
async def read(engine: Engine, target: Target, request: ReadDeploymentRequest) -> QueueDeployment:
    queue = Queue(request.task_queue, request.task_type)
    return await _apply(engine, target, lambda run, _: queues.views(run, [queue])[queue])


@handles(REACTIVATE_VERSION)
async def reactivate(engine: Engine, target: Target, version: WorkerDeploymentVersion) -> Empty:
    with contextlib.suppress(NotFound):
        await _apply(engine, target, lambda run, _: drainage.reactivate(run, version.build_id))
    return Empty()


@handles(rpcs.CREATE)
async def create(
    engine: Engine, target: Target, request: api.CreateWorkerDeploymentRequest
) -> api.CreateWorkerDeploymentResponse:
    return await _apply(engine, target, lambda run, _: lifecycle.create(run, request), creates=True)


@handles(rpcs.DESCRIBE)
async def describe_deployment(
    engine: Engine, target: Target, request: api.DescribeWorkerDeploymentRequest
) -> api.DescribeWorkerDeploymentResponse:
    return await _apply(engine, target, lambda run, _: describe.deployment(run))


@handles(rpcs.DELETE)
async def delete(
    engine: Engine, target: Target, request: api.DeleteWorkerDeploymentRequest
) -> api.DeleteWorkerDeploymentResponse:
    async with engine.open(DeploymentRun, target) as session:
        if (run := await session.current()) is not None:
            # Once the run is gone, nothing would tell its queues that their versions are too.
            while not VERSIONS.of(run) and queues.stale(run):
                await _await_queues(session, run)
            await session.apply(run, lifecycle.delete)
    return api.DeleteWorkerDeploymentResponse()


@handles(rpcs.SET_CURRENT)
async def set_current(
    engine: Engine, target: Target, request: api.SetWorkerDeploymentCurrentVersionRequest
) -> api.SetWorkerDeploymentCurrentVersionResponse:
    return await _apply(
        engine,
        target,
        lambda run, reports: routing.set_current(run, request, reports),
        creates=request.allow_no_pollers,
        awaits_queues=True,
    )


@handles(rpcs.SET_RAMPING)
async def set_ramping(
    engine: Engine, target: Target, request: api.SetWorkerDeploymentRampingVersionRequest
) -> api.SetWorkerDeploymentRampingVersionResponse:
    return await _apply(
        engine,
        target,
        lambda run, reports: routing.set_ramping(run, request, reports),
        creates=request.allow_no_pollers,
        awaits_queues=True,
    )


@handles(rpcs.SET_MANAGER)
async def set_manager(
    engine: Engine, target: Target, request: api.SetWorkerDeploymentManagerRequest
) -> api.SetWorkerDeploymentManagerResponse:
    return await _apply(engine, target, lambda run, _: routing.set_manager(run, request))


@handles(rpcs.CREATE_VERSION)
async def create_version(
    engine: Engine, target: Target, request: api.CreateWorkerDeploymentVersionRequest
) -> api.CreateWorkerDeploymentVersionResponse:
    await _apply(
        engine, target, lambda run, reports: lifecycle.create_version(run, request, reports)
    )
    return api.CreateWorkerDeploymentVersionResponse()


@handles(rpcs.DESCRIBE_VERSION)
async def describe_version(
    engine: Engine, target: Target, request: api.DescribeWorkerDeploymentVersionRequest
) -> api.DescribeWorkerDeploymentVersionResponse:
    return await _apply(
        engine, target, lambda run, reports: describe.version(run, request, reports)
    )


@handles(rpcs.DELETE_VERSION)
async def delete_version(
    engine: Engine, target: Target, request: api.DeleteWorkerDeploymentVersionRequest
) -> api.DeleteWorkerDeploymentVersionResponse:
    await _apply(
        engine,
        target,
        lambda run, reports: lifecycle.delete_version(run, request, reports),
        awaits_queues=True,
    )
    return api.DeleteWorkerDeploymentVersionResponse()


@handles(rpcs.UPDATE_METADATA)
async def update_metadata(
    engine: Engine, target: Target, request: api.UpdateWorkerDeploymentVersionMetadataRequest
) -> api.UpdateWorkerDeploymentVersionMetadataResponse:
    return await _apply(engine, target, lambda run, _: lifecycle.update_metadata(run, request))


async def _apply(
    engine: Engine,
    target: Target,
    transition: _Transition[_Result],
    *,
    creates: bool = False,
    awaits_queues: bool = False,
) -> _Result:
    """Apply a transition, asking task queues between attempts for the reports that it lacks."""
    reports = Reports(target.name)
    while True:
        try:
            async with engine.open(DeploymentRun, target) as session:
                if (run := await session.current()) is None:
                    if not creates:
                        raise deployment_not_found(target.name)
                    return await _apply_to_new(session, transition, reports)
                result = await session.apply(run, transition, reports)
                if awaits_queues:
                    await _await_queues(session, run)
                return result
        except ReportsNeeded as needed:
            await ask_queues(engine.deps.matching, target, needed, reports)


async def _apply_to_new(
    session: Session[DeploymentRun], transition: _Transition[_Result], reports: Reports
) -> _Result:
    listed = Query(session.key.namespace_id, kind=DeploymentRun.kind)
    other_deployments = await session.shard.deps.visibility.count(listed)

    def begin(run: DeploymentRun) -> _Result:
        lifecycle.begin(run, other_deployments)
        return transition(run, reports)

    return await session.apply(session.new_run(), begin)


async def _await_queues(session: Session[DeploymentRun], run: DeploymentRun) -> None:
    """Wait until the changes so far are in force. A repeat of a request waits here again."""
    sequence, seconds = run.state.sequence, long_poll_seconds(_WAIT_FOR_QUEUES_SECONDS)
    if not await session.wait(run, lambda: queues.have_confirmed(run, sequence), seconds):
        raise Unavailable(
            f"A change to Worker Deployment '{run.name}' is stored, but has yet to reach all its "
            "task queues."
        )
