"""What a reset does to the records that a workflow and its activities have written."""

import asyncio

import pytest

from tests.rpc.waiting import eventually
from tests.streams.attempts import Model, Relay, Repeat, Say, Speech, start, worker
from tests.streams.support import append, refusal, running, stream_events, subscribe, values
from tt_persist._api.limits import Limits

FIRST_TASK = 4


def words(stage, name="words"):
    return stage.streams.stream(name, str, workflow_id="w")


async def text(stage, name="words"):
    return " ".join(await values(words(stage, name).read()))


async def reset_and_finish(stage, event_id, run_id=""):
    await stage.reset("w", event_id, run_id)
    await asyncio.wait_for(stage.client.get_workflow_handle("w").result(), 60)


async def completed_tasks(handle):
    events = (await handle.fetch_history()).events
    field = "workflow_task_completed_event_attributes"
    return [event.event_id for event in events if event.HasField(field)]


@pytest.mark.parametrize("again", ["hello there", "hello there you", "something else"])
async def test_a_reset_workflow_reads_only_what_its_activity_says_again(db_url, again):
    async with running(db_url) as stage, worker(stage.client, Model("hello there", again)):
        await (await start(stage.client, Repeat)).result()
        await reset_and_finish(stage, FIRST_TASK)
        assert (await text(stage), await text(stage, "loud")) == (again, again.upper())


async def test_a_reset_supersedes_an_activity_that_does_not_run_again(stage):
    async with worker(stage.client, Model("hello there")):
        await (await start(stage.client, Repeat)).result()
    await stage.reset("w", FIRST_TASK)
    assert (await text(stage), (await words(stage).describe()).finished) == ("", False)


@pytest.mark.parametrize(("local", "task"), [(False, 0), (False, 1), (False, 2), (True, 0)])
async def test_a_reset_doubles_none_of_the_activities_that_share_an_id(stage, local, task):
    async with worker(stage.client):
        speeches = [Speech(["a b"]), Speech(["c", "c d"]), Speech(["e"])]
        await (handle := await start(stage.client, Say, speeches, local)).result()
        point = (await completed_tasks(handle))[task]
        for run_id in ("", "", handle.result_run_id):
            await reset_and_finish(stage, point, run_id)
            assert await text(stage) == "a b c d e"


async def test_a_reset_supersedes_the_activities_of_the_runs_that_followed(stage):
    async with worker(stage.client):
        await (handle := await start(stage.client, Relay, ["a", "b", "c", "d"])).result()
        first = stage.client.get_workflow_handle("w", run_id=handle.result_run_id)
        for point in reversed(await completed_tasks(first)):
            await reset_and_finish(stage, point, first.run_id)
            assert await text(stage) == "a b c d"


async def test_a_run_that_a_reset_has_made_across_a_continuation_can_be_reset_again(stage):
    async with worker(stage.client):
        await (handle := await start(stage.client, Relay, ["a b", "c"])).result()
        first = stage.client.get_workflow_handle("w", run_id=handle.result_run_id)
        await reset_and_finish(stage, (await completed_tasks(first))[-1], first.run_id)
        made_id = (await first.describe()).raw_description.workflow_extended_info.reset_run_id
        await reset_and_finish(stage, FIRST_TASK, made_id)
    assert await text(stage) == "a b c"


@pytest.mark.parametrize("undoes_first_activity", [False, True])
async def test_a_run_that_a_reset_has_left_behind_counts_on_the_runs_before_it(
    stage, undoes_first_activity
):
    async with worker(stage.client):
        await (handle := await start(stage.client, Relay, ["a", "b"])).result()
        left_behind = (await stage.client.get_workflow_handle("w").describe()).run_id
        first = stage.client.get_workflow_handle("w", run_id=handle.result_run_id)
        early, late = await completed_tasks(first)
        await reset_and_finish(stage, early if undoes_first_activity else late, first.run_id)
        if undoes_first_activity:
            message = (await refusal(stage.reset("w", FIRST_TASK, left_behind)))[1]
            assert "an earlier reset has superseded" in message
        else:
            await reset_and_finish(stage, FIRST_TASK, left_behind)
        assert await text(stage) == "a b"


