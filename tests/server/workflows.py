"""Workflows that the tests of whole servers run."""

import asyncio
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

QUEUE = "tests"


@activity.defn
async def double(number: int) -> int:
    return 2 * number


@activity.defn
async def succeed_on_fifth_attempt() -> int:
    if activity.info().attempt < 5:
        raise RuntimeError("not yet")
    return activity.info().attempt


@workflow.defn
class Quadruple:
    """Two activities and a timer, with short timeouts so that lost tasks come back soon."""

    @workflow.run
    async def run(self, number: int) -> int:
        timeout = timedelta(seconds=2)
        number = await workflow.execute_activity(double, number, start_to_close_timeout=timeout)
        await asyncio.sleep(0.01)
        return await workflow.execute_activity(double, number, start_to_close_timeout=timeout)


@workflow.defn
class Sleeper:
    @workflow.run
    async def run(self, days: int) -> int:
        assert days >= 0, "no way back"
        began = workflow.now()
        await workflow.sleep(timedelta(days=days))
        return round((workflow.now() - began) / timedelta(days=1))


@workflow.defn
class Persistent:
    @workflow.run
    async def run(self) -> int:
        return await workflow.execute_activity(
            succeed_on_fifth_attempt,
            start_to_close_timeout=timedelta(minutes=1),
            retry_policy=RetryPolicy(initial_interval=timedelta(hours=6)),
        )


def worker(client, queue=QUEUE):
    return Worker(
        client,
        task_queue=queue,
        workflows=[Quadruple, Sleeper, Persistent],
        activities=[double, succeed_on_fifth_attempt],
        workflow_runner=UnsandboxedWorkflowRunner(),
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
    )


async def start_quadruple(client, number, queue=QUEUE):
    return await client.start_workflow(
        Quadruple.run,
        number,
        id=f"quadruple-{number}",
        task_queue=queue,
        task_timeout=timedelta(seconds=2),
    )


async def check_quadruples(client, numbers, queue=QUEUE):
    """Run one workflow for each number, all at once. A worker must be running."""
    handles = await asyncio.gather(*(start_quadruple(client, n, queue) for n in numbers))
    assert await asyncio.gather(*(h.result() for h in handles)) == [4 * n for n in numbers]
