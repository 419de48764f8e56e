"""A worker that knows nothing of Grove, which the `legacy_billing` service calls."""

import asyncio
from decimal import Decimal

from temporalio import activity
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.worker import Worker

RATES = {"DE": Decimal("0.19"), "FR": Decimal("0.20")}


def tax_on(amount: Decimal, region: str) -> dict[str, Decimal]:
    rate = RATES.get(region, Decimal(0))
    return {"tax": round(amount * rate, 2), "rate": rate}


@activity.defn
async def calculate_tax(request: dict[str, str]) -> dict[str, str]:
    quote = tax_on(Decimal(request["amount"]), request["region"])
    return {name: str(value) for name, value in quote.items()}


async def main() -> None:
    config = ClientConfig.load_client_connect_config()
    config.setdefault("target_host", "127.0.0.1:7233")
    client = await Client.connect(**config)
    await Worker(client, task_queue="legacy_billing", activities=[calculate_tax]).run()


if __name__ == "__main__":
    asyncio.run(main())
