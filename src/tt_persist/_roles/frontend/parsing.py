"""The parsing of a gRPC request's bytes into its message."""

from google.protobuf.message import DecodeError, Message

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.limits import KIB, Limits
from tt_persist._api.streams.stream_pb2 import AppendStreamRequest

CHEAP_BYTES = 64 * KIB
"""The size up to which any request is parsed in a few milliseconds, whatever it holds."""

_OTHER_FIELDS = 64
_VARINT, _LENGTH_DELIMITED = 0, 2
_VARINT_BYTES = 10


def parse_request(request_type: type[Message], data: bytes, limits: Limits) -> Message:
    # Two bytes make an empty record, which takes a hundred once it is parsed.
    if request_type is AppendStreamRequest and len(data) > CHEAP_BYTES:
        maximum = limits.stream_batch_records
        if _has_more_fields(data, maximum + _OTHER_FIELDS):
            raise InvalidArgument(f"The batch has over {maximum} records; the limit is {maximum}.")
    try:
        return request_type.FromString(data)
    except DecodeError:
        raise InvalidArgument(
            f"The request is not a valid {request_type.__name__} message, "
            "or is nested more than 100 deep."
        ) from None


def _has_more_fields(data: bytes, maximum: int) -> bool:
    """Say whether a message has too many top-level fields. Malformed data is left to the parser."""
    offset = 0
    for _ in range(maximum):
        tag, offset = _varint(data, offset)
        value, offset = _varint(data, offset)
        if tag & 7 == _LENGTH_DELIMITED:
            offset += value
        if tag & 7 not in (_VARINT, _LENGTH_DELIMITED) or offset >= len(data):
            return False
    return True


def _varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return the number at `offset`, and the offset after it."""
    value = 0
    for index, byte in enumerate(data[offset : offset + _VARINT_BYTES]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, offset + index + 1
    return 0, len(data)
