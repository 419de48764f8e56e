"""Readers whose stream is truncated, deleted, replaced or holds the wrong thing."""

import asyncio
import json
from datetime import timedelta

import pytest
from temporalio.api.enums.v1 import SuggestContinueAsNewReason
from temporalio.api.workflowservice import v1 as api
from temporalio.client import WorkflowFailureError
from temporalio.common import RetryPolicy
from temporalio.service import RPCError

from tests.operations.support import reports
from tests.rpc.waiting import eventually
from tests.schedules.support import until
from tests.streams import workflows
from tests.streams.attempts import FailFirst, ReadLater, ReadOn, start, worker
from tests.streams.support import (
    append,
    refusal,
    running,
    send,
    stream_events,
    subscribe,
    task_failures,
    values,
)
from tests.streams.test_http import DEFAULT, events_of, serving
from tests.streams.test_with_the_sdk import worker as plain_worker
from tt_persist import Server, snapshot, streams
from tt_persist._api.limits import KIB, Limits
from tt_persist._runtime.clock import SkippingClock

RETRY = RetryPolicy(initial_interval=timedelta(milliseconds=10))


async def await_seen(handle, expected):
    async def has_seen():
        return await handle.query(ReadOn.seen) == expected

    await eventually(has_seen)


async def result_of(stage, handle):
    """Fails at the first failed workflow task, where `result` would wait for ever."""

    async def has_closed():
        failures = task_failures(await stage.events(handle.id))
        assert not [each for each in failures if not each.base_run_id]
        return (await handle.describe()).close_time

    await eventually(has_closed, 30)
    return await handle.result()


@pytest.mark.parametrize("name", ["own", "alone"])
async def test_what_a_run_has_consumed_outlasts_truncation_and_goes_with_the_run(db_url, name):
    async with running(db_url) as stage, worker(stage.client, max_cached_workflows=0):
        stream = stage.streams.stream(name, str, workflow_id="w")
        if name == "alone":
            stream = await stage.streams.create_stream(name, str, max_records=2)
        handle = await start(stage.client, ReadOn, name)
        producer = await stream.producer("p")
        await producer.append("a", "b")
        await await_seen(handle, ["a", "b"])
        await stream.truncate(2)
        await producer.append("c")
        await producer.finish()
        assert await result_of(stage, handle) == ["a", "b", "c"]

        await (stream.delete() if name == "alone" else stream.truncate(4))
        assert await handle.query(ReadOn.seen) == ["a", "b", "c"]
        first_run_id, last_task = handle.result_run_id, (await stage.events("w"))[-2].event_id
        await stage.reset("w", last_task)
        successor = stage.client.get_workflow_handle("w")
        assert await result_of(stage, successor) == ["a", "b", "c"]
        if db_url != "memory://":
            assert await reports(db_url) == []
            rows = (await snapshot(db_url))["stream_records"]
            assert {row["run_id"] for row in rows if "consumed_in_event" in row} > {first_run_id}

        for run_id in (first_run_id, (await successor.describe()).run_id):
            assert await successor.query(ReadOn.seen) == ["a", "b", "c"]
            execution = {"workflow_id": "w", "run_id": run_id}
            await stage.service.delete_workflow_execution(
                api.DeleteWorkflowExecutionRequest(
                    namespace="default", workflow_execution=execution
                )
            )
            assert not await stage.cluster.stores.executions.read_stream(
                stage.shard_id("w"), run_id, 0, 1000, 1
            )


async def test_what_a_run_has_consumed_outlasts_max_age():
    async def is_empty():
        return not await values(stream.read())

    clock = SkippingClock()
    async with running(clock=clock) as stage, worker(stage.client, max_cached_workflows=0):
        stream = await stage.streams.create_stream("s", str, max_age=timedelta(minutes=1))
        await send(stage, "a")
        await await_seen(handle := await start(stage.client, ReadOn, "s"), ["a"])
        await stage.skip(timedelta(minutes=2))
        await eventually(is_empty)
        await (await stream.producer("end")).finish()
        assert await result_of(stage, handle) == ["a"]
    clock.close()


