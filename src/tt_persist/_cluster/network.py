"""The transport between processes: gRPC over mutual TLS, with a listener for each host."""

import asyncio
import functools
import logging
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import grpc
from google.protobuf import any_pb2, descriptor_pool, message_factory
from google.protobuf.message import Message

from tt_persist._api import errors
from tt_persist._api.limits import MIB, Limits
from tt_persist._cluster.calls import Handlers, Method, Target, WrongOwner
from tt_persist._cluster.peer_pb2 import PeerCall, PeerReply
from tt_persist._cluster.transport import NotDelivered, Transport
from tt_persist._runtime.addresses import join_address
from tt_persist._runtime.background import Background
from tt_persist._runtime.deadlines import deadline

if TYPE_CHECKING:
    from tt_persist._cluster.peer_tls import PeerTls

logger = logging.getLogger(__name__)

_CallContext = grpc.aio.ServicerContext[bytes, bytes]
_PACKAGE = "tt_persist.v1"
_CONNECT_SECONDS = 0.5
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


class GrpcTransport(Transport):
    """A transport that serves only callers that hold `secret`. Local calls stay direct.

    Hosts prove themselves with the secret too, unless `tls` gives them certificates of their own.
    """

    def __init__(
        self,
        *,
        listeners: Mapping[str, PeerEndpoint],
        secret: bytes,
        limits: Limits,
        tls: "PeerTls | None" = None,
        on_stray_call: Callable[[], None] = lambda: None,
    ) -> None:
        # This is imported late, because loading `cryptography` would slow every server's start.
        from tt_persist._cluster.peer_tls import tls_from_secret

        super().__init__()
        self._listeners = listeners
        self._as_caller = tls_from_secret(secret)
        self._as_host = tls or self._as_caller
        self._on_stray_call = on_stray_call
        # The largest message is a workflow task: history, pending updates and queries.
        message_bytes = min(
            limits.history_bytes
            + limits.updates_in_flight_bytes
            + 4 * max(limits.event_batch_bytes, limits.payload_bytes)
            + limits.state_bytes,
            2047 * MIB,
        )
        self._options = [
            ("grpc.max_receive_message_length", message_bytes),
            ("grpc.max_send_message_length", message_bytes),
        ]
        self._servers: dict[str, grpc.aio.Server] = {}
        self._peers: dict[str, _Peer] = {}
        self._closing = Background()

    async def reserve(self, role: str) -> str:
        if (listener := self._listeners.get(role)) is None:
            return await super().reserve(role)
        server = grpc.aio.server(
            options=[
                *self._options,
                ("grpc.so_reuseport", 0),
                # Callers bound their own calls; gRPC would cancel a burst of over 1,000.
                ("grpc.server.max_pending_requests", 1_000_000),
                ("grpc.server.max_pending_requests_hard_limit", 1_000_000),
            ]
        )
        credentials = grpc.ssl_server_credentials(
            [(self._as_host.private_key, self._as_host.certificate)],
            root_certificates=self._as_caller.trusted,
            require_client_auth=True,
        )
        port = server.add_secure_port(join_address(listener.ip, listener.port), credentials)
        address = join_address(listener.advertised_host, listener.advertised_port or port)
        self._servers[address] = server
        return address

    async def serve(self, address: str, handlers: Handlers) -> None:
        await super().serve(address, handlers)
        server = self._servers[address]
        services: dict[str, dict[str, grpc.RpcMethodHandler[bytes, bytes]]] = {}
        for method in handlers:
            answer = functools.partial(self._answer, address, method)
            service = services.setdefault(f"{_PACKAGE}.{method.service}", {})
            service[method.name] = grpc.unary_unary_rpc_method_handler(answer)
        for name, service in services.items():
            server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, service)])
        await server.start()

    def keep_only(self, addresses: frozenset[str]) -> None:
        for address in self._peers.keys() - addresses:
            self._closing.start(self._peers.pop(address).close(_DRAIN_SECONDS))

    async def close(self) -> None:
        servers, self._servers = self._servers, {}
        peers, self._peers = self._peers, {}
        await asyncio.gather(
            *(server.stop(_DRAIN_SECONDS) for server in servers.values()),
            *(peer.close(None) for peer in peers.values()),
            self._closing.join(),
        )

    async def send(
        self, source: str, address: str, method: Method[Any, Any], target: Target, request: Any
    ) -> Any:
        if address in self._servers:
            return await super().send(source, address, method, target, request)
        if (peer := self._peers.get(address)) is None:
            peer = self._peers[address] = _Peer(address, self._dial(address))
        reply = await peer.call(f"/{_PACKAGE}.{method.service}/{method.name}", target, request)
        if reply.HasField("response"):
            return method.response_type.FromString(reply.response)
        if reply.HasField("wrong_owner"):
            raise WrongOwner(reply.wrong_owner)
        error = reply.error
        raise errors.error_for(error.code, error.message, *map(_unpack, error.details))

    def _dial(self, address: str) -> grpc.aio.Channel:
        options: list[tuple[str, int | str]] = [
            *self._options,
            ("grpc.enable_http_proxy", 0),
            ("grpc.enable_retries", 0),
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 500),
            ("grpc.dns_min_time_between_resolutions_ms", 1000),
            ("grpc.ssl_target_name_override", self._as_host.server_name),
        ]
        credentials = grpc.ssl_channel_credentials(
            self._as_host.trusted, self._as_caller.private_key, self._as_caller.certificate
        )
        return grpc.aio.secure_channel(f"dns:///{address}", credentials, options)

    async def _answer(
        self, address: str, method: Method[Any, Any], data: bytes, context: _CallContext
    ) -> bytes:
        call, reply = PeerCall.FromString(data), PeerReply()
        target = Target(call.namespace_id, call.name)
        request = method.request_type.FromString(call.request)
        del call  # It holds another copy of the request.
        if (remaining_seconds := context.time_remaining()) is not None:
            deadline.set(asyncio.get_running_loop().time() + remaining_seconds)
        try:
            response = await super().send("", address, method, target, request)
            reply.response = response.SerializeToString()
        except errors.ServiceError as error:
            reply.error.code, reply.error.message = error.code, error.message
            for detail in error.details:
                reply.error.details.add().Pack(detail)
        except WrongOwner as error:
            # The caller may have seen a newer roster than this process has.
            self._on_stray_call()
            reply.wrong_owner = error.owner
        except NotDelivered:
            reply.wrong_owner = ""
        return reply.SerializeToString()


