"""A tenant with 10 tasks behind another's 100,000: how many dispatches its last one waits for."""

import asyncio

import pytest
from temporalio.api.workflowservice import v1 as api
from temporalio.client import Client
from temporalio.common import Priority

import tt_persist
from benchmarks.scale import scaled
from tests.rpc.waiting import eventually
from tt_persist.metrics import REGISTRY

LARGE_TASKS = scaled(100_000)
SMALL_TASKS = 10
FAIR_SHARE = 2 * SMALL_TASKS
"""Two tenants of equal weight take turns, so the small one is done after this many dispatches."""
STARTERS = 200
QUEUE = {"name": "shared"}


async def enqueue(client, tenant, count, backlog_before):
    """Start workflows that nobody polls for, and wait until Matching has stored their tasks."""
    numbers, priority = iter(range(count)), Priority(fairness_key=tenant)

    async def start_some():
        for number in numbers:
            await client.start_workflow(
                "Any", id=f"{tenant}-{number}", task_queue=QUEUE["name"], priority=priority
            )

    def has_all():
        # DescribeTaskQueue would count the tasks that are still being written, too.
        labels = {"task_type": "workflow"}
        stored = REGISTRY.get_sample_value("tt_persist_matching_backlog_tasks", labels)
        return stored >= backlog_before + count

    await asyncio.gather(*(start_some() for _ in range(STARTERS)))
    await eventually(has_all, timeout_seconds=600)


async def dispatches_until_served(client):
    request = api.PollWorkflowTaskQueueRequest(namespace="default", task_queue=QUEUE)
    dispatches = served = 0
    while served < SMALL_TASKS:
        task = await client.workflow_service.poll_workflow_task_queue(request)
        dispatches += 1
        served += task.workflow_execution.workflow_id.startswith("small")
    return dispatches


@pytest.mark.parametrize("restarted", [False, True], ids=["running", "restarted"])
async def test_a_small_tenant_is_served_within_its_fair_share(sql_url, restarted, report):
    async with tt_persist.Server(sql_url) as server:
        client = await Client.connect(server.address)
        await enqueue(client, "large", LARGE_TASKS, 0)
        await enqueue(client, "small", SMALL_TASKS, LARGE_TASKS)
        if not restarted:
            dispatches = await dispatches_until_served(client)
    if restarted:
        async with tt_persist.Server(sql_url) as server:
            dispatches = await dispatches_until_served(await Client.connect(server.address))
    report(
        f"{sql_url.partition(':')[0]}{', restarted' if restarted else ''}: the last of "
        f"{SMALL_TASKS} tasks behind {LARGE_TASKS:,} left at dispatch {dispatches:,}; "
        f"its fair share is {FAIR_SHARE}"
    )
    assert dispatches <= FAIR_SHARE
