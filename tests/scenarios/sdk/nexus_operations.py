"""The SDK's callers and handlers, and each way in which a caller can cancel."""

import asyncio

import nexusrpc
from nexusrpc.handler import StartOperationContext, service_handler, sync_operation
from temporalio import nexus, workflow
from temporalio.exceptions import ApplicationError, NexusOperationError
from temporalio.workflow import NexusOperationCancellationType as Cancellation

from tests.scenarios.operations import endpoint_name, operate, worker_spec
from tests.scenarios.stock import MINUTE, sdk_scenario, start


@workflow.defn
class Order:
    """Ends only when it is told how, so that a cancellation does not race its confirmation."""

    def __init__(self):
        self.ending = None

    @workflow.run
    async def run(self) -> str:
        try:
            await workflow.wait_condition(lambda: self.ending is not None)
        except asyncio.CancelledError:
            await workflow.wait_condition(lambda: self.ending is not None)
            raise
        if self.ending == "fail":
            raise ApplicationError("told to fail", type="Told")
        return self.ending

    @workflow.signal
    def end(self, ending: str):
        self.ending = ending


@service_handler
class Shop:
    @sync_operation
    async def quote(self, ctx: StartOperationContext, item: str) -> str:
        if item == "nothing":
            raise nexusrpc.HandlerError("what?", type=nexusrpc.HandlerErrorType.BAD_REQUEST)
        return f"a price for {item}"

    @nexus.workflow_run_operation
    async def order(
        self, ctx: nexus.WorkflowRunOperationContext, order_id: str
    ) -> nexus.WorkflowHandle[str]:
        return await ctx.start_workflow(Order.run, id=order_id, task_timeout=MINUTE)


@workflow.defn
class Customer:
    """Returns its operation's result, or the type of what went wrong."""

    def __init__(self):
        self.operation = None
        self.may_leave = False

    @workflow.run
    async def run(self, endpoint: str, name: str, argument: str, cancellation: str) -> str:
        shop = workflow.create_nexus_client(service=Shop, endpoint=endpoint)
        try:
            self.operation = await shop.start_operation(
                getattr(Shop, name),
                argument,
                cancellation_type=Cancellation[cancellation],
                summary="shopping",
            )
            outcome = await self.operation
        except NexusOperationError as error:
            outcome = type(error.cause).__name__
        except asyncio.CancelledError:
            outcome = "CancelledError"
        await workflow.wait_condition(lambda: self.may_leave)
        return outcome

    @workflow.signal
    def cancel(self):
        self.operation.cancel()

    @workflow.signal
    def leave(self):
        self.may_leave = True


scenario = sdk_scenario(Customer, Order, nexus_service_handlers=[Shop()])


async def _call(stage, name, argument, cancellation="WAIT_COMPLETED"):
    endpoint = endpoint_name(stage)
    await operate(stage, "create", spec=worker_spec(endpoint, stage.name))
    return await start(stage, Customer, endpoint, name, argument, cancellation)


async def _order(stage, cancellation="WAIT_COMPLETED"):
    """Returns the caller's handle and run, and the handle of the workflow that does the work."""
    handle, run = await _call(stage, "order", f"{stage.name}/order", cancellation)
    await run.handled("NexusOperationStarted")
    return handle, run, stage.client.get_workflow_handle(f"{stage.name}/order")


async def _outcome(handle, run, event):
    await run.handled(event)
    await handle.signal(Customer.leave)
    return await handle.result()


@scenario
async def a_quote(stage):
    handle, run = await _call(stage, "quote", "tea")
    assert await _outcome(handle, run, "NexusOperationCompleted") == "a price for tea"


@scenario
async def a_bad_request(stage):
    handle, run = await _call(stage, "quote", "nothing")
    assert await _outcome(handle, run, "NexusOperationFailed") == nexusrpc.HandlerError.__name__


@scenario
async def an_order_is_filled(stage):
    handle, run, order = await _order(stage)
    await order.signal(Order.end, "filled")
    assert await _outcome(handle, run, "NexusOperationCompleted") == "filled"


@scenario
async def an_order_fails(stage):
    handle, run, order = await _order(stage)
    await order.signal(Order.end, "fail")
    assert await _outcome(handle, run, "NexusOperationFailed") == ApplicationError.__name__


async def _cancel(stage, cancellation, event):
    """Returns what the caller makes of its cancellation while the order has yet to end."""
    handle, run, _ = await _order(stage, cancellation)
    await handle.signal(Customer.cancel)
    return await _outcome(handle, run, event), await run.find("NexusOperationCancelRequested")


@scenario
async def abandoning(stage):
    assert await _cancel(stage, "ABANDON", "Signaled") == ("CancelledError", [])


@scenario
async def trying_to_cancel(stage):
    outcome, [_] = await _cancel(stage, "TRY_CANCEL", "NexusOperationCancelRequestCompleted")
    assert outcome == "CancelledError"


@scenario
async def waiting_until_the_handler_is_told(stage):
    outcome, [_] = await _cancel(stage, "WAIT_REQUESTED", "NexusOperationCancelRequestCompleted")
    assert outcome == "CancelledError"


@scenario
async def waiting_until_the_operation_has_ended(stage):
    handle, run, order = await _order(stage)
    await handle.signal(Customer.cancel)
    await run.handled("NexusOperationCancelRequestCompleted")
    await stage.run(order.id).handled("CancelRequested")
    await order.signal(Order.end, "cancelled")
    assert await _outcome(handle, run, "NexusOperationCanceled") == "CancelledError"