async def test_a_reset_that_would_undo_too_many_producers_is_refused():
    async with running(limits=Limits(stream_producers=2)) as stage, worker(stage.client):
        await (handle := await start(stage.client, Relay, ["a", "b", "c", "d"])).result()
        message = (await refusal(stage.reset("w", FIRST_TASK, handle.result_run_id)))[1]
        assert "limit of 2 producers" in message


async def test_an_activity_that_was_running_at_the_reset_point_is_retried(stage):
    async def has_woken():
        return len(await completed_tasks(handle)) == 2

    model = Model()
    model.may_fail.clear()
    async with worker(stage.client, model):
        handle = await start(stage.client, Say, [Speech(["a b", "a b c"])])
        following = words(stage).follow()
        await anext(following)
        await handle.signal("wake")
        await eventually(has_woken)
        await stage.reset("w", (await completed_tasks(handle))[1])
        model.may_fail.set()
        assert await values(following) == ["b", "c"]


async def test_a_reset_does_not_count_on_an_activity_that_an_earlier_one_superseded(stage):
    async with worker(stage.client):
        await (handle := await start(stage.client, Say, [Speech(["a"])])).result()
        early, late = await completed_tasks(handle)
    await stage.reset("w", early)
    message = (await refusal(stage.reset("w", late, handle.result_run_id)))[1]
    assert "an earlier reset has superseded" in message


async def test_a_reset_supersedes_what_the_workflow_appended_after_its_point(stage):
    handle = await stage.start("w", append("s", "a"))
    points = []
    for issued in ([append("s", "b")], [append("s", "c", finish=True)]):
        await handle.signal("wake")
        points.append((task := await stage.poll("w")).started_event_id + 1)
        await stage.answer(task, *issued)
    await stage.reset("w", points[0])
    await stage.answer(await stage.poll("w"), append("s", "B"))
    assert await text(stage, "s") == "a B"
    message = (await refusal(stage.reset("w", points[1], handle.result_run_id)))[1]
    assert "an earlier reset has superseded" in message
    await stage.reset("w", points[0], handle.result_run_id)
    assert await text(stage, "s") == "a"


async def test_a_reset_leaves_finished_a_stream_that_was_finished_before_its_point(stage):
    handle = await stage.start("w", append("s", "a", finish=True))
    await handle.signal("wake")
    await stage.answer(task := await stage.poll("w"))
    await stage.reset("w", task.started_event_id + 1)
    assert (await words(stage, "s").describe()).finished


async def test_after_a_reset_each_stream_goes_on_from_its_position_longest_waiting_first(stage):
    producers = {}
    for name in "ab":
        producers[name] = await (await stage.streams.create_stream(name, str)).producer("p")
    await stage.start("w", subscribe("a"), subscribe("b"))
    for name in "ba":
        await producers[name].append("before")
        await stage.answer(task := await stage.poll("w"))
    for name in "ab":
        await producers[name].append("after")
    await stage.reset("w", task.started_event_id + 1)
    slices = stream_events((await stage.poll("w")).history.events, "stream_slice")
    ranges = [(each.range.stream, each.range.from_offset, each.range.to_offset) for each in slices]
    assert ranges == [("b", 0, 1), ("a", 0, 1), ("b", 1, 2), ("a", 1, 2)]


async def test_a_reset_is_refused_if_a_later_start_has_left_its_subscribed_stream_behind(stage):
    handle = await stage.start("w", subscribe("s", create=True))
    await handle.signal("wake")
    await stage.answer(task := await stage.poll("w"))
    await handle.terminate()
    await (await stage.start("w")).terminate()
    resetting = stage.reset("w", task.started_event_id + 1, handle.result_run_id)
    assert "a later start or retry has left behind" in (await refusal(resetting))[1]


async def test_a_reset_run_learns_that_a_stream_which_it_had_finished_reading_was_replaced(stage):
    stream = await stage.streams.create_stream("s", str)
    await (await stream.producer("p")).finish()
    await stage.start("w", subscribe("s"))
    await stage.answer(task := await stage.poll("w"))
    await stream.delete()
    await stage.streams.create_stream("s", str)
    await stage.reset("w", task.started_event_id + 1)
    *_, last = stream_events((await stage.poll("w")).history.events, "stream_slice")
    assert last.loss == last.LOSS_DELETED
