"""The worker process: `python worker.py HOST:PORT`. It keeps nothing, so kill it when you like."""

import argparse
import asyncio
from contextlib import suppress
from datetime import timedelta

from temporalio.client import Client
from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig, TelemetryFilter
from temporalio.worker import Worker

from kitchen import DROPS, Kitchen
from orders import TASK_QUEUE
from workflows import PizzaOrder, QualityCheck


async def connect(address: str) -> Client:
    # Visitors kill the server on purpose, and the SDK would warn of each poll that fails.
    errors_only = LoggingConfig(TelemetryFilter(core_level="ERROR", other_level="ERROR"))
    runtime = Runtime(telemetry=TelemetryConfig(logging=errors_only))
    while True:
        with suppress(RuntimeError):  # The server may be down just now.
            return await Client.connect(address, runtime=runtime)
        await asyncio.sleep(0.5)


async def main(address: str, drops: str) -> None:
    kitchen = Kitchen(DROPS[drops])
    async with Worker(
        await connect(address),
        task_queue=TASK_QUEUE,
        workflows=[PizzaOrder, QualityCheck],
        activities=[
            kitchen.prepare_dough,
            kitchen.add_sauce,
            kitchen.add_toppings,
            kitchen.bake_in_oven,
            kitchen.inspect_pizza,
            kitchen.package_pizza,
            kitchen.deliver_pizza,
            kitchen.refund_order,
            kitchen.release_ingredients,
        ],
        # Hand a dead worker's orders on quickly, and send every heartbeat as it happens.
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
        max_heartbeat_throttle_interval=timedelta(seconds=0.5),
    ):
        await asyncio.Event().wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address")
    parser.add_argument("--drops", choices=DROPS, default="random")
    arguments = parser.parse_args()
    with suppress(KeyboardInterrupt):
        asyncio.run(main(arguments.address, arguments.drops))
