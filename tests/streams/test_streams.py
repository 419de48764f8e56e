"""Streams, with workflow tasks answered by hand."""

import asyncio
from datetime import timedelta

import pytest
from temporalio.api.workflowservice import v1 as api
from temporalio.service import RPCError

from tests.rpc.waiting import eventually
from tests.scenarios import commands
from tests.streams.support import (
    append,
    command,
    records,
    refusal,
    running,
    send,
    stream_events,
    subscribe,
    task_failures,
    values,
)
from tt_persist._api.limits import KIB, MIB, Limits
from tt_persist._api.streams import signals as feed_signals
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._runtime.clock import SkippingClock
from tt_persist.streams import Last

OWNER = {"type": "EXECUTION_TYPE_WORKFLOW", "business_id": "w"}
BAD_APPEND = wire.STREAM_TASK_FAILED_CAUSE_BAD_APPEND_STREAM_RECORDS
BAD_SUBSCRIBE = wire.STREAM_TASK_FAILED_CAUSE_BAD_SUBSCRIBE_STREAM


def slices(task):
    found = stream_events(task.history.events, "stream_slice")
    return [(each.range.from_offset, each.range.to_offset) for each in found]


async def test_a_producer_is_idempotent_by_attempt_and_sequence(stage):
    stream = await stage.streams.create_stream("s", str)
    await send(stage, "ab", sequence=1)
    repeat, overlap = await send(stage, "ab", sequence=1), await send(stage, "bc", sequence=2)
    assert (repeat.duplicates, repeat.from_offset, repeat.to_offset) == (2, 2, 2)
    assert (overlap.duplicates, overlap.from_offset, overlap.to_offset) == (1, 2, 3)
    assert "where 4 is next" in (await refusal(send(stage, "x", sequence=5)))[1]
    await send(stage, "A", sequence=1, producer_id="another")
    assert (await send(stage, "", attempt=2)).last_sequence == 3
    assert "has shut out attempt 1" in (await refusal(send(stage, "x", sequence=4)))[1]
    for _ in range(2):
        await send(stage, "d", attempt=2, sequence=1)
        await send(stage, "u", attempt=2)
    assert "".join(await values(stream.read())) == "Aduu"
    assert "".join(await values(stream.read(include_superseded=True))) == "abcAduu"


async def test_an_append_commits_with_its_task_or_not_at_all(db_url):
    async with running(db_url) as stage:
        await stage.start("w", append("s", "lost"), subscribe("nothing"))
        stream = stage.streams.stream("s", str, workflow_id="w")
        assert await values(stream.read()) == []
        (failed,) = task_failures(await stage.events("w"))
        assert failed.cause == BAD_SUBSCRIBE
        await stage.answer(await stage.poll("w"), append("s", "kept"), commands.complete())
        assert await values(stream.follow()) == ["kept"]
        assert (await refusal(send(stage, "x", execution=OWNER)))[0] == "NOT_FOUND"


async def test_truncation_retention_and_deletion_free_the_rows(db_url):
    clock = SkippingClock()
    async with running(db_url, clock=clock) as stage:
        stream = await stage.streams.create_stream(
            "s", str, max_records=5, max_age=timedelta(hours=1)
        )
        uid = (await stream.describe()).stream_uid
        for pair in ("ab", "cd", "ef", "gh"):
            await send(stage, pair)
        assert await values(stream.read()) == list("defgh")
        assert await values(stream.read(Last(99))) == list("defgh")
        assert await stage.stored_ranges("s", uid) == [(2, 4), (4, 6), (6, 8)]
        await stream.truncate(6)
        assert await stage.stored_ranges("s", uid) == [(6, 8)]
        assert "has been truncated" in (await refusal(values(stream.read(5))))[1]
        assert "past the end" in (await refusal(values(stream.read(9))))[1]
        assert "past the end" in (await refusal(stream.truncate(9)))[1]

        async def holds(*ranges):
            return await stage.stored_ranges("s", uid) == list(ranges)

        await stage.skip(timedelta(minutes=50))
        await send(stage, "i")
        assert await holds((6, 8), (8, 9))
        await stage.skip(timedelta(minutes=15))
        await eventually(lambda: holds((8, 9)))
        await stream.delete()
        assert await holds()
        assert (await refusal(stream.describe()))[0] == "NOT_FOUND"
    clock.close()


