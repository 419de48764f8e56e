"""Fairness keys from the frontend to Matching, with and without the combined commit."""

import asyncio

from tests.cluster.nodes import ALL_ROLES, running
from tests.cluster.test_combined_commit import (
    QUEUE,
    activity,
    complete,
    first_task,
    on_both_paths,
    start,
    waiting_poll,
)
from tests.matching.virtual_time import in_virtual_time


def of_tenant(name, **fields):
    return activity(name, priority={"fairness_key": name[0]}, **fields)


def configure(application, field, per_second):
    limit = {field: {"rate_limit": {"requests_per_second": per_second}}}
    return application.call(
        "UpdateTaskQueueConfig", task_queue="orders", task_queue_type=2, **limit
    )


async def started_ms(polls):
    tasks = await asyncio.gather(*polls)
    first = min(task.started_time.ToMilliseconds() for task in tasks)
    return {
        task.activity_id: round(task.started_time.ToMilliseconds() - first, -2) for task in tasks
    }


@on_both_paths
@in_virtual_time
async def test_a_limit_on_each_key_holds_for_waiting_pollers(processes):
    async with running(*processes) as application:
        await configure(application, "update_fairness_key_rate_limit_default", 1)
        task = await first_task(application)
        polls = [await waiting_poll(application, "Activity") for _ in range(4)]
        await complete(application, task, *map(of_tenant, ("a1", "a2", "a3", "b1")))
        assert await started_ms(polls) == {"a1": 0, "b1": 0, "a2": 1000, "a3": 2000}


@in_virtual_time
async def test_a_limit_on_each_key_holds_for_eager_activities():
    async with running(ALL_ROLES) as application:
        await configure(application, "update_fairness_key_rate_limit_default", 1)
        eager = [of_tenant(name, request_eager_execution=True) for name in ("a1", "a2")]
        response = await complete(application, await first_task(application), *eager)
        assert not response.activity_tasks
        polls = [await waiting_poll(application, "Activity") for _ in eager]
        assert await started_ms(polls) == {"a1": 0, "a2": 1000}


@in_virtual_time
async def test_no_poller_is_reserved_for_a_key_while_another_waits():
    async with running(ALL_ROLES) as application:
        await configure(application, "update_queue_rate_limit", 1)
        polls = [await waiting_poll(application, "Activity") for _ in range(5)]
        for names in (("a1", "a2", "a3"), ("b1",), ("a4",)):
            await start(application, names[0])
            await complete(
                application, await (await waiting_poll(application)), *map(of_tenant, names)
            )
        assert list(await started_ms(polls)) == ["a1", "a2", "b1", "a3", "a4"]


@in_virtual_time
async def test_a_task_with_a_key_is_started_in_the_commit_that_schedules_it():
    async with running(ALL_ROLES) as application:
        poll = await waiting_poll(application)
        application.forget_counts()
        await start(application, priority={"fairness_key": "a"})
        assert (await poll).workflow_execution_task_queue.name == QUEUE["name"]
        assert application.executions.commits == 1
