"""One order, from payment to parcel, on a server that lives in this process and a SQLite file.

Only the line with `tt_persist.Server` is ours. The rest is Temporal's stock Python SDK.
"""

import asyncio
import uuid
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    import tt_persist

TIMEOUT = timedelta(seconds=30)


@activity.defn
async def charge(item: str) -> None:
    attempt = activity.info().attempt
    if attempt == 1:
        print("activity  the bank did not answer; the server will retry")
        raise ApplicationError("bank unavailable", category=ApplicationErrorCategory.BENIGN)
    print(f"activity  charged for the {item} on attempt {attempt}")


@activity.defn
async def ship(item: str, address: str) -> str:
    print(f"activity  shipping the {item}")
    return f"{item} shipped to {address}"


@workflow.defn
class Order:
    def __init__(self) -> None:
        self.stage = "charging"
        self.address = ""

    @workflow.run
    async def run(self, item: str) -> str:
        await workflow.execute_activity(charge, item, start_to_close_timeout=TIMEOUT)
        self.stage = "packing, on a one-second durable timer"
        await workflow.sleep(1)
        self.stage = "waiting for an address"
        await workflow.wait_condition(lambda: bool(self.address))
        return await workflow.execute_activity(
            ship, args=[item, self.address], start_to_close_timeout=TIMEOUT
        )

    @workflow.signal
    def deliver_to(self, address: str) -> None:
        self.address = address

    @workflow.query
    def status(self) -> str:
        return self.stage


async def main() -> None:
    async with tt_persist.Server("sqlite:///orders.db") as server:
        client = await Client.connect(server.address)
        async with Worker(client, task_queue="shop", workflows=[Order], activities=[charge, ship]):
            order = await client.start_workflow(
                Order.run, "teapot", id=f"order-{uuid.uuid4().hex[:8]}", task_queue="shop"
            )
            print(f"started   {order.id}")

            shown = ""
            while shown != "waiting for an address":
                if (stage := await order.query(Order.status)) != shown:
                    print(f"query     {stage}")
                    shown = stage
                await asyncio.sleep(0.1)

            print("signal    deliver to 12 Harbour Lane")
            await order.signal(Order.deliver_to, "12 Harbour Lane")
            print(f"result    {await order.result()}")

        history = await order.fetch_history()
        print(f"stored    {len(history.events)} events in orders.db")


if __name__ == "__main__":
    asyncio.run(main())
