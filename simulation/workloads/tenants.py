"""Workflows of several tenants, whose tasks have fairness keys, under changing settings."""

import asyncio

from simulation.client import TASK_QUEUE, Client
from simulation.workloads.endings import expect_endings


async def tenants(client: Client, name: str) -> None:
    async def tenant(number: int) -> None:
        key = client.random.choice("abcde")
        priority = {"fairness_key": key, "fairness_weight": client.random.choice((0, 0.2, 3))}
        # Its activities inherit the key.
        await client.start(f"{name}-{number}", "fan_out", number + 1, priority=priority)
        expect_endings(client, f"{name}-{number}", "COMPLETED")

    async def operator() -> None:
        await client.dawdle()
        limit = {"rate_limit": {"requests_per_second": 20}} if client.random.random() < 0.5 else {}
        await client.call(
            "UpdateTaskQueueConfig",
            task_queue=TASK_QUEUE,
            task_queue_type="TASK_QUEUE_TYPE_ACTIVITY",
            update_fairness_key_rate_limit_default=limit,
            set_fairness_weight_overrides={client.random.choice("abcde"): 2},
        )

    await asyncio.gather(operator(), *map(tenant, range(client.random.randint(2, 4))))


PROGRAMS = ()
WORKLOADS = (tenants,)
