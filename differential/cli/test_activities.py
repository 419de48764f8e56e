"""Temporal's own command line, used on activities, in a workflow or standalone."""

import re

from temporalio.api.workflowservice.v1 import PollActivityTaskQueueRequest

from differential.cli.support import QUEUE
from tests.rpc.waiting import eventually
from tests.server.workflows import Persistent


async def test_an_activity_is_paused_changed_and_resumed(temporal):
    await temporal.client.start_workflow(Persistent.run, id="slow", task_queue=QUEUE)

    async def pending_activity():
        activities = (await temporal.json("workflow describe -w slow")).get("pendingActivities", [])
        return next((each for each in activities if each["attempt"] == 2), None)

    await eventually(pending_activity)  # Its next attempt is hours away.
    await temporal.text("activity pause -w slow --activity-id 1")
    assert (await pending_activity())["paused"]
    await temporal.text(
        "activity update-options -w slow --activity-id 1 --retry-initial-interval 10ms",
        "--retry-maximum-interval=10ms",
    )
    await temporal.text("activity unpause -w slow --activity-id 1")
    assert (await temporal.json("workflow result -w slow"))["result"] == 5


async def test_activities_are_changed_reset_and_unpaused_by_query(temporal):
    handle = await temporal.client.start_workflow(Persistent.run, id="slow", task_queue=QUEUE)

    async def pending_is(attempt, is_changed):
        for pending in (await handle.describe()).raw_description.pending_activities:
            interval = pending.activity_options.retry_policy.maximum_interval
            return (pending.attempt, interval.ToMilliseconds() == 10) == (attempt, is_changed)
        return False

    change = "activity update-options -w slow --activity-id 1 --retry-maximum-interval 10ms"
    paused = "TemporalPauseInfo IS NOT NULL"
    await eventually(lambda: pending_is(2, is_changed=False))
    await temporal.text("activity pause -w slow --activity-id 1")
    await temporal.text(change, "--retry-initial-interval=10ms")
    # This release of the CLI leaves new options out of a batch, so it can only restore them.
    await temporal.batch("activity update-options --restore-original-options", paused)
    await eventually(lambda: pending_is(2, is_changed=False))
    await temporal.text(change, "--retry-initial-interval=10ms")
    await temporal.batch("activity reset --keep-paused", paused)
    await eventually(lambda: pending_is(1, is_changed=True))
    await temporal.batch("activity unpause", paused)
    assert await handle.result() == 5


async def test_standalone_activities(temporal):
    async def has_completed_two():
        counted = await temporal.json("activity count", "--query=ExecutionStatus = 'Completed'")
        return counted["count"] == "2"

    async def take_next():
        request = PollActivityTaskQueueRequest(namespace="default", task_queue={"name": "by-hand"})
        await temporal.client.workflow_service.poll_activity_task_queue(request)

    job = ("--type=double", "--start-to-close-timeout=1m", "--input=4")
    assert (await temporal.json(f"activity execute -a eight -t {QUEUE}", *job))["result"] == 8
    assert re.search(r"Status +Completed", await temporal.text("activity describe -a eight"))

    for name, request, is_taken, shown in (
        ("done", "complete --result 5", True, r"Result +5"),
        ("cancelled", "cancel", False, "Activity canceled"),
        ("ended", "terminate --reason unwanted", False, "unwanted"),
        ("broken", "fail --reason jammed", True, "jammed"),
    ):
        await temporal.text(f"activity start -a {name} -t by-hand --retry-maximum-attempts 1", *job)
        if is_taken:
            await take_next()
        await temporal.text(f"activity {request} -a {name}")
        result = await temporal.run(f"activity result -a {name}")
        assert re.search(shown, result.stdout), result
        assert (result.returncode == 0) == (name == "done")
    await eventually(has_completed_two)
    assert "eight" in await temporal.text("activity list", "--query=ActivityType = 'double'")
