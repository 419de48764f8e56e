"""What readers and listeners get, and where a reader starts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, Self, TypeAlias, TypeVar

from temporalio.api.common.v1 import Execution, Payload

from tt_persist.proto import stream_pb2 as wire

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


@dataclass(frozen=True, slots=True)
class Notification:
    channel: str
    counter: int
    metadata: Mapping[str, str]
    sequence: int
    """How many notifications the channel had accepted by this one."""
    linked_to: Execution | None

    @classmethod
    def _from_wire(cls, sent: wire.Notification) -> Self:
        owner = sent.linked_to if sent.HasField("linked_to") else None
        return cls(sent.channel, sent.counter, dict(sent.metadata), sent.sequence, owner)


@dataclass(frozen=True, slots=True)
class Last:
    """Start with the last `count` records."""

    count: int


Start: TypeAlias = int | Last | Literal["earliest", "tail"]


def position_of(start: Start) -> wire.StreamStartPosition:
    match start:
        case int():
            return wire.StreamStartPosition(offset=start)
        case Last(count):
            return wire.StreamStartPosition(last_n=count)
        case "earliest" | "tail":
            return wire.StreamStartPosition(**{start: True})
    raise ValueError(f"start is an offset, Last(n), 'earliest' or 'tail', not {start!r}")


def is_data(record: wire.StreamRecord) -> bool:
    return record.kind != wire.STREAM_RECORD_KIND_FINISH


def record_of(header: wire.StreamRecord, value: T) -> Record[T]:
    metadata = dict(header.metadata) if header.metadata else {}
    return Record(
        value,
        header.offset,
        header.topic,
        metadata,
        header.producer_id,
        header.attempt,
        header.sequence,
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
