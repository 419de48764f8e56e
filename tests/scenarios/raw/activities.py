from temporalio.api.enums.v1 import RetryState, TimeoutType

from tests.scenarios import commands as c
from tests.scenarios.by_hand import SHORT, ActivityTask, raw_scenario, start, start_idle

QUICKLY = {"initial_interval": c.MOMENT}
SLOWLY = {"initial_interval": c.HOUR}
SCHEDULED_ID = 5


async def _running(stage, **fields):
    run = await start_idle(stage, c.activity(**fields))
    return run, await run.activity()


async def _request_cancel(run):
    await run.signal()
    await run.step(c.cancel_activity(SCHEDULED_ID))


@raw_scenario
async def started_is_written_at_close(stage):
    run, task = await _running(stage, input=c.payloads(1), header={"fields": {"h": c.payload(2)}})
    assert c.values(task.polled.input) == [1]
    await task.heartbeat(c.payloads("half"))
    assert c.values((await run.pending_activity()).heartbeat_details) == ["half"]
    await run.ends_with("ActivityScheduled")
    await task.complete()
    await run.ends_with("ActivityScheduled ActivityStarted ActivityCompleted TaskScheduled")


@raw_scenario
async def timeouts_are_filled_in(stage):
    day, two_hours = c.duration(86400), c.duration(7200)
    for name, run_timeout in (("limited", two_hours), ("unlimited", None)):
        run = await start_idle(
            stage,
            c.activity("a"),
            c.activity("b", start_to_close_timeout=None, schedule_to_close_timeout=c.HOUR),
            c.activity("c", start_to_close_timeout=day, schedule_to_close_timeout=c.HOUR),
            c.activity("d", start_to_close_timeout=day, schedule_to_start_timeout=day),
            c.activity("e", heartbeat_timeout=day, retry_policy={"maximum_attempts": 3}),
            c.activity("f", retry_policy={"initial_interval": c.MINUTE}),
            workflow_id=f"{stage.name}/{name}",
            workflow_run_timeout=run_timeout,
        )
        seconds = [a.start_to_close_timeout.seconds for a in await run.find("ActivityScheduled")]
        assert seconds == [60, 3600, 3600, 7200 if run_timeout else 86400, 60, 60]


@raw_scenario
async def stale_tokens_are_not_found(stage):
    run, first = await _running(stage, retry_policy=QUICKLY)
    await first.fail()
    second = await run.activity()
    await second.heartbeat()

    async def is_stale(task):
        for call in (task.heartbeat, task.complete, task.fail, task.cancel):
            await call().refused("NOT_FOUND")

    await is_stale(first)
    await second.complete()
    await is_stale(second)
    await run.step(c.activity("b"))
    third = await run.activity()
    await run.terminate()
    await is_stale(third)


@raw_scenario
async def failure_carries_the_last_heartbeat(stage):
    run, first = await _running(stage, retry_policy=QUICKLY)
    await first.heartbeat(c.payloads("old"))
    await first.fail(last_heartbeat_details=c.payloads("new"))
    second = await run.activity()
    assert c.values(second.polled.heartbeat_details) == ["new"]
    assert (await run.pending_activity()).attempt == 2


@raw_scenario
async def next_retry_delay_passes_the_cap(stage):
    run, task = await _running(stage, retry_policy=QUICKLY | {"maximum_interval": c.SECOND})
    await task.fail(c.failure(next_retry_delay=c.HOUR))
    pending = await run.pending_activity()
    assert pending.next_attempt_schedule_time.seconds > task.polled.started_time.seconds + 3000


@raw_scenario
async def stored_failure_is_truncated(stage):
    run, task = await _running(stage, retry_policy=SLOWLY)
    await task.fail(c.failure("x" * 10_000) | {"stack_trace": "y" * 100})
    assert 0 < (await run.pending_activity()).last_failure.ByteSize() < 5000


