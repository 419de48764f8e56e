import asyncio

from tests.scenarios import commands as c
from tests.scenarios.by_hand import (
    EMPTY_POLL_SECONDS,
    SHORT,
    WorkflowTask,
    raw_scenario,
    start,
    start_call,
    start_idle,
    tracked,
)

FAILED_TASK = "TaskScheduled TaskStarted TaskFailed"


async def _busy(stage, *commands, **fields):
    """A run in its second workflow task."""
    run = await start_idle(stage, *commands, **fields)
    await run.signal()
    return run, await run.task()


@raw_scenario
async def events_are_buffered_during_a_task(stage):
    run = await start(stage)
    task = await run.task()
    await run.signal("one", input=c.payloads(1), header={"fields": {"h": c.payload(2)}})
    await run.cancel(reason="why")
    await run.shows("Started TaskScheduled TaskStarted")
    assert (await run.describe()).workflow_extended_info.cancel_requested
    await task.complete(c.timer())
    await run.shows("Started Task TimerStarted Signaled CancelRequested TaskScheduled")


@raw_scenario
async def closing_events_move_to_the_end_of_a_flush(stage):
    run, task = await _busy(
        stage, c.activity("a", task_queue={"name": f"{stage.name}/a"}), c.activity("b")
    )
    await (await run.activity()).complete()
    await run.signal()
    await (await run.activity(f"{stage.name}/a")).fail(c.failure(non_retryable=True))
    await task.complete()
    await run.ends_with(
        "ActivityStarted Signaled ActivityStarted ActivityCompleted ActivityFailed TaskScheduled"
    )
    assert (await run.until("ActivityFailed")).started_event_id == 13


@raw_scenario
async def closing_with_buffered_events_is_unhandled(stage):
    run = await start(stage)
    for closing in (c.complete(), c.fail(), c.cancel(), c.continue_as_new()):
        task = await run.task()
        await run.signal()
        status = await task.complete(c.timer(), closing).refused("INVALID_ARGUMENT")
        assert status.message == "UnhandledCommand"
        await run.ends_with(f"{FAILED_TASK} Signaled TaskScheduled")
        await run.step(force_create_new_workflow_task=True)
    assert not await run.find("TimerStarted")


@raw_scenario
async def run_that_tried_to_close_turns_signals_away(stage):
    run = await start(stage)
    task = await run.task()
    await run.signal()
    await task.complete(c.complete()).refused("INVALID_ARGUMENT")
    await run.signal("before the next task")
    task = await run.task()
    await run.signal().refused("RESOURCE_EXHAUSTED", detail="ResourceExhaustedFailure")
    await run.update().refused("RESOURCE_EXHAUSTED", detail="ResourceExhaustedFailure")
    await task.complete(c.complete())


@raw_scenario
async def repeated_failures_are_transient(stage):
    run = await start(stage)
    await (await run.task()).fail()
    await run.describe()
    second = await run.task()
    assert second.outline == f"Started {FAILED_TASK} TaskScheduled TaskStarted"
    await run.describe()
    await second.fail("NON_DETERMINISTIC_ERROR")
    third = await run.task()
    assert third.polled.attempt == 3
    await third.complete(c.complete())
    await run.shows(f"Started {FAILED_TASK} Task Completed")
    assert [task.attempt for task in await run.find("TaskScheduled")] == [1, 3]


@raw_scenario
async def history_shows_a_transient_task_to_sdks_only(stage):
    run = await start(stage)
    await (await run.task()).fail()
    stage.note("scheduled", await run.events())
    await run.task()
    await run.shows(f"Started {FAILED_TASK} TaskScheduled TaskStarted")
    for client in ("temporal-cli", "temporal-ui"):
        metadata = (("client-name", client), ("client-version", "1.0.0"))
        assert len(stage.note(client, await run.events(metadata=metadata))) == 4


@raw_scenario
async def new_event_ends_a_transient_task(stage):
    run = await start(stage)
    await (await run.task()).fail()
    await run.signal()
    await run.describe()
    task = await run.task()
    assert task.polled.attempt == 1
    await task.fail()
    await run.until("TaskFailed Signaled TaskFailed")


@raw_scenario
async def event_is_buffered_during_a_transient_task(stage):
    run = await start(stage)
    await (await run.task()).fail()
    task = await run.task()
    await run.signal("first")
    await task.fail()
    await (await run.task()).fail()
    task = await run.task()
    await run.signal("second")
    await task.complete()
    await run.ends_with("TaskFailed Task Signaled TaskScheduled")


@raw_scenario
async def stale_tokens_are_not_found(stage):
    run = await start(stage)
    first = await run.task()
    await first.fail()
    second = await run.task()
    await second.fail()
    third = await run.task()
    for stale in (first, second):
        await stale.complete().refused("NOT_FOUND")
        await stale.fail().refused("NOT_FOUND")
    await third.complete()
    await third.complete().refused("NOT_FOUND")
    await run.terminate()
    await third.complete().refused("NOT_FOUND")
    await third.fail().refused("NOT_FOUND")


