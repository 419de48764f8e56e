"""The Python API, in workflows that the stock SDK runs and replays."""

import asyncio
import dataclasses
from datetime import timedelta

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.client import WorkflowHistory
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.worker import Replayer, Worker

from tests.rpc.waiting import eventually
from tests.streams.support import running, stream_events, task_failures, values
from tests.streams.workflows import (
    WORKFLOWS,
    AskTwice,
    CloseTwice,
    Count,
    Echo,
    Listen,
    Read,
    Reading,
    ReadUntilStopped,
    Shout,
    Token,
    await_echo,
    speak,
)
from tt_persist._api.streams import stream_pb2 as wire


class Reversing(PayloadCodec):
    async def encode(self, payloads):
        return [
            Payload(metadata={"encoding": b"reversed"}, data=each.SerializeToString()[::-1])
            for each in payloads
        ]

    async def decode(self, payloads):
        return [
            Payload.FromString(each.data[::-1])
            if each.metadata["encoding"] == b"reversed"
            else each
            for each in payloads
        ]


def worker(stage, **options):
    return Worker(
        stage.client, task_queue="q", workflows=WORKFLOWS, activities=[speak, await_echo], **options
    )


def start(stage, workflow, argument, name="w"):
    return stage.client.start_workflow(workflow.run, argument, id=name, task_queue="q")


async def replay(stage, handle):
    """Through JSON, as a history that was saved from the CLI or the UI."""
    history = WorkflowHistory.from_json(handle.id, (await handle.fetch_history()).to_json())
    replayer = Replayer(workflows=WORKFLOWS, data_converter=stage.client.data_converter)
    await replayer.replay_workflow(history)
    return history.events


async def result_of(handle):
    async def has_closed():
        return (await handle.describe()).close_time

    await eventually(has_closed)
    return await handle.result()


async def subscribed(stage, name):
    described = await stage.streams.describe_subscriptions(name)
    return described.stream_subscriptions or described.channel_subscriptions


async def test_records_pass_from_activity_to_workflow_to_reader_through_a_codec(db_url):
    converter = dataclasses.replace(DataConverter.default, payload_codec=Reversing())
    async with running(db_url, converter=converter) as stage, worker(stage):
        handle = await start(stage, Shout, 1100)
        following = stage.streams.stream("tokens", Token, workflow_id="w").follow()
        tokens = [record async for record in following]
        assert await handle.result() == 1100

        assert [each.value for each in tokens] == [Token(f"t{n}") for n in range(1100)]
        assert [(each.attempt, each.sequence) for each in tokens[549:551]] == [(1, 550), (2, 551)]
        shouted = stage.streams.stream("shouted", str, workflow_id="w")
        assert await values(shouted.read()) == [f"T{n}" for n in range(1100)]
        last = await anext(shouted.read(1099))
        assert (last.topic, last.metadata, last.producer_id) == ("loud", {"by": "workflow"}, "")
        owner = {"type": "EXECUTION_TYPE_WORKFLOW", "business_id": "w"}
        raw = await stage.call("ReadStream", stream="shouted", execution=owner, max_records=1)
        assert raw.records[0].body.metadata["encoding"] == b"reversed"

        events = await replay(stage, handle)
        assert len(events) < 50 and not task_failures(events)
        appended = stream_events(events, "workflow_stream_records_appended")
        ranges = [(each.from_offset, each.to_offset) for each in appended]
        assert ranges == [(0, 1000), (1000, 1100), (1100, 1101)]
        stored = await stage.cluster.stores.executions.read_history(
            stage.shard_id("w"), handle.result_run_id, 1, 1000
        )
        assert sum(len(batch.data) for batch in stored) < 10_000


async def test_each_start_position_on_a_stream_that_stands_alone():
    async with running(history=2, grpc=True) as stage, worker(stage, max_cached_workflows=0):
        stream = await stage.streams.create_stream("feed", str)
        producer = await stream.producer("p")
        await producer.append(*"abcde")
        await stream.truncate(1)
        readings = {
            "bcdef": Reading("feed"),
            "cdef": Reading("feed", 2),
            "def": Reading("feed", last=2),
            "f": Reading("feed", "tail"),
        }
        handles = [await start(stage, Read, each, name) for name, each in readings.items()]
        for name in readings:
            await eventually(lambda name=name: subscribed(stage, name))
        await producer.append("f")
        await producer.finish()
        for handle in handles:
            assert await handle.result() == list(handle.id)
        await replay(stage, handles[0])
        assert await (await start(stage, Read, Reading("feed", "tail"))).result() == []


