"""The one place where an exception becomes a status that clients may see."""

import logging
from urllib.parse import quote

from google.protobuf.message import Message
from google.rpc.status_pb2 import Status

from tt_persist import errors as store_errors
from tt_persist._api import errors
from tt_persist._api.text import cut
from tt_persist._cluster.calls import WrongOwner
from tt_persist._grpc.headers import UNESCAPED

logger = logging.getLogger(__name__)

# Clients drop a reply whose trailers pass 8 KiB. The message travels twice: percent-encoded, and
# inside the status, which base64 grows by a third.
_MESSAGE_WIRE_BYTES = 2000
_STATUS_BYTES = 4000


def status_of(error: Exception) -> Status:
    failure = _service_error(error)
    status = Status(code=failure.code, message=_fit_message(failure.message))
    for text_bytes in (None, 1000, 200, 0):
        del status.details[:]
        for detail in failure.details:
            status.details.add().Pack(_smaller(detail, text_bytes))
        if status.ByteSize() <= _STATUS_BYTES:
            break
    return status


def _service_error(error: Exception) -> errors.ServiceError:
    """Text from a driver or from a bug is logged, never sent: it may quote a database URL."""
    match error:
        case errors.ServiceError():
            return error
        case store_errors.InvalidRequest():
            return errors.refused_by_store(str(error))
        case store_errors.AlreadyExists() | store_errors.AlreadyRunning():
            return errors.AlreadyExists(str(error))
        case store_errors.OwnershipLost() | store_errors.VersionConflict() | WrongOwner():
            return errors.Unavailable("The request met a change of ownership. Try again.")
        case store_errors.CorruptData():
            logger.error("Stored data is corrupt", extra={"cause": str(error)})
            return errors.DataLoss("Stored data is corrupt. The server's log has the details.")
        case store_errors.StoreError():
            logger.warning("The database is unavailable", extra={"cause": str(error)})
            return errors.Unavailable("The database is unavailable. Try again.")
        case TimeoutError():
            return errors.DeadlineExceeded("context deadline exceeded")
    logger.error("A request failed unexpectedly", exc_info=error)
    return errors.Internal("Internal error. The server's log has the details.")


def _fit_message(message: str) -> str:
    fitted = cut(message, _MESSAGE_WIRE_BYTES)
    while len(quote(fitted, safe=UNESCAPED)) > _MESSAGE_WIRE_BYTES:
        fitted = fitted[: len(fitted) * 3 // 4]
    return fitted if len(fitted) == len(message) else fitted + "..."


def _smaller(detail: Message, text_bytes: int | None) -> Message:
    """The detail with its texts cut, or at zero only its type, which is what SDKs act on."""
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
