"""Workflows that need nothing from their client once they have started."""

import asyncio

from simulation.client import Client
from simulation.flow import Flow
from simulation.workloads.endings import expect_endings
from tests.scenarios import commands


def fan_out(flow: Flow) -> None:
    ended = [flow.activity(f"a{n}", failures=n % 3 // 2) for n in range(flow.argument)]
    if all(ended):
        flow.complete()


def sleep(flow: Flow) -> None:
    ended = [flow.timer(f"t{n}", seconds) for n, seconds in enumerate(flow.argument)]
    if all(ended):
        flow.complete()


def count_down(flow: Flow) -> None:
    if not flow.argument:
        flow.complete()
    elif flow.activity("a"):
        flow.continue_as_new(flow.argument - 1)


def fail_once(flow: Flow) -> None:
    flow.commands.append(commands.fail() if flow.started.attempt == 1 else commands.complete())


def idle(flow: Flow) -> None:
    if flow.events["workflow_execution_cancel_requested"]:
        flow.commands.append(commands.cancel())


async def activities(client: Client, name: str) -> None:
    run_id = await client.start(name, "fan_out", client.random.randint(1, 5))
    assert run_id, "a repeated start was taken for another"
    expect_endings(client, name, "COMPLETED")
    await client.read(name, run_id, follow=True)


async def timers(client: Client, name: str) -> None:
    async def sleeper(workflow_id: str) -> None:
        await client.start(workflow_id, "sleep", [client.random.uniform(0.01, 2) for _ in "ab"])
        expect_endings(client, workflow_id, "COMPLETED")

    await asyncio.gather(*(sleeper(f"{name}-{n}") for n in range(client.random.randint(1, 3))))


async def continuations(client: Client, name: str) -> None:
    await client.start(name, "count_down", 2)
    expect_endings(client, name, "CONTINUED_AS_NEW", "CONTINUED_AS_NEW", "COMPLETED")


async def retries(client: Client, name: str) -> None:
    await client.start(name, "fail_once", retry_policy={"initial_interval": commands.duration(0.2)})
    expect_endings(client, name, "FAILED", "COMPLETED")


async def timeouts(client: Client, name: str) -> None:
    await client.start(name, "idle", workflow_run_timeout=commands.duration(2))
    expect_endings(client, name, "TIMED_OUT")


async def racing_starts(client: Client, name: str) -> None:
    run_ids = await asyncio.gather(*(client.start(name, "fan_out", 1) for _ in range(3)))
    assert sum(map(bool, run_ids)) == 1, f"three starts were answered {run_ids}"
    expect_endings(client, name, "COMPLETED")


PROGRAMS = (fan_out, sleep, count_down, fail_once, idle)
WORKLOADS = (activities, timers, continuations, retries, timeouts, racing_starts)
