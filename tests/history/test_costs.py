"""A step's work does not grow with what its run holds, and a read fetches about what it returns."""

import asyncio
import sys

import pytest

from tests.history.stage import activities, staged
from tests.matching.virtual_time import in_virtual_time
from tests.scenarios import commands
from tt_persist._api.errors import InvalidArgument, NotFound
from tt_persist._api.limits import KIB, MIB
from tt_persist._api.tokens import encode_token
from tt_persist._api.tokens_pb2 import ActivityTaskToken
from tt_persist._kinds.base.activity_reports import HEARTBEAT_ACTIVITY
from tt_persist._kinds.workflow.api.activity_control import PAUSE_ACTIVITY, UPDATE_ACTIVITY_OPTIONS
from tt_persist._kinds.workflow.api.histories import GET_HISTORY_REVERSE
from tt_persist._kinds.workflow.api.workflows import RESET_WORKFLOW
from tt_persist._kinds.workflow.machine import external_payloads
from tt_persist._runtime.clock import SkippingClock


async def calls_made_by(work):
    """The number of functions that are called while the work is awaited."""
    count = 0

    def note(frame, event, argument):
        nonlocal count
        count += event in ("call", "c_call")

    sys.setprofile(note)
    try:
        await work
    finally:
        sys.setprofile(None)
    return count


def sizes_fetched(stage):
    """A list that gets the bytes of each later read of history."""
    sizes = []

    async def measure(call):
        batches = await call()
        sizes.append(sum(len(batch.data) for batch in batches))
        return batches

    stage.store.faults["read_history"] = [measure] * 10_000
    return sizes


async def cancel_children(stage, count):
    children = [commands.child(f"child-{number}") for number in range(count)]
    task = await stage.answer_and_go_on(await stage.begin("a"), *children)
    cancels = [commands.cancel_external(f"child-{number}") for number in range(count)]
    return await calls_made_by(stage.answer(task, *cancels)) / count


async def answer_beside_paused_activities(stage, count):
    task = await stage.answer_and_go_on(await stage.begin("a"), *activities(count))
    await stage.call(PAUSE_ACTIVITY, "a", type="Act")
    return await calls_made_by(stage.answer(task))


async def pause_one_more_activity(stage, count):
    await stage.answer(await stage.begin("a"), *activities(count))
    await stage.call(PAUSE_ACTIVITY, "a", id="0")
    return await calls_made_by(stage.call(PAUSE_ACTIVITY, "a", id="1"))


async def schedule_after_a_refusal(stage, count):
    task = await stage.answer_and_go_on(await stage.begin("a"), *activities(count))
    stale = encode_token(ActivityTaskToken(activity_id="gone"))
    with pytest.raises(NotFound):
        await stage.call(HEARTBEAT_ACTIVITY, "a", task_token=stale)
    return await calls_made_by(stage.answer(task, commands.activity("one more")))


async def signal_beside_waiting_clients(stage, count):
    await stage.begin("a")
    waiting = [asyncio.create_task(stage.await_result("a")) for _ in range(count)]
    await asyncio.sleep(1)
    calls = await calls_made_by(stage.signal("a"))
    for each in waiting:
        each.cancel()
    return calls


