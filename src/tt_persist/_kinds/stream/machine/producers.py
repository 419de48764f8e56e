"""A stream's producers: who may write, which records are repeats, and which a retry replaces."""

import hashlib
import zlib

from tt_persist._api.errors import FailedPrecondition
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._api.times import SECOND_NS
from tt_persist._kinds.feed_base.machine import Holder, is_half_full, within
from tt_persist._kinds.stream.machine import streams, superseding
from tt_persist._kinds.stream.machine.streams import PRODUCERS
from tt_persist._kinds.stream.stream_pb2 import StoredProducer, StoredStream

_COMPARED_RECORDS = 16
"""How many of a producer's latest records have checksums, with which repeats are compared."""
_REMEMBERED_HANDLES = 8
"""How many replaced handles are refused, should a late copy of their opening arrive."""
_SWEEP_DIVISOR = 20
"""Idle producers are looked for once a run has its limit of producers divided by this."""
_SWEEP_INTERVAL_NS = 60 * SECOND_NS


def digest_of(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=12).digest()


def key_of(stream: StoredStream, id_digest: bytes) -> str:
    return within(stream.info.stream, id_digest.hex())


def find(run: Holder, stream: StoredStream, producer_id: str) -> StoredProducer | None:
    """Return the producer's entry for editing, if the stream has one."""
    _unpack(run, stream)
    producer = PRODUCERS.of(run).edit(key_of(stream, digest_of(producer_id)))
    if producer is not None:
        producer.active_at_ns = run.step.now_ns
    return producer


def _unpack(run: Holder, stream: StoredStream) -> None:
    """Give an entry to each producer that release 0.1.0 stored inside the stream's entry."""
    for packed in stream.producers:
        producer = StoredProducer(to_offset=stream.info.to_offset, active_at_ns=run.step.now_ns)
        producer.MergeFrom(packed)
        producer.ClearField("id_digest")
        PRODUCERS.of(run).put(key_of(stream, packed.id_digest), producer)
    stream.ClearField("producers")


def add(run: Holder, stream: StoredStream, producer_id: str) -> StoredProducer:
    require_capacity(run, stream)
    producer = StoredProducer(is_fresh=True, active_at_ns=run.step.now_ns)
    producer.from_offset = producer.to_offset = stream.info.to_offset
    PRODUCERS.of(run).put(key_of(stream, digest_of(producer_id)), producer)
    return producer


def require_capacity(run: Holder, stream: StoredStream) -> None:
    """Refuse another producer if the run is at its limit even without the idle ones."""
    producers, limit = PRODUCERS.of(run), run.step.limits.stream_producers
    if len(producers) >= limit // _SWEEP_DIVISOR:
        _forget_idle(run, stream)
    if len(producers) >= limit or is_half_full(run):
        raise FailedPrecondition(
            f"The stream {stream.info.stream!r} has no room for another producer: the limit is "
            f"{limit}, within half of state_bytes. Use producer IDs again, or truncate the stream."
        )


def _forget_idle(run: Holder, stream: StoredStream) -> None:
    """Forget the idle producers that have no record left in the stream, and so none to repeat."""
    now_ns, producers = run.step.now_ns, PRODUCERS.of(run)
    if now_ns - stream.swept_at_ns < _SWEEP_INTERVAL_NS:
        return
    stream.swept_at_ns, prefix = now_ns, within(stream.info.stream, "")
    for key, producer in producers.items():
        if (
            key.startswith(prefix)
            and not producer.HasField("activity")
            and producer.to_offset <= max(stream.info.from_offset, producer.from_offset)
            and now_ns - producer.active_at_ns > run.step.namespace.retention_ns
        ):
            producers.remove(key)


def open_named(
    run: Holder, stream: StoredStream, request: wire.OpenProducerRequest
) -> wire.OpenProducerResponse:
    """Open a producer whose ID and attempt the caller has chosen."""
    producer_id = request.producer_id
    producer = find(run, stream, producer_id) or add(run, stream, producer_id)
    _reach_attempt(producer, producer_id, request.attempt)
    return give_to_handle(stream, producer, producer_id, request.handle_id)


def give_to_handle(
    stream: StoredStream, producer: StoredProducer, producer_id: str, handle_id: str
) -> wire.OpenProducerResponse:
    """Make this handle the producer's only writer, unless it has been that and was replaced."""
    digest = digest_of(handle_id)
    if digest in producer.replaced_digests:
        raise _shut_out(producer_id)
    if producer.handle_digest not in (b"", digest):
        producer.replaced_digests.append(producer.handle_digest)
        del producer.replaced_digests[:-_REMEMBERED_HANDLES]
    producer.handle_digest = digest
    return wire.OpenProducerResponse(
        producer_id=producer_id,
        attempt=producer.attempt,
        first_sequence=producer.base_sequence + 1,
        last_sequence=producer.last_sequence,
        is_retry=producer.is_fresh and producer.last_sequence > producer.base_sequence,
        from_offset=producer.from_offset,
        to_offset=producer.to_offset,
        stream_uid=stream.info.stream_uid,
        repeated_sequence=producer.repeated_sequence,
    )


