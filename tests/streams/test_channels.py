"""Channels, with workflow tasks answered by hand."""

import asyncio
from datetime import timedelta

import pytest

from tests.rpc.waiting import eventually
from tests.scenarios import commands
from tests.streams.attempts import Hear, start, worker
from tests.streams.support import (
    listen,
    refusal,
    running,
    stop_listening,
    stream_events,
    task_failures,
)
from tt_persist._api.limits import KIB, Limits
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._runtime.clock import SkippingClock

BAD_SUBSCRIBE = wire.STREAM_TASK_FAILED_CAUSE_BAD_SUBSCRIBE_NOTIFICATION_CHANNEL
BAD_UNSUBSCRIBE = wire.STREAM_TASK_FAILED_CAUSE_BAD_UNSUBSCRIBE_NOTIFICATION_CHANNEL


def heard(task):
    found = stream_events(task.history.events, "notification")
    return [(each.counter, dict(each.metadata)) for each in found]


async def standing(stage):
    (info,) = (await stage.streams.describe_subscriptions("w")).channel_subscriptions
    return info


async def listeners_are(channel, count):
    return len((await channel.describe()).listeners) == count


@pytest.mark.parametrize("linked", [False, True])
async def test_a_burst_folds_but_never_into_what_a_task_has_received(stage, linked):
    await stage.start("w", *([] if linked else [listen("c")]))
    channel = stage.streams.channel("c", workflow_id="w" if linked else None)

    async def holds(counter):
        return (await standing(stage)).held_counter == counter

    for counter in (2, 7, 3):
        await channel.notify(counter, {"at": str(counter)})
    await channel.notify(8, {"at": "8"})
    await eventually(lambda: holds(8))
    first = await stage.poll("w")
    assert heard(first) == [(8, {"at": "8"})]

    await channel.notify(5, {"at": "5"})
    await eventually(lambda: holds(5))
    info = await standing(stage)
    assert (info.scheduled_counter, info.subscribe_event_id) == (8, 0 if linked else 5)
    assert (info.accepted_count, info.retained_count) == ((5, 5) if linked else (0, 0))
    await stage.answer(first)
    second = await stage.poll("w")
    assert heard(second) == [(8, {"at": "8"}), (5, {"at": "5"})]
    assert stage.client.identity not in str(second.history.events[2:])
    assert (await channel.describe()).last_identity == stage.client.identity
    await stage.answer(second)
    info = await standing(stage)
    assert not (info.HasField("held_counter") or info.HasField("scheduled_counter"))
    assert not await stage.has_task("w")


async def test_a_fold_keeps_the_highest_counter_and_names_the_owner(stage):
    handle = await stage.start("w")
    for counter in (2, 7, 3):
        await stage.streams.channel("c", workflow_id="w").notify(counter, {"at": str(counter)})
    (folded,) = stream_events((await stage.poll("w")).history.events, "notification")
    *_, last = await stage.streams.channel("c", workflow_id="w").poll()
    assert (folded.counter, folded.metadata, folded.sequence) == (7, {"at": "7"}, last.sequence)
    assert (folded.linked_to.business_id, folded.linked_to.run_id) == ("w", handle.result_run_id)


async def test_every_command_records_its_event(stage):
    issued = [stop_listening("c"), listen("c"), listen("c"), stop_listening("c"), listen("c")]
    await stage.start("w", *issued)
    events = await stage.events("w")
    assert len(stream_events(events, "workflow_notification_channel_subscribed")) == 3
    ended = stream_events(events, "workflow_notification_channel_unsubscribed")
    assert [each.subscribe_event_id for each in ended] == [0, 6]
    await stage.streams.channel("c").notify(1)
    assert heard(await stage.poll("w")) == [(1, {})], "leaving must not undo the later joining"