class _Peer:
    """The connection to one host of another process."""

    def __init__(self, address: str, channel: grpc.aio.Channel) -> None:
        self._address = address
        self._channel = channel
        self._stub = functools.cache(channel.unary_unary)
        self._closed = self._has_warned = False

    async def close(self, grace_seconds: float | None) -> None:
        self._closed = True
        await self._channel.close(grace_seconds)

    async def call(self, path: str, target: Target, request: Message) -> PeerReply:
        data = PeerCall(
            namespace_id=target.namespace_id, name=target.name, request=request.SerializeToString()
        ).SerializeToString()
        await self._connect()
        expires_at = deadline.get()
        timeout = None if expires_at is None else expires_at - asyncio.get_running_loop().time()
        try:
            reply = await self._stub(path)(data, timeout=timeout)
        except grpc.aio.AioRpcError as error:
            raise self._service_error(error, path) from None
        except asyncio.CancelledError:
            # Closing a channel cancels its calls, which is not to cancel their callers.
            task = asyncio.current_task()
            if task is not None and task.cancelling():
                raise
            raise errors.Unavailable(f"The host {self._address} left during the call.") from None
        self._has_warned = False
        return PeerReply.FromString(reply)

    async def _connect(self) -> None:
        """Connect before sending, because gRPC's UNAVAILABLE does not say if a call was sent."""
        loop = asyncio.get_running_loop()
        gives_up_at = loop.time() + _CONNECT_SECONDS
        while not self._closed:
            state = self._channel.get_state(try_to_connect=True)
            if state is grpc.ChannelConnectivity.READY:
                return
            if state is grpc.ChannelConnectivity.TRANSIENT_FAILURE or loop.time() > gives_up_at:
                self._warn_once(
                    "no connection: see that it runs, with this database and the same "
                    "--tls-peer-ca, and that on another machine it has an --ip beyond loopback"
                )
                break
            await asyncio.sleep(0.005)
        raise NotDelivered(f"{self._address} cannot be reached")

    def _service_error(self, error: grpc.aio.AioRpcError, path: str) -> Exception:
        code = error.code()
        if code is grpc.StatusCode.DEADLINE_EXCEEDED:
            return errors.DeadlineExceeded("The deadline passed.")
        self._warn_once(f"{code.name}: {error.details()}")
        if code is grpc.StatusCode.UNIMPLEMENTED:
            return errors.Unimplemented(f"The host {self._address} does not implement {path}.")
        return errors.Unavailable(f"The call to the host {self._address} failed ({code.name}).")

    def _warn_once(self, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            logger.warning("Cannot call a peer", extra={"peer": self._address, "cause": cause})


def _unpack(packed: any_pb2.Any) -> Message:
    descriptor = descriptor_pool.Default().FindMessageTypeByName(packed.TypeName())
    return message_factory.GetMessageClass(descriptor).FromString(packed.value)
