"""Producers: no acknowledged record is lost or doubled, and attempts are never joined silently."""

import asyncio
import dataclasses
import os
from datetime import timedelta
from unittest import mock

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.api.workflowservice import v1 as api
from temporalio.converter import DataConverter, PayloadCodec

from tests.rpc.waiting import eventually
from tests.scenarios import commands
from tests.streams.attempts import Gather, Model, Say, Speech, start, worker
from tests.streams.support import refusal, running, send, values
from tt_persist import streams
from tt_persist._api.limits import Limits
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._kinds.stream.machine import superseding
from tt_persist._runtime.clock import SkippingClock

FIRST, SECOND = "The capital is", "Paris is the French capital ."


class Salting(PayloadCodec):
    """Encodes one value differently each time, as encryption does."""

    async def encode(self, payloads):
        return [
            Payload(metadata={"encoding": b"salted"}, data=os.urandom(8) + each.SerializeToString())
            for each in payloads
        ]

    async def decode(self, payloads):
        return [
            Payload.FromString(each.data[8:]) if each.metadata["encoding"] == b"salted" else each
            for each in payloads
        ]


def words(stage, name="words"):
    return stage.streams.stream(name, str, workflow_id="w")


async def text(records):
    return " ".join(await values(records))


async def test_a_later_handle_shuts_out_the_earlier_and_goes_on_after_it(stage):
    stream = await stage.streams.create_stream("s", str)
    older = await stream.producer("web")
    await older.append("a")
    newer = await stream.producer("web")
    await newer.append("b")
    for call in (older.append("lost"), older.finish()):
        status, message = await refusal(call)
        assert (status, "A later handle" in message) == ("FAILED_PRECONDITION", True)
    assert (await values(stream.read()), newer.appended) == (["a", "b"], 2)


async def test_a_late_copy_of_an_earlier_handles_opening_shuts_out_nobody(stage):
    stream = await stage.streams.create_stream("s", str)
    opening = wire.OpenProducerRequest(stream="s", producer_id="web", attempt=1, handle_id="older")
    for _ in range(2):
        await stage.streams._connection.call(opening, wire.OpenProducerResponse)
    newer = await stream.producer("web")
    late = stage.streams._connection.call(opening, wire.OpenProducerResponse)
    assert "A later handle" in (await refusal(late))[1]
    await newer.append("a")
    assert await values(stream.read()) == ["a"]


async def test_another_record_under_a_used_sequence_is_refused_and_not_dropped(stage):
    stream = await stage.streams.create_stream("s", str)
    await send(stage, "a", sequence=1)
    assert "a different record" in (await refusal(send(stage, "b", sequence=1)))[1]
    assert await values(stream.read()) == ["a"]


async def test_a_handle_does_not_write_to_a_later_stream_of_the_same_name(stage):
    stream = await stage.streams.create_stream("s", str)
    producer = await stream.producer("p")
    await stream.delete()
    await stage.streams.create_stream("s", str)
    assert "open the producer again" in (await refusal(producer.append("a")))[1]


@pytest.mark.parametrize("local", [False, True])
async def test_two_activities_with_one_id_are_two_producers(stage, local):
    async with worker(stage.client):
        speeches = [Speech(["a b"]), Speech(["c", "c d e"])]
        await (await start(stage.client, Say, speeches, local)).result()
    assert await text(words(stage).read()) == "a b c d e"


@pytest.mark.parametrize(
    "attempts",
    [
        (FIRST, SECOND),
        ("a b c", "a b x y"),
        ("a b c", "a b"),
        ("a b", ""),
        ("a b", "x y z", "x y", "x y z w"),
    ],
)
@pytest.mark.parametrize("finish", [False, True])
async def test_a_read_gives_what_the_last_attempt_said(stage, attempts, finish):
    async with worker(stage.client):
        await (await start(stage.client, Say, [Speech(list(attempts), finish)])).result()
    assert await text(words(stage).read()) == attempts[-1]
    assert await text(words(stage).follow()) == attempts[-1]


