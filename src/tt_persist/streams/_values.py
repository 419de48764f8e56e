"""What readers and listeners get, and where a reader starts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, Self, TypeAlias, TypeVar

from temporalio.api.common.v1 import Execution, Payload

from tt_persist._api.streams import records as feed_records
from tt_persist._api.streams import stream_pb2 as wire

T = TypeVar("T")

_BATCH_RECORDS = 1000
_BATCH_BYTES = 1024 * 1024
"""Half of the server's limit, which leaves room for what a codec adds."""


@dataclass(frozen=True, slots=True)
class Record(Generic[T]):
    value: T
    offset: int
    topic: str
    metadata: Mapping[str, str]
    producer_id: str
    """Empty if the stream's workflow wrote the record."""
    attempt: int
    sequence: int
    stream_uid: str = ""
    superseded: bool = False
    """True only in a read that asks for superseded records."""

    @property
    def id(self) -> str:
        """Names the record for `After`. Unlike the offset, no later stream uses it again."""
        return feed_records.record_id(self.offset, self.stream_uid)


@dataclass(frozen=True, slots=True)
class Notification:
    channel: str
    counter: int
    metadata: Mapping[str, str]
    sequence: int
    """Its place in the channel, for `after_sequence`. Sequences go up by one, and never restart."""
    linked_to: Execution | None

    @classmethod
    def _from_wire(cls, sent: wire.Notification) -> Self:
        owner = sent.linked_to if sent.HasField("linked_to") else None
        return cls(sent.channel, sent.counter, dict(sent.metadata), sent.sequence, owner)


@dataclass(frozen=True, slots=True)
class Last:
    """Start with the last `count` records."""

    count: int


@dataclass(frozen=True, slots=True)
class After:
    """Start after the record that has this `Record.id`, in that very stream."""

    record_id: str


Start: TypeAlias = int | After | Last | Literal["earliest", "tail"]


def start_fields(start: Start) -> dict[str, Any]:
    """The fields that say where to start, in a read or a subscription."""
    match start:
        case int():
            return {"start_position": {"offset": start}}
        case After(record_id):
            offset, stream_uid = feed_records.parse_record_id(record_id)
            return {"start_position": {"offset": offset + 1}, "stream_uid": stream_uid}
        case Last(count):
            return {"start_position": {"last_n": count}}
        case "earliest" | "tail":
            return {"start_position": {start: True}}
    raise ValueError(f"start is an offset, After(id), Last(n), 'earliest' or 'tail', not {start!r}")


def record_of(header: wire.StreamRecord, value: T, stream_uid: str) -> Record[T]:
    metadata = dict(header.metadata) if header.metadata else {}
    return Record(
        value,
        header.offset,
        header.topic,
        metadata,
        header.producer_id,
        header.attempt,
        header.sequence,
        stream_uid,
        header.superseded,
    )


def in_batches(
    bodies: Sequence[Payload], topic: str, metadata: Mapping[str, str] | None
) -> Iterator[Sequence[Payload]]:
    header_bytes = wire.StreamRecord(topic=topic, metadata=metadata).ByteSize()
    start = size_bytes = 0
    for place, body in enumerate(bodies):
        record_bytes = header_bytes + body.ByteSize()
        is_full = place - start == _BATCH_RECORDS or size_bytes + record_bytes > _BATCH_BYTES
        if is_full and place > start:
            yield bodies[start:place]
            start, size_bytes = place, 0
        size_bytes += record_bytes
    if bodies:
        yield bodies[start:]
