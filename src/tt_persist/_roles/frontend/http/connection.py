"""One HTTP connection, which is dropped if its client sends endless headers or stops reading."""

import asyncio
from typing import cast

from aiohttp import StreamReader, web

from tt_persist._api.limits import KIB
from tt_persist._grpc import PortProtocol

IDLE_SECONDS = 75.0
"""Longer than the minute for which proxies usually keep an idle connection."""

_HEAD_BYTES = 64 * KIB
_OVERLONG_HEAD_SECONDS = 10.0
_STALLED_SECONDS = 60.0


class HttpConnection(PortProtocol, asyncio.Protocol):
    """A guard on aiohttp's protocol, which would hold a megabyte of headers for each request."""

    def __init__(self, protocol: asyncio.Protocol) -> None:
        self._protocol = protocol
        self._loop = asyncio.get_running_loop()
        self.closed = self._loop.create_future()
        self._body: StreamReader | None = None
        self._unclaimed_bytes = 0
        """The bytes received that are not in the body of a request whose handler has begun."""

    @staticmethod
    def begin(http: web.Request) -> None:
        """Note that the request's headers are complete, and that what follows is its body."""
        connection = http.transport and http.transport.get_protocol()
        if isinstance(connection, HttpConnection):
            connection._abort_timer.cancel()
            if connection._unclaimed_bytes > _HEAD_BYTES:
                connection._transport.resume_reading()
            connection._body, connection._unclaimed_bytes = http.content, 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._abort_timer = self._loop.call_later(IDLE_SECONDS, self._transport.abort)
        self._stall_timer = self._loop.call_later(_STALLED_SECONDS, self._check_progress, 0)
        self._protocol.connection_made(transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._abort_timer.cancel()
        self._stall_timer.cancel()
        self.closed.set_result(None)
        self._protocol.connection_lost(error)

    def data_received(self, data: bytes) -> None:
        if self._body is None or self._body.is_eof():
            self._unclaimed_bytes += len(data)
        self._protocol.data_received(data)
        if self._unclaimed_bytes > _HEAD_BYTES:
            # These bytes may be a body whose handler is about to begin, so do not abort yet.
            self._transport.pause_reading()
            self._abort_timer.cancel()
            self._abort_timer = self._loop.call_later(_OVERLONG_HEAD_SECONDS, self._transport.abort)

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._stall_timer.cancel()
        self._stall_timer = self._loop.call_later(_STALLED_SECONDS, self._check_progress, 0)
        self._protocol.resume_writing()

    def _check_progress(self, unsent_bytes_before: int) -> None:
        """Abort if nothing was sent. Even a closed transport keeps its socket until it drains."""
        unsent_bytes = self._transport.get_write_buffer_size()
        if 0 < unsent_bytes_before == unsent_bytes:
            self._transport.abort()
        else:
            self._stall_timer = self._loop.call_later(
                _STALLED_SECONDS, self._check_progress, unsent_bytes
            )
