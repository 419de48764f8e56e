"""Builds and reset points over time, and at their limits. The scenarios cover the rest."""

import asyncio
from datetime import timedelta

import pytest

from tests.cluster.nodes import ALL_ROLES, running
from tests.matching.virtual_time import in_virtual_time
from tests.scenarios import commands as c
from tests.scenarios.raw.builds import built, keywords, points
from tt_persist._api.errors import InvalidArgument

RETENTION = timedelta(days=1)
WORKFLOW = {"workflow_id": "w"}


async def start(application):
    fields = {"workflow_type": {"name": "Any"}, "task_queue": {"name": "q"}, "request_id": "r"}
    return (await application.call("StartWorkflowExecution", **WORKFLOW, **fields)).run_id


async def step(application, *commands, **fields):
    task = await application.call("PollWorkflowTaskQueue", task_queue={"name": "q"})
    await application.call(
        "RespondWorkflowTaskCompleted", task_token=task.task_token, commands=commands, **fields
    )


async def info_of(application):
    described = await application.call("DescribeWorkflowExecution", execution=WORKFLOW)
    return described.workflow_execution_info


def reset_to(application, build_id):
    reset = {"options": {"build_id": build_id}}
    return application.call(
        "StartBatchOperation", job_id="j", reason="r", executions=[WORKFLOW], reset_operation=reset
    )


@in_virtual_time
async def test_a_point_expires_with_its_run():
    async with running(ALL_ROLES) as application:
        await start(application)
        await step(application, c.continue_as_new(), **built("bad"))
        await step(application, c.timer(after=c.duration(RETENTION.total_seconds() + 60)))
        info = await info_of(application)
        [point] = info.auto_reset_points.points
        assert point.expire_time.ToDatetime() - info.start_time.ToDatetime() == RETENTION

        await asyncio.sleep(RETENTION.total_seconds() + 60)
        await reset_to(application, "bad")
        await asyncio.sleep(5)
        batch = await application.call("DescribeBatchOperation", job_id="j")
        assert (batch.complete_operation_count, batch.failure_operation_count) == (0, 1)

        await step(application, c.continue_as_new())
        assert points(await info_of(application)) == []
        await step(application, **built("bad"))
        info = await info_of(application)
        assert points(info) == [("bad", info.execution.run_id, 4)]


@in_virtual_time
async def test_a_long_chain_keeps_the_last_twenty_points():
    async with running(ALL_ROLES) as application:
        await start(application)
        for number in range(25):
            await step(application, c.continue_as_new(), **built(str(number)))
        kept = [int(point[0]) for point in points(await info_of(application))]
        assert kept == list(range(5, 25))


@in_virtual_time
async def test_the_longest_build_ids_are_listed_and_longer_ones_refused():
    async with running(ALL_ROLES) as application:
        await start(application)
        longest = ["é" * 500, "ü" * 500, "x" * 1000]
        for build_id in longest:
            await step(application, force_create_new_workflow_task=True, **built(build_id))
        await asyncio.sleep(1)
        [listed] = (await application.call("ListWorkflowExecutions")).executions
        assert keywords(listed) == ["unversioned", *(f"unversioned:{x}" for x in longest[1:])]
        with pytest.raises(InvalidArgument, match="BuildId length exceeds limit"):
            await step(application, **built("x" * 1001))
        with pytest.raises(InvalidArgument, match="BuildId is not set"):
            await reset_to(application, "")
