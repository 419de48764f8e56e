"""Tokens that clients hold and send back. They name no shard or host, so they outlive both."""

import zlib
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from tt_persist._api.errors import InvalidArgument

_Token = TypeVar("_Token", bound=Message)
_CHECKSUM_BYTES = 4


def encode_token(token: Message) -> bytes:
    """Serialise a token behind a checksum that also covers its type's name."""
    body = token.SerializeToString()
    return _checksum(type(token), body) + body


def decode_token(token_type: type[_Token], data: bytes, name: str = "task token") -> _Token:
    if not data:
        raise InvalidArgument(f"The {name} is not set on the request.")
    body = data[_CHECKSUM_BYTES:]
    if data[:_CHECKSUM_BYTES] == _checksum(token_type, body):
        try:
            return token_type.FromString(body)
        except DecodeError:
            pass
    raise InvalidArgument(f"The {name} is garbled, or was issued for another kind of request.")


def _checksum(token_type: type[Message], body: bytes) -> bytes:
    # Protobuf would read most damage, and any other token type, as a valid message.
    return zlib.crc32(body, zlib.crc32(token_type.__name__.encode())).to_bytes(_CHECKSUM_BYTES)
