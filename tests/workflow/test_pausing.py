"""How a paused workflow meets the rest of the server. `tests/scenarios/` has the pause itself."""

from datetime import timedelta

import pytest
from temporalio.api.workflowservice import v1 as api
from temporalio.client import (
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleSpec,
    WorkflowExecutionStatus,
)

from tests.scenarios import commands as c
from tests.schedules.support import until
from tests.streams import support as streams
from tests.workflow.support import Driven
from tt_persist._kinds.workflow.components import pausing
from tt_persist._kinds.workflow.machine import start
from tt_persist.grove import GroveError
from tt_persist.grove._local import result_within
from tt_persist.testing.fixtures import tt_server_options, tt_time_skipping  # noqa: F401


async def pause(client, workflow_id):
    request = api.PauseWorkflowExecutionRequest(namespace="default", workflow_id=workflow_id)
    await client.workflow_service.pause_workflow_execution(request)


async def unpause(client, workflow_id):
    request = api.UnpauseWorkflowExecutionRequest(namespace="default", workflow_id=workflow_id)
    await client.workflow_service.unpause_workflow_execution(request)


@pytest.fixture
async def stage():
    async with streams.running() as stage:
        yield stage


async def test_its_waiting_tasks_do_not_hold_the_clock(tt_time_skipping):  # noqa: F811
    client = tt_time_skipping.client
    stage = streams.Stage(None, client, None)
    handle = await stage.start("w", c.activity(task_queue={"name": "nobody"}))
    await handle.signal("s")
    await pause(client, "w")
    await tt_time_skipping.sleep(timedelta(days=4000))
    # That is longer than the namespace's retention, too.
    assert (await handle.describe()).status == WorkflowExecutionStatus.PAUSED


async def test_records_are_delivered_after_the_unpause(stage):
    await stage.start("w", streams.subscribe("s", create=True))
    await pause(stage.client, "w")
    await streams.send(
        stage, ["first"], execution={"type": "EXECUTION_TYPE_WORKFLOW", "business_id": "w"}
    )
    assert not await stage.has_task("w")
    await unpause(stage.client, "w")
    (delivered,) = streams.stream_events((await stage.poll("w")).history.events, "stream_slice")
    assert (delivered.range.from_offset, delivered.range.to_offset) == (0, 1)


async def test_a_schedule_counts_it_as_running(stage):
    action = ScheduleActionStartWorkflow("ByHand", id="job", task_queue="nobody")
    schedule = await stage.client.create_schedule(
        "s", Schedule(action, ScheduleSpec()), trigger_immediately=True
    )
    described = await until(schedule.describe, lambda each: each.info.num_actions)
    await pause(stage.client, described.info.running_actions[0].workflow_id)
    await schedule.trigger()
    described = await until(schedule.describe, lambda each: each.info.num_actions_skipped_overlap)
    assert described.info.num_actions == len(described.info.running_actions) == 1


async def test_grove_says_why_it_has_no_result(stage):
    handle = await stage.start("w")
    await pause(stage.client, "w")
    with pytest.raises(GroveError, match="s, and is paused"):
        await result_within(handle, 0.01)


def test_a_cron_child_that_is_paused_before_its_release_keeps_its_time():
    child = Driven(cron_schedule="@every 1h")
    child.run.state.awaits_parent = True
    child.commit(pausing.pause, api.PauseWorkflowExecutionRequest())
    child.commit(start.release_child)
    child.commit(pausing.unpause, api.UnpauseWorkflowExecutionRequest())
    assert not child.run.has_task
    child.wait(3600)
    assert child.run.has_task
