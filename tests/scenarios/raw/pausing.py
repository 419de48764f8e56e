"""Pausing and unpausing a whole workflow. `beyond/pausing.py` has what Temporal does otherwise."""

from temporalio.api.enums.v1 import WorkflowExecutionStatus

from tests.scenarios import commands as c
from tests.scenarios.by_hand import (
    EMPTY_POLL_SECONDS,
    SHORT,
    raw_scenario,
    signal_with_start_call,
    start,
    start_call,
    start_idle,
)
from tests.scenarios.stage import eventually, outline

PAUSED = WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_PAUSED


async def _count_is(run, condition, expected):
    query = f"WorkflowId = '{run.workflow_id}' AND {condition}"

    async def check():
        call = run.stage.call("CountWorkflowExecutions", query=query)
        return (await call.unrecorded).count == expected

    await eventually(check)


async def _awaits(run, event_name):
    """Polls, since Temporal stops following the history of a paused run."""
    await eventually(lambda: run.find(event_name))


@raw_scenario
async def pause_is_described_and_listed(stage):
    run = await start_idle(stage)
    await run.pause(reason="looking into it")
    described = await run.describe()
    assert described.workflow_execution_info.status == PAUSED
    assert described.workflow_extended_info.pause_info.reason == "looking into it"
    last = await run.events(history_event_filter_type="HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT")
    assert outline(last) == "Paused"
    for condition in ("ExecutionStatus = 'Paused'", "TemporalPauseInfo = 'Reason:looking into it'"):
        await _count_is(run, condition, 1)
    await _count_is(run, "ExecutionStatus = 'Running'", 0)
    await run.unpause(reason="mended")
    await _count_is(run, "ExecutionStatus = 'Running'", 1)
    await run.step(c.complete())
    await run.shows("Started Task Paused Unpaused Task Completed")


@raw_scenario
async def events_wait_for_the_unpause(stage):
    run = await start_idle(stage, c.activity(), c.timer(after=SHORT))
    attempt = await run.activity()
    await run.pause()
    await run.signal()
    assert not (await signal_with_start_call(stage)).started
    assert not (await attempt.heartbeat()).activity_paused
    await attempt.complete()
    await run.cancel()
    await _awaits(run, "TimerFired")
    await run.ends_with("CancelRequested TimerFired")
    await run.unpause()
    await run.step(c.cancel())


@raw_scenario
async def queued_activity_waits_for_the_unpause(stage):
    run = await start_idle(stage, c.activity())
    await run.pause()
    assert not (await run.poll_activity(timeout=EMPTY_POLL_SECONDS)).task_token
    await run.describe()
    await run.unpause()
    await (await run.activity()).complete()
    await run.step(c.complete())


@raw_scenario
async def activity_keeps_its_own_pause_and_its_backoff(stage):
    later = {"initial_interval": c.HOUR}
    run = await start_idle(stage, c.activity(retry_policy=later))
    await (await run.activity()).fail()
    await run.pause()
    await run.unpause()
    assert (await run.pending_activity()).HasField("next_attempt_schedule_time")
    await run.step()
    await run.call("PauseActivity", id="a")
    await run.pause(reason="")
    await run.describe()
    await run.unpause()
    assert (await run.pending_activity()).paused


@raw_scenario
async def timeouts_pass_during_a_pause(stage):
    queued = c.activity(schedule_to_start_timeout=SHORT)
    run = await start_idle(stage, queued, workflow_run_timeout=c.duration(5))
    await run.pause()
    await _awaits(run, "TimedOut")
    await run.ends_with("Paused ActivityTimedOut TimedOut")


@raw_scenario
async def queries_and_updates_are_refused(stage):
    run = await start_idle(stage)
    await run.pause()
    for condition in ("NONE", "NOT_OPEN", "NOT_COMPLETED_CLEANLY"):
        reply = await run.query(query_reject_condition=f"QUERY_REJECT_CONDITION_{condition}")
        assert reply.query_rejected.status == PAUSED
    await run.update().refused("FAILED_PRECONDITION", "paused")


@raw_scenario
async def paused_run_holds_its_id(stage):
    run = await start_idle(stage)
    await run.pause()
    await start_call(stage).refused("ALREADY_EXISTS")
    policy = "WORKFLOW_ID_CONFLICT_POLICY_USE_EXISTING"
    assert (await start_call(stage, workflow_id_conflict_policy=policy)).run_id == run.run_id
    await start(stage, workflow_id_conflict_policy="WORKFLOW_ID_CONFLICT_POLICY_TERMINATE_EXISTING")
    await run.ends_with("Paused Terminated")


@raw_scenario
async def children_go_on_and_a_paused_one_is_closed_by_its_parent(stage):
    run = await start_idle(stage, c.child(f"{stage.name}/child"))
    child = await run.child()
    await run.step()
    await run.pause()
    await child.step(c.complete())
    await _awaits(run, "ChildCompleted")
    await run.unpause()
    await run.step(c.child(f"{stage.name}/second"))
    second = await run.child("ChildStarted ChildStarted")
    await second.step()
    await second.pause()
    await run.step(c.complete())
    await _awaits(second, "Terminated")


@raw_scenario
async def reset_to_before_a_pause_ends_it(stage):
    run = await start_idle(stage)
    await run.pause()
    await run.signal()
    again = await run.reset(4)
    await again.step(c.complete())
    await again.ends_with("TaskFailed Signaled Task Completed")


@raw_scenario
async def failed_task_is_tried_again_after_the_unpause(stage):
    run = await start(stage)
    task = await run.task()
    await run.pause()
    await task.complete(force_create_new_workflow_task=True).refused("FAILED_PRECONDITION")
    await task.fail()
    await run.shows("Started TaskScheduled TaskStarted TaskFailed Paused")
    await run.unpause()
    await run.step(c.complete())


@raw_scenario
async def pause_and_unpause_within_one_task(stage):
    run = await start(stage)
    task = await run.task()
    await run.pause()
    await run.unpause()
    await task.complete()
    await run.step(c.complete())
    await run.shows("Started Task Paused Unpaused Task Completed")


@raw_scenario
async def bad_requests(stage):
    run = await start_idle(stage)
    await run.unpause().refused("FAILED_PRECONDITION", "not paused")
    for field in ("reason", "identity", "request_id"):
        await run.pause(**{field: "x" * 1001}).refused("INVALID_ARGUMENT", "too long")
        await run.unpause(**{field: "x" * 1001}).refused("INVALID_ARGUMENT", "too long")
    await run.pause(workflow_id=f"{stage.name}/none", run_id="").refused("NOT_FOUND")
    for _ in range(2):
        await run.pause(request_id="once")
    await run.pause().refused("FAILED_PRECONDITION", "already paused")
    await run.terminate()
    await run.pause().refused("NOT_FOUND")
    await run.unpause().refused("NOT_FOUND")
