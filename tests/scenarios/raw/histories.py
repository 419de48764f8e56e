from tests.scenarios import commands as c
from tests.scenarios.by_hand import EMPTY_POLL_SECONDS, raw_scenario, start, start_idle
from tests.scenarios.raw.chains import CLOSE_ONLY
from tests.scenarios.stage import eventually, outline

GET = "GetWorkflowExecutionHistory"


async def _long_run(stage):
    run = await start_idle(stage, c.timer(), c.marker())
    for _ in range(5):
        await run.signal()
    await run.step(c.complete())
    return run


@raw_scenario
async def pages_join_up(stage):
    run = await _long_run(stage)
    whole = await run.events()
    for size in (1, 2, 5):
        pages = [page async for page in run.pages(maximum_page_size=size)]
        assert len(pages) > 1
        assert [event for page in pages for event in page] == whole


@raw_scenario
async def reversed_pages_join_up(stage):
    run = await _long_run(stage)
    whole = await run.events()
    for size in (0, 1, 4):
        backwards = await run.events(method=f"{GET}Reverse", maximum_page_size=size)
        assert stage.note("reversed", backwards) == whole[::-1]


@raw_scenario
async def reset_history_is_reversed(stage):
    again = await (await _long_run(stage)).reset(4)
    backwards = await again.events(method=f"{GET}Reverse", maximum_page_size=2)
    assert backwards == (await again.events())[::-1]


@raw_scenario
async def task_history_is_paged(stage):
    run = await start(stage)
    for _ in range(3):
        await run.step(*[c.marker()] * 100, force_create_new_workflow_task=True)
    await (await run.task()).fail()
    task = await run.task()
    assert len(task.polled.history.events) == 315
    assert task.outline.endswith("TaskFailed TaskScheduled TaskStarted")


@raw_scenario
async def long_poll_waits_for_new_events(stage):
    run = await start_idle(stage)
    token = (await run.call(GET, wait_new_event=True)).next_page_token
    quiet = await run.call(
        GET, wait_new_event=True, next_page_token=token, timeout=EMPTY_POLL_SECONDS
    )
    assert quiet.next_page_token
    assert not quiet.history.events
    waiting = run.call(GET, wait_new_event=True, next_page_token=quiet.next_page_token)
    await run.terminate()
    last = await waiting
    assert (outline(last.history.events), last.next_page_token) == ("Terminated", b"")


@raw_scenario
async def page_token_pins_the_run(stage):
    run = await start_idle(stage)
    current = stage.run()
    token = (await current.call(GET, wait_new_event=True)).next_page_token
    await run.terminate()
    await start(stage)
    assert outline(await current.events(token=token, wait_new_event=True)) == "Terminated"


@raw_scenario
async def close_filter(stage):
    run = await start_idle(stage)
    assert not (await run.call(GET, **CLOSE_ONLY)).history.events
    quiet = await run.call(GET, wait_new_event=True, timeout=EMPTY_POLL_SECONDS, **CLOSE_ONLY)
    waiting = run.call(
        GET, wait_new_event=True, next_page_token=quiet.next_page_token, **CLOSE_ONLY
    )
    await run.signal()
    await run.step(c.complete(c.payloads("result")))
    assert outline((await waiting).history.events) == "Completed"


@raw_scenario
async def garbled_tokens_are_refused(stage):
    run = await start(stage)
    for method in (GET, f"{GET}Reverse"):
        await run.call(method, next_page_token=b"garbled").refused("INVALID_ARGUMENT")
    for method in ("RespondWorkflowTaskCompleted", "RespondActivityTaskCompleted"):
        for token in (b"", b"garbled"):
            await stage.call(method, task_token=token).refused("INVALID_ARGUMENT")


@raw_scenario
async def reversed_history_omits_a_transient_task(stage):
    run = await start(stage)
    await (await run.task()).fail()
    await run.task()
    assert len(stage.note("reversed", await run.events(method=f"{GET}Reverse"))) == 4


@raw_scenario
async def later_pages_show_what_came_after_a_speculative_task(stage):
    run = await start_idle(stage, c.timer(), c.marker())
    update = await run.admit()
    first = await run.call(GET, maximum_page_size=2).unrecorded
    await run.signal()
    rest = await run.events(token=first.next_page_token, maximum_page_size=2)
    assert outline(rest).endswith("MarkerRecorded TaskScheduled Signaled")
    assert [*first.history.events, *rest] == await run.events()
    await run.terminate()
    await update.outcome()


@raw_scenario
async def task_ids_rise_through_a_chain(stage):
    first = await start_idle(stage, c.marker(), c.continue_as_new())
    second = await first.successor("ContinuedAsNew")
    await second.step(c.complete())
    task_ids = [event.task_id for run in (first, second) for event in await run.events()]
    assert task_ids == sorted(set(task_ids) - {0})


@raw_scenario
async def external_payloads_are_counted(stage):
    def stored(*sizes):
        return c.payload("key", external_payloads=[{"size_bytes": size} for size in sizes])

    async def totals(run):
        info = (await run.describe()).workflow_execution_info
        return info.external_payload_count, info.external_payload_size_bytes

    run = await start(stage, input={"payloads": [stored(1000, 200), c.payload("inline")]})
    assert await totals(run) == (2, 1200)
    await run.step(c.marker(value={"payloads": [stored(30)]}))
    await run.signal(header={"fields": {"h": stored(4)}})
    cause = c.failure(details={"payloads": [stored(50_000)]})
    await run.step(c.fail(c.failure() | {"cause": cause}))
    assert await totals(run) == (5, 51_234)
    query = "TemporalExternalPayloadCount = 5 AND TemporalExternalPayloadSizeBytes = 51234"

    async def is_listed():
        return (await stage.call("CountWorkflowExecutions", query=query).unrecorded).count

    await eventually(is_listed)
    assert await totals(await run.reset(4)) == (3, 1204)
