"""Tokens that clients hold and send back. They name no shard or host, so they outlive both."""

import functools
import zlib
from collections.abc import Callable
from typing import Any, TypeVar

from google.protobuf.message import DecodeError, Message

from tt_persist._api.errors import InvalidArgument

_Token = TypeVar("_Token", bound=Message)
_CHECKSUM_BYTES = 4


def encode_token(token: Message) -> bytes:
    """Serialise a token behind a checksum that also covers its type's name."""
    body = token.SerializeToString()
    return zlib.crc32(body, _seed_of(type(token).__name__)).to_bytes(_CHECKSUM_BYTES) + body


def decode_token(token_type: type[_Token], data: bytes, name: str = "task token") -> _Token:
    if not data:
        raise InvalidArgument(f"The {name} is not set on the request.")
    body = data[_CHECKSUM_BYTES:]
    if int.from_bytes(data[:_CHECKSUM_BYTES]) == zlib.crc32(body, _seed_of(token_type.__name__)):
        try:
            return token_type.FromString(body)
        except DecodeError:
            pass
    raise InvalidArgument(f"The {name} is garbled, or was issued for another kind of request.")


decode_task_token: Callable[..., Any] = functools.lru_cache(maxsize=1)(decode_token)
"""Decodes a token that is only read, and keeps it: History asks right after the frontend has."""


@functools.cache
def _seed_of(type_name: str) -> int:
    # Protobuf would read most damage, and any other token type, as a valid message.
    return zlib.crc32(type_name.encode())
