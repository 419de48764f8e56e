"""A codec that depends on its context, as one with a key for each endpoint does."""

import asyncio

import pytest
from nexusrpc.handler import StartOperationContext, service_handler, sync_operation
from temporalio import nexus, workflow
from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.converter import DataConverter, PayloadCodec, WithSerializationContext
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tests.nexus.across import create_endpoint
from tt_persist import Server


class Keyed(PayloadCodec, WithSerializationContext):
    def __init__(self, key=b""):
        self.key = key

    def with_context(self, context):
        return Keyed(getattr(context, "endpoint", "").encode())

    async def encode(self, payloads):
        return [Payload(metadata={"key": self.key}, data=p.SerializeToString()) for p in payloads]

    async def decode(self, payloads):
        wrong = Payload(metadata={"encoding": b"json/plain"}, data=b'"the wrong key"')
        return [
            Payload.FromString(each.data) if each.metadata["key"] == self.key else wrong
            for each in payloads
        ]


@workflow.defn
class Order:
    @workflow.run
    async def run(self, step: str) -> str:
        if step == "first":
            workflow.continue_as_new("second")
        await workflow.wait_condition(lambda: step == "second")
        return "filled"

    @workflow.update
    def amend(self) -> str:
        return "amended"


@service_handler
class Shop:
    @nexus.workflow_run_operation
    async def order(
        self, context: nexus.WorkflowRunOperationContext, step: str
    ) -> nexus.WorkflowHandle[str]:
        return await context.start_workflow(Order.run, step, id="order")

    @sync_operation
    async def amend(self, context: StartOperationContext, step: str) -> str:
        order = await nexus.client().start_workflow(Order.run, step, id="open", task_queue="shop")
        return await order.execute_update(Order.amend)


@workflow.defn
class Customer:
    @workflow.run
    async def run(self, endpoint: str, operation: str, step: str) -> str:
        shop = workflow.create_nexus_client(service="Shop", endpoint=endpoint)
        return await shop.execute_operation(operation, step)


@pytest.mark.parametrize(
    ("operation", "step", "result"), [("order", "first", "filled"), ("amend", "open", "amended")]
)
async def test_the_caller_can_decode_what_a_handler_delegates(operation, step, result):
    async with Server("memory://") as server, asyncio.timeout(30):
        converter = DataConverter(payload_codec=Keyed())
        client = await Client.connect(server.address, data_converter=converter)
        target = {"worker": {"namespace": "default", "task_queue": "shop"}}
        endpoint = (await create_endpoint(client, target)).spec.name
        async with Worker(
            client,
            task_queue="shop",
            workflows=[Customer, Order],
            nexus_service_handlers=[Shop()],
            workflow_runner=UnsandboxedWorkflowRunner(),
        ):
            arguments = [endpoint, operation, step]
            seen = await client.execute_workflow(
                Customer.run, args=arguments, id="customer", task_queue="shop"
            )
            assert seen == result
            if operation == "order":
                assert await client.get_workflow_handle("order").result() == result