@raw_scenario
async def task_times_out(stage):
    run = await start(stage, workflow_task_timeout=SHORT)
    late = await run.task()
    second = await run.task()
    assert second.polled.attempt == 2
    await second.complete()
    await late.complete().refused("NOT_FOUND")
    await run.shows("Started TaskScheduled TaskStarted TaskTimedOut Task")


@raw_scenario
async def timeout_flushes_the_buffer(stage):
    run = await start(stage, workflow_task_timeout=SHORT)
    await run.task()
    await run.signal()
    await run.until("TaskTimedOut")
    await run.ends_with("TaskTimedOut Signaled TaskScheduled")


@raw_scenario
async def sticky_task_has_only_new_events(stage):
    run = await start(stage)
    await run.step(c.timer(), sticky_attributes=run.sticky())
    poll = await run.sticky_poll()
    await run.signal()
    task = await run.task(poll)
    assert task.outline == "TaskCompleted TimerStarted Signaled TaskScheduled TaskStarted"
    await task.complete()
    await run.signal()
    assert (await run.task()).polled.history.events[0].event_id == 1


@raw_scenario
async def absent_sticky_worker_is_passed_over(stage):
    run = await start(stage)
    await run.step(sticky_attributes=run.sticky())
    await run.signal()
    assert (await run.task()).outline == "Started Task Signaled TaskScheduled TaskStarted"


@raw_scenario
async def sticky_task_that_nobody_starts_times_out(stage):
    run = await start(stage)
    await run.step(sticky_attributes=run.sticky(c.SECOND))
    await run.poll(c.sticky_queue(stage.name), timeout=EMPTY_POLL_SECONDS)
    await run.signal()
    task = await run.task()
    assert task.outline.endswith("Signaled TaskScheduled TaskTimedOut TaskScheduled TaskStarted")
    assert task.polled.attempt == 1


@raw_scenario
async def sticky_failure_does_not_count_as_an_attempt(stage):
    run = await start(stage)
    await run.step(sticky_attributes=run.sticky())
    poll = await run.sticky_poll()
    await run.signal()
    await (await run.task(poll)).fail()
    await (await run.task()).fail()
    assert (await run.task()).polled.attempt == 2
    assert len(await run.find("TaskFailed")) == 2


@raw_scenario
async def worker_that_shut_down_gets_no_sticky_tasks(stage):
    run = await start(stage)
    await run.step(sticky_attributes=run.sticky())
    queue = c.sticky_queue(stage.name)
    await run.poll(queue, timeout=EMPTY_POLL_SECONDS)
    await stage.call("ShutdownWorker", sticky_task_queue=queue["name"], reason="leaving")
    await run.signal()
    assert (await run.task()).outline == "Started Task Signaled TaskScheduled TaskStarted"


@raw_scenario
async def next_task_comes_in_the_reply(stage):
    run = await start(stage)
    task = await run.task()
    await run.signal()
    task = await task.complete_and_take_next(c.timer(), sticky_attributes=run.sticky())
    assert task.outline == "TaskCompleted TimerStarted Signaled TaskScheduled TaskStarted"
    await run.signal()
    task = await task.complete_and_take_next()
    assert not (await task.complete(return_new_workflow_task=True)).HasField("workflow_task")


@raw_scenario
async def forced_task_is_a_heartbeat(stage):
    run = await start(stage)
    task = await run.task()
    for commands in ([], [c.marker("side effect", c.payloads(4))], []):
        task = await task.complete_and_take_next(*commands, force_create_new_workflow_task=True)
        await run.describe()
    await task.complete(force_create_new_workflow_task=True)
    await run.shows("Started Task Task MarkerRecorded Task Task TaskScheduled")


@raw_scenario
async def no_task_follows_the_close(stage):
    run = await start(stage)
    reply = await run.step(
        c.complete(), force_create_new_workflow_task=True, return_new_workflow_task=True
    )
    assert not reply.HasField("workflow_task")
    await run.shows("Started Task Completed")


@raw_scenario
async def terminated_during_a_task(stage):
    run, task = await _busy(stage)
    await run.signal()
    await run.terminate(details=c.payloads("why"))
    await run.ends_with(f"{FAILED_TASK} Signaled Terminated")
    await task.complete().refused("NOT_FOUND")


@raw_scenario
async def terminated_with_a_task_scheduled(stage):
    run = await start(stage)
    await run.terminate()
    await run.shows("Started TaskScheduled Terminated")


@raw_scenario
async def terminated_during_a_transient_task(stage):
    run = await start(stage)
    await (await run.task()).fail()
    await run.task()
    await run.terminate()
    await run.shows(f"Started {FAILED_TASK} Terminated")


