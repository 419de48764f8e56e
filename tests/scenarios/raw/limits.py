"""The limits are those of `catalogue.LOWERED_LIMITS`."""

import grpc

from tests.scenarios import commands as c
from tests.scenarios.by_hand import (
    ActivityTask,
    WorkflowTask,
    raw_scenario,
    signal_with_start_call,
    start,
    start_call,
    start_idle,
)
from tests.scenarios.catalogue import LIMITS
from tests.scenarios.raw.bad_commands import each_fails_the_task

TOO_BIG = c.blob(33)
BIG = c.blob(30)
BIG_MEMO = {"fields": {"m": c.payload("x" * 17 * 1024)}}
HUGE_FAILURE = c.failure("x" * 33 * 1024)


@raw_scenario
async def big_requests_are_refused(stage):
    await start_call(stage, input=TOO_BIG).refused("INVALID_ARGUMENT")
    await start_call(stage, memo=BIG_MEMO).refused("INVALID_ARGUMENT")
    await signal_with_start_call(stage, signal_input=TOO_BIG).refused("INVALID_ARGUMENT")
    run = await start_idle(stage, input=BIG)
    await run.signal(input=TOO_BIG).refused("INVALID_ARGUMENT")
    await run.query(query={"query_type": "q", "query_args": TOO_BIG}).refused("INVALID_ARGUMENT")
    await run.shows("Started Task")


@raw_scenario
async def big_commands_terminate_the_run(stage):
    for number, command in enumerate(
        [
            c.activity(input=TOO_BIG),
            c.marker("m", TOO_BIG),
            c.fail(HUGE_FAILURE),
            c.continue_as_new(input=TOO_BIG),
            c.continue_as_new(memo=BIG_MEMO),
            c.child("c", input=TOO_BIG),
            c.child("c", memo=BIG_MEMO),
            c.signal_external("w", input=TOO_BIG),
            c.upsert_memo(m="x" * 17 * 1024),
        ]
    ):
        run = await start(stage, workflow_id=f"{stage.name}/{number}")
        await (await run.task()).complete(c.timer(), command).refused("INVALID_ARGUMENT")
        await run.shows("Started TaskScheduled TaskStarted TaskFailed Terminated")


@raw_scenario
async def big_activity_replies_fail_the_activity(stage):
    run = await start_idle(stage, c.activity())
    await (await run.activity()).complete(TOO_BIG)
    await run.step(c.activity())
    assert (await (await run.activity()).heartbeat(TOO_BIG)).cancel_requested
    await run.step(c.activity())
    assert (await (await run.activity()).fail(HUGE_FAILURE)).failures
    failures = [failed.failure for failed in await run.find("ActivityFailed")]
    assert [each.server_failure_info.non_retryable for each in failures] == [True] * 3


@raw_scenario
async def big_task_failure_is_truncated(stage):
    run = await start(stage)
    await (await run.task()).fail(failure=HUGE_FAILURE)
    assert (await run.until("TaskFailed")).failure.ByteSize() < LIMITS.payload_bytes


@raw_scenario
async def big_query_answer_fails_the_query(stage):
    run = await start_idle(stage)
    query = run.query()
    await (await run.task()).answer("x" * 33 * 1024)
    await query.refused("INVALID_ARGUMENT", detail="QueryFailedFailure")


@raw_scenario
async def big_batch_terminates_the_run(stage):
    run = await start(stage)
    await (await run.task()).complete(*[c.marker("m", BIG)] * 9).refused("INVALID_ARGUMENT")
    await run.shows("Started TaskScheduled TaskStarted TaskFailed Terminated")


async def _grow_until_terminated(stage, commands):
    run = await start(stage)
    task = await run.task()
    while True:
        call = task.complete(
            *commands, force_create_new_workflow_task=True, return_new_workflow_task=True
        )
        if await call.unrecorded.code() != grpc.StatusCode.OK:
            break
        task = WorkflowTask(run, (await call).workflow_task)
    await call.refused("INVALID_ARGUMENT", "exceeds limit")
    assert any(started.suggest_continue_as_new for started in await run.find("TaskStarted"))
    return (await run.until("Terminated")).reason


@raw_scenario
async def long_history_terminates_the_run(stage):
    assert "count" in await _grow_until_terminated(stage, [c.marker()] * 110)


@raw_scenario
async def heavy_history_terminates_the_run(stage):
    assert "size" in await _grow_until_terminated(stage, [c.marker("m", BIG)] * 8)


