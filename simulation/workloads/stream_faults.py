"""Streams that are trimmed or deleted under their readers, and producers that are used again."""

import asyncio
import contextlib
from collections.abc import Iterable
from typing import Any

from simulation.client import Client
from simulation.flow import Flow
from simulation.workloads.endings import expect_endings
from simulation.workloads.feeds import deliveries, issue, workflow_owner
from tt_persist._api.errors import FailedPrecondition, NotFound
from tt_persist._api.streams import signals as feed_signals
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._api.streams.records import is_covered, is_data

_FINISH = [{"kind": wire.STREAM_RECORD_KIND_FINISH}]


def _records(texts: Iterable[str]) -> list[dict[str, Any]]:
    encoding = {"encoding": b"binary/plain"}
    return [{"body": {"metadata": encoding, "data": text.encode()}} for text in texts]


def _served(arguments: Any) -> list[wire.StreamRecord]:
    """The records that came with a slice."""
    records = list(wire.StreamRecords.FromString(arguments.payloads[1].data).records)
    for record, body in zip(records, arguments.payloads[2:], strict=True):
        record.body.CopyFrom(body)
    return records


def _check_slice(reader: str, delivered: wire.StreamSlice, arguments: Any) -> None:
    if delivered.loss:
        return
    assert not delivered.unavailable, f"{reader} cannot replay {delivered}"
    records = _served(arguments)
    offsets = range(delivered.range.from_offset, delivered.range.to_offset)
    assert [each.offset for each in records] == list(offsets), f"{reader} got {records}"
    for record in filter(is_data, records):
        assert record.body.data == str(record.offset).encode(), f"{reader} got {record}"


def read_to_the_end(flow: Flow) -> None:
    """Reads a stream of its own offsets, and replays all that it has read in every task."""
    start = {"stream_name_or_id": flow.argument, "start_position": {"offset": 1}}
    issue(flow, subscribe_stream=start | {"create": flow.argument == "in"})
    for what, arguments in deliveries(flow):
        delivered = what.stream_slice
        _check_slice(flow.workflow_id, delivered, arguments)
        if delivered.finished or delivered.loss == wire.StreamSlice.LOSS_DELETED:
            flow.complete()
            return


async def trimmed_streams(client: Client, name: str) -> None:
    """Whatever goes from the stream, its reader ends, and can replay what it has consumed."""
    source: dict[str, Any] = {"stream": "in", "execution": workflow_owner(name)}
    if is_standalone := client.random.random() < 0.7:
        source = {"stream": f"{name}/source"}
        retention = {"max_records": client.random.choice((0, 1, 3))}
        await client.call("CreateStream", retention=retention, **source)
        await client.call(
            "AppendStream", producer_id="p", sequence=1, records=_records("0"), **source
        )
    await client.start(name, "read_to_the_end", source["stream"])
    expect_endings(client, name, "COMPLETED")
    # An own stream may be reached before its first record, which ends the reader at once.
    with contextlib.suppress(NotFound):
        await _fill_and_trim(client, source, int(is_standalone))
        if not is_standalone or client.random.random() < 0.6:
            with contextlib.suppress(FailedPrecondition):
                await client.call("AppendStream", producer_id="end", records=_FINISH, **source)
    if is_standalone:
        await client.dawdle()
        with contextlib.suppress(NotFound):
            await client.call("DeleteStream", **source)
    for event in await client.history(name, "", follow=True):
        what = feed_signals.stream_event_of(event)
        if what is not None and what.HasField("stream_slice"):
            arguments = event.workflow_execution_signaled_event_attributes.input
            _check_slice(name, what.stream_slice, arguments)


async def _fill_and_trim(client: Client, source: dict[str, Any], end: int) -> None:
    for _ in range(client.random.randint(2, 6)):
        first, end = end, end + client.random.randint(1, 4)
        records = _records(map(str, range(first, end)))
        await client.call(
            "AppendStream", producer_id="p", sequence=first + 1, records=records, **source
        )
        await client.dawdle()
        if client.random.random() < 0.5:
            await client.call("TruncateStream", offset=client.random.randint(0, end), **source)


async def _standing(client: Client, source: dict[str, Any]) -> list[str]:
    """What a follower is left with at the end, having discarded what each notice covers."""
    kept: list[wire.StreamRecord] = []
    offset = 0
    while True:
        position = {"offset": offset}
        page = await client.call("ReadStream", 10.0, start_position=position, wait=True, **source)
        for record in page.records:
            if record.kind == wire.STREAM_RECORD_KIND_SUPERSEDE:
                kept = [each for each in kept if not is_covered(each, record)]
            elif is_data(record):
                kept.append(record)
        offset = page.next_offset
        if page.info.finished and offset == page.info.to_offset:
            return [each.body.data.decode() for each in kept]


async def reused_producers(client: Client, name: str) -> None:
    """One producer ID passes from handle to handle and from attempt to attempt."""
    source = {"stream": f"{name}/source"}
    await client.call("CreateStream", **source)
    following = asyncio.ensure_future(_standing(client, source))
    said: list[str] = []
    attempt, earlier = 1, None
    for turn in range(client.random.randint(2, 5)):
        attempt += client.random.random() < 0.6
        handle = {"producer_id": "p", "attempt": attempt, "handle_id": client.new_id(), **source}
        opened = await client.call("OpenProducer", **handle)
        assert opened.last_sequence == len(said), f"{name} has {opened} after {said}"
        if opened.is_retry:
            del said[client.random.randint(0, len(said)) :]
        texts = [f"{turn}.{number}" for number in range(client.random.randint(1, 3))]
        await _append(client, handle, len(said) + 1, texts)
        said += texts
        if earlier is not None:
            await _expect_refusal(client, earlier, len(said) + client.random.choice((0, 1)))
        earlier = handle
        await client.dawdle()
    with contextlib.suppress(FailedPrecondition):
        await client.call("AppendStream", producer_id="end", records=_FINISH, **source)
    for reader, read in (
        ("follower", await following),
        ("reader", await _standing(client, source)),
    ):
        assert read == said, f"a {reader} of {name} holds {read}, and not {said}"


async def _append(client: Client, handle: dict[str, Any], sequence: int, texts: list[str]) -> None:
    await client.call("AppendStream", sequence=sequence, records=_records(texts), **handle)


async def _expect_refusal(client: Client, handle: dict[str, Any], sequence: int) -> None:
    with contextlib.suppress(FailedPrecondition):
        await _append(client, handle, sequence, ["from a handle that is shut out"])
        raise AssertionError(f"{handle} was answered after a later one had been opened")


PROGRAMS = (read_to_the_end,)
WORKLOADS = (trimmed_streams, reused_producers)
