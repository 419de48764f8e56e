"""Appending to a stream, truncating it and finding a position, at a cost flat in its length."""

from collections.abc import Sequence

from tt_persist._api.errors import FailedPrecondition, InvalidArgument, not_found
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._api.times import duration_ns
from tt_persist._kinds.base.entries import Collection
from tt_persist._kinds.feed_base.machine import Holder
from tt_persist._kinds.stream.stream_pb2 import StoredProducer, StoredStream
from tt_persist.execution import RecordBatch, StreamWrite

STREAMS = Collection("S", "streams", StoredStream)
PRODUCERS = Collection("P", "producers", StoredProducer)
SUPERSEDE_NOTICES = Collection("X", "supersede_notices", wire.StreamRecords)
"""Each stream's latest notices of superseded records, keyed by the stream's name."""
COLLECTIONS = (STREAMS, PRODUCERS, SUPERSEDE_NOTICES)

_AGE_STEPS = 16
"""A record outlives `max_age` by at most `max_age` divided by this."""


def open_stream(run: Holder, name: str) -> StoredStream:
    """Return the stream for editing, and create it if it is missing."""
    streams = STREAMS.of(run)
    if (stream := streams.edit(name)) is None:
        if len(streams) >= (limit := run.step.limits.streams_per_run):
            raise FailedPrecondition(f"The run has reached its limit of {limit} streams.")
        stream = StoredStream(info=wire.StreamInfo(stream=name, stream_uid=run.step.new_id()))
        streams.put(name, stream)
    return stream


def append(run: Holder, stream: StoredStream, batch: wire.StreamRecords) -> None:
    """Number the records, and store them with the run's transition."""
    info, records = stream.info, batch.records
    if not records:
        return
    if info.finished:
        raise FailedPrecondition(f"The stream {info.stream!r} is finished.")
    from_offset = info.to_offset
    for offset, record in enumerate(records, from_offset):
        record.offset = offset
    info.to_offset += len(records)
    info.finished = records[-1].kind == wire.STREAM_RECORD_KIND_FINISH
    stored = RecordBatch(from_offset, info.to_offset, batch.SerializeToString())
    run.stream_writes = (*run.stream_writes, StreamWrite(info.stream_uid, stored))
    if kept := info.retention.max_records:
        truncate(run, stream, max(info.to_offset - kept, 0))
    if max_age_ns := duration_ns(info.retention.max_age):
        if not stream.ages or stream.ages[-1].at_ns < run.step.now_ns:
            stream.ages.add(at_ns=run.step.now_ns + max_age_ns // _AGE_STEPS)
        stream.ages[-1].to_offset = info.to_offset
        run.wake_by(stream.ages[0].at_ns + max_age_ns)


def reopen(stream: StoredStream) -> None:
    """Let records follow the finish record, since whoever wrote it is running again."""
    stream.info.finished = stream.finished_by_owner = False
    stream.finished_by = b""


def truncate_on_request(run: Holder, request: wire.TruncateStreamRequest) -> None:
    if (stream := STREAMS.of(run).edit(request.stream)) is None:
        raise not_found(f"The workflow has no stream {request.stream!r}.")
    truncate(run, stream, request.offset)


def truncate(run: Holder, stream: StoredStream, offset: int) -> None:
    """Remove the records below the offset."""
    info = stream.info
    _require_reached(info, offset)
    if offset > info.from_offset:
        info.from_offset = offset
        # The store refuses a commit that adds a batch and removes it again.
        writes = (
            each
            for each in run.stream_writes
            if each.stream_uid != info.stream_uid or not each.batch or each.batch.to_offset > offset
        )
        run.stream_writes = (*writes, StreamWrite(info.stream_uid, keep_from=offset))


def drop_aged(run: Holder, stream: StoredStream) -> None:
    """Remove the records that are older than `max_age`, and ask to be woken for the next."""
    max_age_ns = duration_ns(stream.info.retention.max_age)
    while stream.ages and stream.ages[0].at_ns + max_age_ns <= run.step.now_ns:
        truncate(run, stream, stream.ages.pop(0).to_offset)
    if stream.ages:
        run.wake_by(stream.ages[0].at_ns + max_age_ns)


def removals(run: Holder) -> Sequence[StreamWrite]:
    """Return the writes that remove the records of all the run's streams."""
    infos = [stream.info for _, stream in STREAMS.of(run).items()]
    return [StreamWrite(info.stream_uid, keep_from=info.to_offset) for info in infos]


def start_offset(info: wire.StreamInfo, position: wire.StreamStartPosition) -> int:
    match position.WhichOneof("position"):
        case "offset":
            _require_reached(info, position.offset)
            if position.offset < info.from_offset:
                raise truncated(info.stream, position.offset)
            return position.offset
        case "last_n":
            # The finish record is not one of the last N that a reader means.
            return max(info.to_offset - position.last_n - info.finished, info.from_offset)
        case "tail":
            return info.to_offset
    return info.from_offset


def truncated(name: str, offset: int) -> FailedPrecondition:
    return FailedPrecondition(f"Offset {offset} of the stream {name!r} has been truncated.")


def _require_reached(info: wire.StreamInfo, offset: int) -> None:
    if offset > info.to_offset:
        raise InvalidArgument(
            f"Offset {offset} is past the end of the stream {info.stream!r}, {info.to_offset}."
        )
