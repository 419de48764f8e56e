"""The context in which a workflow, an update or an activity encodes what a Nexus caller decodes.

A handler's SDK sends it with the request, and workers and clients must get it back. The oldest
supported `temporalio` does not define it, so it is kept as bytes. Empty bytes mean none.
"""

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet

from tt_persist._api import newer_fields_pb2
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.limits import KIB
from tt_persist._api.newer_fields import newer_fields

_FIELD = "propagated_nexus_serialization_context"
_NONE = Empty()
_MAX_BYTES = 16 * KIB


def read(message: Message) -> bytes:
    holder = newer_fields(message) if UnknownFieldSet(message) else message
    return getattr(holder, _FIELD, _NONE).SerializeToString()


def write(message: Message, context: bytes) -> None:
    """Give a context to a message that has none."""
    view: Message = getattr(newer_fields_pb2, type(message).__name__)()
    getattr(view, _FIELD).MergeFromString(context)
    message.MergeFromString(view.SerializeToString())


def checked(context: bytes) -> bytes:
    if len(context) > _MAX_BYTES:
        raise InvalidArgument(f"{_FIELD} exceeds the size limit of {_MAX_BYTES} bytes.")
    return context