async def signal_behind_buffered_signals(stage, count):
    await stage.begin("a")
    for _ in range(count // 5):
        await stage.signal("a")
    return await calls_made_by(stage.signal("a"))


@pytest.mark.parametrize(
    "cost",
    [
        cancel_children,
        answer_beside_paused_activities,
        pause_one_more_activity,
        schedule_after_a_refusal,
        signal_beside_waiting_clients,
        signal_behind_buffered_signals,
    ],
)
@in_virtual_time
async def test_a_step_costs_the_same_in_a_run_that_holds_more(cost):
    costs = []
    for count in (40, 40, 400):  # The first round fills the caches of modules.
        async with staged(background=False) as stage:
            costs.append(await cost(stage, count))
    assert costs[2] < 1.3 * costs[1]


@in_virtual_time
async def test_under_time_skipping_a_commit_does_not_read_every_pending_activity():
    costs = []
    for count in (40, 40, 400):
        async with staged(background=False, clock=SkippingClock()) as stage:
            await stage.answer(await stage.begin("a"), *activities(count))
            costs.append(await calls_made_by(stage.signal("a")))
    assert costs[2] < 1.3 * costs[1]


@in_virtual_time
async def test_ordinary_events_are_not_parsed_in_search_of_external_payloads(monkeypatch):
    parsed = []
    monkeypatch.setattr(external_payloads, "_payloads_in", lambda each: parsed.append(each) or ())
    async with staged(background=False) as stage:
        task = await stage.answer_and_go_on(await stage.begin("a"), *activities(1))
        assert not parsed
        stored_elsewhere = {"payloads": [{"external_payloads": [{"size_bytes": 100}]}]}
        await stage.answer(task, commands.activity("other", input=stored_elsewhere))
        assert len(parsed) == 1


@pytest.mark.parametrize("reverse", [False, True])
async def test_a_page_of_history_fetches_little_more_than_it_returns(db_url, reverse):
    async with staged(db_url, background=False) as stage:
        await stage.start("a")
        for _ in range(12):
            await stage.signal("a", input=commands.blob(800))
        sizes, event_ids, token = sizes_fetched(stage), [], b""
        while token or not event_ids:
            fields = {"maximum_page_size": 256, "next_page_token": token}
            page = await (
                stage.call(GET_HISTORY_REVERSE, "a", **fields)
                if reverse
                else stage.read("a", next_page_token=token)
            )
            assert sizes.pop() <= page.history.ByteSize() < 3 * MIB
            event_ids += [event.event_id for event in page.history.events]
            token = page.next_page_token
        assert event_ids == sorted(range(1, 15), reverse=reverse)


@in_virtual_time
async def test_starting_an_activity_does_not_fetch_the_inputs_of_the_others():
    async with staged(cached_workflows=0) as stage:
        await stage.answer(await stage.begin("a"), *activities(64, input=commands.blob(50)))
        sizes = sizes_fetched(stage)
        assert len({(await stage.poll_activity("idle")).activity_id for _ in range(64)}) == 64
        assert 50 * KIB < max(sizes) < 100 * KIB


@in_virtual_time
async def test_a_reset_reads_the_events_that_it_drops_a_page_at_a_time():
    async with staged(background=False) as stage:
        task = await stage.begin("a")
        for _ in range(10):
            task = await stage.answer_and_go_on(task, commands.marker(value=commands.blob(800)))
        await stage.signal("a")
        sizes = sizes_fetched(stage)
        await stage.call(RESET_WORKFLOW, "a", workflow_task_finish_event_id=4, request_id="reset")
        assert max(sizes) < 2 * MIB
        events = (await stage.read("a")).history.events
        assert any(each.HasField("workflow_execution_signaled_event_attributes") for each in events)


@in_virtual_time
async def test_small_upserts_do_not_each_measure_the_whole_memo_and_still_meet_its_limit():
    measured_bytes = 0

    def note(frame, event, function):
        nonlocal measured_bytes
        if event == "c_call" and function.__name__ == "ByteSize":
            measured_bytes += function()

    async with staged(background=False, memo_bytes=110 * KIB) as stage:
        task = await stage.answer_and_go_on(
            await stage.begin("a"), commands.upsert_memo(large="x" * 100 * KIB)
        )
        sys.setprofile(note)
        try:
            task = await stage.answer_and_go_on(task, *[commands.upsert_memo(n="x" * KIB)] * 100)
        finally:
            sys.setprofile(None)
        assert 100 * KIB < measured_bytes < MIB
        more = [commands.upsert_memo(**{name: "x" * 4 * KIB}) for name in "abc"]
        with pytest.raises(InvalidArgument, match="Memo exceeds size limit"):
            await stage.answer(task, *more)


@in_virtual_time
async def test_restoring_the_options_of_many_activities_is_not_repeated_for_each():
    costs = []
    for count in (10, 10, 60):
        async with staged(background=False, cached_workflows=0) as stage:
            task = await stage.begin("a")
            for activity in activities(count):
                task = await stage.answer_and_go_on(task, activity)
            restore = stage.call(UPDATE_ACTIVITY_OPTIONS, "a", type="Act", restore_original=True)
            costs.append(await calls_made_by(restore) / count)
    assert costs[2] < 1.3 * costs[1]


@in_virtual_time
async def test_a_result_confirms_the_lease_unless_it_has_waited_for_the_commit():
    async with staged() as stage:
        task = await stage.begin("a")
        waiting = asyncio.create_task(stage.await_result("a"))
        await asyncio.sleep(1)
        await stage.answer(task, commands.complete())
        result = await waiting
        assert stage.store.calls["confirm_lease"] == 0
        assert await stage.await_result("a") == result
        assert stage.store.calls["confirm_lease"] == 1