async def test_records_last_as_long_as_the_run_that_holds_them(stage):
    first = await stage.start("w", append("s", "a"), commands.continue_as_new())
    stream = stage.streams.stream("s", str, workflow_id="w")
    uid = (await stream.describe()).stream_uid
    for run_id, left in ((first.result_run_id, [(0, 1)]), ("", [])):
        execution = {"workflow_id": "w", "run_id": run_id}
        await stage.service.delete_workflow_execution(
            api.DeleteWorkflowExecutionRequest(namespace="default", workflow_execution=execution)
        )
        assert await stage.stored_ranges("w", uid) == left


async def test_a_burst_is_one_task_and_a_retry_gets_the_same_slice(stage):
    await stage.start("w", subscribe("s", create=True))
    for text in "abc":
        await send(stage, text, execution=OWNER)
    task = await stage.poll("w")
    await send(stage, "d", execution=OWNER)
    await stage.service.respond_workflow_task_failed(
        api.RespondWorkflowTaskFailedRequest(namespace="default", task_token=task.task_token)
    )
    retry = await stage.poll("w")
    assert slices(task) == slices(retry) == [(0, 3)]
    reply = await stage.answer(retry, return_new_workflow_task=True)
    assert slices(reply.workflow_task) == [(3, 4)]
    await stage.answer(reply.workflow_task, command(unsubscribe_stream={"stream_name_or_id": "s"}))
    await send(stage, "e", execution=OWNER)
    assert not await stage.has_task("w")


async def test_a_name_is_tried_before_an_id(stage):
    await stage.streams.create_stream("s", str)
    await send(stage, "abc")
    await stage.start("w", append("s", "own"), subscribe("s"))
    (delivered,) = stream_events((await stage.poll("w")).history.events, "stream_slice")
    assert (delivered.range.standalone, delivered.range.to_offset) == (False, 1)


async def test_slices_reads_and_pages_keep_within_a_batchs_size(stage):
    await stage.start("w", subscribe("s", create=True))
    stream = stage.streams.stream("s", bytes, workflow_id="w")
    await (await stream.producer("p")).append(*[bytes(900 * KIB)] * 7)
    assert len((await stage.call("ReadStream", stream="s", execution=OWNER)).records) == 2
    for _ in range(4):
        task = await stage.poll("w")
        await stage.answer(task)
    assert task.next_page_token and slices(task) == [(0, 2), (2, 4)]
    found = stream_events(await stage.events("w"), "stream_slice")
    assert [each.range.to_offset for each in found] == [2, 4, 6, 7]
    request = api.GetWorkflowExecutionHistoryReverseRequest(
        namespace="default", execution={"workflow_id": "w"}
    )
    page = await stage.service.get_workflow_execution_history_reverse(request)
    assert page.next_page_token and slices(page) == [(6, 7), (4, 6)]


@pytest.mark.parametrize("reset", [False, True])
async def test_a_follower_goes_on_to_a_later_run_that_writes_first(stage, reset):
    handle = await stage.start("w")
    stream = stage.streams.stream("s", str, workflow_id="w", run_id=handle.result_run_id)
    following = asyncio.create_task(values(stream.follow()))
    if reset:
        await stage.reset("w", 4)
    else:
        await handle.signal("wake")
        await stage.answer(await stage.poll("w"), commands.continue_as_new())
    await stage.answer(await stage.poll("w"), append("s", "a", finish=True))
    assert await following == ["a"]


async def test_deliveries_do_not_count_as_signals_after_a_reset():
    async with running(limits=Limits(signals_per_run=1)) as stage:
        await stage.start("w", append("s", "a"), subscribe("s"))
        await stage.answer(task := await stage.poll("w"))
        await stage.reset("w", task.started_event_id + 1)
        successor = stage.client.get_workflow_handle("w")
        await successor.signal("first")
        assert (await refusal(successor.signal("second")))[0] == "INVALID_ARGUMENT"


