"""Two builds of one worker. Neither could replay an order that the other began."""

from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import VersioningBehavior, WorkerDeploymentVersion
from temporalio.worker import Worker, WorkerDeploymentConfig

DEPLOYMENT = "shop"
TASK_QUEUE = "orders"
_TIMEOUT = timedelta(seconds=30)


@activity.defn
async def charge() -> str:
    return "charged"


@activity.defn
async def screen() -> str:
    return "screened"


class _Delivery:
    def __init__(self) -> None:
        self.is_delivered = False

    @workflow.signal
    def delivered(self) -> None:
        self.is_delivered = True

    @workflow.update
    def build(self) -> str:
        """Name the build whose worker is running this workflow."""
        version = workflow.info().get_current_deployment_version()
        assert version is not None
        return version.build_id


@workflow.defn(name="Order", versioning_behavior=VersioningBehavior.PINNED)
class OrderV1(_Delivery):
    @workflow.run
    async def run(self) -> list[str]:
        steps = [await workflow.execute_activity(charge, start_to_close_timeout=_TIMEOUT)]
        await workflow.wait_condition(lambda: self.is_delivered)
        return steps


@workflow.defn(name="Order", versioning_behavior=VersioningBehavior.PINNED)
class OrderV2(_Delivery):
    @workflow.run
    async def run(self) -> list[str]:
        steps = [await workflow.execute_activity(screen, start_to_close_timeout=_TIMEOUT)]
        steps.append(await workflow.execute_activity(charge, start_to_close_timeout=_TIMEOUT))
        await workflow.wait_condition(lambda: self.is_delivered)
        return steps


@workflow.defn(versioning_behavior=VersioningBehavior.AUTO_UPGRADE)
class Subscription(_Delivery):
    """It outlives any build, so it follows the current one, and its code must stay compatible."""

    @workflow.run
    async def run(self) -> None:
        await workflow.wait_condition(lambda: self.is_delivered)


def worker(client: Client, build_id: str) -> Worker:
    return Worker(
        client,
        task_queue=TASK_QUEUE,
        workflows=[{"v1": OrderV1, "v2": OrderV2}[build_id], Subscription],
        activities=[charge, screen],
        deployment_config=WorkerDeploymentConfig(
            version=WorkerDeploymentVersion(DEPLOYMENT, build_id), use_worker_versioning=True
        ),
    )
