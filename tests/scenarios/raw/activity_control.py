"""Pausing and resetting activities, and changing their options."""

import asyncio

from temporalio.api.enums.v1 import PendingActivityState

from tests.scenarios import commands as c
from tests.scenarios.by_hand import EMPTY_POLL_SECONDS, SHORT, raw_scenario, start_idle

LATER = {"initial_interval": c.HOUR}
AT_ONCE = {"initial_interval": c.MOMENT, "backoff_coefficient": 1}


def change(run, *paths, **options):
    mask = {"paths": paths}
    return run.call("UpdateActivityOptions", id="a", update_mask=mask, activity_options=options)


async def _state(run):
    state = (await run.pending_activity()).state
    return PendingActivityState.Name(state).removeprefix("PENDING_ACTIVITY_STATE_")


async def _offers_nothing(run):
    assert not (await run.poll_activity(timeout=EMPTY_POLL_SECONDS)).task_token


async def _backing_off(stage):
    run = await start_idle(stage, c.activity(retry_policy=LATER))
    await (await run.activity()).fail(last_heartbeat_details=c.payloads("half"))
    return run


@raw_scenario
async def paused_activity_is_not_offered(stage):
    run = await start_idle(stage, c.activity())
    for reason in ("first", "second"):
        await run.call("PauseActivity", id="a", reason=reason)
    assert (await run.pending_activity()).pause_info.manual.reason == "first"
    assert await _state(run) == "PAUSED"
    await _offers_nothing(run)
    for _ in range(2):
        await run.call("UnpauseActivity", id="a")
    await (await run.activity()).complete()
    await run.ends_with("ActivityScheduled ActivityStarted ActivityCompleted TaskScheduled")


@raw_scenario
async def paused_attempt_may_complete(stage):
    run = await start_idle(stage, c.activity())
    task = await run.activity()
    await run.call("PauseActivity", type="Act")
    assert await _state(run) == "PAUSE_REQUESTED"
    assert (await task.heartbeat()).activity_paused
    assert (await run.call("RecordActivityTaskHeartbeatById", activity_id="a")).activity_paused
    await task.complete()
    await run.until("ActivityCompleted")


@raw_scenario
async def failure_of_a_paused_attempt_is_not_the_last(stage):
    run = await start_idle(stage, c.activity(retry_policy=LATER | {"maximum_attempts": 1}))
    task = await run.activity()
    await run.call("PauseActivity", id="a")
    await task.fail(last_heartbeat_details=c.payloads("half"))
    assert await _state(run) == "PAUSED"
    await run.call("UnpauseActivity", type="Act")
    task = await run.activity()
    assert (task.polled.attempt, c.values(task.polled.heartbeat_details)) == (2, ["half"])
    await run.call("PauseActivity", id="a")
    await task.fail(c.failure(non_retryable=True))
    await run.until("ActivityFailed")


@raw_scenario
async def paused_activity_times_out_only_once_unpaused(stage):
    run = await start_idle(stage, c.activity(retry_policy={"maximum_attempts": 1}))
    await run.activity()
    await run.call("PauseActivity", id="a")
    await change(run, "start_to_close_timeout", start_to_close_timeout=c.MOMENT)
    await asyncio.sleep(1.5)
    assert await _state(run) == "PAUSE_REQUESTED"
    await run.call("UnpauseActivity", id="a")
    await run.until("ActivityTimedOut")


@raw_scenario
async def unpausing_ends_a_backoff_and_may_start_afresh(stage):
    run = await _backing_off(stage)
    await run.call("PauseActivity", id="a")
    await run.describe()
    await run.call("UnpauseActivity", id="a", reset_attempts=True, reset_heartbeat=True)
    polled = (await run.activity()).polled
    assert (polled.attempt, polled.HasField("heartbeat_details")) == (1, False)


@raw_scenario
async def paused_activity_is_cancelled(stage):
    run = await start_idle(stage, c.activity())
    await run.call("PauseActivity", id="a")
    await run.signal()
    await run.step(c.cancel_activity(5))
    await run.until("ActivityCanceled")


