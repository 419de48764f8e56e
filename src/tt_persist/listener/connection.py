"""One client's connection: its frames, and the calls that they make up."""

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import cast

from google.rpc import code_pb2

from tt_persist.listener import frames, headers
from tt_persist.listener.calls import MESSAGE_PREFIX, Call, Failure, Handler, request_of
from tt_persist.listener.frames import HEADER, ErrorCode, ProtocolError
from tt_persist.listener.sender import Sender

_FRAME_BYTES = 64 * 1024
_STREAM_WINDOW = 1024 * 1024
_CONNECTION_WINDOW = 16 * 1024 * 1024
_UNFINISHED_REQUESTS = 64
"""A connection may hold the bytes of this many largest requests that it has not finished."""

_CHECK_SECONDS = 5.0
_PING_AFTER_SECONDS = 60.0
_DEAD_AFTER_SECONDS = 80.0
_LINGER_SECONDS = 1.0

_NOT_HTTP2 = (
    b"HTTP/1.1 505 HTTP Version Not Supported\r\nContent-Type: text/plain\r\n"
    b"Connection: close\r\n\r\nThis port serves gRPC, to Temporal's SDKs, CLI and UI.\n"
)
_log = logging.getLogger(__name__)


@dataclass(slots=True)
class Shared:
    """What the connections of one listener have in common."""

    handlers: Mapping[str, Handler]
    request_bytes: int
    calls_per_connection: int
    connections: set["Connection"] = field(default_factory=set)
    tasks: set[asyncio.Task[None]] = field(default_factory=set)
    stopping: bool = False


