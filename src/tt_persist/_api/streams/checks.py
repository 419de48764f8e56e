"""The checks on the input of a stream or a channel that need none of its state."""

from collections.abc import Mapping, Sequence

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.limits import Limits
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._api.streams.records import is_data

_MAX_NAME_BYTES = 255


def check_name(name: str, what: str) -> None:
    if not name:
        raise InvalidArgument(f"The {what} is not set.")
    check_text(name, what)


def check_text(text: str, what: str) -> None:
    if (size_bytes := len(text.encode())) > _MAX_NAME_BYTES:
        raise InvalidArgument(f"The {what} has {size_bytes} bytes; the limit is {_MAX_NAME_BYTES}.")
    if "\0" in text:
        raise InvalidArgument(f"The {what} holds a NUL character.")


def check_not_negative(**numbers: int) -> None:
    for name, number in numbers.items():
        if number < 0:
            raise InvalidArgument(f"{name} must not be negative, and is {number}.")


def check_count(count: int, name: str, maximum: int) -> None:
    if not 0 <= count <= maximum:
        raise InvalidArgument(f"{name} is {count}; the limit is {maximum}.")


def check_position(position: wire.StreamStartPosition) -> None:
    check_not_negative(offset=position.offset, last_n=position.last_n)


def check_metadata(metadata: Mapping[str, str], limits: Limits) -> None:
    size_bytes = sum(len(key.encode()) + len(value.encode()) for key, value in metadata.items())
    if size_bytes > limits.stream_metadata_bytes:
        raise InvalidArgument(
            f"The metadata has {size_bytes} bytes; the limit is {limits.stream_metadata_bytes}."
        )


def check_records(records: Sequence[wire.StreamRecord], limits: Limits) -> None:
    if len(records) > limits.stream_batch_records:
        raise InvalidArgument(
            f"The batch has {len(records)} records; the limit is {limits.stream_batch_records}."
        )
    batch_bytes = 0
    for number, record in enumerate(records, 1):
        if record.kind == wire.STREAM_RECORD_KIND_FINISH:
            if number < len(records):
                raise InvalidArgument("A finish record must be the last of its batch.")
        elif record.kind == wire.STREAM_RECORD_KIND_SUPERSEDE or record.superseded:
            raise InvalidArgument(f"Record {number} is marked as only the server marks records.")
        elif not is_data(record):
            raise InvalidArgument(f"Record {number} is of the unknown kind {record.kind}.")
        elif not record.body.metadata:
            raise InvalidArgument(f"Record {number} has no body, or one without an encoding.")
        if record.topic:
            check_text(record.topic, "topic")
        if record.metadata:
            check_metadata(record.metadata, limits)
        if (size_bytes := record.ByteSize()) > limits.stream_record_bytes:
            raise InvalidArgument(
                f"Record {number} has {size_bytes} bytes; "
                f"the limit is {limits.stream_record_bytes}."
            )
        batch_bytes += size_bytes
    if batch_bytes > limits.stream_batch_bytes:
        raise InvalidArgument(
            f"The batch has {batch_bytes} bytes; the limit is {limits.stream_batch_bytes}."
        )
