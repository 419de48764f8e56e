"""Temporal's own command line, used on schedules and batches."""

import re

import pytest

from differential.cli.support import QUEUE
from tests.rpc.waiting import eventually


async def test_schedules(temporal):
    action = ("--workflow-id=nightly", "--type=Quadruple", f"--task-queue={QUEUE}", "--input=1")
    await temporal.text(
        "schedule create -s nightly --time-zone Europe/Paris --paused --cron", "0 3 * * *", *action
    )
    await temporal.text("schedule trigger -s nightly")
    await temporal.text(
        "schedule backfill -s nightly --overlap-policy AllowAll",
        *("--start-time=2025-01-05T00:00:00Z", "--end-time=2025-01-07T00:00:00Z"),
    )
    await temporal.counted("TemporalScheduledById = 'nightly' AND ExecutionStatus = 'Completed'", 3)
    assert "nightly-2025-01-06T02:00:00Z" in await temporal.text("workflow list")
    assert re.search(r'"Total":3\b', await temporal.text("schedule describe -s nightly"))

    await temporal.text("schedule toggle -s nightly --unpause --reason reopened")
    state = (await temporal.json("schedule describe -s nightly"))["schedule"]["state"]
    assert state == {"notes": "reopened"}
    await temporal.text("schedule update -s nightly --interval 1000d", *action)

    async def is_listed_anew():
        return '"every":"1000d' in await temporal.text("schedule list --long")

    await eventually(is_listed_anew)
    await temporal.text("schedule delete -s nightly")
    assert "not found" in await temporal.text("schedule describe -s nightly", status=1)


@pytest.mark.parametrize(
    ("command", "afterwards"),
    [
        ("workflow signal --name close", {"Completed": 2, "Running": 1}),
        ("workflow cancel", {"Canceled": 2, "Running": 1}),
        ("workflow terminate", {"Terminated": 2, "Running": 1}),
        ("workflow delete", {"Running": 1}),
        ("workflow reset --type FirstWorkflowTask", {"Terminated": 2, "Running": 3}),
    ],
)
async def test_batches(temporal, command, afterwards):
    await temporal.open_tabs("bar-1", "bar-2", "terrace-1")
    job_id = await temporal.batch(command, "WorkflowId STARTS_WITH 'bar-'")

    async def finished():
        job = await temporal.json("batch describe --job-id", job_id)
        return job if job["state"] != "BATCH_OPERATION_STATE_RUNNING" else None

    job = await eventually(finished)
    assert (job["state"], job["completeOperationCount"]) == ("BATCH_OPERATION_STATE_COMPLETED", "2")
    for status, count in afterwards.items():
        await temporal.counted(f"ExecutionStatus = '{status}'", count)
    await temporal.counted("", sum(afterwards.values()))


async def test_a_batch_is_listed_and_stopped(temporal):
    await temporal.open_tabs("a", "b", "c")
    job_id = await temporal.batch("workflow cancel --rps 0.01", "WorkflowType = 'Tab'")
    await temporal.text("batch terminate --reason mistake --job-id", job_id)

    async def is_listed_as_failed():
        return re.search(rf"{job_id} +Failed", await temporal.text("batch list"))

    await eventually(is_listed_as_failed)
    assert (await temporal.client.count_workflows("ExecutionStatus = 'Running'")).count >= 2