@raw_scenario
async def heavy_state_terminates_the_run(stage):
    run = await start(stage)
    eager = [c.activity(str(number), request_eager_execution=True) for number in range(12)]
    for polled in (await run.step(*eager)).activity_tasks:
        await ActivityTask(stage, polled).heartbeat(c.blob(28)).unrecorded.code()
    # tt-persist weighs the state before a change and Temporal after, so it holds one more.
    stage.forget(stage.run(run_id=run.run_id))
    stage.note("history", await run.events())
    assert "state size" in (await run.until("Terminated")).reason


@raw_scenario
async def too_much_pending_work_fails_the_task(stage):
    for cause, limit, command in (
        ("ACTIVITIES", LIMITS.pending_activities, c.activity),
        ("CHILD_WORKFLOWS", LIMITS.pending_children, c.child),
        ("SIGNALS", LIMITS.pending_signals, c.signal_external),
        ("REQUEST_CANCEL", LIMITS.pending_cancels, c.cancel_external),
    ):
        commands = [command(str(number)) for number in range(limit + 1)]
        await each_fails_the_task(stage, f"PENDING_{cause}_LIMIT_EXCEEDED", commands)
    run = await start_idle(stage, *(c.activity(str(n)) for n in range(LIMITS.pending_activities)))
    await run.ends_with("ActivityScheduled")


@raw_scenario
async def too_many_signals(stage):
    run = await start(stage)
    for _ in range(LIMITS.signals_per_run):
        await run.signal()
    await run.signal().refused("INVALID_ARGUMENT")
    await signal_with_start_call(stage).refused("INVALID_ARGUMENT")
    sender = await start_idle(stage, c.signal_external(stage.name), workflow_id=f"{stage.name}/2")
    await sender.until("SignalExternalFailed")


@raw_scenario
async def full_buffer_fails_the_task(stage):
    for name, count, value in (("count", LIMITS.buffered_events, None), ("size", 3, BIG)):
        run = await start(stage, workflow_id=f"{stage.name}/{name}")
        task = await run.task()
        for _ in range(count):
            await run.signal(input=value)
        await run.ends_with("TaskStarted")
        await run.signal(input=value)
        await run.ends_with("TaskFailed" + " Signaled" * (count + 1) + " TaskScheduled")
        await task.complete().refused("NOT_FOUND")


@raw_scenario
async def too_many_updates_in_flight(stage):
    run = await start(stage)
    updates = [await run.admit(str(n), "ACCEPTED") for n in range(LIMITS.updates_in_flight)]
    task = await run.task()
    await task.complete(messages=[c.accept(request) for request in task.polled.messages])
    for update in updates:
        await update
    await run.update().refused("RESOURCE_EXHAUSTED", detail="ResourceExhaustedFailure")


@raw_scenario
async def too_many_updates_in_all(stage):
    run = await start_idle(stage)
    for number in range(LIMITS.updates_per_run):
        update = run.update(str(number))
        task = await run.task()
        await task.complete(messages=[c.accept(task.polled.messages[0]), c.respond(str(number))])
        await update
    await run.update().refused("FAILED_PRECONDITION")
    suggested = [started.suggest_continue_as_new for started in await run.find("TaskStarted")]
    assert suggested[-3:] == [False, True, True]


@raw_scenario
async def updates_count_once_for_the_task_in_the_reply(stage):
    run = await start_idle(stage)
    for number in range(LIMITS.updates_per_run - 2):
        update = run.update(str(number))
        task = await run.task()
        messages = [c.accept(task.polled.messages[0]), c.respond(str(number))]
        task = await task.complete_and_take_next(
            messages=messages, force_create_new_workflow_task=True
        )
        await task.complete()
        await update
    assert not any(started.suggest_continue_as_new for started in await run.find("TaskStarted"))


@raw_scenario
async def user_metadata_has_no_limit_of_its_own(stage):
    long = c.payload("x" * 25_000)
    run = await start(stage, user_metadata={"summary": long, "details": long})
    assert (await run.describe()).execution_config.user_metadata.summary.data == long.data


@raw_scenario
async def big_search_attributes(stage):
    value = "x" * 3000
    attributes = {"indexed_fields": {"Colour": c.payload(value)}}
    await start_call(stage, search_attributes=attributes).refused("INVALID_ARGUMENT")
    run = await start(stage)
    await (await run.task()).complete(c.upsert_attributes(Colour=value)).refused("INVALID_ARGUMENT")
    await run.shows("Started TaskScheduled TaskStarted TaskFailed Terminated")


@raw_scenario
async def big_update_messages(stage):
    run = await start_idle(stage)
    update = run.update()
    task = await run.task()
    messages = [c.accept(task.polled.messages[0]), c.respond(value="x" * 33 * 1024)]
    await task.complete(messages=messages).refused("INVALID_ARGUMENT")
    await update.outcome()
    await run.ends_with("TaskFailed Terminated")
