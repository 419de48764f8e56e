"""The transport between processes: a port for each host, and a connection to each peer."""

import asyncio
import functools
from collections.abc import Callable, Coroutine, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from tt_persist._api.limits import MIB, Limits
from tt_persist._cluster.calls import Handlers, Method, Target
from tt_persist._cluster.peers.listener import PeerListener
from tt_persist._cluster.peers.peer import Peer
from tt_persist._cluster.transport import Transport
from tt_persist._runtime.addresses import join_address
from tt_persist._runtime.background import Background

if TYPE_CHECKING:
    from tt_persist._cluster.peer_tls import PeerTls

_DRAIN_SECONDS = 0.5
"""How long calls to a host that is leaving, or has left, get to finish."""


class PeerEndpoint(NamedTuple):
    """Where a host listens for its peers, and the address that they are told.

    Port 0 takes a free port. The port that is bound is advertised, unless another is given.
    """

    ip: str
    port: int
    advertised_host: str
    advertised_port: int | None = None


class NetworkTransport(Transport):
    """A transport that serves only callers that hold `secret`. Local calls stay direct.

    Hosts prove themselves with the secret too, unless `tls` gives them certificates of their own.
    A host starts the calls of one connection in the order in which they were made.
    """

    def __init__(
        self,
        *,
        listeners: Mapping[str, PeerEndpoint],
        secret: bytes,
        limits: Limits,
        tls: "PeerTls | None" = None,
        on_stray_call: Callable[[str], None] = lambda owner: None,
    ) -> None:
        # This is imported late, because loading `cryptography` would slow every server's start.
        from tt_persist._cluster.peer_tls import calling_context, listening_context, tls_from_secret

        super().__init__()
        as_caller = tls_from_secret(secret)
        as_host = tls or as_caller
        # The largest message is a workflow task: history, pending updates and queries.
        message_bytes = min(
            limits.history_bytes
            + limits.updates_in_flight_bytes
            + 4 * max(limits.event_batch_bytes, limits.payload_bytes)
            + limits.state_bytes,
            2047 * MIB,
        )
        self._new_listener = functools.partial(
            PeerListener, listening_context(as_host, as_caller), message_bytes, on_stray_call
        )
        self._new_peer = functools.partial(
            Peer,
            tls=calling_context(as_caller, as_host),
            server_name=as_host.server_name,
            message_bytes=message_bytes,
        )
        self._endpoints = listeners
        self._listeners: dict[str, PeerListener] = {}
        self._peers: dict[str, Peer] = {}
        self._closing = Background()
        self._is_closed = False

    async def reserve(self, role: str) -> str:
        if (endpoint := self._endpoints.get(role)) is None:
            return await super().reserve(role)
        listener = self._new_listener()
        port = await listener.open(endpoint.ip, endpoint.port)
        address = join_address(endpoint.advertised_host, endpoint.advertised_port or port)
        self._listeners[address] = listener
        return address

    async def serve(self, address: str, handlers: Handlers) -> None:
        await super().serve(address, handlers)
        self._listeners[address].serve(handlers, functools.partial(super().send, "", address))

    def keep_only(self, addresses: frozenset[str]) -> None:
        for address in self._peers.keys() - addresses:
            self._closing.start(self._peers.pop(address).close(_DRAIN_SECONDS))

    async def close(self) -> None:
        self._is_closed = True
        listeners, self._listeners = self._listeners, {}
        peers, self._peers = self._peers, {}
        await asyncio.gather(
            *(listener.close(_DRAIN_SECONDS) for listener in listeners.values()),
            *(peer.close() for peer in peers.values()),
            self._closing.join(),
        )

    def send(
        self, source: str, address: str, method: Method[Any, Any], target: Target, request: Any
    ) -> Coroutine[Any, Any, Any]:
        # This only chooses the way, so it adds no coroutine of its own to each call.
        if address in self._listeners or self._is_closed:
            return super().send(source, address, method, target, request)
        if (peer := self._peers.get(address)) is None:
            peer = self._peers[address] = self._new_peer(address)
        return peer.call(method, target, request)