@pytest.mark.parametrize("subscribes_first", [False, True])
async def test_a_subscriber_that_truncation_overtakes_is_told_and_can_read_on(
    stage, subscribes_first
):
    stream = await stage.streams.create_stream("s", str, max_records=2)
    async with worker(stage.client):
        if subscribes_first:
            await await_seen(handle := await start(stage.client, ReadOn, "s"), [])
        await send(stage, "abcde")
        if not subscribes_first:
            handle = await start(stage.client, ReadOn, "s")
        await eventually(lambda: _slices(stage), 30)
        await (await stream.producer("end")).finish()
        assert await result_of(stage, handle) == ["StreamTruncated 0 3", "d", "e"]


async def _slices(stage):
    events = await stage.events("w")
    return stream_events(events, "stream_slice") or task_failures(events)


@pytest.mark.parametrize("is_replaced", [False, True])
async def test_a_subscriber_is_told_that_its_stream_is_deleted(stage, is_replaced):
    stream = await stage.streams.create_stream("s", str)
    await send(stage, "a")
    async with worker(stage.client):
        await await_seen(handle := await start(stage.client, ReadOn, "s"), ["a"])
        await stream.delete()
        if is_replaced:
            await stage.streams.create_stream("s", str)
        assert await result_of(stage, handle) == ["a", "StreamDeleted"]
        # As after a continue-as-new, which passes on the next offset.
        later = await start(stage.client, ReadOn, "s", 1, name="later")
        assert await result_of(stage, later) == ["StreamDeleted"]


async def test_a_subscriber_that_has_received_the_end_loses_nothing_by_a_deletion(stage):
    async def count_slices():
        return len(stream_events(await stage.events("w"), "stream_slice"))

    stream = await stage.streams.create_stream("s", str)
    await send(stage, "a")
    await (await stream.producer("end")).finish()
    async with worker(stage.client):
        handle = await start(stage.client, ReadLater, "s")
        await eventually(count_slices)
        await stream.delete()
        await until(count_slices, lambda count: count == 3)
        await handle.signal(ReadLater.read)
        assert await result_of(stage, handle) == ["a"]


async def test_a_record_of_the_wrong_type_is_an_error_that_the_workflow_can_catch(stage):
    producer = await (await stage.streams.create_stream("s", object)).producer("p")
    await producer.append("a", {"not": "text"}, "b")
    await producer.finish()
    async with worker(stage.client):
        handle = await start(stage.client, ReadOn, "s")
        assert await result_of(stage, handle) == ["a", "UnreadableRecords 1 2", "b"]


@pytest.mark.parametrize("is_last", [False, True])
async def test_a_record_that_the_sdk_cannot_decode_fails_a_workflow_that_does_not_catch_it(
    stage, is_last
):
    stream = await stage.streams.create_stream("s", str)
    garbled = {"body": {"metadata": {"encoding": b"json/plain"}, "data": b"{"}}
    await stage.call("AppendStream", stream="s", producer_id="p", records=[garbled])
    producer = await stream.producer("p")
    if is_last:
        await producer.finish()
    async with plain_worker(stage):
        handle = await start(stage.client, workflows.Read, workflows.Reading("s"))
        await eventually(lambda: _slices(stage))
        await producer.finish()
        with pytest.raises(WorkflowFailureError) as caught:
            await result_of(stage, handle)
    assert caught.value.cause.type == "UnreadableRecords"
    assert f"Offsets 0 to {2 if is_last else 1}" in caught.value.cause.message


async def test_consumed_records_count_towards_the_suggestion_to_continue_as_new():
    async with running(limits=Limits(suggest_continue_bytes=64 * KIB)) as stage:
        await stage.start(
            "w", append("s", *["x"] * 1000), append("s", *["x"] * 1000), subscribe("s")
        )
        suggested = []
        for _ in range(2):
            await stage.answer(task := await stage.poll("w"))
            started = task.history.events[-1].workflow_task_started_event_attributes
            suggested.append(list(started.suggest_continue_as_new_reasons))
    too_large = SuggestContinueAsNewReason.SUGGEST_CONTINUE_AS_NEW_REASON_HISTORY_SIZE_TOO_LARGE
    assert suggested == [[], [too_large]]