async def test_a_retry_that_says_the_same_writes_nothing_twice(db_url):
    converter = dataclasses.replace(DataConverter.default, payload_codec=Salting())
    async with running(db_url, converter=converter) as stage, worker(stage.client):
        await start(stage.client, Say, [Speech(["a b", "a b c", "a b c d"])])
        records = [each async for each in words(stage).follow()]
    assert [(each.offset, each.value, each.attempt) for each in records] == [
        (0, "a", 1),
        (1, "b", 1),
        (2, "c", 2),
        (3, "d", 3),
    ]


async def test_readers_of_a_failed_attempt_are_told_what_is_superseded(stage):
    model, notices = Model(), []
    model.may_fail.clear()

    async def has_heard():
        return await handle.query(Gather.heard) == FIRST

    async with worker(stage.client, model, max_cached_workflows=0):
        handle = await start(stage.client, Gather, Speech([FIRST, SECOND]))
        naive, told = words(stage).follow(), words(stage).follow(on_superseded=notices.append)
        for _ in FIRST.split():
            await anext(naive)
        first = [await anext(told) for _ in FIRST.split()]
        await eventually(has_heard)
        model.may_fail.set()
        assert await handle.result() == SECOND

    with pytest.raises(streams.RecordsSuperseded, match="Attempt 2 of the producer"):
        await anext(naive)
    second = [each async for each in told]
    (superseded,) = notices
    assert [each in superseded for each in first + second] == [True] * 3 + [False] * 6
    with pytest.raises(streams.RecordsSuperseded):
        await values(words(stage).read(streams.After(first[1].id)))
    everything = words(stage).read(include_superseded=True)
    assert [each.value async for each in everything if each.superseded] == FIRST.split()


async def test_a_read_that_a_retry_overtakes_goes_on_to_what_replaces_its_records(stage):
    stream, notices = await stage.streams.create_stream("s", int), []
    await (await stream.producer("p")).append(*range(1500))
    reading = stream.read(on_superseded=notices.append)
    await anext(reading)
    await (await stream.producer("p", 2)).append(-1)
    assert ((await values(reading))[-2:], len(notices)) == ([999, -1], 1)


async def test_a_retry_that_resumes_keeps_what_is_stored(stage):
    stream = await stage.streams.create_stream("s", str)
    await (await stream.producer("p")).append("tick")
    retry = await stream.producer("p", 2, resume=True)
    assert retry.appended == 1
    await retry.append("tick")
    await retry.close()
    assert await values(stream.read()) == ["tick", "tick"]


async def test_a_retry_supersedes_what_truncation_keeps_it_from_comparing(stage):
    stream = await stage.streams.create_stream("s", str)
    await (await stream.producer("p")).append("a", "b")
    await stream.truncate(1)
    await (await stream.producer("p", 2)).append("a", "b", "c")
    assert await text(stream.read()) == "a b c"


async def test_a_producer_is_remembered_after_a_thousand_others(stage):
    stream = await stage.streams.create_stream("s", str)
    await (await stream.producer("p")).append("a", "b")
    await asyncio.gather(*(send(stage, "x", sequence=1, producer_id=str(n)) for n in range(1001)))
    retry = await stream.producer("p", 2)
    await retry.append(*["a", "b", "c"][retry.appended :])
    assert [each.value async for each in stream.read() if each.value != "x"] == ["a", "b", "c"]


async def test_only_an_idle_producer_whose_records_are_gone_makes_room_for_another():
    clock = SkippingClock()
    async with running(clock=clock, limits=Limits(stream_producers=2)) as stage:
        stream = await stage.streams.create_stream("s", str)
        for name in "ab":
            await send(stage, name, sequence=1, producer_id=name)
        await stream.truncate(1)
        assert "the limit is 2" in (await refusal(stream.producer("c")))[1]
        await stage.skip(timedelta(days=2))
        await stream.producer("c")
        assert "the limit is 2" in (await refusal(stream.producer("d")))[1]
        assert (await send(stage, "b", sequence=1, producer_id="b")).duplicates == 1
    clock.close()


