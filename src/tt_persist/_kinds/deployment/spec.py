"""The specification of Worker Deployments."""

from collections.abc import AsyncIterator

from tt_persist._kinds.base.engine import Engine
from tt_persist._kinds.base.rpcs import Rpc, declared_in
from tt_persist._kinds.base.spec import KindHandler, KindSpec, OwedTask
from tt_persist._kinds.deployment import api
from tt_persist._kinds.deployment.deployment_pb2 import DeploymentIntent
from tt_persist._kinds.deployment.effects import handlers
from tt_persist._kinds.deployment.effects.drainage import check_drainage
from tt_persist._kinds.deployment.effects.queues import sync_queues
from tt_persist._kinds.deployment.machine import describe, drainage, queues
from tt_persist._kinds.deployment.machine.run import (
    DRAINAGE_CHECKS,
    METADATA,
    STALE_QUEUES,
    VERSIONS,
    DeploymentRun,
)
from tt_persist.execution import ExecutionStore, WorkflowKey


async def _deliver(engine: Engine, key: WorkflowKey, run_id: str, intent: DeploymentIntent) -> None:
    if intent.HasField("sync_queues"):
        await sync_queues(engine, key, run_id)
    else:
        await check_drainage(engine, key, run_id, intent.check_drainage)


async def _owed_tasks(run: DeploymentRun, executions: ExecutionStore) -> AsyncIterator[OwedTask]:
    if STALE_QUEUES.of(run):
        yield OwedTask(run, queues.SYNC)
    for build_id, due in DRAINAGE_CHECKS.of(run).items():
        if due.is_under_way:
            yield OwedTask(run, DeploymentIntent(check_drainage=build_id))


DEPLOYMENT = KindSpec(
    run_type=DeploymentRun,
    collections=(VERSIONS, METADATA, DRAINAGE_CHECKS, STALE_QUEUES),
    rpcs=declared_in(Rpc, api),
    handlers=declared_in(KindHandler, handlers),
    wake=drainage.wake,
    finish=drainage.set_timer,
    intent_type=DeploymentIntent,
    deliver=_deliver,
    visibility_record=describe.visibility_record,
    owed_tasks=_owed_tasks,
)