async def test_a_run_that_closes_or_never_subscribed_is_forgotten(stage):
    channel = stage.streams.channel("c")
    handle = await stage.start("w", listen("c"))
    await stage.start("refused", listen("c"), listen(""))
    assert "subscription" in (await refusal(channel.unregister(handle.result_run_id)))[1]
    await handle.terminate()
    await eventually(lambda: listeners_are(channel, 1))
    await channel.notify(1)
    await eventually(lambda: listeners_are(channel, 0))


async def test_what_no_task_has_received_passes_to_the_next_run(stage):
    await stage.client.start_workflow("ByHand", id="w", task_queue="w")
    task = await stage.poll("w")
    await stage.streams.channel("linked", workflow_id="w").notify(4)
    await stage.streams.channel("c").notify(6)
    await stage.answer(task, commands.continue_as_new())
    task = await stage.poll("w")
    assert heard(task) == [(4, {})]
    await stage.answer(task, listen("c", after_counter=5))
    assert heard(await stage.poll("w")) == [(4, {}), (6, {})]


async def test_a_reset_run_is_subscribed_again_and_hears_what_it_has_lost(stage):
    handle = await stage.start("w", listen("c"))
    await handle.signal("a")
    await stage.answer(first := await stage.poll("w"))
    channel = stage.streams.channel("c")
    await channel.notify(1)
    await stage.answer(await stage.poll("w"))
    await stage.reset("w", first.started_event_id + 1)
    await stage.answer(task := await stage.poll("w"))
    assert heard(task) == [(1, {})]
    await channel.notify(2)
    assert heard(await stage.poll("w")) == [(1, {}), (2, {})]
    await eventually(lambda: listeners_are(channel, 1))


async def test_a_reset_folds_what_a_linked_channel_had_delivered_with_what_it_held(stage):
    await stage.start("w")
    channel = stage.streams.channel("c", workflow_id="w")
    await channel.notify(5)
    await stage.answer(await stage.poll("w"))
    await channel.notify(3)
    await stage.reset("w", 4)
    assert heard(await stage.poll("w")) == [(5, {})]


async def test_a_notification_that_the_reset_task_had_received_is_under_way_again(stage):
    async def scheduled():
        (info,) = (await stage.streams.describe_subscriptions("w")).channel_subscriptions
        return info.scheduled_counter if info.HasField("scheduled_counter") else None

    await stage.start("w", listen("c"))
    await stage.streams.channel("c").notify(5)
    await stage.answer(received := await stage.poll("w"))
    await stage.reset("w", received.started_event_id + 1)
    task = await stage.poll("w")
    assert (heard(task), await scheduled()) == ([(5, {})], 5)
    await stage.answer(task)
    assert (await scheduled(), await stage.has_task("w")) == (None, False)


async def test_a_listener_keeps_its_place_and_a_poll_waits(db_url):
    async with running(db_url) as stage:
        await stage.start("w")
        channel = stage.streams.channel("c", workflow_id="w", activity_id="export")
        waiting = asyncio.ensure_future(anext(channel.listen()))
        await channel.describe()
        await channel.notify(1)
        assert (first := await waiting).linked_to.business_id == "export"
        await channel.register("me")
        listening = channel.listen("me")
        for counter in (2, 3):
            await channel.notify(counter)
            assert (await anext(listening)).counter == counter
        assert (await anext(channel.listen("me"))).counter == 3
        assert [each.counter for each in await channel.poll(first.sequence)] == [2, 3]
        await channel.unregister("me")
        assert (await refusal(anext(channel.listen("me"))))[0] == "NOT_FOUND"


@pytest.fixture
async def cramped():
    async with running(limits=Limits(channel_listeners=10, channel_notifications=10)) as stage:
        yield stage


