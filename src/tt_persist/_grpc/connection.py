"""The life of one client's connection: its preface, its reads, its keep-alive and its end."""

import asyncio
import logging
import math
import random
from collections.abc import Callable
from typing import cast

from tt_persist._grpc import frames, headers
from tt_persist._grpc.allowance import Allowance
from tt_persist._grpc.frames import ErrorCode, ProtocolError
from tt_persist._grpc.port import PortProtocol
from tt_persist._grpc.reader import FrameReader
from tt_persist._grpc.streams import CONNECTION_WINDOW, Http2Streams, ListenerState

_CHECK_SECONDS = 5.0
_GREETING_SECONDS = 20.0
_PING_AFTER_SECONDS = 60.0
_DEAD_AFTER_SECONDS = 80.0
_LINGER_SECONDS = 1.0

_MAX_AGE_SECONDS = 300.0
"""The age at which a client must reconnect, so that a load balancer can use new servers."""
_AGE_JITTER = 0.1
_AGE_GRACE_SECONDS = 600.0

_FAREWELL_PING = b"farewell"
_NOT_HTTP2 = (
    b"HTTP/1.1 505 HTTP Version Not Supported\r\nContent-Type: text/plain\r\n"
    b"Connection: close\r\n\r\n" + headers.PURPOSE
)
_log = logging.getLogger(__name__)