def begin_attempt(producer: StoredProducer, attempt: int) -> None:
    producer.attempt, producer.is_fresh, producer.handle_digest = attempt, True, b""
    producer.is_closed, producer.repeated_sequence = False, 0
    del producer.replaced_digests[:]


def _reach_attempt(producer: StoredProducer, producer_id: str, attempt: int) -> None:
    if attempt < producer.attempt:
        raise FailedPrecondition(
            f"Attempt {producer.attempt} of the producer {producer_id!r} "
            f"has shut out attempt {attempt}."
        )
    if attempt > producer.attempt:
        begin_attempt(producer, attempt)


def append(
    run: Holder, stream: StoredStream, request: wire.AppendStreamRequest
) -> wire.AppendStreamResponse:
    """Append those of the producer's records that are not repeats."""
    producer, from_offset = _writer(run, stream, request), stream.info.to_offset
    if producer.is_fresh and request.sequence:
        if request.records or request.close:
            _take_over(run, stream, producer, request)
        else:
            producer.repeated_sequence = min(request.sequence - 1, producer.last_sequence)
    producer.is_closed = request.close
    duplicates = _duplicates(producer, request)
    batch = wire.StreamRecords(records=request.records[duplicates:])
    producer_id, attempt, step = request.producer_id, request.attempt, min(request.sequence, 1)
    sequence = request.sequence + duplicates
    for record in batch.records:
        record.producer_id, record.attempt, record.sequence = producer_id, attempt, sequence
        sequence += step
    streams.append(run, stream, batch)
    if batch.records and stream.info.finished:
        stream.finished_by, producer.is_fresh = digest_of(producer_id), False
    if batch.records and step:
        producer.last_sequence, producer.to_offset = sequence - 1, stream.info.to_offset
        producer.checksums.extend(map(_checksum, batch.records[-_COMPARED_RECORDS:]))
        del producer.checksums[:-_COMPARED_RECORDS]
    return wire.AppendStreamResponse(
        from_offset=from_offset,
        to_offset=stream.info.to_offset,
        duplicates=duplicates,
        last_sequence=producer.last_sequence,
    )


def _writer(run: Holder, stream: StoredStream, request: wire.AppendStreamRequest) -> StoredProducer:
    """Return the producer's entry, but refuse an attempt or a handle that has been shut out."""
    producer_id = request.producer_id
    producer = find(run, stream, producer_id)
    if producer is None and request.handle_id:
        raise FailedPrecondition(
            f"The stream {request.stream!r} does not know the producer {producer_id!r}. "
            "It has been replaced, or has forgotten an idle producer: open the producer again."
        )
    producer = producer or add(run, stream, producer_id)
    _reach_attempt(producer, producer_id, request.attempt)
    if request.handle_id and producer.handle_digest != digest_of(request.handle_id):
        raise _shut_out(producer_id)
    if request.sequence and not request.handle_id:
        # This caller takes sequences that the open handle, if there is one, believes to be free.
        producer.handle_digest = b""
    return producer


def _shut_out(producer_id: str) -> FailedPrecondition:
    return FailedPrecondition(
        f"A later handle of the producer {producer_id!r}, or a reset, has shut out this one. "
        "Writers that work at the same time need different producer IDs."
    )


def _take_over(
    run: Holder, stream: StoredStream, producer: StoredProducer, request: wire.AppendStreamRequest
) -> None:
    """Go on from the attempt's first sequence, and supersede what earlier ones wrote from there."""
    replaces = request.sequence <= producer.last_sequence
    # Release 0.1.0 did not record who finished a stream.
    may_have_finished = replaces and not (stream.finished_by or stream.finished_by_owner)
    finished_it = stream.finished_by == digest_of(request.producer_id) or may_have_finished
    if finished_it and (replaces or request.records):
        # An attempt can fail after it has finished the stream, and its retry must not be stuck.
        streams.reopen(stream)
    if replaces:
        notice = wire.StreamRecord(
            producer_id=request.producer_id,
            attempt=request.attempt,
            sequence=request.sequence,
            superseded_from_offset=producer.from_offset,
        )
        superseding.supersede(run, stream, [notice])
    producer.last_sequence, producer.is_fresh = request.sequence - 1, False
    producer.ClearField("checksums")


def _duplicates(producer: StoredProducer, request: wire.AppendStreamRequest) -> int:
    """Count how many of the request's first records are stored already."""
    if not request.sequence or not request.records:
        return 0
    expected = producer.last_sequence + 1
    if request.sequence > expected:
        raise FailedPrecondition(
            f"The producer {request.producer_id!r} sent sequence {request.sequence} "
            f"where {expected} is next."
        )
    count = min(expected - request.sequence, len(request.records))
    for sequence, checksum in enumerate(producer.checksums, expected - len(producer.checksums)):
        index = sequence - request.sequence
        if 0 <= index < count and _checksum(request.records[index]) != checksum:
            raise FailedPrecondition(
                f"The producer {request.producer_id!r} has stored a different record under "
                f"sequence {sequence}. Its next sequence is {expected}."
            )
    return count


def _checksum(record: wire.StreamRecord) -> int:
    content = wire.StreamRecord(body=record.body, topic=record.topic, metadata=record.metadata)
    return zlib.crc32(content.SerializeToString(deterministic=True))
