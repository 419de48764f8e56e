"""The HTTP/2 streams of one connection, each from its headers to its handler's answer."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

from google.rpc import code_pb2

from tt_persist._grpc import calls, frames, headers
from tt_persist._grpc.allowance import Allowance
from tt_persist._grpc.calls import PREFIX_BYTES, GrpcCall, GrpcFailure, GrpcHandler
from tt_persist._grpc.frames import ErrorCode, ProtocolError
from tt_persist._grpc.headers import HeadKind
from tt_persist._grpc.intake import Reservations, Served, Unfinished
from tt_persist._grpc.sender import Sender, Unsent

CONNECTION_WINDOW = 16 * 1024 * 1024

_STREAM_WINDOW = frames.DEFAULT_WINDOW
"""The flow-control window of a new stream. A larger request needs a reservation."""
_UNFINISHED_SECONDS = 60.0
_MIN_BYTES_PER_CHECK = 256 * 1024
"""The traffic below which a connection loses its reservations to those that wait."""
_EARLY_RESET_SECONDS = 1.0
_REMEMBERED_RESETS = 256
_REQUEST_BYTES_PER_WORK = 4096
_GRPC = HeadKind.GRPC
_NO_REQUEST = (HeadKind.MALFORMED, HeadKind.TRAILERS)

_MEMORY_FULL = headers.failure_block(
    code_pb2.RESOURCE_EXHAUSTED, "The server holds too many bytes of requests. Try again."
)
_TOO_SLOW = headers.failure_block(
    code_pb2.UNAVAILABLE, "The request did not arrive in time, and was not applied."
)


@dataclass(slots=True)
class ListenerState:
    """The handlers, limits and memory accounts that a listener's connections share."""

    handlers: Mapping[str, GrpcHandler]
    request_bytes: int
    calls_per_connection: int
    authenticate: Callable[[GrpcCall], Awaitable[None]] | None
    unfinished: Unfinished = field(default_factory=Unfinished)
    reservations: Reservations = field(default_factory=Reservations)
    served: Served = field(default_factory=Served)
    unsent: Unsent = field(default_factory=Unsent)