class Http2Connection(PortProtocol, asyncio.Protocol):
    """The asyncio protocol of one connection to the gRPC port."""

    def __init__(
        self,
        shared: ListenerState,
        connections: set["Http2Connection"],
        reserve_replacement: Callable[["Http2Connection"], bool],
    ) -> None:
        self._shared, self._connections = shared, connections
        self._reserve_replacement = reserve_replacement
        self._grace_ends_at = math.inf
        self._loop = asyncio.get_running_loop()
        self.closed = self._loop.create_future()
        self._allowance = Allowance()
        self._greeting: bytes | None = b""
        """The part of the client's preface that has come, or None once all of it has."""
        self._is_behind = self._holds_block = self._has_given_notice = False
        self._notice_timer: asyncio.TimerHandle | None = None
        self._final_stream_id: int | None = None
        self._quiet_since: int | None = None
        """The last stream's ID, if no call was under way when notice was given."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._streams = Http2Streams(self._shared, self._transport, self._allowance)
        self._sender = self._streams.sender
        self._reader = FrameReader(self._streams, self._on_ping, self._allowance)
        self._opened_at = self._heard_at = self._loop.time()
        self._age_factor = random.uniform(1 - _AGE_JITTER, 1 + _AGE_JITTER)
        self._check_timer = self._loop.call_later(_CHECK_SECONDS, self._check)
        self._connections.add(self)

    def connection_lost(self, error: Exception | None) -> None:
        self._connections.discard(self)
        self._check_timer.cancel()
        self._cancel_notice_timer()
        self._shared.unfinished.release(self)
        self._streams.cancel_all()
        self._sender.discard()
        # It refers back to this connection, and its buffers should not wait for the collector.
        del self._reader
        self.closed.set_result(None)

    def pause_writing(self) -> None:
        self._sender.pause()

    def resume_writing(self) -> None:
        self._sender.resume()

    def data_received(self, data: bytes) -> None:
        self._heard_at = self._loop.time()
        self._read(data if self._greeting is None else self._greet(self._greeting + data))

    def go_away(self, notice_seconds: float) -> None:
        """Ask the client to leave, and close when its calls have been answered.

        Calls already on their way are taken until the client answers a ping that follows the
        notice, or for `notice_seconds` at most (RFC 9113, section 6.8).
        """
        if self._greeting is not None:
            self._close()
        elif self._final_stream_id is None:
            if not self._has_given_notice:
                self._has_given_notice = True
                self._send_goaway(frames.MAX_STREAM_ID)
                self._sender.send(frames.frame(frames.PING, 0, 0, _FAREWELL_PING))
                self._quiet_since = None if self._streams.calls else self._streams.last_stream_id
            self._cancel_notice_timer()
            self._notice_timer = self._loop.call_later(notice_seconds, self._stop_taking_calls)

    def abort(self) -> None:
        self._transport.abort()

    def evict(self) -> None:
        self._fail(ProtocolError("too many unfinished headers", ErrorCode.ENHANCE_YOUR_CALM))

    def _greet(self, data: bytes) -> bytes:
        """Read the client's preface, answer it, and return the bytes that follow it."""
        if not frames.PREFACE.startswith(data[: len(frames.PREFACE)]):
            # A client that means to speak HTTP/2 would read text as a frame.
            if not data.startswith(frames.PREFACE[:4]) and b"HTTP/1." in data:
                self._sender.send(_NOT_HTTP2)
            self._fail(ProtocolError("the client does not speak HTTP/2"))
            return b""
        if len(data) < len(frames.PREFACE):
            self._greeting = data
            return b""
        self._greeting = None
        settings = {
            frames.MAX_CONCURRENT_STREAMS: self._shared.calls_per_connection,
            frames.MAX_HEADER_LIST_SIZE: headers.HEADER_LIST_BYTES,
        }
        payload = b"".join(frames.SETTING.pack(*setting) for setting in settings.items())
        self._sender.send(
            frames.frame(frames.SETTINGS, 0, 0, payload),
            frames.word_frame(frames.WINDOW_UPDATE, 0, CONNECTION_WINDOW - frames.DEFAULT_WINDOW),
        )
        return data[len(frames.PREFACE) :]

    def _read(self, data: bytes) -> None:
        if self.closed.done() or self._transport.is_closing():
            return
        try:
            is_done = self._reader.read(data)
        except ProtocolError as error:
            self._fail(error)
            return
        finally:
            self._streams.check_unfinished()
        if not is_done and not self._is_behind:
            self._is_behind = True
            self._transport.pause_reading()
            self._loop.call_soon(self._catch_up)
        if block_bytes := self._reader.open_block_bytes:
            self._holds_block = True
            self._shared.unfinished.hold(self, block_bytes)
        elif self._holds_block:
            self._holds_block = False
            self._shared.unfinished.release(self)

    def _catch_up(self) -> None:
        self._is_behind = False
        self._read(b"")
        if not (self._is_behind or self.closed.done() or self._transport.is_closing()):
            self._transport.resume_reading()

    def _on_ping(self, payload: bytes, is_answer: int) -> None:
        if not is_answer:
            self._streams.check_unfinished()  # So that the answer follows those to earlier frames.
            self._sender.send(frames.frame(frames.PING, frames.ACK, 0, payload))
        elif payload == _FAREWELL_PING and self._notice_timer is not None:
            # Some clients answer ahead of calls that they had queued, so finish this read first.
            self._cancel_notice_timer()
            self._notice_timer = self._loop.call_later(0, self._stop_taking_calls, True)

    def _stop_taking_calls(self, has_answered: bool = False) -> None:
        streams = self._streams
        self._notice_timer = None
        self._final_stream_id, streams.takes_calls = streams.last_stream_id, False
        self._send_goaway(streams.last_stream_id)
        # A closed socket that hears from its client drops what it has yet to deliver. So after a
        # call, closing is left to the client, which alone knows when it has the last response.
        if streams.calls:
            streams.on_idle = self._sender.end
        elif self._quiet_since == streams.last_stream_id:
            self._close()
            if has_answered:
                # The client has every response, and an idle one may never confirm the end of TLS.
                self._loop.call_later(_LINGER_SECONDS, self.abort)
        else:
            self._sender.end()

    def _cancel_notice_timer(self) -> None:
        if self._notice_timer is not None:
            self._notice_timer.cancel()
            self._notice_timer = None

    def _send_goaway(self, stream_id: int, code: int = ErrorCode.NONE, reason: str = "") -> None:
        payload = frames.WORD.pack(stream_id) + frames.WORD.pack(code) + reason[:200].encode()
        self._sender.send(frames.frame(frames.GOAWAY, 0, 0, payload))

    def _fail(self, error: ProtocolError) -> None:
        _log.debug("closed a connection that broke HTTP/2", extra={"cause": str(error)})
        self._shared.unfinished.release(self)
        if self._greeting is None:
            last = self._final_stream_id
            last = self._streams.last_stream_id if last is None else last
            self._send_goaway(last, error.code, str(error))
        self._close()
        self._loop.call_later(_LINGER_SECONDS, self.abort)

    def _close(self) -> None:
        self._sender.flush()
        # On asyncio's TLS transport, a second `close` makes `abort` do nothing.
        if not self._transport.is_closing():
            self._transport.close()

    def _check(self) -> None:
        now = self._loop.time()
        self._check_timer = self._loop.call_later(_CHECK_SECONDS, self._check)
        self._allowance.begin_period()
        age_seconds, silent_seconds = now - self._opened_at, now - self._heard_at
        if (
            silent_seconds > _DEAD_AFTER_SECONDS
            or now > self._grace_ends_at
            or (self._greeting is not None and age_seconds > _GREETING_SECONDS)
        ):
            self.abort()
        elif self._greeting is None:
            if silent_seconds > _PING_AFTER_SECONDS:
                self._sender.send(frames.frame(frames.PING, 0, 0, bytes(8)))
            is_old = age_seconds > _MAX_AGE_SECONDS * self._age_factor
            if is_old and not self._has_given_notice and self._reserve_replacement(self):
                self._grace_ends_at = now + _AGE_GRACE_SECONDS
                self.go_away(_AGE_GRACE_SECONDS)
            self._streams.expire(now)