async def test_an_activity_that_an_operator_resets_is_not_shut_out_by_its_own_past(stage):
    async def open_producer():
        poll = api.PollActivityTaskQueueRequest(namespace="default", task_queue={"name": "w"})
        task = await stage.service.poll_activity_task_queue(poll)
        return task, await opened_by(task)

    def opened_by(task):
        run_id = task.workflow_execution.run_id
        owner = {"type": "EXECUTION_TYPE_WORKFLOW", "business_id": "w", "run_id": run_id}
        return stage.call(
            "OpenProducer",
            stream="s",
            execution=owner,
            handle_id="h",
            activity_task_token=task.task_token,
        )

    async def fail(task):
        failed = api.RespondActivityTaskFailedRequest(
            namespace="default", task_token=task.task_token, failure=commands.failure()
        )
        await stage.service.respond_activity_task_failed(failed)

    retry = {"initial_interval": commands.duration(0.01)}
    await stage.start("w", commands.activity(task_queue={"name": "w"}, retry_policy=retry))
    attempts = []
    for number in range(3):
        task, opened = await open_producer()
        attempts.append((task.attempt, opened.attempt))
        await fail(task)
        assert (await refusal(opened_by(task)))[0] == "NOT_FOUND"
        if number == 1:
            reset = api.ResetActivityRequest(
                namespace="default", execution={"workflow_id": "w"}, id="a"
            )
            await stage.service.reset_activity(reset)
    assert attempts == [(1, 1), (2, 2), (1, 3)]


async def test_a_retry_can_write_to_a_stream_that_it_had_finished_with_no_record(stage):
    stream = await stage.streams.create_stream("s", str)
    await (first := await stream.producer("p")).finish()
    assert "is finished" in (await refusal(first.append("late")))[1]
    await (await stream.producer("p", 2)).append("a")
    assert await values(stream.read()) == ["a"]


async def test_a_later_handle_of_a_retry_goes_on_after_what_the_earlier_has_repeated(stage):
    stream = await stage.streams.create_stream("s", str)
    await (await stream.producer("p")).append("a", "b")
    await (await stream.producer("p", 2)).append("a")
    later = await stream.producer("p", 2)
    assert later.appended == 1
    await later.append("c")
    assert await text(stream.read()) == "a c"


async def open_local(stage, task):
    run_id = task.workflow_execution.run_id
    owner = {"type": "EXECUTION_TYPE_WORKFLOW", "business_id": "w", "run_id": run_id}
    local = {"activity_id": "same", "execution_id": os.urandom(8).hex()}
    address = {"stream": "words", "execution": owner}
    return await streams.Producer._open(
        stage.streams._connection, address, resume=False, local_activity=local, attempt=1
    )


async def say_locally(stage, task, said):
    await (producer := await open_local(stage, task)).append(*said)
    await producer.close()


async def lose(stage, task):
    failed = api.RespondWorkflowTaskFailedRequest(namespace="default", task_token=task.task_token)
    await stage.service.respond_workflow_task_failed(failed)


async def test_local_activities_that_share_an_id_are_not_doubled_when_their_task_is_lost(stage):
    await stage.client.start_workflow("ByHand", id="w", task_queue="w")
    for is_lost in (True, True, False):
        task = await stage.poll("w")
        for said in ("ab", "cd"):
            await say_locally(stage, task, said)
        if is_lost:
            await lose(stage, task)
    assert await text(words(stage).read()) == "a b c d"


async def test_a_local_activity_is_not_doubled_when_the_task_that_it_ended_in_is_lost(stage):
    await stage.client.start_workflow("ByHand", id="w", task_queue="w")
    producer = await open_local(stage, task := await stage.poll("w"))
    await producer.append("a")
    await stage.answer(task, force_create_new_workflow_task=True)
    task = await stage.poll("w")
    await producer.close()
    await lose(stage, task)
    await say_locally(stage, await stage.poll("w"), "a")
    assert await text(words(stage).read()) == "a"


async def test_a_page_is_checked_only_against_the_notices_of_its_own_producers(stage):
    stream = await stage.streams.create_stream("s", str)
    for attempt in (1, 2):
        for number in range(50):
            await send(stage, [str(attempt)], sequence=1, producer_id=str(number), attempt=attempt)
    with mock.patch.object(superseding, "is_covered", wraps=superseding.is_covered) as compare:
        assert await values(stream.read()) == ["2"] * 50
    assert compare.call_count <= 150