@pytest.mark.parametrize("cached", [0, 10])
async def test_a_stream_and_a_linked_channel_go_on_after_continue_as_new(stage, cached):
    async with worker(stage, max_cached_workflows=cached):
        handle = await start(stage, Count, 0)
        numbers = stage.streams.stream("numbers", int, workflow_id="w").follow()
        channel = stage.streams.channel("next", workflow_id="w")
        assert (await anext(numbers)).value == 0
        assert await handle.query(Count.alive)
        assert not await stage.has_task("w"), "an append costs no workflow task"
        await channel.notify(1)
        assert (await anext(numbers)).value == 1
        await channel.notify(0)
        assert await values(numbers) == []
        assert (await channel.describe()).accepted_count == 2
        assert not task_failures(await replay(stage, handle))


async def test_updates_a_local_activity_and_a_reset_go_with_streams(stage):
    echoes = stage.streams.stream("echo", str, workflow_id="w").follow()
    async with worker(stage):
        handle = await stage.client.start_workflow(
            Echo.run, id="w", task_queue="q", task_timeout=timedelta(seconds=2)
        )
        assert (await anext(echoes)).value == "ping"
        await handle.execute_update(Echo.say, "update")
        assert (await anext(echoes)).value == "update"
        events = await replay(stage, handle)
        last_task = max(
            event.event_id
            for event in events
            if event.HasField("workflow_task_completed_event_attributes")
        )
        await stage.reset("w", last_task)
        await (await stage.streams.stream("in", str, workflow_id="w").producer("p")).finish()
        successor = stage.client.get_workflow_handle("w")
        assert await successor.result() == ["ping", "update"]
    await replay(stage, successor)


async def test_replay_keeps_apart_the_tasks_that_only_received_records(stage):
    async with worker(stage, max_cached_workflows=0):
        handle = await start(stage, Read, Reading("in", create=True))
        producer = await stage.streams.stream("in", str, workflow_id="w").producer("p")
        for count in range(1, 5):
            await producer.append("x")
            while len(await handle.query(Read.seen)) < count:
                await asyncio.sleep(0.01)
        assert await handle.query(Read.wakings) == 4


async def test_notifications_reach_a_subscriber_and_replay(stage):
    channel = stage.streams.channel("news")
    async with worker(stage):
        handle = await start(stage, Listen, "news")
        await eventually(lambda: subscribed(stage, "w"))
        await channel.notify(100, {"path": "/a"})
        assert await handle.result() == [(100, {"path": "/a"})]
    events = await replay(stage, handle)
    (ended,) = stream_events(events, "workflow_notification_channel_unsubscribed")
    assert (ended.name, ended.subscribe_event_id) == ("news", 5)


async def test_a_refused_subscription_fails_the_task_until_the_stream_exists(stage):
    async def failures():
        return task_failures(await stage.events("w"))

    async with worker(stage):
        handle = await stage.client.start_workflow(
            Read.run, Reading("late"), id="w", task_queue="q", task_timeout=timedelta(seconds=2)
        )
        first, *_ = await eventually(failures)
        assert first.cause == wire.STREAM_TASK_FAILED_CAUSE_BAD_SUBSCRIBE_STREAM
        assert first.failure.message.startswith("BadSubscribeStream: No stream of the workflow")
        producer = await (await stage.streams.create_stream("late", str)).producer("p")
        await producer.append("a")
        await producer.finish()
        assert await handle.result() == ["a"]
    await replay(stage, handle)


async def test_a_slice_that_comes_with_the_signal_to_close_is_still_read(stage):
    async with worker(stage, max_cached_workflows=0):
        handle = await stage.client.start_workflow(ReadUntilStopped.run, id="w", task_queue="q")
        await eventually(lambda: subscribed(stage, "w"))
    await handle.signal(ReadUntilStopped.stop)
    await (await stage.streams.stream("in", str, workflow_id="w").producer("p")).append("a")
    async with worker(stage, max_cached_workflows=0):
        assert await result_of(handle) == ["a"]


async def test_closing_again_leaves_a_later_subscription_alone(stage):
    async with worker(stage):
        handle = await stage.client.start_workflow(CloseTwice.run, id="w", task_queue="q")
        assert await result_of(handle) == "a"


@pytest.mark.parametrize("linked", [False, True])
async def test_naming_a_channel_again_loses_no_notification(stage, linked):
    async def notifications():
        return stream_events(await stage.events("w"), "notification")

    async with worker(stage):
        handle = await start(stage, AskTwice, linked)
        if not linked:
            await eventually(lambda: subscribed(stage, "w"))
        await stage.streams.channel("c", workflow_id="w" if linked else None).notify(7)
        await eventually(notifications)
        await handle.signal(AskTwice.go_on)
        assert await result_of(handle) == 7


async def test_a_cancelled_append_is_neither_lost_nor_mistaken_for_the_next(stage):
    stream = await stage.streams.create_stream("s", str)
    producer = await stream.producer("p")
    appending = asyncio.create_task(producer.append("a"))
    await asyncio.sleep(0)
    appending.cancel()
    await producer.append("b")
    assert await values(stream.read()) == ["a", "b"]