@raw_scenario
async def only_application_failures_are_accepted(stage):
    _, task = await _running(stage)
    await task.fail({"message": "bare"}).refused("INVALID_ARGUMENT")
    await task.cancel().refused("INVALID_ARGUMENT")
    await task.complete()


@raw_scenario
async def timeout_is_retried_and_becomes_the_cause(stage):
    policy = QUICKLY | {"maximum_attempts": 2}
    run, _ = await _running(stage, start_to_close_timeout=c.SECOND, retry_policy=policy)
    assert (await run.activity()).polled.attempt == 2
    timed_out = await run.until("ActivityTimedOut")
    assert timed_out.retry_state == RetryState.RETRY_STATE_MAXIMUM_ATTEMPTS_REACHED
    assert timed_out.failure.cause.HasField("timeout_failure_info")


@raw_scenario
async def timeout_may_be_listed_as_non_retryable(stage):
    policy = QUICKLY | {"non_retryable_error_types": ["TemporalTimeout:StartToClose"]}
    run, _ = await _running(stage, start_to_close_timeout=c.SECOND, retry_policy=policy)
    timed_out = await run.until("ActivityTimedOut")
    assert timed_out.retry_state == RetryState.RETRY_STATE_NON_RETRYABLE_FAILURE


@raw_scenario
async def timeout_with_no_time_to_retry_changes_type(stage):
    run, task = await _running(
        stage, heartbeat_timeout=SHORT, schedule_to_close_timeout=c.MINUTE, retry_policy=SLOWLY
    )
    await task.heartbeat(c.payloads("last"))
    info = (await run.until("ActivityTimedOut")).failure.timeout_failure_info
    assert info.timeout_type == TimeoutType.TIMEOUT_TYPE_SCHEDULE_TO_CLOSE
    assert c.values(info.last_heartbeat_details) == ["last"]


@raw_scenario
async def schedule_to_close_ends_a_running_attempt(stage):
    run, first = await _running(stage, schedule_to_close_timeout=SHORT, retry_policy=QUICKLY)
    await first.fail()
    await run.activity()
    timed_out = await run.until("ActivityTimedOut")
    assert timed_out.failure.cause.message == "broken"
    await run.ends_with("ActivityStarted ActivityTimedOut TaskScheduled")


@raw_scenario
async def schedule_to_start_applies_to_each_attempt(stage):
    run, first = await _running(stage, schedule_to_start_timeout=SHORT, retry_policy=QUICKLY)
    await first.fail()
    assert (await run.until("ActivityTimedOut")).retry_state == RetryState.RETRY_STATE_TIMEOUT
    assert not await run.find("ActivityStarted")


@raw_scenario
async def cancel_reaches_a_started_activity(stage):
    run, task = await _running(stage)
    await _request_cancel(run)
    await run.describe()
    assert (await task.heartbeat()).cancel_requested
    await task.cancel(c.payloads("tidied"))
    await run.ends_with("ActivityCancelRequested ActivityStarted ActivityCanceled TaskScheduled")


@raw_scenario
async def cancel_request_ends_retries(stage):
    run, task = await _running(stage, retry_policy=QUICKLY)
    await _request_cancel(run)
    await task.fail()
    failed = await run.until("ActivityFailed")
    assert failed.retry_state == RetryState.RETRY_STATE_CANCEL_REQUESTED


@raw_scenario
async def cancelled_during_backoff(stage):
    run, task = await _running(stage, retry_policy=SLOWLY)
    await task.fail()
    await _request_cancel(run)
    await run.ends_with("Task ActivityCancelRequested ActivityCanceled TaskScheduled")


@raw_scenario
async def cancelled_in_the_task_that_schedules_it(stage):
    run = await start(stage)
    reply = await run.step(
        c.activity(request_eager_execution=True), c.cancel_activity(SCHEDULED_ID), c.timer()
    )
    assert not reply.activity_tasks
    await run.ends_with("ActivityCancelRequested TimerStarted ActivityCanceled TaskScheduled")


