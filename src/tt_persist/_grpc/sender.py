"""The sending half of a connection, which obeys flow control and batches its writes."""

import asyncio
import contextlib
import struct
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter

from google.rpc import code_pb2

from tt_persist._grpc import frames, headers
from tt_persist._grpc.allowance import Allowance
from tt_persist._grpc.calls import MESSAGE_PREFIX, PREFIX_BYTES, GrpcCall
from tt_persist._grpc.frames import DEFAULT_FRAME_BYTES, END_BOTH, END_HEADERS, HEADER

_UNSENT_BYTES = 256 * 1024 * 1024
"""The bound on what waits for clients to take it, over all connections."""
_MIN_HELD_BYTES = 1024
"""The minimum that a waiting response counts for, because of the objects that track it."""
_WRITE_BYTES = 128 * 1024
_WRITES_PER_ITERATION = 32
_BUFFER_BYTES = 64 * 1024

_NOT_TAKEN = "The client is not reading its responses. The request may have been applied."
_NOT_TAKEN_RESPONSE = headers.failure_block(code_pb2.UNAVAILABLE, _NOT_TAKEN)
_NOT_TAKEN_TRAILERS = headers.failure_block(code_pb2.UNAVAILABLE, _NOT_TAKEN, as_trailers=True)

_OPENING = struct.Struct(f">IBI{len(headers.RESPONSE)}s IBI BI")
"""What precedes a message that fits one frame: the headers, that frame's header, and the prefix."""
_CLOSING = struct.Struct(f">IBI{len(headers.SUCCESS)}s")
"""The frame of trailers that follows it."""
_RESPONSE_WORD = len(headers.RESPONSE) << 8 | frames.HEADERS
_SUCCESS_WORD = len(headers.SUCCESS) << 8 | frames.HEADERS


class Unsent:
    """The account of what all senders hold. Beyond the bound, the one with most must shed some."""

    def __init__(self) -> None:
        self.held_bytes = 0
        self._senders: set[Sender] = set()

    def change(self, sender: "Sender", size_bytes: int) -> None:
        self.held_bytes += size_bytes
        sender.held_bytes += size_bytes
        if sender.held_bytes:
            self._senders.add(sender)
        else:
            self._senders.discard(sender)

    def enforce(self, newest_bytes: int = 0) -> None:
        while self.held_bytes - newest_bytes > _UNSENT_BYTES:
            max(self._senders, key=attrgetter("held_bytes")).shed()


@dataclass(slots=True, eq=False)
class _Response:
    """A response that waits for a window, or for the socket."""

    call: GrpcCall
    head: bytes | None
    """The response's header block, or None once it is sent."""
    rest: memoryview
    trailers: bytes | None
    size_bytes: int


