"""Roll a worker from v1 to v2, with a ramp and a rollback, while its workflows run."""

import asyncio
import contextlib
from collections import Counter
from typing import Any

import tt_persist
from temporalio.api.deployment.v1 import WorkerDeploymentVersion
from temporalio.api.enums.v1 import WorkerDeploymentVersionStatus
from temporalio.api.workflowservice import v1 as api
from temporalio.client import Client, WorkflowHandle
from temporalio.service import RPCError

from builds import DEPLOYMENT, TASK_QUEUE, Subscription, worker

ORDERS_PER_STEP = 12
DRAINED = WorkerDeploymentVersionStatus.WORKER_DEPLOYMENT_VERSION_STATUS_DRAINED
# By default a version drains for three minutes at least.
LIMITS = tt_persist.Limits(drainage_grace_ms=500, drainage_check_ms=200)


class Deployment:
    """The calls behind `temporal worker deployment`."""

    def __init__(self, client: Client) -> None:
        self._service, self._namespace = client.workflow_service, client.namespace

    async def set_current(self, build_id: str) -> None:
        await self._service.set_worker_deployment_current_version(
            api.SetWorkerDeploymentCurrentVersionRequest(
                namespace=self._namespace, deployment_name=DEPLOYMENT, build_id=build_id
            )
        )

    async def set_ramp(self, build_id: str, percentage: float) -> None:
        await self._service.set_worker_deployment_ramping_version(
            api.SetWorkerDeploymentRampingVersionRequest(
                namespace=self._namespace,
                deployment_name=DEPLOYMENT,
                build_id=build_id,
                percentage=percentage,
            )
        )

    async def describe(self, build_id: str) -> api.DescribeWorkerDeploymentVersionResponse:
        version = WorkerDeploymentVersion(deployment_name=DEPLOYMENT, build_id=build_id)
        return await self._service.describe_worker_deployment_version(
            api.DescribeWorkerDeploymentVersionRequest(
                namespace=self._namespace, deployment_version=version
            )
        )

    async def until_polled(self, build_id: str) -> None:
        """Wait for the build's worker to poll for both workflow and activity tasks."""
        while True:
            with contextlib.suppress(RPCError):  # The version exists from its first poll.
                if len((await self.describe(build_id)).version_task_queues) == 2:
                    return
            await asyncio.sleep(0.1)

    async def is_drained(self, build_id: str) -> bool:
        return (await self.describe(build_id)).worker_deployment_version_info.status == DRAINED


def say(step: str, text: str) -> None:
    print(f"{step:<16}{text}", flush=True)


def tally(labels: list[str]) -> str:
    return ", ".join(f"{count} {label}" for label, count in sorted(Counter(labels).items()))


async def roll_out(client: Client) -> None:
    deployment = Deployment(client)
    orders: list[WorkflowHandle[Any, list[str]]] = []

    async def take_orders(step: str) -> None:
        ids = (f"order-{len(orders) + number}" for number in range(ORDERS_PER_STEP))
        new = [await client.start_workflow("Order", id=id, task_queue=TASK_QUEUE) for id in ids]
        orders.extend(new)
        builds = await asyncio.gather(*(order.execute_update("build") for order in new))
        following = await subscription.execute_update("build")
        say(step, f"new orders: {tally([f'on {b}' for b in builds])}; subscription on {following}")

    async with contextlib.AsyncExitStack() as old_worker:
        await old_worker.enter_async_context(worker(client, "v1"))
        await deployment.until_polled("v1")
        await deployment.set_current("v1")
        subscription = await client.start_workflow(
            Subscription.run, id="subscription", task_queue=TASK_QUEUE
        )
        await take_orders("v1 is current")

        async with worker(client, "v2"):
            await deployment.until_polled("v2")
            await deployment.set_ramp("v2", 30)
            await take_orders("30% to v2")
            await deployment.set_current("v2")
            await take_orders("v2 is current")
            await deployment.set_current("v1")
            await take_orders("rolled back")
            await deployment.set_current("v2")
            await take_orders("v2 again")

            await asyncio.sleep(1)
            say("orders open", f"v1 is drained: {await deployment.is_drained('v1')}")
            await asyncio.gather(*(order.signal("delivered") for order in orders))
            results = await asyncio.gather(*(order.result() for order in orders))
            say("delivered", tally([" and ".join(steps) for steps in results]))
            while not await deployment.is_drained("v1"):
                await asyncio.sleep(0.1)
            await old_worker.aclose()
            say("v1 is drained", "its worker has stopped")
            await take_orders("v2 alone")


async def main() -> None:
    async with tt_persist.Server("memory://", limits=LIMITS) as server:
        await roll_out(await Client.connect(server.address))


if __name__ == "__main__":
    asyncio.run(main())
