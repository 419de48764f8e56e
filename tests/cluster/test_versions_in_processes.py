"""Workers of two versions, on servers in two processes that share a partitioned task queue."""

import asyncio
import contextlib
import signal
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.workflowservice import v1 as api
from temporalio.client import Client
from temporalio.common import VersioningBehavior, WorkerDeploymentVersion
from temporalio.worker import UnsandboxedWorkflowRunner, Worker, WorkerDeploymentConfig

from tests.cluster.test_processes import owners_become
from tests.rpc.waiting import eventually
from tests.server.processes import spawn
from tt_persist import Server, open_stores

QUEUE = "orders"
TIMEOUT = timedelta(seconds=3)
COUNT = 8


class Steps:
    """Runs an activity for each signal, and returns the builds that ran them."""

    def __init__(self):
        self._asked, self._builds = 1, []

    @workflow.signal
    def go_on(self):
        self._asked += 1

    @workflow.query
    def builds(self):
        return self._builds

    async def steps(self):
        while len(self._builds) < 3:
            await workflow.wait_condition(lambda: self._asked > len(self._builds))
            build = await workflow.execute_activity("which", start_to_close_timeout=TIMEOUT)
            self._builds.append(build)
        return self._builds


@workflow.defn(versioning_behavior=VersioningBehavior.PINNED)
class Pinned(Steps):
    @workflow.run
    async def run(self):
        return await self.steps()


@workflow.defn(versioning_behavior=VersioningBehavior.AUTO_UPGRADE)
class Upgrading(Steps):
    @workflow.run
    async def run(self):
        return await self.steps()


def worker(client, build):
    @activity.defn
    async def which():
        return build

    return Worker(
        client,
        task_queue=QUEUE,
        workflows=[Pinned, Upgrading],
        activities=[which],
        workflow_runner=UnsandboxedWorkflowRunner(),
        deployment_config=WorkerDeploymentConfig(
            version=WorkerDeploymentVersion("shop", build), use_worker_versioning=True
        ),
        disable_eager_activity_execution=True,
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
    )


async def both_poll(client):
    for queue_type in (
        TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
    ):
        request = api.DescribeTaskQueueRequest(
            namespace="default", task_queue={"name": QUEUE}, task_queue_type=queue_type
        )
        described = await client.workflow_service.describe_task_queue(request)
        if len(described.pollers) < 2:
            return False
    return True


async def make_current(client, build):
    request = api.SetWorkerDeploymentCurrentVersionRequest(
        namespace="default", deployment_name="shop", build_id=build, identity="operator"
    )
    await client.workflow_service.set_worker_deployment_current_version(request)


async def all_have_run(handles, count):
    async def have_run():
        found = await asyncio.gather(*(handle.query("builds") for handle in handles))
        return all(len(builds) == count for builds in found)

    await eventually(have_run)


async def test_pins_hold_through_a_deploy_and_a_rollback_while_a_process_leaves(postgres_url):
    async with contextlib.AsyncExitStack() as stack:
        other = stack.enter_context(
            spawn("serve", "--db", postgres_url, "--port", 0, "--partitions", 3)
        )
        await other.serving()
        server = await stack.enter_async_context(Server(postgres_url, partitions=3))
        stores = await stack.enter_async_context(open_stores(postgres_url))
        hosts = (await stores.hosts.heartbeat((), 1)).hosts
        await owners_become(stores, *(host.address for host in hosts if host.role == "history"))
        client = await Client.connect(server.address)
        for build in "12":
            await stack.enter_async_context(worker(client, build))
        await eventually(lambda: both_poll(client))

        await make_current(client, "1")
        handles = [
            await client.start_workflow(
                kind, id=f"{kind}-{number}", task_queue=QUEUE, task_timeout=TIMEOUT
            )
            for kind in ("Pinned", "Upgrading")
            for number in range(COUNT)
        ]
        await all_have_run(handles, 1)
        await make_current(await Client.connect(other.banner("Frontend")), "2")
        await asyncio.gather(*(handle.signal("go_on") for handle in handles))
        await all_have_run(handles, 2)
        assert await other.end(signal.SIGTERM) == 0
        await make_current(client, "1")
        await asyncio.gather(*(handle.signal("go_on") for handle in handles))

        results = await asyncio.gather(*(handle.result() for handle in handles))
        assert results == [["1", "1", "1"]] * COUNT + [["1", "2", "1"]] * COUNT
        assert "Traceback" not in other.output
