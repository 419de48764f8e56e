"""The port of one host, at which other processes call it."""

import asyncio
import logging
import math
import ssl
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from tt_persist._api import errors
from tt_persist._cluster.calls import Method, Target, WrongOwner
from tt_persist._cluster.error_mapping import error_for_caller
from tt_persist._cluster.peers import frames, messages
from tt_persist._cluster.peers.answering import AnsweringConnection
from tt_persist._cluster.transport import NotDelivered
from tt_persist._grpc import Port

logger = logging.getLogger(__name__)

_SHARE_OF_FILES = 0.125
_WARN_EVERY_SECONDS = 60.0
_HANDSHAKE_FAILED = (
    "A peer's TLS handshake failed: see that it runs this release (0.1.0 speaks gRPC), "
    "with this database and the same --tls-peer-ca"
)

Deliver = Callable[[Method[Any, Any], Target, Any], Awaitable[Any]]
"""A function that hands a request to its handler, and fails as `Transport.send` does."""


class PeerListener:
    """A port that turns calls away as not delivered until `serve` says where they go."""

    def __init__(
        self, tls: ssl.SSLContext, message_bytes: int, on_stray_call: Callable[[str], None]
    ) -> None:
        self._message_bytes = message_bytes
        self._on_stray_call = on_stray_call
        self._methods: dict[bytes, Method[Any, Any]] = {}
        self._deliver: Deliver | None = None
        self._connections: set[AnsweringConnection] = set()
        self._warned_at = -math.inf
        self._port = Port(
            lambda: AnsweringConnection(self._answer, message_bytes, self._connections, self._warn),
            tls,
            share_of_files=_SHARE_OF_FILES,
            handshake_warning=_HANDSHAKE_FAILED,
        )

    async def open(self, ip: str, port: int) -> int:
        """Listen, and return the port. An `OSError` names the address and the cause."""
        return await self._port.open(ip, port)

    def serve(self, methods: Iterable[Method[Any, Any]], deliver: Deliver) -> None:
        self._methods = {messages.path_of(method): method for method in methods}
        self._deliver = deliver

    async def close(self, grace_seconds: float) -> None:
        """Give the calls under way this long to finish, and cancel the rest."""
        await self._port.close()
        connections = list(self._connections)
        for connection in connections:
            connection.say_goodbye()
        if connections:
            await asyncio.wait([each.closed for each in connections], timeout=grace_seconds)
        for connection in connections:
            connection.close()
        if handlers := [task for each in connections for task in each.cancelled_handlers]:
            await asyncio.wait(handlers)

    async def _answer(self, path: bytes, target: Target, request: bytes) -> messages.Outcome:
        try:
            if self._deliver is None:
                raise NotDelivered("the host is starting")
            if (method := self._methods.get(path)) is None:
                raise errors.Unimplemented(f"{path.decode(errors='replace')} is not implemented.")
            response = await self._deliver(method, target, method.request_type.FromString(request))
            data = response.SerializeToString()
            if len(data) > self._message_bytes:
                raise messages.too_large("response", len(data), self._message_bytes)
        except WrongOwner as error:
            # The caller may have seen a newer roster than this process has.
            self._on_stray_call(error.owner)
            return messages.pack_failure(error)
        except NotDelivered as error:
            return messages.pack_failure(error)
        except Exception as error:
            return messages.pack_failure(error_for_caller(error, method=path.decode("latin-1")))
        return frames.RESPONSE, data

    def _warn(self, caller_ip: str, fault: str) -> None:
        """Log at most once a minute, because a caller that is refused keeps trying."""
        now = asyncio.get_running_loop().time()
        if now - self._warned_at >= _WARN_EVERY_SECONDS:
            self._warned_at = now
            logger.warning("Dropped a peer's connection", extra={"peer": caller_ip, "cause": fault})
