"""What travels on a connection: a greeting each way, and then messages cut into frames."""

import struct
from collections.abc import Iterator
from typing import Final

VERSION = 1
"""Hosts talk only to their own version. Raise it with any change that an older host misreads."""
_NAME = b"tt-persist peer"
_GREETING = struct.Struct(f"!{len(_NAME)}sH")

HEADER = struct.Struct("!BQI")
"""A frame's kind, the ID of its call, and the size of the data that follows."""
FRAME_BYTES = 64 * 1024
"""The most data in one frame."""
NO_CALL = 0
"""The call ID of a message about the connection itself."""

# Either end sends these.
PART: Final = 1
"""A piece of a message that a later frame of the same call ends. One is under way at a time."""
HEARTBEAT: Final = 2
# The caller sends these.
CALL: Final = 3
CANCEL: Final = 4
# The host sends these. A call that is not cancelled gets one of the first four.
RESPONSE: Final = 5
ERROR: Final = 6
WRONG_OWNER: Final = 7
NOT_DELIVERED: Final = 8
GOODBYE: Final = 9
"""The host starts no call after the one whose ID is the data."""


class ProtocolError(Exception):
    """The other end sent what this protocol does not allow."""


def greeting() -> bytes:
    return _GREETING.pack(_NAME, VERSION)


def split(kind: int, call_id: int, data: bytes) -> Iterator[tuple[int, int, memoryview]]:
    """Cut a message into the kind, call ID and data of each frame, without copying it."""
    rest = memoryview(data)
    while len(rest) > FRAME_BYTES:
        yield PART, call_id, rest[:FRAME_BYTES]
        rest = rest[FRAME_BYTES:]
    yield kind, call_id, rest


class FrameReader:
    """A reader of one direction of a connection. It holds at most one unfinished message."""

    def __init__(self, message_bytes: int) -> None:
        self.is_greeted = False
        self._message_bytes = message_bytes
        self._unread = b""
        self._parts: list[memoryview] = []
        self._parts_call_id: int | None = None
        self._parts_bytes = 0

    def read(self, received: bytes | memoryview) -> list[tuple[int, int, bytes]]:
        """Return the kind, call ID and data of each message that these bytes complete.

        Raises `ProtocolError`.
        """
        buffer = self._unread + received
        start = 0 if self.is_greeted else self._read_greeting(buffer)
        messages = []
        while self.is_greeted and (data_start := start + HEADER.size) <= len(buffer):
            kind, call_id, size = HEADER.unpack_from(buffer, start)
            if size > FRAME_BYTES:
                raise ProtocolError(f"a frame has {size} bytes; the limit is {FRAME_BYTES}")
            if (end := data_start + size) > len(buffer):
                break
            if kind == PART or call_id == self._parts_call_id:
                self._add_part(call_id, memoryview(buffer)[data_start:end])
                if kind != PART:
                    messages.append((kind, call_id, self._join_parts()))
            else:
                messages.append((kind, call_id, buffer[data_start:end]))
            start = end
        self._unread = buffer[start:]
        return messages

    def _read_greeting(self, buffer: bytes) -> int:
        """Check the greeting, and return its size, or 0 until it is whole."""
        if not _NAME.startswith(buffer[: len(_NAME)]):
            raise ProtocolError("it speaks another protocol, as release 0.1.0 does (gRPC)")
        if len(buffer) < _GREETING.size:
            return 0
        _, version = _GREETING.unpack_from(buffer)
        if version != VERSION:
            raise ProtocolError(
                f"it speaks version {version} of the protocol between hosts, and this process "
                f"version {VERSION}: run the same release in every process"
            )
        self.is_greeted = True
        return _GREETING.size

    def _add_part(self, call_id: int, part: memoryview) -> None:
        if self._parts_call_id not in (None, call_id):
            raise ProtocolError("a message in parts began before the last one ended")
        self._parts_call_id = call_id
        self._parts_bytes += len(part)
        if self._parts_bytes > self._message_bytes:
            raise ProtocolError(
                f"a message has over {self._message_bytes} bytes: "
                "give every process the same limits"
            )
        self._parts.append(part)

    def _join_parts(self) -> bytes:
        parts, self._parts = self._parts, []
        self._parts_call_id, self._parts_bytes = None, 0
        return b"".join(parts)
