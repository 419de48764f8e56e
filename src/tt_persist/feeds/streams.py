"""A stream: appending, truncating and finding a place. Each costs the same at any length."""

import hashlib
from collections.abc import Sequence

from tt_persist.api.errors import FailedPrecondition, InvalidArgument
from tt_persist.api.times import duration_ns
from tt_persist.execution import RecordBatch, StreamWrite
from tt_persist.feeds.holdings import Holder, streams_of
from tt_persist.proto import stream_pb2 as wire
from tt_persist.proto.feed_pb2 import StoredStream

REMEMBERED_PRODUCERS = 1000
_AGE_STEPS = 16
"""A record outlives `max_age` by at most this fraction of it."""


def open_stream(run: Holder, name: str) -> StoredStream:
    """The stream, to be changed. It is made if it is missing."""
    streams = streams_of(run)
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


def append_for_producer(
    run: Holder, stream: StoredStream, request: wire.AppendStreamRequest
) -> wire.AppendStreamResponse:
    producer = _producer(stream, request)
    duplicates = _duplicates(producer, request)
    batch = wire.StreamRecords(records=request.records[duplicates:])
    producer_id, attempt, step = request.producer_id, request.attempt, min(request.sequence, 1)
    sequence = request.sequence + duplicates
    for record in batch.records:
        record.producer_id, record.attempt, record.sequence = producer_id, attempt, sequence
        sequence += step
    if step and batch.records:
        producer.last_sequence, producer.is_fresh = sequence - 1, False
    from_offset = stream.info.to_offset
    append(run, stream, batch)
    return wire.AppendStreamResponse(
        from_offset=from_offset,
        to_offset=stream.info.to_offset,
        duplicates=duplicates,
        last_sequence=producer.last_sequence,
    )


def _producer(stream: StoredStream, request: wire.AppendStreamRequest) -> StoredStream.Producer:
    """Its entry, at the request's attempt, as the most recently active."""
    digest = hashlib.blake2b(request.producer_id.encode(), digest_size=12).digest()
    producers = stream.producers
    place = next(
        (n for n in reversed(range(len(producers))) if producers[n].id_digest == digest), -1
    )
    if place < 0:
        producer = StoredStream.Producer(id_digest=digest, is_fresh=True)
        if len(producers) >= REMEMBERED_PRODUCERS:
            del producers[0]
    else:
        producer = producers.pop(place)
    if request.attempt < producer.attempt:
        raise FailedPrecondition(
            f"Attempt {producer.attempt} of the producer {request.producer_id!r} "
            f"has shut out attempt {request.attempt}."
        )
    if request.attempt > producer.attempt:
        producer.attempt, producer.is_fresh = request.attempt, True
    producers.append(producer)
    return producers[-1]


def _duplicates(producer: StoredStream.Producer, request: wire.AppendStreamRequest) -> int:
    if not request.sequence or not request.records or producer.is_fresh:
        return 0
    expected = producer.last_sequence + 1
    if request.sequence > expected:
        raise FailedPrecondition(
            f"The producer {request.producer_id!r} sent sequence {request.sequence} "
            f"where {expected} is next."
        )
    return min(expected - request.sequence, len(request.records))


def truncate(run: Holder, stream: StoredStream, offset: int) -> None:
    info = stream.info
    _require_reached(info, offset)
    if offset > info.from_offset:
        info.from_offset = offset
        run.stream_writes = (*run.stream_writes, StreamWrite(info.stream_uid, keep_from=offset))


def drop_aged(run: Holder, stream: StoredStream) -> None:
    max_age_ns = duration_ns(stream.info.retention.max_age)
    while stream.ages and stream.ages[0].at_ns + max_age_ns <= run.step.now_ns:
        truncate(run, stream, stream.ages.pop(0).to_offset)
    if stream.ages:
        run.wake_by(stream.ages[0].at_ns + max_age_ns)


def removal(run: Holder) -> Sequence[StreamWrite]:
    """Frees the records of all the run's streams."""
    infos = [stream.info for _, stream in streams_of(run).items()]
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
