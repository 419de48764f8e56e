"""The records and notifications that readers get, and the positions at which they can start."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, Self, TypeAlias, TypeVar

from temporalio.api.common.v1 import Execution, Payload

from tt_persist._api.streams import records
from tt_persist._api.streams import stream_pb2 as wire

T = TypeVar("T")

_MAX_BATCH_RECORDS = 1000
_MAX_BATCH_BYTES = 1024 * 1024
"""Half of the server's default limit, so that a codec may add to it."""


@dataclass(frozen=True, slots=True)
class Record(Generic[T]):
    """One value in a stream, with its position and its writer."""

    value: T
    offset: int
    topic: str
    metadata: Mapping[str, str]
    producer_id: str
    """The writer, which is empty if the stream's own workflow wrote the record."""
    attempt: int
    sequence: int
    stream_uid: str = ""
    superseded: bool = False
    """A later attempt has replaced the record. Only a read that asks for those gives them."""

    @property
    def id(self) -> str:
        """The record's name for `After`. Unlike the offset, no later stream uses it again."""
        return records.record_id(self.offset, self.stream_uid)


@dataclass(frozen=True, slots=True)
class Notification:
    """A wake-up from a channel, with the counter and the metadata that its writer gave."""

    channel: str
    counter: int
    metadata: Mapping[str, str]
    sequence: int
    """Its position in the channel, for `after_sequence`. It goes up by one, and never restarts."""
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
"""Where a read or a subscription begins: an offset, a position, or either end of the stream."""


def start_fields(start: Start) -> dict[str, Any]:
    """Return the fields that say where a read or a subscription starts."""
    match start:
        case int():
            return {"start_position": {"offset": start}}
        case After(record_id):
            offset, stream_uid = records.parse_record_id(record_id)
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
    """Split the bodies into batches that the server's default limits allow."""
    header_bytes = wire.StreamRecord(topic=topic, metadata=metadata).ByteSize()
    start = size_bytes = 0
    for index, body in enumerate(bodies):
        record_bytes = header_bytes + body.ByteSize()
        is_too_large = index > start and size_bytes + record_bytes > _MAX_BATCH_BYTES
        if is_too_large or index - start == _MAX_BATCH_RECORDS:
            yield bodies[start:index]
            start, size_bytes = index, 0
        size_bytes += record_bytes
    if bodies:
        yield bodies[start:]