async def test_a_task_takes_a_bounded_size_of_records_and_starves_no_stream():
    async with running(limits=Limits(stream_batch_bytes=KIB)) as stage:
        names = [f"s{number}" for number in range(8)]
        appends = [append(name, "x" * 900) for name in names] * 2
        await stage.start("w", *appends, *map(subscribe, names))
        counts = []
        for _ in range(2):
            await stage.answer(task := await stage.poll("w"))
            slices = stream_events(task.history.events, "stream_slice")
            counts.append((len(slices), len({each.range.stream for each in slices})))
    assert counts == [(5, 5), (10, 8)]


async def test_a_reset_that_would_copy_too_much_is_refused():
    async with running(limits=Limits(stream_reset_bytes=KIB)) as stage:
        await stage.start("w", append("s", "x" * KIB), subscribe("s"))
        await stage.answer(task := await stage.poll("w"))
        assert "limit of 1024" in (await refusal(stage.reset("w", task.started_event_id + 1)))[1]
        await stage.reset("w", 4)


async def test_a_follower_of_a_failed_attempt_is_told_and_misses_nothing_of_the_next(stage):
    stream = stage.streams.stream("words", str, workflow_id="w")
    async with worker(stage.client):
        handle = await start(stage.client, FailFirst, retry_policy=RETRY)
        following = stream.follow()
        old = [await anext(following) for _ in range(2)]
        await handle.signal(FailFirst.fail)
        await handle.result()
    with pytest.raises(Exception, match="cut short: its workflow's run is FAILED") as caught:
        await values(following)
    retry = stage.streams.stream("words", str, workflow_id="w", run_id=caught.value.next_run_id)
    assert await values(retry.follow()) == ["new-0", "new-1", "new-2"]
    assert await values(retry.follow(2)) == ["new-2"]

    assert "started afresh" in (await refusal(values(stream.follow(2))))[1]
    with pytest.raises(RPCError, match="has been replaced"):
        await values(stream.follow(streams.After(old[1].id)))
    new = await anext(stream.read())
    assert await values(stream.follow(streams.After(new.id))) == ["new-1", "new-2"]


async def test_an_event_source_is_not_resumed_in_another_attempts_stream():
    url = f"{DEFAULT}/workflows/w/streams/words/follow"
    async with serving(Server("memory://", http_port=0)) as web, worker(web.client):
        handle = await start(web.client, FailFirst, retry_policy=RETRY)
        async with web.session.get(url) as response:
            events = events_of(response)
            _, last = await anext(events), await anext(events)
            await handle.signal(FailFirst.fail)
            (ending,) = [each async for each in events]
        await handle.result()
        for last_id, status in (("1", 400), (last["id"], 404)):
            async with web.session.get(url, headers={"Last-Event-ID": last_id}) as response:
                assert response.status == status
        failure = json.loads(ending["data"])
        assert (ending["event"], failure["status"]) == ("failure", "FAILED")
        async with web.session.get(url, params={"runId": failure["nextRunId"]}) as response:
            assert len([each async for each in events_of(response)]) == 4


async def test_an_event_source_hears_what_is_superseded():
    async with serving(Server("memory://", http_port=0)) as web:
        stream = await web.streams.create_stream("s", str)
        await (await stream.producer("p")).append("a", "b")
        async with web.session.get(f"{DEFAULT}/streams/s/follow") as response:
            await (await stream.producer("p", 2)).append("a", "x")
            events = events_of(response)
            *_, notice, replacement = [await asyncio.wait_for(anext(events), 30) for _ in range(4)]
    assert (notice.get("event"), json.loads(replacement["data"])["value"]) == ("superseded", "x")
    covered = {"producerId": "p", "fromSequence": "2", "fromOffset": "0", "toOffset": "2"}
    assert json.loads(notice["data"]) == covered
