"""An exception as a gRPC status that is small enough for a client's trailers."""

from urllib.parse import quote

from google.protobuf.message import Message
from google.rpc.status_pb2 import Status

from tt_persist._api.errors import DeadlineExceeded
from tt_persist._api.text import cut
from tt_persist._cluster.error_mapping import error_for_caller
from tt_persist._grpc.headers import UNESCAPED

# Clients drop a reply whose trailers pass 8 KiB. The message travels twice: percent-encoded, and
# inside the status, which base64 grows by a third.
_MESSAGE_WIRE_BYTES = 2000
_STATUS_BYTES = 4000


def status_of(error: Exception) -> Status:
    """Return the status that a client may see, with its texts cut until it fits."""
    if isinstance(error, TimeoutError):
        error = DeadlineExceeded("context deadline exceeded")
    failure = error_for_caller(error)
    status = Status(code=failure.code, message=_fit_message(failure.message))
    for text_bytes in (None, 1000, 200, 0):
        del status.details[:]
        for detail in failure.details:
            status.details.add().Pack(_smaller(detail, text_bytes))
        if status.ByteSize() <= _STATUS_BYTES:
            break
    return status


def _fit_message(message: str) -> str:
    fitted = cut(message, _MESSAGE_WIRE_BYTES)
    while len(quote(fitted, safe=UNESCAPED)) > _MESSAGE_WIRE_BYTES:
        fitted = fitted[: len(fitted) * 3 // 4]
    return fitted if len(fitted) == len(message) else fitted + "..."


def _smaller(detail: Message, text_bytes: int | None) -> Message:
    """Return the detail with its texts cut. Zero leaves only its type, which SDKs act on."""
    if text_bytes is None:
        return detail
    copy = type(detail)()
    if text_bytes:
        copy.CopyFrom(detail)
        _cut_texts(copy, text_bytes)
    return copy


def _cut_texts(message: Message, text_bytes: int) -> None:
    for field, value in message.ListFields():
        if isinstance(value, str):
            setattr(message, field.name, cut(value, text_bytes))
        elif field.message_type is not None:
            for item in (value,) if isinstance(value, Message) else value:
                if isinstance(item, Message):
                    _cut_texts(item, text_bytes)
