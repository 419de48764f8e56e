"""Access to the fields in `newer_fields.proto`, which the installed `temporalio` may not define.

Protobuf keeps the bytes of a field that it does not know, so going through a message's bytes gives
the same result whether or not the field is defined.
"""

import functools
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message

from tt_persist._api import newer_fields_pb2

_REMEMBERED_VALUES = 256


def newer_fields(message: Message) -> Any:
    """Return a copy of the newer fields of one of Temporal's messages."""
    view: type[Message] = getattr(newer_fields_pb2, type(message).__name__, Empty)
    return view.FromString(message.SerializeToString())


def set_newer_fields(message: Message, **values: int) -> None:
    message.MergeFromString(_serialised(type(message).__name__, **values))


@functools.lru_cache(_REMEMBERED_VALUES)
def _serialised(type_name: str, **values: int) -> bytes:
    view: type[Message] = getattr(newer_fields_pb2, type_name)
    return view(**values).SerializeToString()
