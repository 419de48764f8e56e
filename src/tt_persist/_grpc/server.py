"""The gRPC listener, which starts and stops the port and its connections."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable, Mapping

from tt_persist._grpc.calls import GrpcCall, GrpcHandler
from tt_persist._grpc.connection import Http2Connection
from tt_persist._grpc.handover import SharedPort
from tt_persist._grpc.port import Port
from tt_persist._grpc.streams import ListenerState

_SHARE_OF_FILES = 0.5
_STOP_NOTICE_SECONDS = 1.0


class Listener:
    """A gRPC server on one port."""

    def __init__(
        self,
        handlers: Mapping[str, GrpcHandler],
        *,
        request_bytes: int,
        calls_per_connection: int,
        tls: ssl.SSLContext | None = None,
        authenticate: Callable[[GrpcCall], Awaitable[None]] | None = None,
    ) -> None:
        """Serve `handlers`, which are keyed by path: `/package.Service/Method`.

        `authenticate` raises `GrpcFailure` to keep an unauthenticated client's large request from
        reserving memory. Handlers must still authenticate every call.
        """
        self._shared = ListenerState(handlers, request_bytes, calls_per_connection, authenticate)
        self._connections: set[Http2Connection] = set()
        self._retiring: set[Http2Connection] = set()
        self._port = Port(
            lambda: Http2Connection(self._shared, self._connections, self._reserve_replacement),
            tls,
            share_of_files=_SHARE_OF_FILES,
        )
        if tls is not None:
            tls.set_alpn_protocols(["h2"])

    async def start(self, ip: str, port: int | SharedPort) -> int:
        """Listen, and return the port. An `OSError` names the address and the cause."""
        return await self._port.open(ip, port)

    async def stop(self, grace_seconds: float) -> None:
        """Give the calls under way this long to finish, and cancel what is left."""
        await self._port.close()
        for connection in list(self._connections):
            connection.go_away(_STOP_NOTICE_SECONDS)
        await self._all_closed(grace_seconds)
        for connection in list(self._connections):
            connection.abort()
        await self._all_closed()
        if self._shared.served.tasks:
            await asyncio.wait(self._shared.served.tasks)

    def _reserve_replacement(self, old: Http2Connection) -> bool:
        """Say whether the port can take a client's new connection while its old one drains."""
        if len(self._retiring) >= self._port.free_connections:
            return False
        self._retiring.add(old)
        old.closed.add_done_callback(lambda _: self._retiring.remove(old))
        return True

    async def _all_closed(self, timeout: float | None = None) -> None:
        if self._connections:
            await asyncio.wait([each.closed for each in self._connections], timeout=timeout)
