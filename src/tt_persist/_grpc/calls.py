"""One gRPC call: its request as it arrives, and what its handler sees."""

import asyncio
import struct
import zlib
from collections.abc import Awaitable, Callable
from typing import Protocol

from google.rpc import code_pb2

from tt_persist._grpc.headers import RequestHead, failure_block

MESSAGE_PREFIX = struct.Struct(">BI")
"""The prefix of a gRPC message, which says whether it is compressed, and its length."""
PREFIX_BYTES = MESSAGE_PREFIX.size
MAX_INFLATION = 1032
"""The highest ratio that deflate can reach."""

_GZIP_SIZE = struct.Struct("<I")
_WINDOW_BITS = {"gzip": zlib.MAX_WBITS + 16, "deflate": zlib.MAX_WBITS}


class GrpcFailure(Exception):
    """A handler's answer other than OK. Message and details must fit in 16 KiB together."""

    def __init__(self, code: int, message: str, details: bytes = b"") -> None:
        super().__init__(message)
        self.code, self.message, self.details = code, message, details

    def as_block(self) -> bytes:
        return failure_block(self.code, self.message, self.details)


class CallOwner(Protocol):
    """The connection that a call came on, as the listener's memory bounds see it."""

    def evict(self, call: "GrpcCall") -> None: ...

    def on_reserved(self, call: "GrpcCall") -> None: ...

    def release_reservation(self, call: "GrpcCall") -> None: ...


class GrpcCall:
    """One unary call, which takes one HTTP/2 stream."""

    def __init__(
        self, owner: CallOwner, stream_id: int, head: RequestHead, window: int, now: float
    ) -> None:
        self.owner, self.stream_id, self.head, self.window = owner, stream_id, head, window
        self.opened_at = self.heard_at = self.reserved_at = now
        self.expires_at = None if head.timeout_seconds is None else now + head.timeout_seconds
        self.body: bytearray | None = bytearray()
        """The request so far, or None once it is complete."""
        self.expected_bytes = self.reserved_bytes = 0
        self.granted: asyncio.Event | None = None
        """The event that a complete request waits for, if it needs a reservation to inflate."""
        self.task: asyncio.Task[None] | None = None

    def evict(self) -> None:
        self.owner.evict(self)

    def release_reservation(self) -> None:
        """Let other large requests in now. Otherwise they wait until the handler ends."""
        if self.reserved_bytes:
            self.owner.release_reservation(self)

    def invocation_metadata(self) -> tuple[tuple[str, str], ...]:
        return self.head.metadata


GrpcHandler = Callable[[bytes, GrpcCall], Awaitable[bytes]]
"""A function from a serialised request to its response. It is cancelled if the client leaves."""


def expected_bytes(body: bytearray, limit_bytes: int) -> int:
    """Return the size that a body will reach, according to its prefix."""
    size_bytes: int = MESSAGE_PREFIX.unpack_from(body)[1]
    if size_bytes > limit_bytes:
        raise _too_large(str(size_bytes), limit_bytes)
    if len(body) > PREFIX_BYTES + size_bytes:
        raise _not_one_message()
    return PREFIX_BYTES + size_bytes


def request_of(body: bytearray, encoding: str, limit_bytes: int) -> bytes:
    """Return the one message in a complete body, and consume the body."""
    if len(body) < PREFIX_BYTES or expected_bytes(body, limit_bytes) != len(body):
        raise _not_one_message()
    is_compressed = body[0]
    del body[:PREFIX_BYTES]
    return _decompress(body, encoding, limit_bytes) if is_compressed else bytes(body)


def stated_inflated_bytes(body: bytearray, encoding: str) -> int:
    """Return the size that a body's gzip trailer states, or 0. Inflating it verifies that."""
    is_gzip = encoding == "gzip" and len(body) > PREFIX_BYTES and body[0]
    return _GZIP_SIZE.unpack_from(body, -4)[0] if is_gzip else 0


def _decompress(data: bytearray, encoding: str, limit_bytes: int) -> bytes:
    if encoding not in _WINDOW_BITS:
        refusal = f"The encoding {encoding[:40]!r} is not supported."
        raise GrpcFailure(code_pb2.UNIMPLEMENTED, refusal)
    decompressor = zlib.decompressobj(_WINDOW_BITS[encoding])
    try:
        message = decompressor.decompress(data, limit_bytes + 1)
    except zlib.error:
        message = b""
    if len(message) > limit_bytes:
        raise _too_large(f"over {limit_bytes} after decompression", limit_bytes)
    if not decompressor.eof:
        raise GrpcFailure(code_pb2.INVALID_ARGUMENT, f"The request is not valid {encoding} data.")
    return message


def _not_one_message() -> GrpcFailure:
    return GrpcFailure(code_pb2.INVALID_ARGUMENT, "The request must hold exactly one message.")


def _too_large(size: str, limit_bytes: int) -> GrpcFailure:
    # SDKs know by these words, which are grpc-go's, that a retry cannot help.
    message = f"grpc: received message larger than max ({size} vs. {limit_bytes})"
    return GrpcFailure(code_pb2.RESOURCE_EXHAUSTED, message)
