"""A step of a workflow with 10,000 events, against a step of one with 100, on a sticky worker.

A step is a signal, then an update that runs an activity. Histories are grown by the same steps,
so the long run also carries what its signals and updates leave in its state.
"""

import asyncio
import statistics
import threading
import time
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

import tt_persist
from benchmarks.scale import scaled

SHORT_EVENTS, LONG_EVENTS = 100, scaled(10_000)
ROUNDS = max(scaled(41), 11)
MAX_RATIO = 1.5
QUEUE = "steps"
PATIENCE = timedelta(minutes=1)


@activity.defn
async def work() -> None:
    pass


@workflow.defn
class Stepper:
    @workflow.run
    async def run(self) -> None:
        await asyncio.Future()

    @workflow.signal
    def nudge(self) -> None:
        pass

    @workflow.update
    async def advance(self) -> int:
        await workflow.execute_activity(work, start_to_close_timeout=PATIENCE)
        return workflow.info().get_current_history_length()


async def step(handle):
    """Take one step, and return the length of the history."""
    await handle.signal(Stepper.nudge)
    return await handle.execute_update(Stepper.advance)


async def grown(client, workflow_id, events):
    handle = await client.start_workflow(
        Stepper.run, id=workflow_id, task_queue=QUEUE, task_timeout=PATIENCE
    )
    while await step(handle) < events:
        pass
    return handle


async def cost_seconds(handle, clocks):
    before = {name: time.clock_gettime(clock) for name, clock in clocks.items()}
    await step(handle)
    return {name: time.clock_gettime(clock) - before[name] for name, clock in clocks.items()}


async def take_turns(address, clocks):
    """Return each round's costs: those of a fresh short run, then those of the long one."""
    client = await Client.connect(address)
    async with Worker(
        client,
        task_queue=QUEUE,
        workflows=[Stepper],
        activities=[work],
        workflow_runner=UnsandboxedWorkflowRunner(),
    ):
        long = await grown(client, "long", LONG_EVENTS)
        rounds = []
        for number in range(ROUNDS):
            short = await grown(client, f"short-{number}", SHORT_EVENTS)
            rounds.append([await cost_seconds(handle, clocks) for handle in (short, long)])
        return rounds


async def measure(url):
    # The worker has a thread of its own, so that its cost cannot hide the server's.
    clocks = {
        "elapsed": time.CLOCK_MONOTONIC,
        "CPU of the server's loop": time.pthread_getcpuclockid(threading.get_ident()),
    }
    async with tt_persist.Server(url) as server:
        rounds = await asyncio.to_thread(asyncio.run, take_turns(server.address, clocks))
    sides = list(zip(*rounds, strict=True))
    return {
        name: [statistics.median(cost[name] for cost in side) for side in sides] for name in clocks
    }


@pytest.mark.timeout(900)
def test_a_step_costs_the_same_in_a_long_history(benchmark, sql_url, report):
    medians = benchmark.pedantic(lambda: asyncio.run(measure(sql_url)), rounds=1)
    for name, (short, long) in medians.items():
        benchmark.extra_info[name] = long / short
        report(
            f"{sql_url.partition(':')[0]}, {name}: {short * 1000:.2f} ms at {SHORT_EVENTS:,} "
            f"events, {long * 1000:.2f} ms at {LONG_EVENTS:,}: {long / short:.2f}x"
        )
    assert all(long <= MAX_RATIO * short for short, long in medians.values())
