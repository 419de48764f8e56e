"""One call: its request as it arrives, and what its handler sees."""

import asyncio
import struct
import zlib
from collections.abc import Awaitable, Callable

from google.rpc import code_pb2

from tt_persist.listener.headers import RequestHead

MESSAGE_PREFIX = struct.Struct(">BI")
"""Whether the message is compressed, and its length."""

_WINDOW_BITS = {"gzip": zlib.MAX_WBITS + 16, "deflate": zlib.MAX_WBITS}


class Failure(Exception):
    """A handler's answer other than OK. Message and details must fit in 16 KiB together."""

    def __init__(self, code: int, message: str, details: bytes = b"") -> None:
        super().__init__(message)
        self.code, self.message, self.details = code, message, details


class Call:
    __slots__ = (
        "chunks",
        "expires_at",
        "head",
        "received_bytes",
        "stream_id",
        "task",
        "unacknowledged_bytes",
        "unsent",
        "window",
    )

    def __init__(self, stream_id: int, head: RequestHead, window: int, now: float) -> None:
        self.stream_id, self.head, self.window = stream_id, head, window
        self.expires_at = None if head.timeout_seconds is None else now + head.timeout_seconds
        self.chunks: list[bytes] | None = []
        """None once the request is complete."""
        self.received_bytes = self.unacknowledged_bytes = 0
        self.task: asyncio.Task[None] | None = None
        self.unsent = memoryview(b"")

    def invocation_metadata(self) -> tuple[tuple[str, str], ...]:
        return self.head.metadata

    def time_remaining(self) -> float | None:
        if self.expires_at is None:
            return None
        return max(self.expires_at - asyncio.get_running_loop().time(), 0.0)


Handler = Callable[[bytes, Call], Awaitable[bytes]]
"""From a serialised request to a serialised response. It is cancelled if the client gives up."""


def request_of(call: Call, body: bytes, limit_bytes: int) -> bytes:
    """The one message in a request's body. A body over the limit has been counted, not kept."""
    size_bytes = call.received_bytes - MESSAGE_PREFIX.size
    if size_bytes > limit_bytes:
        raise _too_large(str(size_bytes), limit_bytes)
    if size_bytes < 0 or MESSAGE_PREFIX.unpack_from(body)[1] != size_bytes:
        raise Failure(code_pb2.INVALID_ARGUMENT, "The request must hold exactly one message.")
    message = body[MESSAGE_PREFIX.size :]
    return _decompress(message, call.head.encoding, limit_bytes) if body[0] else message


def _decompress(data: bytes, encoding: str, limit_bytes: int) -> bytes:
    if encoding not in _WINDOW_BITS:
        raise Failure(code_pb2.UNIMPLEMENTED, f"The encoding {encoding[:40]!r} is not supported.")
    decompressor = zlib.decompressobj(_WINDOW_BITS[encoding])
    try:
        message = decompressor.decompress(data, limit_bytes + 1)
    except zlib.error:
        message = b""
    if len(message) > limit_bytes:
        raise _too_large(f"over {limit_bytes} after decompression", limit_bytes)
    if not decompressor.eof:
        raise Failure(code_pb2.INVALID_ARGUMENT, f"The request is not valid {encoding} data.")
    return message


def _too_large(size: str, limit_bytes: int) -> Failure:
    # SDKs know by these words, which are grpc-go's, that a retry cannot help.
    message = f"grpc: received message larger than max ({size} vs. {limit_bytes})"
    return Failure(code_pb2.RESOURCE_EXHAUSTED, message)
