"""Where a pause in Temporal lets work through, or leaves it stuck afterwards."""

from temporalio.api.enums.v1 import WorkflowExecutionStatus

from tests.scenarios import commands as c
from tests.scenarios.by_hand import (
    EMPTY_POLL_SECONDS,
    pollers_arrive,
    raw_scenario,
    run_batch,
    signal_with_start_call,
    start,
    start_idle,
)
from tests.scenarios.stage import eventually
from tests.scenarios.versioned import ACTIVITIES, AUTO_UPGRADE, WORKFLOWS, stands_on, two_builds

PAUSED = WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_PAUSED


@raw_scenario
async def scheduled_task_starts_only_after_the_unpause(stage):
    run = await start(stage)
    await run.pause()
    assert not (await run.poll(timeout=EMPTY_POLL_SECONDS)).task_token
    await run.unpause()
    await run.step(c.complete())
    await run.shows("Started TaskScheduled Paused Unpaused TaskStarted TaskCompleted Completed")


@raw_scenario
async def task_in_flight_completes_and_starts_nothing(stage):
    run = await start(stage)
    task, waiting_poll = await run.task(), run.poll_activity()
    await pollers_arrive(stage, {"name": stage.name}, "ACTIVITY")
    await run.pause()
    activities = c.activity("eager", request_eager_execution=True), c.activity("polled")
    reply = await task.complete(*activities, return_new_workflow_task=True)
    assert not reply.HasField("workflow_task")
    assert not reply.activity_tasks
    await run.ends_with("Task ActivityScheduled ActivityScheduled Paused")
    assert not any(each.HasField("last_started_time") for each in await run.pending_activities())
    await run.unpause()
    started = await waiting_poll, (await run.activity()).polled
    assert {each.activity_id for each in started} == {"eager", "polled"}


@raw_scenario
async def task_in_flight_cannot_close_the_run(stage):
    run = await start(stage)
    task = await run.task()
    await run.pause()
    await task.complete(c.complete()).refused("INVALID_ARGUMENT", "UnhandledCommand")
    await run.ends_with("TaskFailed Paused")
    await run.unpause()
    await run.step(c.complete())


@raw_scenario
async def task_in_flight_times_out(stage):
    run = await start(stage, workflow_task_timeout=c.duration(3))
    await run.task()
    await run.pause()
    await run.until("TaskTimedOut Paused")
    assert not (await run.describe()).HasField("pending_workflow_task")
    await run.unpause()
    await run.step(c.complete())


@raw_scenario
async def sticky_task_goes_to_another_worker_after_the_unpause(stage):
    run = await start(stage)
    await run.step(sticky_attributes=run.sticky(c.duration(3)))
    await run.signal()
    await run.pause()
    await run.until("TaskTimedOut")
    await run.unpause()
    await run.step(c.complete())


@raw_scenario
async def retry_waits_for_the_unpause(stage):
    run = await start_idle(stage, c.activity(retry_policy={"initial_interval": c.MOMENT}))
    attempt = await run.activity()
    await run.pause()
    await attempt.fail()
    await run.call("ResetActivity", id="a")
    assert not (await run.poll_activity(timeout=EMPTY_POLL_SECONDS)).task_token
    await run.unpause()
    await (await run.activity()).complete()


@raw_scenario
async def start_delay_outlasts_a_pause_unless_it_is_cut_short(stage):
    run = await start(stage, workflow_start_delay=c.HOUR)
    await run.pause()
    await run.signal()
    await run.unpause()
    await run.pause()
    await signal_with_start_call(stage)
    await run.unpause()
    await run.shows("Started Paused Signaled Unpaused Paused Signaled Unpaused TaskScheduled")


@raw_scenario
async def start_delay_that_ends_during_a_pause(stage):
    run = await start(stage, workflow_start_delay=c.duration(2))
    await run.pause()
    assert not (await run.poll(timeout=EMPTY_POLL_SECONDS + 1)).task_token
    # A timer that was left due would have been committed again and again.
    assert (await run.describe()).workflow_execution_info.state_transition_count < 6
    await run.unpause()
    await run.step(c.complete())


@raw_scenario
async def waiting_query_is_rejected_and_waiting_update_is_kept(stage):
    run = await start_idle(stage)
    update, query = await run.admit(), await run.hold_query()
    await run.pause()
    assert (await query).query_rejected.status == PAUSED
    await run.unpause()
    task = await run.task()
    answers = [c.accept(task.polled.messages[0]), c.respond()]
    await task.complete(*map(c.place, answers), messages=answers)
    outcome = (await update).outcome
    await run.pause()
    assert (await run.update()).outcome == outcome


@raw_scenario
async def late_repeats_change_nothing(stage):
    run = await start_idle(stage)
    await run.pause(request_id="first")
    await run.unpause(request_id="first")
    await run.pause(request_id="first")
    await run.step()
    await run.pause()
    await run.unpause(request_id="first")
    await run.ends_with("Task Paused Unpaused Task Paused")


@raw_scenario
async def reset_that_keeps_the_pause(stage):
    run = await start(stage)
    await run.pause()
    await run.signal()
    again = await run.reset(4)
    await again.shows("Started TaskScheduled Paused TaskStarted TaskFailed Signaled")
    await again.unpause()
    await again.step(c.complete())


@raw_scenario
async def move_to_another_version_goes_on_after_a_pause(stage):
    old, new = await two_builds(stage, AUTO_UPGRADE, (WORKFLOWS, ACTIVITIES))
    run = await start(stage)
    await old.step(run, c.activity())
    await new.make_current()
    held = new.poll_activity(run)
    task = await new.task(run)
    await run.pause()
    await task.complete(**new.says)
    await stands_on(run, new)
    assert not (await run.pending_activity()).HasField("last_started_time")
    await run.unpause()
    await new.activity(run, poll=held)


@raw_scenario
async def paused_run_is_open_to_lists_and_batches(stage):
    run = await start_idle(stage)
    await run.pause()

    async def statuses(method):
        listed = await stage.call(method, execution_filter={"workflow_id": stage.name}).unrecorded
        return [each.status for each in listed.executions]

    async def is_listed():
        return await statuses("ListOpenWorkflowExecutions") == [PAUSED]

    await eventually(is_listed)
    assert await statuses("ListClosedWorkflowExecutions") == []
    query = f"WorkflowId = '{stage.name}' AND ExecutionStatus = 'Paused'"
    await run_batch(stage, stage.name, visibility_query=query, termination_operation={})
    await run.ends_with("Paused Terminated")


@raw_scenario
async def paused_activity_that_ends_is_no_longer_listed(stage):
    async def pause_info():
        described = (await run.describe()).workflow_execution_info
        return described.search_attributes.indexed_fields.get("TemporalPauseInfo")

    run = await start_idle(stage, c.activity("a"), c.activity("b"))
    attempts = await run.activity(), await run.activity()
    await run.call("PauseActivity", type="Act")
    await attempts[0].complete()
    assert (await pause_info()).data == b'["property:activityType=Act"]'
    await attempts[1].complete()
    assert await pause_info() is None