@raw_scenario
async def run_times_out_during_a_task(stage):
    run = await start(stage, workflow_run_timeout=SHORT)
    await asyncio.sleep(0.5)  # The task's timeout is cut to the run's, and must be the later.
    await run.task()
    await run.signal()
    await run.until("TimedOut")
    await run.shows(f"Started {FAILED_TASK} Signaled TimedOut")


@raw_scenario
async def oversized_completion_terminates(stage):
    run, task = await _busy(stage)
    await task.fail("GRPC_MESSAGE_TOO_LARGE")
    await run.ends_with("TaskFailed Terminated")


@raw_scenario
async def eager_start_is_repeatable(stage):
    fields = {"request_eager_execution": True, "request_id": "same"}
    first = await start_call(stage, **fields)
    again = await start_call(stage, **fields)
    run = tracked(stage, first.run_id)
    task = WorkflowTask(run, again.eager_workflow_task)
    assert task.outline == "Started TaskScheduled TaskStarted"
    await task.complete()
    assert not (await start_call(stage, **fields)).HasField("eager_workflow_task")


@raw_scenario
async def delayed_start_is_not_eager(stage):
    started = await start_call(stage, request_eager_execution=True, workflow_start_delay=c.HOUR)
    assert not started.HasField("eager_workflow_task")
    await tracked(stage, started.run_id).shows("Started")


@raw_scenario
async def metadata_is_copied_to_events(stage):
    note = {"user_metadata": {"summary": c.payload("short"), "details": c.payload("long")}}
    run = await start(stage, header={"fields": {"trace": c.payload(1)}}, **note)
    await run.step(
        c.timer() | note,
        c.activity(header={"fields": {"trace": c.payload(2)}}) | note,
        c.marker(failure=c.failure(), header={"fields": {"trace": c.payload(3)}}) | note,
        c.cancel_timer() | note,
        c.complete() | note,
        sdk_metadata={"core_used_flags": [1, 2], "lang_used_flags": [3], "sdk_name": "by hand"},
        metering_metadata={"nonfirst_local_activity_execution_attempts": 2},
        binary_checksum="checksum",
        worker_version_stamp={"build_id": "one"},
    )
    assert (await run.until("TaskCompleted")).binary_checksum == "checksum"
    assert (await run.until("TaskStarted")).identity == "player"
    assert (await run.until("TaskCompleted")).sdk_metadata.core_used_flags == [1, 2]
    assert (await run.events())[4].user_metadata.summary.data == b'"short"'


@raw_scenario
async def timers_fire_in_order(stage):
    run = await start(stage)
    timers = [c.timer("c", c.duration(0.3)), c.timer("a", c.MOMENT), c.timer("b", c.duration(0.1))]
    task = await (await run.task()).complete_and_take_next(
        *timers, force_create_new_workflow_task=True
    )
    await asyncio.sleep(3)  # Nothing shows that they have fired into the buffer.
    await task.complete()
    await run.until("TimerFired TimerFired TimerFired")
    assert [fired.timer_id for fired in await run.find("TimerFired")] == ["a", "b", "c"]


@raw_scenario
async def fired_timer_is_cancelled_from_the_buffer(stage):
    run = await start(stage)
    task = await (await run.task()).complete_and_take_next(
        c.timer("t", c.MOMENT), force_create_new_workflow_task=True
    )
    await asyncio.sleep(1.5)  # Nothing shows that it has fired, and the history is alike if not.
    await task.complete(c.cancel_timer("t"), c.complete())
    await run.shows("Started Task TimerStarted Task TimerCanceled Completed")


@raw_scenario
async def later_attempts_get_longer_and_are_reported(stage):
    run = await start(stage)
    seconds = []
    for _ in range(5):
        task = await run.task()
        scheduled = task.polled.history.events[-2].workflow_task_scheduled_event_attributes
        seconds.append(scheduled.start_to_close_timeout.seconds)
        await task.fail()
    assert seconds[:3] == [60, 60, 60]
    assert 64 <= seconds[3] <= 65 < 68 <= seconds[4] <= 70
    reported = (await run.describe()).workflow_execution_info.search_attributes.indexed_fields
    assert b"WorkflowWorkerUnhandledFailure" in reported["TemporalReportedProblems"].data
    await run.step()
    reported = (await run.describe()).workflow_execution_info.search_attributes.indexed_fields
    assert "TemporalReportedProblems" not in reported


@raw_scenario
async def timers_of_no_length_and_of_centuries(stage):
    run = await start_idle(stage, c.timer("far", c.duration(10**10)), c.timer("now", {}))
    assert (await run.until("TimerFired")).timer_id == "now"


@raw_scenario
async def worker_fails_a_task_with_events_waiting(stage):
    run, task = await _busy(stage)
    await run.signal()
    await task.fail("UNHANDLED_COMMAND", binary_checksum="checksum")
    await run.task()
    await run.signal().outcome()
    await run.until("TaskFailed Signaled TaskScheduled")