async def test_a_reset_rewinds_the_subscription(stage):
    await stage.start("w", subscribe("s", create=True))
    points = []
    for text, issued in (("a", []), ("b", [append("out", "x", finish=True), commands.complete()])):
        await send(stage, text, execution=OWNER)
        points.append((task := await stage.poll("w")).started_event_id + 1)
        await stage.answer(task, *issued)
    await stage.reset("w", points[0])
    task = await stage.poll("w")
    assert slices(task) == [(0, 1), (1, 2)]
    await stage.answer(task, append("out", "y"))
    assert await values(stage.streams.stream("out", str, workflow_id="w").read()) == ["y"]
    await stage.streams.stream("s", str, workflow_id="w").truncate(2)
    await stage.reset("w", points[0])
    delivered = stream_events((await stage.poll("w")).history.events, "stream_slice")
    assert [each.loss for each in delivered] == [0, wire.StreamSlice.LOSS_TRUNCATED]


async def test_outside_appends_beyond_a_limit_are_refused_whole(stage):
    stream = await stage.streams.create_stream("s", str)
    finish = {"kind": wire.STREAM_RECORD_KIND_FINISH}
    for batch, words in (
        (records("x" * MIB), "the limit is 1048576"),
        (records(*["x"] * 1001), "1001 records; the limit is 1000"),
        (records(*["x" * 800 * KIB] * 3), "the limit is 2097152"),
        ([records("x")[0] | {"metadata": {"k": "v" * 2048}}], "2049 bytes; the limit is 2048"),
        ([{}], "has no body"),
        ([{"kind": wire.STREAM_RECORD_KIND_SUPERSEDE}], "only the server"),
        ([{"kind": 9}], "unknown kind"),
        ([finish, *records("x")], "must be the last"),
    ):
        call = stage.call("AppendStream", stream="s", producer_id="p", records=batch)
        status, message = await refusal(call)
        assert (status, words in message) == ("INVALID_ARGUMENT", True), message
    assert (await stream.describe()).to_offset == 0
    await send(stage, ["x"] * 1000)
    await stage.call("AppendStream", stream="s", producer_id="end", records=[finish])
    assert "is finished" in (await refusal(send(stage, "x")))[1]
    assert "no stream 'other'" in (await refusal(send(stage, "x", stream="other")))[1]
    again = stage.streams.create_stream("s", str, max_records=1)
    assert (await refusal(again))[0] == "ALREADY_EXISTS"


async def test_a_refused_command_fails_the_task_and_not_the_call(stage):
    many = [f"s{n}" for n in range(101)]
    for name in many:
        await stage.streams.create_stream(name, str)
    cases = [
        ([append("s", "x" * MIB)], BAD_APPEND, "the limit is 1048576"),
        ([append("s", *["x"] * 1001)], BAD_APPEND, "the limit is 1000"),
        ([append("s", finish=True), append("s", "x")], BAD_APPEND, "is finished"),
        ([append("", "x")], BAD_APPEND, "not set"),
        (list(map(append, many)), BAD_APPEND, "limit of 100 streams"),
        (list(map(subscribe, many)), BAD_SUBSCRIBE, "limit of 100 stream subscriptions"),
        ([subscribe("s0", start_position={"offset": -1})], BAD_SUBSCRIBE, "not be negative"),
        ([subscribe("s0"), subscribe("s0")], BAD_SUBSCRIBE, "already"),
    ]
    for number, (issued, cause, words) in enumerate(cases):
        await stage.start(name := f"w{number}", *issued)
        (failed,) = task_failures(await stage.events(name))
        assert (failed.cause, words in failed.failure.message) == (cause, True), failed
        assert not (await stage.streams.describe_subscriptions(name)).streams


async def test_reserved_signals_cannot_be_forged(stage):
    handle = await stage.start("w")
    assert "reserved" in (await refusal(handle.signal(feed_signals.slice_signal("s"))))[1]
    forged = commands.signal_external("w", signal_name=feed_signals.slice_signal("s"))
    for name, issued, words in (
        ("forger", forged, "reserved"),
        ("mumbler", commands.signal_external(feed_signals.ADDRESS), "StreamCommand as JSON"),
    ):
        with pytest.raises(RPCError, match=words):
            await stage.start(name, issued)


async def test_a_command_that_is_not_quiet_is_confirmed_with_a_task(stage):
    await stage.start("w", command("x", quiet=False, append_stream_records={"stream_name": "s"}))
    confirmed = (await stage.poll("w")).history.events[-3]
    assert confirmed.external_workflow_execution_signaled_event_attributes.initiated_event_id == 5