async def test_the_limits_of_a_channel(cramped):
    assert (Limits().channel_listeners, Limits().channel_notifications) == (1000, 1000)
    stage = cramped
    channel = stage.streams.channel("c")
    for number in range(10):
        await channel.register(str(number))
        await channel.notify(number)
    await channel.notify(10)
    assert "limit of 10 listeners" in (await refusal(channel.register("late")))[1]
    polled = await stage.call("PollChannel", channel="c")
    assert polled.missed
    dropped = polled.notifications[0].sequence - 1
    numbered = [(each.sequence - dropped, each.counter) for each in polled.notifications]
    assert numbered == [(number, number) for number in range(1, 11)]
    assert not (await stage.call("PollChannel", channel="c", after_sequence=dropped)).missed
    too_many = stage.call("PollChannel", channel="c", max_notifications=11)
    assert "the limit is 10" in (await refusal(too_many))[1]
    assert "the limit is 2048" in (await refusal(channel.notify(1, {"k": "v" * 2048})))[1]

    for name, issued, cause, words in (
        ("full", [listen("c")], BAD_SUBSCRIBE, "limit of 10 listeners"),
        ("many", [listen(f"c{n}") for n in range(33)], BAD_SUBSCRIBE, "limit of 32 channel"),
        ("long", [stop_listening("c" * 256)], BAD_UNSUBSCRIBE, "the limit is 255"),
    ):
        await stage.start(name, *issued)
        (failed,) = task_failures(await stage.events(name))
        assert (failed.cause, words in failed.failure.message) == (cause, True), failed


async def test_writers_cannot_push_a_workflow_over_its_state_limit():
    async with running(limits=Limits(state_bytes=64 * KIB)) as stage:
        handle = await stage.start("w")
        channel = stage.streams.channel("c", workflow_id="w")
        for counter in range(50):
            await channel.notify(counter, {"k": "v" * 2000})
        assert 1 < (await channel.describe()).retained_count < 20
        assert (await handle.describe()).status.name == "RUNNING"


async def test_idle_channels_and_finished_streams_expire_unless_they_have_listeners():
    clock = SkippingClock()
    async with running(clock=clock) as stage:
        idle, watched = stage.streams.channel("idle"), stage.streams.channel("watched")
        await watched.register("me")
        await (await stage.start("refused", listen("stale"), listen(""))).terminate()
        assert await listeners_are(stage.streams.channel("stale"), 1)
        for channel in (idle, watched):
            await channel.notify(1)
        live, finished = [await stage.streams.create_stream(name, str) for name in "ab"]
        await (await finished.producer("p")).finish()
        uid = (await finished.describe()).stream_uid
        await stage.skip(timedelta(hours=25))

        async def have_expired():
            return not (await idle.poll() or await stage.stored_ranges("b", uid))

        await eventually(have_expired)
        assert len(await watched.poll()) == 1 and not (await live.describe()).finished
        await eventually(lambda: listeners_are(stage.streams.channel("stale"), 0))
    clock.close()


async def test_a_poller_that_returns_to_an_expired_channel_misses_nothing():
    async def has_expired():
        return not await channel.poll()

    clock = SkippingClock()
    async with running(clock=clock) as stage:
        channel = stage.streams.channel("c")
        await channel.notify(1)
        (old,) = await channel.poll()
        assert not (await stage.call("PollChannel", channel="c")).missed
        await stage.skip(timedelta(hours=25))
        await eventually(has_expired)
        for counter in (2, 3):
            await channel.notify(counter)
        assert [each.counter for each in await channel.poll(old.sequence)] == [2, 3]
        assert (await channel.describe()).accepted_count == 2
    clock.close()


async def test_an_activity_hears_only_what_is_meant_for_its_own_run(stage):
    def channel(**workflow):
        return stage.streams.channel("c", activity_id="1", **workflow)

    async with worker(stage.client):
        other = await start(stage.client, Hear, name="other")
        assert "the activity's workflow" in (await refusal(channel().notify(9)))[1]
        for counter in (1, 2):
            handle = await start(stage.client, Hear)
            await channel(workflow_id="w").notify(counter)
            assert await handle.result() == counter
        await channel(workflow_id="other", run_id=other.result_run_id).notify(3)
        assert await other.result() == 3
    mismatched = channel(workflow_id="w", run_id=other.result_run_id)
    assert (await refusal(mismatched.poll()))[0] == "NOT_FOUND"