@raw_scenario
async def cancelled_and_closed_in_one_task(stage):
    run = await start_idle(stage, c.activity())
    await run.signal()
    await run.step(c.cancel_activity(SCHEDULED_ID), c.complete())
    await run.ends_with("ActivityCancelRequested Completed")


@raw_scenario
async def cancel_is_accepted_when_the_close_is_buffered(stage):
    run, activity = await _running(stage)
    await run.signal()
    task = await run.task()
    await activity.complete()
    await task.complete(c.cancel_activity(SCHEDULED_ID))
    await run.ends_with("ActivityCancelRequested ActivityStarted ActivityCompleted TaskScheduled")


@raw_scenario
async def unstarted_activity_is_completed_by_id(stage):
    run = await start_idle(stage, c.activity())
    await run.call("RecordActivityTaskHeartbeatById", activity_id="a").refused("NOT_FOUND")
    call = run.call("RespondActivityTaskFailedById", activity_id="a", failure=c.failure())
    await call.refused("NOT_FOUND")
    await run.call("RespondActivityTaskCompletedById", activity_id="b").refused("NOT_FOUND")
    await run.call("RespondActivityTaskCompletedById", activity_id="a", result=c.payloads(1))
    await run.ends_with("ActivityStarted ActivityCompleted TaskScheduled")


@raw_scenario
async def eager_activity_skips_the_queue(stage):
    run = await start(stage)
    eager = {"request_eager_execution": True, "retry_policy": QUICKLY}
    [polled] = (await run.step(c.activity(input=c.payloads(1), **eager))).activity_tasks
    await run.describe()
    await ActivityTask(stage, polled).fail()
    await (await run.activity()).complete()
    assert not (await run.step(c.activity("b", **eager), c.complete())).activity_tasks


@raw_scenario
async def second_cancel_request_is_a_bad_command(stage):
    run, _ = await _running(stage)
    await _request_cancel(run)
    await run.signal()
    call = (await run.task()).complete(c.cancel_activity(SCHEDULED_ID))
    await call.refused("INVALID_ARGUMENT", "BadRequestCancelActivityAttributes")


@raw_scenario
async def cancelled_activity_times_out(stage):
    run, _ = await _running(stage, start_to_close_timeout=SHORT)
    await _request_cancel(run)
    timed_out = await run.until("ActivityTimedOut")
    assert timed_out.retry_state == RetryState.RETRY_STATE_CANCEL_REQUESTED


@raw_scenario
async def schedule_to_close_passes_before_the_start(stage):
    run = await start_idle(
        stage, c.activity(schedule_to_close_timeout=c.SECOND, schedule_to_start_timeout=c.HOUR)
    )
    assert (await run.until("ActivityTimedOut")).retry_state == RetryState.RETRY_STATE_TIMEOUT


@raw_scenario
async def activity_in_backoff_is_completed_by_id(stage):
    run, task = await _running(stage, retry_policy=SLOWLY)
    await task.fail()
    await run.call("RespondActivityTaskCompletedById", activity_id="a", identity="operator")
    assert (await run.until("ActivityStarted")).attempt == 2


@raw_scenario
async def replies_may_be_empty(stage):
    run, task = await _running(stage, retry_policy={"maximum_attempts": 1})
    await task.heartbeat(c.payloads(1))
    await task.heartbeat()
    assert not (await run.pending_activity()).heartbeat_details.payloads
    await stage.call("RespondActivityTaskFailed", task_token=task.polled.task_token)
    await run.until("ActivityFailed")


@raw_scenario
async def heartbeat_names_a_worker_that_polled_without_an_identity(stage):
    run = await start_idle(stage, c.activity())
    polled = await run.poll_activity(identity="")
    await stage.call("RecordActivityTaskHeartbeat", task_token=polled.task_token, identity="late")
    assert (await run.pending_activity()).last_worker_identity == "late"
