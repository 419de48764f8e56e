"""A clock that skips time waits for a handler's answer, and skips its work and the backoffs."""

import asyncio
from datetime import timedelta

import nexusrpc
from nexusrpc.handler import service_handler
from temporalio import nexus, workflow
from temporalio.api.operatorservice.v1 import CreateNexusEndpointRequest
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tests.scenarios.operations import worker_spec
from tt_persist import Server
from tt_persist.testing._environment import SkippingEnvironment

REFUSALS = 8


@workflow.defn
class Ripen:
    @workflow.run
    async def run(self) -> str:
        await workflow.sleep(timedelta(days=30))
        return "ripe"


@service_handler
class Cellar:
    def __init__(self):
        self.attempts = 0

    @nexus.workflow_run_operation
    async def ripen(
        self, ctx: nexus.WorkflowRunOperationContext, name: str
    ) -> nexus.WorkflowHandle[str]:
        self.attempts += 1
        await asyncio.sleep(0.01)
        if self.attempts <= REFUSALS:
            raise nexusrpc.HandlerError("full", type=nexusrpc.HandlerErrorType.UNAVAILABLE)
        return await ctx.start_workflow(Ripen.run, id=name)


@workflow.defn
class Buy:
    @workflow.run
    async def run(self) -> str:
        cellar = workflow.create_nexus_client(service=Cellar, endpoint="cellar")
        return await cellar.execute_operation(
            Cellar.ripen, "cheese", schedule_to_close_timeout=timedelta(days=31)
        )


async def test_a_months_operation_ends_at_once():
    async with Server("memory://", time_skipping=True) as server:
        client, cellar = SkippingEnvironment(await Client.connect(server.address)).client, Cellar()
        request = CreateNexusEndpointRequest(spec=worker_spec("cellar", "q"))
        await client.operator_service.create_nexus_endpoint(request)
        async with Worker(
            client,
            task_queue="q",
            workflows=[Buy, Ripen],
            nexus_service_handlers=[cellar],
            workflow_runner=UnsandboxedWorkflowRunner(),
        ):
            assert await client.execute_workflow(Buy.run, id="buy", task_queue="q") == "ripe"
        assert cellar.attempts == REFUSALS + 1
