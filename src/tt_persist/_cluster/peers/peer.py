"""A host of another process as its callers see it: connecting to it, again when need be."""

import asyncio
import logging
import ssl
from typing import Any

from google.protobuf.message import Message

from tt_persist._cluster.calls import Method, Target
from tt_persist._cluster.peers.calling import CallingConnection
from tt_persist._cluster.transport import NotDelivered
from tt_persist._runtime.addresses import split_address
from tt_persist._runtime.background import Background
from tt_persist._runtime.backoff import Backoff

logger = logging.getLogger(__name__)

CONNECT_WAIT_SECONDS = 0.5
"""How long calls wait for a new connection. The attempt goes on without them."""
HANDSHAKE_SECONDS = 5.0
_BACKOFF = Backoff(first_seconds=0.05, max_seconds=0.5)


class Peer:
    """The connection to one address. It is made by the first call that finds none."""

    def __init__(
        self, address: str, tls: ssl.SSLContext, server_name: str, message_bytes: int
    ) -> None:
        self._address = address
        self._tls, self._server_name = tls, server_name
        self._message_bytes = message_bytes
        self._current: CallingConnection | None = None
        self._open: set[CallingConnection] = set()
        self._dialling = Background()
        self._is_unreachable = self._is_closed = False
        self._failures = 0
        self._last_fault: str | None = None

    async def call(self, method: Method[Any, Any], target: Target, request: Message) -> Any:
        if self._is_unreachable or self._is_closed:
            raise NotDelivered(f"{self._address} cannot be reached")
        if self._current is None or not self._current.takes_calls:
            self._current = self._open_connection()
        return await self._current.call(method, target, request)

    async def close(self, grace_seconds: float = 0.0) -> None:
        """Give the calls under way this long to finish, and end the rest."""
        self._is_closed = True
        try:
            for connection in self._open:
                connection.retire()
            if self._open and grace_seconds:
                await asyncio.wait([each.closed for each in self._open], timeout=grace_seconds)
        finally:
            for connection in self._open:
                connection.close()
            await self._dialling.stop()

    def _open_connection(self) -> CallingConnection:
        connection = CallingConnection(self._address, self._message_bytes, self._warn)
        self._open.add(connection)
        connection.closed.add_done_callback(lambda _: self._forget(connection))
        self._dialling.start(self._dial(connection))
        return connection

    def _forget(self, connection: CallingConnection) -> None:
        self._open.remove(connection)
        if self._current is connection:
            self._current = None  # It may hold most of a large message.

    async def _dial(self, connection: CallingConnection) -> None:
        def stop_waiting() -> None:
            self._is_unreachable = True
            connection.turn_back_unsent()

        waiting = asyncio.get_running_loop().call_later(CONNECT_WAIT_SECONDS, stop_waiting)
        try:
            await self._connect(connection)
        finally:
            waiting.cancel()
        if connection.greeted.done():
            self._failures, self._last_fault = 0, None
        else:
            self._is_unreachable = True
            self._failures += 1
            await asyncio.sleep(_BACKOFF.seconds_after(self._failures))
        self._is_unreachable = False

    async def _connect(self, connection: CallingConnection) -> None:
        """Return once the connection is greeted or closed."""
        try:
            host, port = split_address(self._address)
            async with asyncio.timeout(HANDSHAKE_SECONDS):
                await asyncio.get_running_loop().create_connection(
                    lambda: connection,
                    host,
                    port or 0,
                    ssl=self._tls,
                    server_hostname=self._server_name,
                )
                ends = connection.greeted, connection.closed
                await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        except (ssl.SSLError, ConnectionResetError) as error:
            connection.close(
                f"the TLS handshake failed ({str(error) or 'it hung up'}): see that it runs this "
                "release (0.1.0 speaks gRPC), with this database and the same --tls-peer-ca"
            )
        except (OSError, ValueError) as error:
            connection.close(
                f"no connection ({str(error) or 'no answer'}): see that it runs, and that on "
                "another machine it has an --ip beyond loopback"
            )
        except Exception as error:
            # Left open, the connection would go on taking calls, and never send them.
            connection.close(f"no connection ({error!r})")

    def _warn(self, fault: str) -> None:
        if fault != self._last_fault:
            self._last_fault = fault
            logger.warning("Cannot call a peer", extra={"peer": self._address, "cause": fault})