class Sender:
    """The writer of one connection's frames.

    Responses stay here until the socket takes them, so that they can be counted and dropped.
    """

    def __init__(
        self,
        transport: asyncio.Transport,
        unsent: Unsent,
        allowance: Allowance,
        on_sent: Callable[[GrpcCall], None],
    ) -> None:
        self.window = frames.DEFAULT_WINDOW
        self.frame_bytes = DEFAULT_FRAME_BYTES
        self.held_bytes = 0
        self._transport, self._unsent = transport, unsent
        self._allowance, self._on_sent = allowance, on_sent
        self._loop = asyncio.get_running_loop()
        self._queued: list[bytes | memoryview] = []
        self._waiting: dict[int, _Response] = {}
        # These responses wait for the connection, not for their stream. Small ones go first.
        self._small: OrderedDict[_Response, None] = OrderedDict()
        self._large: OrderedDict[_Response, None] = OrderedDict()
        self._writable_bytes = _WRITE_BYTES
        self._buffered_bytes = 0
        self._flush_is_due = self._is_paused = self._has_ended = False
        transport.set_write_buffer_limits(_BUFFER_BYTES)

    def send(self, *parts: bytes | memoryview) -> None:
        if not self._flush_is_due:
            self._flush_is_due = True
            self._loop.call_soon(self._write_some)
        self._queued += parts

    def flush(self) -> None:
        data = b"".join(self._queued)
        self._queued.clear()
        if data and not (self._has_ended or self._transport.is_closing()):
            self._allowance.transferred_bytes += len(data)
            self._transport.write(data)

    def pause(self) -> None:
        self._is_paused, self._writable_bytes = True, 0

    def resume(self) -> None:
        self._is_paused = False
        self._count_buffer(0)
        self.send()

    def end(self) -> None:
        """Send what is queued and nothing after it, while the client can still be heard."""
        self.flush()
        self._has_ended = True
        if self._transport.can_write_eof() and not self._transport.is_closing():
            with contextlib.suppress(OSError):
                self._transport.write_eof()

    def discard(self) -> None:
        """Release all that is held, as the connection is gone."""
        self._has_ended, self._is_paused = True, False
        for response in list(self._waiting.values()):
            self.drop(response.call)
        self._count_buffer(0)

    def drop(self, call: GrpcCall) -> None:
        if response := self._waiting.pop(call.stream_id, None):
            self._queue_of(response).pop(response, None)
            self._unsent.change(self, -max(response.size_bytes, _MIN_HELD_BYTES))

    def shed(self) -> None:
        """Give up the newest response, or the connection if that one is partly sent."""
        response = next(reversed(self._large or self._waiting.values()), None)
        if response is None or len(response.rest) < response.size_bytes:
            self.discard()
            self._transport.abort()
        else:
            self.drop(response.call)
            block = _NOT_TAKEN_RESPONSE if response.head else _NOT_TAKEN_TRAILERS
            self.end_with(response.call, block)

    def end_with(self, call: GrpcCall, block: bytes) -> None:
        self.send(frames.frame(frames.HEADERS, END_BOTH, call.stream_id, block))
        self._on_sent(call)

    def respond(self, call: GrpcCall, message: bytes) -> None:
        stream_id, size_bytes = call.stream_id, PREFIX_BYTES + len(message)
        if size_bytes > min(DEFAULT_FRAME_BYTES, self.window, call.window, self._writable_bytes):
            body = MESSAGE_PREFIX.pack(0, len(message)) + message
            self.respond_with(call, headers.RESPONSE, body, headers.SUCCESS)
            return
        self.window -= size_bytes
        self._writable_bytes -= size_bytes
        opening = _OPENING.pack(
            _RESPONSE_WORD, END_HEADERS, stream_id, headers.RESPONSE,
            size_bytes << 8 | frames.DATA, 0, stream_id,
            0, len(message),
        )  # fmt: skip
        closing = _CLOSING.pack(_SUCCESS_WORD, END_BOTH, stream_id, headers.SUCCESS)
        self.send(opening, message, closing)
        self._on_sent(call)

    def respond_with(
        self, call: GrpcCall, head: bytes, body: bytes, trailers: bytes | None
    ) -> None:
        """Send a response with a body as the windows and the socket allow."""
        if self._has_ended:
            return
        call.head = headers.NO_HEAD  # It is no longer counted, so it must not be kept.
        response = _Response(call, head, memoryview(body), trailers, len(body))
        self._waiting[call.stream_id] = response
        self._queue_of(response)[response] = None
        held_bytes = max(len(body), _MIN_HELD_BYTES)
        self._unsent.change(self, held_bytes)
        self._unsent.enforce(held_bytes)
        self.send()

    def on_wider_window(self, call: GrpcCall | None) -> None:
        """Resume sending, because this call's window has grown, or with None the connection's."""
        if call is not None and (response := self._waiting.get(call.stream_id)):
            self._queue_of(response)[response] = None
        if self._small or self._large:
            self.send()

    def _queue_of(self, response: _Response) -> OrderedDict[_Response, None]:
        return self._small if response.size_bytes <= DEFAULT_FRAME_BYTES else self._large

    def _write_some(self) -> None:
        for _ in range(_WRITES_PER_ITERATION):
            self._fill()
            was_full = self._writable_bytes <= 0
            self.flush()
            if self._is_paused:
                self._flush_is_due = False
                self._count_buffer(self._transport.get_write_buffer_size())
                self._unsent.enforce(_WRITE_BYTES)
                return
            self._writable_bytes = _WRITE_BYTES
            if not was_full:
                self._flush_is_due = False
                return
        self._loop.call_soon(self._write_some)

    def _count_buffer(self, size_bytes: int) -> None:
        self._unsent.change(self, size_bytes - self._buffered_bytes)
        self._buffered_bytes = size_bytes

    def _fill(self) -> None:
        while (queue := self._small or self._large) and min(self.window, self._writable_bytes) > 0:
            response = next(iter(queue))
            call, queued = response.call, self._queued
            if response.head:
                head = frames.frame(frames.HEADERS, END_HEADERS, call.stream_id, response.head)
                queued.append(head)
                self._writable_bytes -= len(head)
                response.head = None
            window = min(self.window, call.window)
            size_bytes = min(len(response.rest), self.frame_bytes, _WRITE_BYTES, window)
            if size_bytes <= 0:
                del queue[response]
                continue
            part, response.rest = response.rest[:size_bytes], response.rest[size_bytes:]
            flags = 0 if response.rest or response.trailers else frames.END_STREAM
            queued += HEADER.pack(size_bytes << 8 | frames.DATA, flags, call.stream_id), part
            self.window -= size_bytes
            call.window -= size_bytes
            self._writable_bytes -= size_bytes
            if not response.rest:
                self.drop(call)
                if response.trailers:
                    self.end_with(call, response.trailers)
                else:
                    self._on_sent(call)
