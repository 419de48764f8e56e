"""A deployment's calls to its task queues. None is made under the deployment's lock."""

import asyncio

from temporalio.api.deployment.v1 import WorkerDeploymentVersion

from tt_persist._api.errors import NotFound
from tt_persist._cluster import matching
from tt_persist._cluster.calls import Caller, Target
from tt_persist._cluster.matching_pb2 import DescribeVersionRequest, SyncDeploymentRequest
from tt_persist._kinds.base.engine import Engine
from tt_persist._kinds.deployment.machine import queues
from tt_persist._kinds.deployment.machine.queues import Reports, ReportsNeeded
from tt_persist._kinds.deployment.machine.run import DeploymentRun, Queue
from tt_persist._runtime.background import gather_all
from tt_persist.execution import WorkflowKey


async def sync_queues(engine: Engine, key: WorkflowKey, run_id: str) -> None:
    """Bring every stale queue up to date. One that fails holds up no other."""
    async with engine.open(DeploymentRun, key) as session:
        run = await session.find(run_id)
        if run is None or not (stale := queues.stale(run)):
            return
        views, sequence = queues.views(run, stale), run.state.sequence
    confirmed: list[Queue] = []

    async def send(queue: Queue) -> None:
        request = SyncDeploymentRequest(task_type=queue.type, deployment=views[queue])
        target = Target(key.namespace_id, queue.name)
        await engine.deps.matching.call(matching.SYNC_DEPLOYMENT, target, request)
        confirmed.append(queue)

    outcomes = await asyncio.gather(*map(send, stale), return_exceptions=True)
    try:
        async with engine.open(DeploymentRun, key) as session:
            await session.apply(await session.load(run_id), queues.confirm, confirmed, sequence)
    except NotFound:
        return  # The deployment has gone, with its namespace.
    for error in filter(None, outcomes):
        raise error


async def ask_queues(
    caller: Caller, deployment: Target, needed: ReportsNeeded, reports: Reports
) -> None:
    """Add to the reports those that a transition lacked."""
    version = WorkerDeploymentVersion(deployment_name=deployment.name, build_id=needed.build_id)

    async def add(queue: Queue) -> None:
        request = DescribeVersionRequest(task_type=queue.type, version=version)
        target = Target(deployment.namespace_id, queue.name)
        report = await caller.call(matching.DESCRIBE_VERSION, target, request)
        reports.add(needed.build_id, queue, report)

    await gather_all(map(add, needed.queues))
