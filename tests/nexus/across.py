"""Operations that a workflow on one server calls at the URL of another, with the stock SDK."""

import asyncio
import uuid
from datetime import timedelta

import nexusrpc
from nexusrpc.handler import StartOperationContext, service_handler, sync_operation
from temporalio import nexus, workflow
from temporalio.api.operatorservice.v1 import CreateNexusEndpointRequest
from temporalio.client import Client
from temporalio.exceptions import ApplicationError, NexusOperationError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tests.scenarios.stage import attributes, event_name

EXPECTED = {
    "now:echo": "echo in red",
    "now:refuse": "HandlerError(not here) ApplicationError(no stock)",
    "now:fail": "ApplicationError(declined) ApplicationError(no stock)",
    "later:echo": "echo",
    "later:fail": "ApplicationError(no stock)",
    "later:wait": "CancelledError(operation canceled)",
}
"""What the caller sees of each operation and input: a result, or a failure's causes."""


@workflow.defn
class Fulfil:
    @workflow.run
    async def run(self, order: str) -> str:
        if order == "fail":
            raise ApplicationError("no stock")
        await workflow.wait_condition(lambda: order != "wait")
        return order


@service_handler
class Shop:
    @sync_operation
    async def now(self, context: StartOperationContext, order: str) -> str:
        cause = ApplicationError("no stock")
        if order == "refuse":
            raise nexusrpc.HandlerError(
                "not here", type=nexusrpc.HandlerErrorType.NOT_FOUND
            ) from cause
        if order == "fail":
            raise nexusrpc.OperationError(
                "declined", state=nexusrpc.OperationErrorState.FAILED
            ) from cause
        return f"{order} in {context.headers['colour']}"

    @nexus.workflow_run_operation
    async def later(
        self, context: nexus.WorkflowRunOperationContext, order: str
    ) -> nexus.WorkflowHandle[str]:
        return await context.start_workflow(Fulfil.run, order, id=f"{context.request_id}/a b")


@workflow.defn
class Order:
    @workflow.run
    async def run(self, endpoint: str, case: str) -> str:
        shop = workflow.create_nexus_client(service="Shop", endpoint=endpoint)
        operation, order = case.split(":")
        try:
            started = await shop.start_operation(
                operation,
                order,
                headers={"colour": "red"},
                schedule_to_close_timeout=timedelta(minutes=1),
            )
            if order == "wait":
                started.cancel()
            return await started
        except NexusOperationError as error:
            return " ".join(_causes(error))


def _causes(error):
    while error := error.__cause__:
        yield f"{type(error).__name__}({error.message})"


async def create_endpoint(client, target):
    spec = {"name": f"shop-{uuid.uuid4().hex}", "target": target}
    request = CreateNexusEndpointRequest(spec=spec)
    return (await client.operator_service.create_nexus_endpoint(request)).endpoint


async def call_across(caller_address, handler_address, handler_url):
    """Returns what came of each case, having checked that the two sides link to each other."""
    caller, handler = await Client.connect(caller_address), await Client.connect(handler_address)
    queue = str(uuid.uuid4())
    url = f"{handler_url}/namespaces/default/task-queues/{queue}-shop/nexus-services"
    endpoint = (await create_endpoint(caller, {"external": {"url": url}})).spec.name

    async def play(case):
        order = await caller.start_workflow(
            Order.run, args=[endpoint, case], id=f"{queue}/{case}", task_queue=queue
        )
        seen = await order.result()
        if case.startswith("later"):
            await _check_links(order, handler)
        return seen

    options = {"workflow_runner": UnsandboxedWorkflowRunner()}
    async with (
        Worker(caller, task_queue=queue, workflows=[Order], **options),
        Worker(
            handler,
            task_queue=f"{queue}-shop",
            workflows=[Fulfil],
            nexus_service_handlers=[Shop()],
            **options,
        ),
    ):
        return dict(zip(EXPECTED, await asyncio.gather(*map(play, EXPECTED)), strict=True))


async def _check_links(order, handler):
    events = (await order.fetch_history()).events
    (started,) = (each for each in events if event_name(each) == "NexusOperationStarted")
    (link,) = started.links
    fulfil = handler.get_workflow_handle(link.workflow_event.workflow_id)
    (callback,) = attributes((await fulfil.fetch_history()).events[0]).completion_callbacks
    assert [each.workflow_event.workflow_id for each in callback.links] == [order.id]
