"""The records behind a workflow's history: answering its transitions, and filling in slices."""

from collections.abc import Hashable, Sequence

from google.protobuf.message import DecodeError
from temporalio.api.common.v1 import Payload, Payloads, WorkflowExecution
from temporalio.api.history.v1 import History

from tt_persist._api.errors import FailedPrecondition, NotFound, ServiceError, not_found
from tt_persist._api.limits import MIB
from tt_persist._api.streams import signals as feed_signals
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._cluster.calls import Target
from tt_persist._kinds.base.engine import Shard
from tt_persist._kinds.feed_base import calls as methods
from tt_persist._kinds.feed_base.feed_pb2 import FeedMembership
from tt_persist._kinds.stream.effects.records import read_next_page
from tt_persist._kinds.stream.machine.streams import STREAMS
from tt_persist._kinds.workflow.components.streams import consumed
from tt_persist._kinds.workflow.components.streams.state import (
    Batch,
    FindUndoneAppends,
    Join,
    Joined,
    Place,
    ReadBatches,
    ReadConsumed,
)
from tt_persist._kinds.workflow.machine.rebuild import events_in
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist.errors import CorruptData

_NO_BODY = Payload(metadata={"encoding": b"binary/null"})
_BATCHES_PER_TASK = 4
"""A workflow task takes no further stream's batch once it has the bytes of this many full ones."""


async def answer(shard: Shard, run: WorkflowRun, question: Hashable) -> object:
    match question:
        case Join():
            return await _join(shard, run, question)
        case ReadBatches(places):
            return await _read_batches(shard, run, places)
        case ReadConsumed(run_id, event_ids):
            return await _read_all_consumed(shard, run_id, event_ids)
        case FindUndoneAppends():
            return await _find_undone_appends(shard, question)
    raise AssertionError(f"a workflow asked {question!r}")


async def fill_slices(
    history: History, shard: Shard, run: WorkflowRun, page_bytes: int, *, from_the_end: bool
) -> None:
    """Add each slice's records to its event. The page ends with the one that passes the size."""
    events, size_bytes = history.events, 0
    for place in reversed(range(len(events))) if from_the_end else range(len(events)):
        event = events[place]
        delivered = consumed.slice_of(event)
        if delivered is None or delivered.unavailable:
            continue
        arguments = event.workflow_execution_signaled_event_attributes.input
        data = b""
        if consumed.has_copy(delivered):
            copy = await _read_consumed(shard, run.run_id, event.event_id)
            if copy is None:
                delivered.unavailable = True
                what = wire.StreamEvent(stream_slice=delivered)
                arguments.payloads[0].CopyFrom(feed_signals.as_payload(what))
                continue
            data = copy
        _add_records(arguments, data)
        if (size_bytes := size_bytes + arguments.ByteSize()) > page_bytes:
            del events[slice(place) if from_the_end else slice(place + 1, None)]
            return


def _add_records(arguments: Payloads, data: bytes) -> None:
    """Each body is an argument of its own, so that the worker's codec decodes it."""
    try:
        batch = wire.StreamRecords.FromString(data)
    except DecodeError as error:
        raise CorruptData("the records that a run has consumed cannot be decoded") from error
    headers = arguments.payloads.add(metadata={"encoding": b"binary/plain"})
    add = arguments.payloads.append
    for record in batch.records:
        add(record.body if record.HasField("body") else _NO_BODY)
        record.ClearField("body")
    headers.data = batch.SerializeToString()


async def _join(shard: Shard, run: WorkflowRun, join: Join) -> Joined | ServiceError:
    member = FeedMembership(
        is_stream=join.is_stream,
        name=join.name,
        workflow=WorkflowExecution(workflow_id=run.key.workflow_id, run_id=join.run_id),
        ticket=shard.deps.new_id(),
    )
    target = Target(run.key.namespace_id, join.name)
    try:
        joined = await shard.deps.history.call(methods.JOIN, target, member)
    except NotFound:
        return not_found(f"No stream of the workflow is named {join.name!r}, and none has that ID.")
    except FailedPrecondition as refusal:
        return refusal
    return Joined(member.ticket, joined.stream, joined.channel_state)


async def _read_batches(
    shard: Shard, run: WorkflowRun, places: Sequence[Place]
) -> list[Batch | None]:
    batches: list[Batch | None] = []
    room_bytes = _BATCHES_PER_TASK * shard.deps.limits.stream_batch_bytes
    for place in places:
        read = _read_standalone if place.standalone else _read_own
        batches.append(batch := await read(shard, run, place) if place.stream_uid else None)
        if batch is not None and (room_bytes := room_bytes - len(batch.records)) <= 0:
            break
    return batches


async def _read_own(shard: Shard, run: WorkflowRun, place: Place) -> Batch | None:
    stream = STREAMS.of(run).get(place.stream)
    if stream is None or stream.info.stream_uid != place.stream_uid:
        return None
    return _as_batch(place, await read_next_page(shard, run, stream.info, place.offset))


async def _read_standalone(shard: Shard, run: WorkflowRun, place: Place) -> Batch | None:
    request = wire.ReadStreamRequest(
        stream=place.stream,
        stream_uid=place.stream_uid,
        start_position=wire.StreamStartPosition(offset=place.offset),
    )
    target = Target(run.key.namespace_id, place.stream)
    try:
        page = await shard.deps.history.call(methods.READ_FOR_SUBSCRIBER, target, request)
    except NotFound:
        return None
    return _as_batch(place, page)


def _as_batch(place: Place, page: wire.ReadStreamResponse) -> Batch:
    records = wire.StreamRecords(records=page.records).SerializeToString()
    info = wire.StreamInfo()
    info.CopyFrom(page.info)  # A part of the page would keep all of it in memory.
    return Batch(max(place.offset, info.from_offset), page.next_offset, records, info)


async def _read_consumed(shard: Shard, run_id: str, event_id: int) -> bytes | None:
    """None if release 0.1.0, which kept no copies, let the records be truncated."""
    found = await shard.deps.executions.read_stream(
        shard.shard_id, run_id, event_id, event_id + 1, max_bytes=1
    )
    return found[0].data if found else None


async def _read_all_consumed(
    shard: Shard, run_id: str, event_ids: Sequence[int]
) -> list[tuple[int, bytes]]:
    copies, size_bytes, limit = [], 0, shard.deps.limits.stream_reset_bytes
    for event_id in event_ids:
        data = await _read_consumed(shard, run_id, event_id)
        if data is None:
            problem = "the records that it received in that event are no longer stored"
        elif (size_bytes := size_bytes + len(data)) > limit:
            problem = f"by then it has consumed more than the limit of {limit} bytes of records"
        else:
            copies.append((event_id, data))
            continue
        raise FailedPrecondition(
            f"The run cannot be reset to a point after event {event_id}: {problem}."
        )
    return copies


async def _find_undone_appends(shard: Shard, question: FindUndoneAppends) -> dict[str, int]:
    first: dict[str, int] = {}
    event_id = question.point
    while event_id < question.next_event_id:
        batches = await shard.deps.executions.read_history(
            shard.shard_id, question.run_id, event_id, question.next_event_id, MIB
        )
        for event in events_in(batches):
            what = feed_signals.stream_event_of(event) if event.event_id >= event_id else None
            appended = what and what.workflow_stream_records_appended
            if appended and appended.from_offset < appended.to_offset:
                first.setdefault(appended.stream_uid, appended.from_offset)
        event_id = batches[-1].next_event_id
    return first
