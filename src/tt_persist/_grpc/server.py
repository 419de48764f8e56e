"""The listener as a whole: starting, and stopping."""

import asyncio
import contextlib
import ssl
from collections.abc import Awaitable, Callable, Mapping

from tt_persist._grpc.calls import Call, Handler
from tt_persist._grpc.connection import Connection
from tt_persist._grpc.port import Port
from tt_persist._grpc.streams import Shared

_SHARE_OF_FILES = 0.5
_STOP_NOTICE_SECONDS = 1.0


class Listener:
    def __init__(
        self,
        handlers: Mapping[str, Handler],
        *,
        request_bytes: int,
        calls_per_connection: int,
        tls: ssl.SSLContext | None = None,
        authenticate: Callable[[Call], Awaitable[None]] | None = None,
    ) -> None:
        """`handlers` are keyed by path: `/package.Service/Method`.

        `authenticate` raises `Failure` to keep a stranger's large request from taking room.
        Handlers must still authenticate every call.
        """
        self._shared = Shared(handlers, request_bytes, calls_per_connection, authenticate)
        self._connections: set[Connection] = set()
        self._retiring: set[Connection] = set()
        self._port = Port(
            lambda: Connection(self._shared, self._connections, self._book_successor),
            tls,
            share_of_files=_SHARE_OF_FILES,
        )
        if tls is not None:
            tls.set_alpn_protocols(["h2"])

    async def start(self, ip: str, port: int) -> int:
        """Returns the port. Raises an `OSError` that names the address and the cause."""
        return await self._port.open(ip, port)

    async def stop(self, grace_seconds: float) -> None:
        """Give the calls under way this long to finish, and cancel what is left."""
        await self._port.close()
        for connection in list(self._connections):
            connection.go_away(_STOP_NOTICE_SECONDS)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(grace_seconds):
                await self._all_closed()
        for connection in list(self._connections):
            connection.abort()
        await self._all_closed()
        if self._shared.served.tasks:
            await asyncio.wait(self._shared.served.tasks)

    def _book_successor(self, old: Connection) -> bool:
        """Whether the port has room for the client to connect anew while its old calls finish."""
        if len(self._retiring) >= self._port.free_connections:
            return False
        self._retiring.add(old)
        old.closed.add_done_callback(lambda _: self._retiring.remove(old))
        return True

    async def _all_closed(self) -> None:
        if self._connections:
            await asyncio.wait([connection.closed for connection in self._connections])
