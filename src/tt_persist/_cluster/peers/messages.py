"""The data of a call's messages: the request with its target and deadline, and the outcome."""

import functools
import struct
from typing import Any

from google.protobuf import any_pb2, descriptor_pool, message_factory
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status

from tt_persist._api import errors
from tt_persist._cluster.calls import Method, Target, WrongOwner
from tt_persist._cluster.peers import frames
from tt_persist._cluster.transport import NotDelivered

_CALL = struct.Struct("!dHII")
"""The seconds left, and the sizes of the method's path, the namespace ID and the target's name.

Those three follow, and then the request.
"""

Outcome = tuple[int, bytes]
"""The kind and the data of the message that ends a call."""


@functools.cache
def path_of(method: Method[Any, Any]) -> bytes:
    return f"{method.service}/{method.name}".encode()


def pack_call(method: Method[Any, Any], target: Target, seconds: float, request: Message) -> bytes:
    """Return the data of a call. Without a deadline, `seconds` is infinite."""
    path, namespace_id, name = path_of(method), target.namespace_id.encode(), target.name.encode()
    sizes = _CALL.pack(seconds, len(path), len(namespace_id), len(name))
    return b"".join((sizes, path, namespace_id, name, request.SerializeToString()))


def unpack_call(data: bytes) -> tuple[bytes, Target, float, bytes]:
    """Return a call's path, target, seconds left and request, or raise `ProtocolError`."""
    try:
        seconds, path_bytes, namespace_id_bytes, name_bytes = _CALL.unpack_from(data)
        path_end = _CALL.size + path_bytes
        name_start = path_end + namespace_id_bytes
        name_end = name_start + name_bytes
        target = Target(data[path_end:name_start].decode(), data[name_start:name_end].decode())
    except (struct.error, UnicodeDecodeError) as error:
        raise frames.ProtocolError(f"a call is malformed: {error}") from None
    if name_end > len(data):
        raise frames.ProtocolError("a call is malformed: it ends inside its target")
    return data[_CALL.size : path_end], target, seconds, data[name_end:]


def pack_failure(error: errors.ServiceError | WrongOwner | NotDelivered) -> Outcome:
    if isinstance(error, WrongOwner):
        return frames.WRONG_OWNER, error.owner.encode()
    if isinstance(error, NotDelivered):
        return frames.NOT_DELIVERED, str(error).encode()
    status = Status(code=error.code, message=error.message)
    for detail in error.details:
        status.details.add().Pack(detail)
    return frames.ERROR, status.SerializeToString()


def unpack_failure(kind: int, data: bytes) -> Exception:
    if kind == frames.WRONG_OWNER:
        return WrongOwner(data.decode(errors="replace"))
    if kind == frames.NOT_DELIVERED:
        return NotDelivered(data.decode(errors="replace"))
    status = Status.FromString(data)
    return errors.error_for(status.code, status.message, *map(_unpack_detail, status.details))


def too_large(what: str, size: int, limit: int) -> errors.Unavailable:
    return errors.Unavailable(f"The {what} has {size} bytes; the limit between hosts is {limit}.")


def _unpack_detail(packed: any_pb2.Any) -> Message:
    descriptor = descriptor_pool.Default().FindMessageTypeByName(packed.TypeName())
    return message_factory.GetMessageClass(descriptor).FromString(packed.value)
