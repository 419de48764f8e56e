"""The records behind a workflow's history: answering its transitions, and filling in slices."""

from collections.abc import Hashable

from temporalio.api.common.v1 import Payload, Payloads, WorkflowExecution
from temporalio.api.history.v1 import History

from tt_persist.api import feed_signals
from tt_persist.api.errors import FailedPrecondition, NotFound, ServiceError, not_found
from tt_persist.feeds.holdings import streams_of
from tt_persist.history.feeds.records import read_batch
from tt_persist.history.shard import Shard
from tt_persist.proto import stream_pb2 as wire
from tt_persist.proto.feed_pb2 import FeedMembership
from tt_persist.rpc import feeds as methods
from tt_persist.workflow.feed_state import Extent, FindLost, Join, Joined, Measure, Place, place_in
from tt_persist.workflow.run import WorkflowRun

_NO_BODY = Payload(metadata={"encoding": b"binary/null"})


async def answer(shard: Shard, run: WorkflowRun, question: Hashable) -> object:
    source = _Source(shard, run)
    match question:
        case Join():
            return await _join(shard, run, question)
        case Measure(places):
            return [await source.measure(place) for place in places]
        case FindLost(places):
            for place in places:
                if not _holds(await source.describe(place), place):
                    return place
            return None
    raise AssertionError(f"a workflow asked {question!r}")


async def fill_slices(
    history: History, shard: Shard, run: WorkflowRun, page_bytes: int, *, from_the_end: bool
) -> None:
    """Add each slice's records to its event. The page ends with the one that passes the size."""
    source, events, size_bytes = _Source(shard, run), history.events, 0
    for place in reversed(range(len(events))) if from_the_end else range(len(events)):
        event = events[place]
        what = feed_signals.is_delivery(event) and feed_signals.stream_event_of(event)
        if not what or not what.HasField("stream_slice"):
            continue
        arguments = event.workflow_execution_signaled_event_attributes.input
        if (batch := await source.read_all(what.stream_slice.range)) is None:
            what.stream_slice.unavailable = True
            arguments.payloads[0].CopyFrom(feed_signals.as_payload(what))
            continue
        _add_records(arguments, batch)
        if (size_bytes := size_bytes + arguments.ByteSize()) > page_bytes:
            del events[slice(place) if from_the_end else slice(place + 1, None)]
            return


def _add_records(arguments: Payloads, batch: wire.StreamRecords) -> None:
    """Each body is an argument of its own, so that the worker's codec decodes it."""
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
        ticket=shard.env.new_id(),
    )
    target = methods.target_of(run.key.namespace_id, join.name)
    try:
        joined = await shard.env.history.call(methods.JOIN, target, member)
    except NotFound:
        return not_found(f"No stream of the workflow is named {join.name!r}, and none has that ID.")
    except FailedPrecondition as refusal:
        return refusal
    return Joined(member.ticket, joined.stream, joined.channel_state)


def _holds(info: wire.StreamInfo, place: Place) -> bool:
    return info.stream_uid == place.stream_uid and info.from_offset <= place.offset


class _Source:
    """The run's own streams are in its shard's store. The others are asked."""

    def __init__(self, shard: Shard, run: WorkflowRun) -> None:
        self._shard, self._run = shard, run
        self._call = shard.env.history.call

    async def describe(self, place: Place) -> wire.StreamInfo:
        """Empty if the stream is gone."""
        if not place.standalone:
            stream = streams_of(self._run).get(place.stream)
            return wire.StreamInfo() if stream is None else stream.info
        target = methods.target_of(self._run.key.namespace_id, place.stream)
        request = wire.DescribeStreamRequest(stream=place.stream)
        try:
            return await self._call(methods.DESCRIBE_STREAM, target, request)
        except NotFound:
            return wire.StreamInfo()

    async def measure(self, place: Place) -> Extent:
        """What has been lost makes a slice too, so that the workflow fails instead of skipping."""
        info = await self.describe(place)
        if place.offset < info.to_offset and _holds(info, place):
            batch = await self._read(place, info.to_offset)
            return Extent(place.offset + max(len(batch.records), 1), info)
        if _holds(info, place):
            return Extent(place.offset, info)
        return Extent(place.offset + 1, wire.StreamInfo())

    async def read_all(self, span: wire.StreamRange) -> wire.StreamRecords | None:
        """None if any record of the range is gone."""
        whole = wire.StreamRecords()
        while (offset := span.from_offset + len(whole.records)) < span.to_offset:
            batch = await self._read(place_in(span, offset), span.to_offset)
            if not batch.records:
                return None
            if whole.records:
                whole.MergeFrom(batch)
            else:
                whole = batch
        return whole

    async def _read(self, place: Place, to_offset: int) -> wire.StreamRecords:
        if not place.standalone:
            # The rows are asked even if the run has no such stream, as after some resets.
            info = await self.describe(place)
            if info.stream_uid == place.stream_uid and place.offset < info.from_offset:
                return wire.StreamRecords()
            return await read_batch(self._shard, place.stream_uid, place.offset, to_offset)
        request = wire.ReadStreamRequest(
            stream=place.stream,
            stream_uid=place.stream_uid,
            start_position=wire.StreamStartPosition(offset=place.offset),
            max_records=min(to_offset - place.offset, self._shard.env.limits.stream_batch_records),
        )
        target = methods.target_of(self._run.key.namespace_id, place.stream)
        try:
            response = await self._call(methods.READ_STREAM, target, request)
        except (NotFound, FailedPrecondition):
            return wire.StreamRecords()
        return wire.StreamRecords(records=response.records)
