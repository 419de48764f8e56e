"""These wait 20 s for the server, so only the differential test plays them."""

import asyncio

from temporalio.api.enums.v1 import UpdateWorkflowExecutionLifecycleStage as Stage

from tests.scenarios import commands as c
from tests.scenarios.by_hand import raw_scenario, start
from tests.scenarios.catalogue import LIMITS


@raw_scenario
async def update_wait_ends_with_the_stage_reached(stage):
    run = await start(stage)
    accepted = await run.admit("accepted")
    task = await run.task()
    admitted = await run.admit("admitted")
    await task.complete(messages=[c.accept(task.polled.messages[0])])
    assert (await accepted).stage == Stage.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_ACCEPTED
    assert (await admitted).stage == Stage.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_ADMITTED


@raw_scenario
async def chain_of_empty_heartbeats_times_out(stage):
    run = await start(stage)
    task = await (await run.task()).complete_and_take_next(force_create_new_workflow_task=True)
    await asyncio.sleep(LIMITS.task_heartbeats_ms / 1000)
    call = task.complete(force_create_new_workflow_task=True)
    await call.refused("NOT_FOUND", "heartbeat timeout")
    await run.ends_with("TaskStarted TaskTimedOut TaskScheduled")
