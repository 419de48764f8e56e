from temporalio.api.query.v1 import WorkflowQueryResult

from tests.scenarios import commands as c
from tests.scenarios.by_hand import EMPTY_POLL_SECONDS, raw_scenario, start, start_idle

NOT_READY = {"code": "FAILED_PRECONDITION", "detail": "WorkflowNotReadyFailure"}


def _results(task, **result):
    [query_id] = task.polled.queries
    answered = {"result_type": "QUERY_RESULT_TYPE_ANSWERED", "answer": c.payloads("inline")}
    return {query_id: WorkflowQueryResult(**result or answered)}


@raw_scenario
async def idle_run_gets_a_query_task(stage):
    run = await start_idle(stage, c.timer())
    query = run.query()
    task = await run.task()
    assert (task.polled.query.query_type, task.outline) == ("q", "Started Task TimerStarted")
    await task.answer(7)
    assert c.values((await query).query_result) == [7]
    await run.shows("Started Task TimerStarted")


@raw_scenario
async def query_task_fails(stage):
    run = await start_idle(stage, c.complete())
    query = run.query()
    await (await run.task()).refuse_query("cannot say")
    await query.refused("INVALID_ARGUMENT", "cannot say", "QueryFailedFailure")


@raw_scenario
async def sticky_query_task_has_no_history(stage):
    run = await start(stage)
    await run.step(sticky_attributes=run.sticky())
    poll = await run.sticky_poll()
    query = run.query()
    task = await run.task(poll)
    assert task.outline == ""
    await task.answer(7)
    await query


@raw_scenario
async def query_falls_back_from_the_sticky_queue(stage):
    run = await start(stage)
    await run.step(sticky_attributes=run.sticky(c.SECOND))
    await run.poll(c.sticky_queue(stage.name), timeout=EMPTY_POLL_SECONDS)
    query = run.query()
    task = await run.task()
    assert task.outline == "Started Task"
    await task.answer(7)
    await query
    await run.signal()
    assert (await run.until("Signaled TaskScheduled")).task_queue.name == stage.name


@raw_scenario
async def query_travels_with_the_pending_task(stage):
    run = await start(stage)
    query = await run.hold_query()
    task = await run.task()
    await task.complete(query_results=_results(task))
    assert c.values((await query).query_result) == ["inline"]


@raw_scenario
async def inline_query_fails(stage):
    run = await start(stage)
    query = await run.hold_query()
    task = await run.task()
    failed = {"result_type": "QUERY_RESULT_TYPE_FAILED", "failure": c.failure()}
    await task.complete(c.complete(), query_results=_results(task, error_message="no", **failed))
    await query.refused("INVALID_ARGUMENT", "no", "QueryFailedFailure")


@raw_scenario
async def query_during_a_task_follows_it(stage):
    run = await start(stage)
    task = await run.task()
    query = await run.hold_query()
    await task.complete()
    task = await run.task()
    assert task.polled.HasField("query")
    await task.answer(7)
    await query


@raw_scenario
async def query_joins_the_task_in_the_reply(stage):
    run = await start(stage)
    task = await run.task()
    await run.signal()
    query = await run.hold_query()
    task = await task.complete_and_take_next()
    await task.complete(query_results=_results(task))
    assert c.values((await query).query_result) == ["inline"]


@raw_scenario
async def run_that_closed_without_a_task_is_not_ready(stage):
    run = await start(stage)
    await run.terminate()
    await run.query().refused(**NOT_READY)


@raw_scenario
async def run_that_keeps_failing_is_not_ready(stage):
    run = await start_idle(stage)
    await run.signal()
    for _ in range(2):
        await (await run.task()).fail()
    await run.query().refused(**NOT_READY)
    await run.update().refused(**NOT_READY)


@raw_scenario
async def delayed_run_is_not_ready(stage):
    run = await start(stage, workflow_start_delay=c.HOUR)
    await run.query().refused(**NOT_READY)


@raw_scenario
async def reject_conditions(stage):
    run = await start_idle(stage, c.complete())
    rejected = await run.query(query_reject_condition="QUERY_REJECT_CONDITION_NOT_OPEN")
    assert rejected.HasField("query_rejected")
    query = run.query(query_reject_condition="QUERY_REJECT_CONDITION_NOT_COMPLETED_CLEANLY")
    await (await run.task()).answer(7)
    assert c.values((await query).query_result) == [7]
    await run.query(query={}).refused("INVALID_ARGUMENT")


@raw_scenario
async def waiting_query_outlives_a_failed_task(stage):
    run = await start(stage)
    query = await run.hold_query()
    await (await run.task()).fail()
    task = await run.task()
    await task.complete(query_results=_results(task))
    assert c.values((await query).query_result) == ["inline"]


@raw_scenario
async def unanswered_query_is_sent_on_its_own(stage):
    run = await start(stage)
    query = await run.hold_query()
    await run.step(c.complete())
    await (await run.task()).answer(7)
    assert c.values((await query).query_result) == [7]


@raw_scenario
async def big_inline_answer_fails_the_query(stage):
    run = await start(stage)
    query = await run.hold_query()
    task = await run.task()
    big = {"result_type": "QUERY_RESULT_TYPE_ANSWERED", "answer": c.blob(33)}
    await task.complete(query_results=_results(task, **big))
    await query.refused("INVALID_ARGUMENT")
