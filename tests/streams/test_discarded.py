"""Subscribers of a stream or a channel that a repair has discarded."""

from dataclasses import replace
from unittest import mock

import pytest

from tests.operations.support import reports
from tests.operations.test_check import BEYOND_REPAIR, plant
from tests.rpc.waiting import eventually
from tests.streams.attempts import ReadOn, start, worker
from tests.streams.support import listen, running, send, stream_events, subscribe
from tests.streams.test_lost_records import await_seen, result_of
from tt_persist._api.errors import Unavailable
from tt_persist._kinds.registry import KINDS
from tt_persist._kinds.stream.spec import STREAM


async def discard(url, name):
    planted = await plant(url, [(name, *BEYOND_REPAIR[0][1:])])
    await reports(url, repair=True, discard=[run_id for run_id, _ in planted])
    if records := [each.damage.run_id for each in await reports(url)]:
        await reports(url, repair=True, discard=records)
    assert await reports(url) == []


async def test_a_subscriber_is_told_that_its_stream_is_discarded(sqlite_url):
    async with running(sqlite_url) as stage, worker(stage.client):
        await stage.streams.create_stream("s", str)
        await send(stage, "a")
        await await_seen(await start(stage.client, ReadOn, "s"), ["a"])
    await discard(sqlite_url, "s")
    async with running(sqlite_url) as stage, worker(stage.client):
        handle = stage.client.get_workflow_handle("w")
        assert await result_of(stage, handle) == ["a", "StreamDeleted"]


@pytest.mark.parametrize("is_notified_first", [False, True])
async def test_a_subscriber_of_a_discarded_channel_hears_the_next_one(
    sqlite_url, is_notified_first
):
    async def has_joined():
        return (await stage.streams.channel("c").describe()).listeners

    async with running(sqlite_url) as stage:
        await stage.start("w", listen("c"))
    await discard(sqlite_url, "c")
    if is_notified_first:
        with mock.patch(
            "tt_persist._kinds.channel.machine.standalone.join", side_effect=Unavailable("not yet")
        ):
            async with running(sqlite_url) as stage:
                await stage.streams.channel("c").notify(7)
    async with running(sqlite_url) as stage:
        await eventually(has_joined)
        if not is_notified_first:
            await stage.streams.channel("c").notify(7)
        events = (await stage.poll("w")).history.events
    assert [each.counter for each in stream_events(events, "notification")] == [7]


async def test_a_deletion_that_is_yet_to_be_reported_is_not_damage(sqlite_url):
    stalled = replace(STREAM, deliver=mock.AsyncMock(side_effect=Unavailable("not yet")))
    with mock.patch.dict(KINDS, {STREAM.run_type.kind: stalled}):
        async with running(sqlite_url) as stage:
            stream = await stage.streams.create_stream("s", str)
            await stage.start("w", subscribe("s"))
            await stream.delete()
    assert await reports(sqlite_url) == []