class Http2Streams:
    """The calls under way on one connection. `FrameReader` reports each frame to it."""

    def __init__(
        self, shared: ListenerState, transport: asyncio.Transport, allowance: Allowance
    ) -> None:
        self.calls: dict[int, GrpcCall] = {}
        self.sender = Sender(transport, shared.unsent, allowance, self._forget)
        self.last_stream_id = 0
        self.takes_calls = True
        self.on_idle: Callable[[], None] | None = None
        self._shared, self._allowance = shared, allowance
        self._loop = asyncio.get_running_loop()
        self._decoder = headers.HeadDecoder(allowance)
        self._initial_window = frames.DEFAULT_WINDOW
        self._unacknowledged_bytes = self._reserved_bytes_since_check = 0
        self._checked_at = self._loop.time()
        self._reset_by_us: deque[int] = deque(maxlen=_REMEMBERED_RESETS)
        self._arriving: dict[GrpcCall, None] = {}
        """The unfinished requests that have begun or grown since `check_unfinished`."""

    def on_header_block(self, stream_id: int, block: bytes, ends: int) -> None:
        # Even a block that is of no use changes the table that later ones refer to.
        head = self._decoder.decode(block)
        if stream_id <= self.last_stream_id:
            self._on_trailers(stream_id, head, ends)
            return
        self.last_stream_id = stream_id
        shared = self._shared
        if head.kind in _NO_REQUEST:
            self._allowance.count_overhead()
            self._reset(stream_id, ErrorCode.PROTOCOL)
            return
        if not self.takes_calls or len(self.calls) >= shared.calls_per_connection:
            self._reset(stream_id, ErrorCode.REFUSED_STREAM)
            return
        self._allowance.call_events += 1
        call = GrpcCall(self, stream_id, head, self._initial_window, self._loop.time())
        self.calls[stream_id] = call
        if ends:
            self._finish_request(call)
        elif head.path not in shared.handlers and head.kind is _GRPC:
            # The request of a streaming method, such as reflection, never ends.
            self._refuse(call, _unknown_method(call).as_block())
        else:
            self._arriving[call] = None

    def on_data(self, stream_id: int, data: bytes, padding_bytes: int, ends: int) -> None:
        self._unacknowledged_bytes += len(data) + padding_bytes
        if self._unacknowledged_bytes >= CONNECTION_WINDOW // 2:
            self._widen(0, self._unacknowledged_bytes)
            self._unacknowledged_bytes = 0
        call = self.calls.get(stream_id)
        if call is None or call.body is None:
            self._on_closed_stream(stream_id)
            return
        call.body += data
        if call.reserved_bytes:
            self._reserved_bytes_since_check += len(data)
        elif len(call.body) > _STREAM_WINDOW:
            self._reset(stream_id, ErrorCode.FLOW_CONTROL)
            return
        if ends:
            self._finish_request(call)
            return
        if padding_bytes:
            self._widen(stream_id, padding_bytes)
        self._arriving[call] = None

    def check_unfinished(self) -> None:
        """Check and count the unfinished requests that have grown. This ends every read.

        Most requests are whole by then, and so are never counted as unfinished.
        """
        arriving = self._arriving
        while arriving:
            call = next(iter(arriving))
            del arriving[call]
            try:
                self._continue_request(call)
            except GrpcFailure as failure:
                self._refuse(call, failure.as_block())

    def on_reset(self, stream_id: int) -> None:
        call = self._call(stream_id)
        if call is None or self._loop.time() - call.opened_at < _EARLY_RESET_SECONDS:
            self._allowance.count_early_reset()
        if call is not None:
            self._cancel(call)

    def on_window_update(self, stream_id: int, increment: int) -> None:
        if not stream_id:
            self.sender.window += increment
            if self.sender.window > frames.MAX_WINDOW:
                raise ProtocolError("the window is too large", ErrorCode.FLOW_CONTROL)
            self.sender.on_wider_window(None)
        elif call := self._call(stream_id):
            call.window += increment
            if call.window > frames.MAX_WINDOW:
                self._reset(stream_id, ErrorCode.FLOW_CONTROL)
            else:
                self.sender.on_wider_window(call)

    def on_settings(self, settings: dict[int, int]) -> None:
        sender = self.sender
        sender.frame_bytes = settings.get(frames.MAX_FRAME_SIZE, sender.frame_bytes)
        window = settings.get(frames.INITIAL_WINDOW_SIZE, self._initial_window)
        sender.send(frames.frame(frames.SETTINGS, frames.ACK, 0))
        if change := window - self._initial_window:
            self._initial_window = window
            self._allowance.work_left -= len(self.calls) // 16
            self._allowance.count_overhead(len(self.calls) // 1024)
            for call in self.calls.values():
                call.window += change
                if call.window > frames.MAX_WINDOW:
                    raise ProtocolError("a window is too large", ErrorCode.FLOW_CONTROL)
                sender.on_wider_window(call)

    def on_reserved(self, call: GrpcCall) -> None:
        self._shared.unfinished.release(call)
        if call.granted is not None:
            call.granted.set()
            return
        call.heard_at = call.reserved_at = self._loop.time()
        self._widen(call.stream_id, call.expected_bytes)

    def release_reservation(self, call: GrpcCall) -> None:
        self._shared.reservations.release(call)

    def evict(self, call: GrpcCall) -> None:
        self._refuse(call, _MEMORY_FULL)

    def cancel_all(self) -> None:
        self.on_idle = None
        # Those that wait go first, or the others' reservations would be granted to them.
        for call in sorted(self.calls.values(), key=lambda call: call.reserved_bytes):
            self._cancel(call)

    def expire(self, now: float) -> None:
        """End the calls that are past their deadline, or whose request has stalled.

        Clients enforce their own deadlines, so this catches those that have stopped or gone.
        """
        is_slow = self._reserved_bytes_since_check < _MIN_BYTES_PER_CHECK
        gives_way = is_slow and self._shared.reservations.is_contended
        for call in list(self.calls.values()):
            if call.expires_at is not None and call.expires_at < now:
                self._reset(call.stream_id, ErrorCode.CANCEL)
            elif call.body is not None and (
                now - call.heard_at > _UNFINISHED_SECONDS
                or (gives_way and call.reserved_bytes and call.reserved_at < self._checked_at)
            ):
                self._refuse(call, _TOO_SLOW)
        self._checked_at, self._reserved_bytes_since_check = now, 0

    def _call(self, stream_id: int) -> GrpcCall | None:
        """Return a stream's call, or None if it has ended, which the client may not have known."""
        if not stream_id & 1 or stream_id > self.last_stream_id:
            raise ProtocolError("a frame names a stream that has not begun")
        return self.calls.get(stream_id)

    def _on_closed_stream(self, stream_id: int) -> None:
        self._call(stream_id)
        self._allowance.count_overhead()
        # What was on its way when we reset the stream is no fault of the client's.
        if stream_id not in self._reset_by_us:
            self._reset(stream_id, ErrorCode.STREAM_CLOSED)

    def _on_trailers(self, stream_id: int, head: headers.RequestHead, ends: int) -> None:
        call = self.calls.get(stream_id)
        if call is None and stream_id not in self._reset_by_us:
            raise ProtocolError("headers on a stream that is closed, or out of order")
        if call is None or call.body is None:
            self._on_closed_stream(stream_id)
        elif ends and head.kind is HeadKind.TRAILERS:
            self._finish_request(call)
        else:
            self._reset(stream_id, ErrorCode.PROTOCOL)

    def _continue_request(self, call: GrpcCall) -> None:
        shared, body = self._shared, call.body
        assert body is not None
        call.heard_at = self._loop.time()
        if call.head.kind is not _GRPC:
            if len(body) == _STREAM_WINDOW:
                self._refuse(call, headers.NOT_GRPC)
                return
        elif len(body) >= PREFIX_BYTES:
            is_known = call.expected_bytes
            call.expected_bytes = calls.expected_bytes(body, shared.request_bytes)
            if not is_known and call.expected_bytes > _STREAM_WINDOW:
                if shared.authenticate is None:
                    shared.reservations.ask(call)
                else:
                    call.task = self._loop.create_task(self._ask_once_authenticated(call))
                    shared.served.add(call.task, 0)
                    call.task.add_done_callback(shared.served.remove)
        if not call.reserved_bytes:
            shared.unfinished.hold(call, call.head.size_bytes + len(body))

    async def _ask_once_authenticated(self, call: GrpcCall) -> None:
        assert self._shared.authenticate is not None
        try:
            await self._shared.authenticate(call)
        except GrpcFailure as failure:
            call.task = None
            self._refuse(call, failure.as_block())
        else:
            call.task = None
            self._shared.reservations.ask(call)

    def _take_body(self, call: GrpcCall) -> bytearray:
        body, call.body = call.body, None
        assert body is not None
        self._arriving.pop(call, None)
        self._shared.unfinished.release(call)
        if call.task is not None:  # It is still being authenticated.
            call.task.cancel()
            call.task = None
        return body

    def _finish_request(self, call: GrpcCall) -> None:
        self._begin_answer(call)
        if call.expected_bytes <= _STREAM_WINDOW:
            return
        if call.task is None:
            self.release_reservation(call)
        else:
            # Held until the handler ends, the reservation makes a burst wait in its clients.
            call.task.add_done_callback(lambda _: self.release_reservation(call))

    def _begin_answer(self, call: GrpcCall) -> None:
        shared, head, body = self._shared, call.head, self._take_body(call)
        if head.content_length is not None and head.content_length != len(body):
            self._reset(call.stream_id, ErrorCode.PROTOCOL)
        elif head.kind is not _GRPC:
            if head.kind is HeadKind.GET:
                self.sender.respond_with(call, headers.NOT_GRPC, headers.PURPOSE, None)
            else:
                self.sender.end_with(call, headers.NOT_GRPC)
        elif not shared.served.can_take(head.size_bytes):
            self.sender.end_with(call, _MEMORY_FULL)
        else:
            try:
                if (handler := shared.handlers.get(head.path)) is None:
                    raise _unknown_method(call)
                size_bytes = calls.stated_inflated_bytes(body, head.encoding)
                if max(_STREAM_WINDOW, 2 * len(body)) < size_bytes <= shared.request_bytes:
                    self._wait_to_inflate(call, handler, body, size_bytes)
                    return
                request = calls.request_of(body, head.encoding, shared.request_bytes)
            except GrpcFailure as failure:
                # It may have been inflated up to the limit before it proved invalid.
                max_bytes = min(len(body) * calls.MAX_INFLATION, shared.request_bytes)
                self._allowance.work_left -= max_bytes // _REQUEST_BYTES_PER_WORK
                self.sender.end_with(call, failure.as_block())
                return
            self._allowance.work_left -= len(request) // _REQUEST_BYTES_PER_WORK
            call.task = self._loop.create_task(self._serve(call, handler, request))
            shared.served.add(call.task, head.size_bytes)

    def _wait_to_inflate(
        self, call: GrpcCall, handler: GrpcHandler, body: bytearray, size_bytes: int
    ) -> None:
        """Serve a request that compresses well once its inflated size has been reserved."""
        shared, granted = self._shared, asyncio.Event()

        async def inflate_and_handle(_: bytes, call: GrpcCall) -> bytes:
            await granted.wait()
            encoding, limit_bytes = call.head.encoding, shared.request_bytes
            return await handler(calls.request_of(body, encoding, limit_bytes), call)

        self._allowance.work_left -= size_bytes // _REQUEST_BYTES_PER_WORK
        call.expected_bytes, call.granted = size_bytes, granted
        call.task = self._loop.create_task(self._serve(call, inflate_and_handle, b""))
        held_bytes = call.head.size_bytes + len(body)
        if call.reserved_bytes:
            shared.served.add(call.task, held_bytes)
            shared.reservations.ask_for_more(call)
            return
        shared.served.add(call.task, call.head.size_bytes)
        shared.reservations.ask(call)
        if not call.reserved_bytes:
            # The body came with no reservation, so it counts as an unfinished request.
            shared.unfinished.hold(call, held_bytes)

    async def _serve(self, call: GrpcCall, handler: GrpcHandler, request: bytes) -> None:
        task = call.task
        assert task is not None  # One that is cancelled before it starts never runs.
        try:
            answer = handler(request, call)
            del request  # So that the handler can free it.
            response = await answer
        except GrpcFailure as failure:
            if call.task is not None:
                self.sender.end_with(call, failure.as_block())
        except BaseException:
            if call.task is not None:
                call.task = None
                self._reset(call.stream_id, ErrorCode.CANCEL)
            raise
        else:
            if call.task is not None:
                call.task = None
                self.sender.respond(call, response)
        finally:
            self._shared.served.remove(task)
            del task  # If it is cancelled it keeps its error, whose traceback holds this frame.

    def _widen(self, stream_id: int, increment: int) -> None:
        self.sender.send(frames.word_frame(frames.WINDOW_UPDATE, stream_id, increment))

    def _refuse(self, call: GrpcCall, block: bytes) -> None:
        """Answer a request that has not been served, and tell the client to send no more of it."""
        self.sender.send(frames.frame(frames.HEADERS, frames.END_BOTH, call.stream_id, block))
        if call.body is None:
            self._cancel(call)
        else:
            self._reset(call.stream_id, ErrorCode.NONE)

    def _reset(self, stream_id: int, code: ErrorCode) -> None:
        self._reset_by_us.append(stream_id)
        self.sender.send(frames.word_frame(frames.RST_STREAM, stream_id, code))
        if call := self.calls.get(stream_id):
            self._cancel(call)

    def _cancel(self, call: GrpcCall) -> None:
        self._shared.unfinished.release(call)
        if call.body is not None:
            self._take_body(call)
            self.release_reservation(call)
        if call.task is not None:
            call.task.cancel()
            # If it has not started, it will not remove itself.
            call.task.add_done_callback(self._shared.served.remove)
        self.sender.drop(call)
        self._forget(call)

    def _forget(self, call: GrpcCall) -> None:
        call.task = None
        self._allowance.call_events += 1
        del self.calls[call.stream_id]
        if self.on_idle is not None and not self.calls:
            self.on_idle()


def _unknown_method(call: GrpcCall) -> GrpcFailure:
    return GrpcFailure(code_pb2.UNIMPLEMENTED, f"Unknown method {call.head.path[:200]}")
