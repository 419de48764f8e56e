"""The sending half of a connection: flow control, and one write per turn of the event loop."""

import asyncio
import contextlib
from collections.abc import Callable

from google.rpc import code_pb2

from tt_persist.listener import frames, headers
from tt_persist.listener.calls import MESSAGE_PREFIX, Call
from tt_persist.listener.frames import HEADER

_UNSENT_BYTES = 256 * 1024 * 1024
"""Beyond this much that waits for a client's window, its further responses are dropped."""
_NOT_TAKEN = headers.failure_block(
    code_pb2.UNAVAILABLE,
    "The client is not reading its responses. The request may have been applied.",
    b"",
)

_LAST = frames.END_HEADERS | frames.END_STREAM
_RESPONSE_WORD = len(headers.RESPONSE) << 8 | frames.HEADERS
_SUCCESS_WORD = len(headers.SUCCESS) << 8 | frames.HEADERS


class Sender:
    def __init__(self, transport: asyncio.Transport, on_sent: Callable[[Call], None]) -> None:
        self.window = frames.DEFAULT_WINDOW
        self.frame_bytes = frames.DEFAULT_FRAME_BYTES
        self.blocked: dict[int, Call] = {}
        self._transport = transport
        self._on_sent = on_sent
        self._loop = asyncio.get_running_loop()
        self._queued: list[bytes | memoryview] = []
        self._unsent_bytes = 0
        self._has_ended = False

    def send(self, *parts: bytes | memoryview) -> None:
        if not self._queued:
            self._loop.call_soon(self.flush)
        self._queued += parts

    def flush(self) -> None:
        if self._queued and not (self._has_ended or self._transport.is_closing()):
            self._transport.write(b"".join(self._queued))
        self._queued.clear()

    def end(self) -> None:
        """Send what is queued and nothing after it, while the client can still be heard."""
        self.flush()
        self._has_ended = True
        if self._transport.can_write_eof() and not self._transport.is_closing():
            with contextlib.suppress(OSError):
                self._transport.write_eof()

    def drop(self, call: Call) -> None:
        self.blocked.pop(call.stream_id, None)
        self._unsent_bytes -= len(call.unsent)

    def end_with(self, call: Call, block: bytes) -> None:
        self.send(frames.frame(frames.HEADERS, _LAST, call.stream_id, block))
        self._on_sent(call)

    def respond(self, call: Call, message: bytes) -> None:
        stream_id, prefix = call.stream_id, MESSAGE_PREFIX.pack(0, len(message))
        size_bytes = len(prefix) + len(message)
        head = HEADER.pack(_RESPONSE_WORD, frames.END_HEADERS, stream_id)
        if size_bytes > min(self.frame_bytes, self.window, call.window):
            if self._unsent_bytes > _UNSENT_BYTES:
                self.end_with(call, _NOT_TAKEN)
                return
            self._unsent_bytes += size_bytes
            self.send(head, headers.RESPONSE)
            call.unsent = memoryview(prefix + message)
            self.blocked[stream_id] = call
            self.resume(call)
            return
        self.window -= size_bytes
        self.send(
            *(head, headers.RESPONSE),
            *(HEADER.pack(size_bytes << 8 | frames.DATA, 0, stream_id), prefix, message),
            *(HEADER.pack(_SUCCESS_WORD, _LAST, stream_id), headers.SUCCESS),
        )
        self._on_sent(call)

    def resume(self, call: Call) -> None:
        """Send as much of a blocked response as the windows allow."""
        while call.unsent:
            size_bytes = min(len(call.unsent), self.frame_bytes, self.window, call.window)
            if size_bytes <= 0:
                return
            data = HEADER.pack(size_bytes << 8 | frames.DATA, 0, call.stream_id)
            self.send(data, call.unsent[:size_bytes])
            call.unsent = call.unsent[size_bytes:]
            self.window -= size_bytes
            call.window -= size_bytes
            self._unsent_bytes -= size_bytes
        del self.blocked[call.stream_id]
        self.end_with(call, headers.SUCCESS)

    def resume_all(self) -> None:
        for call in list(self.blocked.values()):
            if self.window <= 0:
                return
            self.resume(call)
