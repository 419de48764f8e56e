"""Accepting connections, and stopping."""

import asyncio
import contextlib
import os
import ssl
from collections.abc import Mapping

from tt_persist.listener.calls import Handler
from tt_persist.listener.connection import Connection, Shared

_BACKLOG = 1024


class Listener:
    def __init__(
        self,
        handlers: Mapping[str, Handler],
        *,
        request_bytes: int,
        calls_per_connection: int,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        """`handlers` are keyed by path: `/package.Service/Method`."""
        self._shared = Shared(handlers, request_bytes, calls_per_connection)
        self._tls = tls
        self._server: asyncio.Server | None = None
        if tls is not None:
            tls.set_alpn_protocols(["h2"])

    async def start(self, ip: str, port: int) -> int:
        """Returns the port. Raises an `OSError` that names the address and the cause."""
        address = f"[{ip}]:{port}" if ":" in ip else f"{ip}:{port}"
        if not 0 <= port <= 0xFFFF:
            raise OSError(f"Cannot listen on {address}: a port is from 0 to 65535")
        try:
            self._server = await asyncio.get_running_loop().create_server(
                lambda: Connection(self._shared), ip, port, ssl=self._tls, backlog=_BACKLOG
            )
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise OSError(error.errno, f"Cannot listen on {address}: {cause}") from error
        return int(self._server.sockets[0].getsockname()[1])

    async def stop(self, grace_seconds: float) -> None:
        """Give the calls under way this long to finish, and cancel what is left."""
        shared = self._shared
        shared.stopping = True
        if self._server is not None:
            self._server.close()
        connections = list(shared.connections)
        for connection in connections:
            connection.go_away()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(grace_seconds):
                await _all_closed(connections)
        for connection in list(shared.connections):
            connection.abort()
        await _all_closed(connections)
        if shared.tasks:
            await asyncio.wait(shared.tasks)


async def _all_closed(connections: list[Connection]) -> None:
    if connections:
        await asyncio.wait([connection.closed for connection in connections])
