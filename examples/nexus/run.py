"""Call one team's Nexus service from another team's workflow, and then over plain HTTP."""

import asyncio

import aiohttp
import tt_persist
from temporalio.api.nexus.v1 import EndpointSpec, EndpointTarget
from temporalio.api.operatorservice.v1 import CreateNexusEndpointRequest
from temporalio.client import Client
from temporalio.worker import Worker

from payments import Charge, PaymentsHandler
from shop import Checkout


async def create_endpoint(client: Client) -> str:
    """Do what `temporal operator nexus endpoint create` does, and return the endpoint's path."""
    workers = EndpointTarget.Worker(namespace="payments", task_queue="payments")
    spec = EndpointSpec(name="payments", target=EndpointTarget(worker=workers))
    request = CreateNexusEndpointRequest(spec=spec)
    return (await client.operator_service.create_nexus_endpoint(request)).endpoint.url_prefix


async def main() -> None:
    async with tt_persist.Server(
        "memory://", namespaces=["shop", "payments"], http_port=0
    ) as server:
        shop = await Client.connect(server.address, namespace="shop")
        payments = await Client.connect(server.address, namespace="payments")
        path = await create_endpoint(payments)
        async with (
            Worker(shop, task_queue="shop", workflows=[Checkout]),
            Worker(
                payments,
                task_queue="payments",
                workflows=[Charge],
                nexus_service_handlers=[PaymentsHandler()],
            ),
            aiohttp.ClientSession(server.http_url) as session,
        ):
            for price in (100, 1000):
                outcome = await shop.execute_workflow(
                    Checkout.run, price, id=f"checkout-{price}", task_queue="shop"
                )
                print(f"checkout of {price}: {outcome}")
            reply = await session.post(f"{path}/Payments/quote_fee", json=250)
            print(f"fee on 250, over HTTP: {await reply.json()}")


if __name__ == "__main__":
    asyncio.run(main())