@raw_scenario
async def reset_ends_a_backoff(stage):
    run = await _backing_off(stage)
    await run.call("ResetActivity", id="a", jitter=c.MOMENT)
    task = await run.activity()
    assert (task.polled.attempt, c.values(task.polled.heartbeat_details)) == (1, ["half"])
    assert not (await task.heartbeat()).activity_reset


@raw_scenario
async def running_attempt_hears_of_a_reset(stage):
    run = await start_idle(stage, c.activity(retry_policy=AT_ONCE))
    task = await run.activity()
    await run.call("ResetActivity", id="a", reset_heartbeat=True)
    assert (await task.heartbeat(c.payloads("late"))).activity_reset
    await task.fail()
    task = await run.activity()
    assert not task.polled.HasField("heartbeat_details")
    assert not (await task.heartbeat()).activity_reset


@raw_scenario
async def reset_unpauses_unless_told_not_to(stage):
    run = await _backing_off(stage)
    await run.call("PauseActivity", id="a")
    await run.call("ResetActivity", id="a", keep_paused=True, reset_heartbeat=True)
    assert await _state(run) == "PAUSED"
    await run.call("ResetActivity", type="Act")
    assert not (await run.activity()).polled.HasField("heartbeat_details")


@raw_scenario
async def activity_moves_to_another_queue_and_back(stage):
    run = await start_idle(stage, c.activity(retry_policy=LATER))
    elsewhere = f"{stage.name}/elsewhere"
    await change(run, "task_queue.name", task_queue={"name": elsewhere})
    await _offers_nothing(run)
    await (await run.activity(elsewhere)).fail()
    await run.call("ResetActivity", id="a", restore_original_options=True)
    await (await run.activity()).complete()


@raw_scenario
async def new_retry_policy_ends_a_backoff(stage):
    run = await _backing_off(stage)
    paths = ("retry_policy.initial_interval", "retryPolicy.maximumAttempts", "priority")
    policy = {"initial_interval": c.MOMENT, "maximum_attempts": 2}
    await change(run, *paths, retry_policy=policy, priority={"priority_key": 1})
    task = await run.activity()
    assert (task.polled.attempt, task.polled.priority.priority_key) == (2, 1)
    await task.fail()
    await run.until("ActivityFailed")


@raw_scenario
async def changed_timeouts_are_capped_and_restored(stage):
    run = await start_idle(stage, c.activity())
    await run.activity()
    reply = await change(run, "heartbeat_timeout", heartbeat_timeout=c.HOUR)
    assert reply.activity_options.heartbeat_timeout.seconds == 60
    await run.describe()
    reply = await run.call("UpdateActivityOptions", id="a", restore_original=True)
    assert reply.activity_options.heartbeat_timeout.seconds == 0


@raw_scenario
async def shorter_timeout_reaches_a_running_attempt(stage):
    run = await start_idle(stage, c.activity(retry_policy={"maximum_attempts": 1}))
    await run.activity()
    await change(run, "heartbeat_timeout", heartbeat_timeout=SHORT)
    assert (await run.until("ActivityTimedOut")).failure.message == "activity Heartbeat timeout"


@raw_scenario
async def bad_requests(stage):
    run = await start_idle(stage, c.activity())
    for method in ("PauseActivity", "UnpauseActivity", "ResetActivity"):
        await run.call(method).refused("INVALID_ARGUMENT")
        await run.call(method, id="none").refused("NOT_FOUND")
        await run.call(method, type="None").refused("NOT_FOUND")
    update = "UpdateActivityOptions"
    await run.call(update, id="a").refused("INVALID_ARGUMENT")
    await run.call(update, id="a", activity_options={}).refused("INVALID_ARGUMENT")
    both = {"restore_original": True, "update_mask": {"paths": ["priority"]}}
    await run.call(update, id="a", **both).refused("INVALID_ARGUMENT")
    await change(run, "retry_policy.maximum_attempts").refused("INVALID_ARGUMENT")
    await run.terminate()
    await run.call("PauseActivity", id="a").refused("NOT_FOUND")