class Connection(asyncio.Protocol):
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._loop = asyncio.get_running_loop()
        self.closed = self._loop.create_future()
        self._calls: dict[int, Call] = {}
        self._decoder = headers.HeadDecoder()
        self._unread = b""
        self._greeted = self._going_away = False
        self._last_stream_id = 0
        self._open_block: tuple[int, int, bytearray] | None = None
        self._initial_window = frames.DEFAULT_WINDOW
        self._unacknowledged_bytes = self._unfinished_bytes = 0
        self._heard_at = self._loop.time()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._sender = Sender(self._transport, self._forget)
        self._shared.connections.add(self)
        self._check_timer = self._loop.call_later(_CHECK_SECONDS, self._check)
        if self._shared.stopping:
            self.abort()

    def connection_lost(self, error: Exception | None) -> None:
        self._shared.connections.discard(self)
        self._check_timer.cancel()
        for call in list(self._calls.values()):
            self._cancel(call)
        self.closed.set_result(None)

    # A client that does not read is not read from, which bounds what it can make us queue.
    def pause_writing(self) -> None:
        self._transport.pause_reading()

    def resume_writing(self) -> None:
        self._transport.resume_reading()

    def go_away(self, code: ErrorCode = ErrorCode.NONE, reason: str = "") -> None:
        """Take no new calls, and close when those under way have been answered."""
        self._going_away = True
        payload = frames.WORD.pack(self._last_stream_id) + frames.WORD.pack(code) + reason.encode()
        if self._greeted:
            self._sender.send(frames.frame(frames.GOAWAY, 0, 0, payload))
        if code or not self._calls:
            self._close()

    def abort(self) -> None:
        self._transport.abort()

    def _close(self) -> None:
        self._sender.flush()
        # On asyncio's TLS transport, a second `close` makes `abort` do nothing.
        if not self._transport.is_closing():
            self._transport.close()

    def data_received(self, data: bytes) -> None:
        self._heard_at = self._loop.time()
        if self._unread:
            data = self._unread + data
        try:
            self._unread = self._read_frames(data) if self._greeted else self._read_preface(data)
        except ProtocolError as error:
            _log.debug("closed a connection that broke HTTP/2", extra={"cause": str(error)})
            self.go_away(error.code, str(error))

    def _read_preface(self, data: bytes) -> bytes:
        if not frames.PREFACE.startswith(data[: len(frames.PREFACE)]):
            self._sender.send(_NOT_HTTP2)
            raise ProtocolError("the client does not speak HTTP/2")
        if len(data) < len(frames.PREFACE):
            return data
        self._greeted = True
        settings = {
            frames.MAX_CONCURRENT_STREAMS: self._shared.calls_per_connection,
            frames.INITIAL_WINDOW_SIZE: _STREAM_WINDOW,
            frames.MAX_FRAME_SIZE: _FRAME_BYTES,
            frames.MAX_HEADER_LIST_SIZE: headers.HEADER_LIST_BYTES,
        }
        payload = b"".join(frames.SETTING.pack(*setting) for setting in settings.items())
        self._sender.send(
            frames.frame(frames.SETTINGS, 0, 0, payload),
            frames.word_frame(frames.WINDOW_UPDATE, 0, _CONNECTION_WINDOW - frames.DEFAULT_WINDOW),
        )
        return self._read_frames(data[len(frames.PREFACE) :])

    def _read_frames(self, data: bytes) -> bytes:
        """Returns the beginning of a frame that has not arrived whole."""
        offset, size = 0, len(data)
        while size - offset >= HEADER.size:
            word, flags, stream_id = HEADER.unpack_from(data, offset)
            length, frame_type = word >> 8, word & 0xFF
            if length > _FRAME_BYTES:
                raise ProtocolError("a frame is too large", ErrorCode.FRAME_SIZE)
            end = offset + HEADER.size + length
            if end > size:
                break
            payload, offset = data[end - length : end], end
            stream_id &= frames.LARGEST_WINDOW
            if self._open_block is not None:
                self._on_continuation(frame_type, flags, stream_id, payload)
            elif frame_type == frames.DATA:
                self._on_data(flags, stream_id, payload)
            elif frame_type == frames.HEADERS:
                self._on_headers(flags, stream_id, payload)
            else:
                self._on_control(frame_type, flags, stream_id, payload)
        return data[offset:]

    def _on_headers(self, flags: int, stream_id: int, block: bytes) -> None:
        if not stream_id & 1:
            raise ProtocolError("a client's stream IDs are odd")
        if flags & frames.PADDED:
            block = frames.unpadded(block)
        if flags & frames.HAS_PRIORITY:
            block = block[5:]
        if flags & frames.END_HEADERS:
            self._on_block(flags, stream_id, block)
        else:
            self._open_block = flags, stream_id, bytearray(block)

    def _on_continuation(self, frame_type: int, flags: int, stream_id: int, part: bytes) -> None:
        assert self._open_block is not None
        first_flags, open_stream_id, block = self._open_block
        if frame_type != frames.CONTINUATION or stream_id != open_stream_id:
            raise ProtocolError("a header block was interrupted")
        block += part
        if len(block) > headers.HEADER_LIST_BYTES:
            raise ProtocolError("the headers exceed 64 KiB", ErrorCode.ENHANCE_YOUR_CALM)
        if flags & frames.END_HEADERS:
            self._open_block = None
            self._on_block(first_flags, stream_id, bytes(block))

    def _on_block(self, flags: int, stream_id: int, block: bytes) -> None:
        # Even a block that is of no use changes the table that later ones refer to.
        head = self._decoder.decode(block)
        if stream_id <= self._last_stream_id:
            call = self._receiving(stream_id)
            if not flags & frames.END_STREAM:
                raise ProtocolError("headers on a stream that has begun")
        else:
            self._last_stream_id = stream_id
            if self._going_away or len(self._calls) >= self._shared.calls_per_connection:
                self._reset(stream_id, ErrorCode.REFUSED_STREAM)
                return
            call = Call(stream_id, head, self._initial_window, self._heard_at)
            self._calls[stream_id] = call
        if call is not None and flags & frames.END_STREAM:
            self._begin(call)

    def _on_data(self, flags: int, stream_id: int, data: bytes) -> None:
        self._unacknowledged_bytes += len(data)
        if self._unacknowledged_bytes >= _CONNECTION_WINDOW // 2:
            self._sender.send(
                frames.word_frame(frames.WINDOW_UPDATE, 0, self._unacknowledged_bytes)
            )
            self._unacknowledged_bytes = 0
        call = self._receiving(stream_id)
        if call is None:
            return
        assert call.chunks is not None
        call.unacknowledged_bytes += len(data)
        if flags & frames.PADDED:
            data = frames.unpadded(data)
        call.received_bytes += len(data)
        limit_bytes = self._shared.request_bytes
        if data and call.received_bytes <= limit_bytes + MESSAGE_PREFIX.size:
            call.chunks.append(data)
            self._unfinished_bytes += len(data)
        if flags & frames.END_STREAM:
            self._begin(call)
        elif self._unfinished_bytes > _UNFINISHED_REQUESTS * limit_bytes:
            self._reset(stream_id, ErrorCode.REFUSED_STREAM)
        elif call.unacknowledged_bytes >= _STREAM_WINDOW // 2:
            update = frames.word_frame(frames.WINDOW_UPDATE, stream_id, call.unacknowledged_bytes)
            self._sender.send(update)
            call.unacknowledged_bytes = 0

    def _call(self, stream_id: int) -> Call | None:
        """None if the stream has ended, which the client may not have known."""
        if not 0 < stream_id <= self._last_stream_id:
            raise ProtocolError("a frame names a stream that has not begun")
        return self._calls.get(stream_id)

    def _receiving(self, stream_id: int) -> Call | None:
        call = self._call(stream_id)
        if call is not None and call.chunks is None:
            self._reset(stream_id, ErrorCode.STREAM_CLOSED)
            return None
        return call

    def _on_control(self, frame_type: int, flags: int, stream_id: int, payload: bytes) -> None:
        if frame_type in (frames.PING, frames.SETTINGS, frames.GOAWAY) and stream_id:
            raise ProtocolError("a frame for the connection names a stream")
        if frame_type == frames.WINDOW_UPDATE:
            frames.require_length(payload, frames.WORD.size)
            self._widen(stream_id, frames.WORD.unpack(payload)[0] & frames.LARGEST_WINDOW)
        elif frame_type == frames.RST_STREAM:
            frames.require_length(payload, frames.WORD.size)
            if call := self._call(stream_id):
                self._cancel(call)
        elif frame_type == frames.PING:
            frames.require_length(payload, 8)
            if not flags & frames.ACK:
                self._sender.send(frames.frame(frames.PING, frames.ACK, 0, payload))
        elif frame_type == frames.SETTINGS:
            settings = 0 if flags & frames.ACK else len(payload) // frames.SETTING.size
            frames.require_length(payload, settings * frames.SETTING.size)
            if not flags & frames.ACK:
                self._on_settings(dict(frames.SETTING.iter_unpack(payload)))
        elif frame_type in (frames.PUSH_PROMISE, frames.CONTINUATION):
            raise ProtocolError("an unexpected frame")

    def _on_settings(self, settings: dict[int, int]) -> None:
        frame_bytes = settings.get(frames.MAX_FRAME_SIZE, self._sender.frame_bytes)
        window = settings.get(frames.INITIAL_WINDOW_SIZE, self._initial_window)
        if window > frames.LARGEST_WINDOW:
            raise ProtocolError("the initial window is too large", ErrorCode.FLOW_CONTROL)
        if (
            not frames.DEFAULT_FRAME_BYTES <= frame_bytes <= frames.LARGEST_FRAME_BYTES
            or settings.get(frames.ENABLE_PUSH, 0) > 1
        ):
            raise ProtocolError("a setting is out of range")
        self._sender.frame_bytes = frame_bytes
        self._sender.send(frames.frame(frames.SETTINGS, frames.ACK, 0))
        if change := window - self._initial_window:
            self._initial_window = window
            for call in self._calls.values():
                call.window += change
            self._sender.resume_all()

    def _widen(self, stream_id: int, increment: int) -> None:
        if not increment:
            raise ProtocolError("a window update of zero")
        sender = self._sender
        if not stream_id:
            sender.window += increment
            if sender.window > frames.LARGEST_WINDOW:
                raise ProtocolError("the window is too large", ErrorCode.FLOW_CONTROL)
            sender.resume_all()
        elif call := self._call(stream_id):
            call.window += increment
            if call.window > frames.LARGEST_WINDOW:
                self._reset(stream_id, ErrorCode.FLOW_CONTROL)
            elif stream_id in sender.blocked:
                sender.resume(call)

    def _take_body(self, call: Call) -> bytes:
        body, call.chunks = b"".join(call.chunks or ()), None
        self._unfinished_bytes -= len(body)
        return body

    def _begin(self, call: Call) -> None:
        body = self._take_body(call)
        if call.head.is_grpc:
            task = call.task = self._loop.create_task(self._serve(call, body))
            self._shared.tasks.add(task)
            task.add_done_callback(self._shared.tasks.discard)
        else:
            self._sender.end_with(call, headers.NOT_GRPC)

    async def _serve(self, call: Call, body: bytes) -> None:
        try:
            handler = self._shared.handlers.get(call.head.path)
            if handler is None:
                raise Failure(code_pb2.UNIMPLEMENTED, _unknown_method(call))
            response = await handler(request_of(call, body, self._shared.request_bytes), call)
        except Failure as failure:
            if call.task is not None:
                block = headers.failure_block(failure.code, failure.message, failure.details)
                self._sender.end_with(call, block)
        except BaseException:
            if call.task is not None:
                call.task = None
                self._reset(call.stream_id, ErrorCode.CANCEL)
            raise
        else:
            if call.task is not None:
                self._sender.respond(call, response)

    def _reset(self, stream_id: int, code: ErrorCode) -> None:
        self._sender.send(frames.word_frame(frames.RST_STREAM, stream_id, code))
        if call := self._calls.get(stream_id):
            self._cancel(call)

    def _cancel(self, call: Call) -> None:
        if call.task is not None:
            call.task.cancel()
        self._take_body(call)
        self._sender.drop(call)
        self._forget(call)

    def _forget(self, call: Call) -> None:
        call.task = None
        del self._calls[call.stream_id]
        if self._going_away and not self._calls:
            # A closed socket that hears from its client drops the responses it has yet to deliver.
            self._sender.end()
            self._loop.call_later(_LINGER_SECONDS, self._close)

    def _check(self) -> None:
        """Clients enforce their own deadlines; this catches those that have stopped or gone."""
        now = self._loop.time()
        self._check_timer = self._loop.call_later(_CHECK_SECONDS, self._check)
        silent_seconds = now - self._heard_at
        if silent_seconds > _DEAD_AFTER_SECONDS:
            self.abort()
            return
        if silent_seconds > _PING_AFTER_SECONDS and self._greeted:
            self._sender.send(frames.frame(frames.PING, 0, 0, bytes(8)))
        for call in list(self._calls.values()):
            if call.expires_at is not None and call.expires_at < now:
                self._reset(call.stream_id, ErrorCode.CANCEL)
            elif call.chunks is not None and call.head.path not in self._shared.handlers:
                self._refuse_streaming(call)

    def _refuse_streaming(self, call: Call) -> None:
        """The request of a method such as reflection never ends, so `_serve` never sees it."""
        self._take_body(call)
        block = headers.failure_block(code_pb2.UNIMPLEMENTED, _unknown_method(call), b"")
        self._sender.end_with(call, block)
        self._reset(call.stream_id, ErrorCode.NONE)


def _unknown_method(call: Call) -> str:
    return f"Unknown method {call.head.path[:200]}"
