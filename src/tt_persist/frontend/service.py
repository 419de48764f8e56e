"""The Frontend role's gRPC server."""

import socket
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import grpc
from google.protobuf.message import DecodeError
from prometheus_client import Counter

from tt_persist.api.errors import InvalidArgument, ResourceExhausted
from tt_persist.api.limits import MIB, Limits
from tt_persist.clock import Clock
from tt_persist.frontend.access import Access
from tt_persist.frontend.cluster import Health
from tt_persist.frontend.dispatch import Dispatcher
from tt_persist.frontend.routes import Dependencies, Route
from tt_persist.frontend.status import status_of
from tt_persist.frontend.subjects import all_routes
from tt_persist.frontend.time_skipping import SkippingClock
from tt_persist.metrics import REGISTRY
from tt_persist.namespaces import NamespaceRegistry
from tt_persist.rpc.calls import Caller
from tt_persist.visibility import VisibilityReader

if TYPE_CHECKING:
    from tt_persist.frontend.bearer import BearerTokens

_REQUESTS = Counter("tt_persist_frontend_requests", "Calls received.", ["rpc"], registry=REGISTRY)
_ERRORS = Counter(
    "tt_persist_frontend_errors", "Calls that failed.", ["rpc", "code"], registry=REGISTRY
)
_GRPC_CODES = {code.value[0]: code for code in grpc.StatusCode}

_REQUEST_BYTES = 4 * MIB
_RECEIVED_BYTES = 64 * MIB
"""gRPC itself refuses more, but in words that make SDKs retry. Up to here the refusal is ours."""
_STOP_GRACE_SECONDS = 10.0
_OPEN = Access()


class FrontendService:
    def __init__(
        self,
        *,
        visibility: VisibilityReader,
        namespaces: NamespaceRegistry,
        history: Caller,
        matching: Caller,
        clock: Clock,
        limits: Limits,
        new_id: Callable[[], str],
        cluster_id: str,
        shard_count: int,
        access: Access = _OPEN,
        test_clock: SkippingClock | None = None,
        store_name: str = "",
    ) -> None:
        deps = Dependencies(
            visibility=visibility,
            namespaces=namespaces,
            history=history,
            matching=matching,
            clock=clock,
            limits=limits,
            new_id=new_id,
            cluster_id=cluster_id,
            shard_count=shard_count,
            store_name=store_name,
            registers_on_first_use=test_clock is not None,
        )
        self._limits = limits
        self._request_bytes = max(
            _REQUEST_BYTES, limits.event_batch_bytes, limits.payload_bytes + limits.memo_bytes
        )
        self._credentials = access.server_credentials()
        self._tokens = _bearer_tokens(access)
        self._health = Health()
        self._server: grpc.aio.Server | None = None
        self.dispatcher = Dispatcher(deps, all_routes(deps, self._health, test_clock), self._tokens)

    async def start(self, ip: str, port: int) -> int:
        """Listen, and return the port. Raises `OSError` or `AccessError`."""
        if self._tokens is not None:
            await self._tokens.load()
        address = f"[{ip}]:{port}" if ":" in ip else f"{ip}:{port}"
        _check_can_bind(ip, port, address)
        server = grpc.aio.server(options=self._options())
        services: dict[str, dict[str, grpc.RpcMethodHandler[Any, Any]]] = defaultdict(dict)
        for route in self.dispatcher.routes.values():
            services[route.method.containing_service.full_name][route.method.name] = (
                self._grpc_handler(route)
            )
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(*service) for service in services.items()]
        )
        try:
            if self._credentials is None:
                port = server.add_insecure_port(address)
            else:
                port = server.add_secure_port(address, self._credentials)
        except RuntimeError as error:
            raise OSError(f"Cannot listen on {address}: {error}") from error
        await server.start()
        self._server = server
        return port

    def set_serving(self, serving: bool) -> None:
        """What the health check answers. Calls are served either way."""
        self._health.serving = serving

    async def stop(self) -> None:
        """End long polls at once, and give other calls time to finish."""
        self._health.serving = False
        self.dispatcher.end_long_polls()
        if self._server is not None:
            await self._server.stop(_STOP_GRACE_SECONDS)
            self._server = None

    def _options(self) -> list[tuple[str, int]]:
        calls = self._limits.requests_in_flight + self._limits.long_polls_in_flight
        return [
            ("grpc.so_reuseport", 0),
            ("grpc.max_receive_message_length", max(_RECEIVED_BYTES, 2 * self._request_bytes)),
            # gRPC cancels calls that queue beyond 1,000, which a burst of polls does.
            ("grpc.server.max_pending_requests", max(calls, 1000)),
            ("grpc.server.max_pending_requests_hard_limit", max(2 * calls, 3000)),
            # SDKs ping idle connections, some every 10 s. Our own pings find dead pollers.
            ("grpc.keepalive_permit_without_calls", 1),
            ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
            ("grpc.http2.max_pings_without_data", 0),
            ("grpc.keepalive_time_ms", 60_000),
            ("grpc.keepalive_timeout_ms", 20_000),
        ]

    def _grpc_handler(self, route: Route) -> "grpc.RpcMethodHandler[Any, Any]":
        call, parse = self.dispatcher.call, route.request_type.FromString
        name, limit_bytes = route.method.name, self._request_bytes
        count = _REQUESTS.labels(name).inc

        # Takes and gives bytes: gRPC would report a request that does not parse as UNKNOWN.
        async def serve(data: bytes, context: Any) -> bytes:
            count()
            try:
                if len(data) > limit_bytes:
                    # SDKs know by these words, which are grpc-go's, that a retry cannot help.
                    raise ResourceExhausted(
                        f"grpc: received message larger than max ({len(data)} vs. {limit_bytes})"
                    )
                try:
                    request = parse(data)
                except DecodeError:
                    raise InvalidArgument(
                        f"The request is not a valid {route.request_type.__name__} message, "
                        "or is nested more than 100 deep."
                    ) from None
                return (await call(route, request, context)).SerializeToString()
            except Exception as error:
                status = status_of(error)
            code = _GRPC_CODES[status.code]
            _ERRORS.labels(name, code.name).inc()
            details = (("grpc-status-details-bin", status.SerializeToString()),)
            await context.abort(code, status.message, details if status.details else ())
            raise AssertionError("abort() always raises")

        return grpc.unary_unary_rpc_method_handler(serve)


def _bearer_tokens(access: Access) -> "BearerTokens | None":
    if access.jwt_keys is None:
        return None
    # Imported late: loading the cryptography library would slow every test server's start.
    from tt_persist.frontend.bearer import BearerTokens

    return BearerTokens(access.jwt_keys, access.jwt_audience, access.jwt_issuer)


def _check_can_bind(ip: str, port: int, address: str) -> None:
    """gRPC does not say why it could not bind."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((ip, port))
    except OverflowError as error:
        raise OSError(f"Cannot listen on {address}: a port is from 0 to 65535") from error
    except OSError as error:
        raise OSError(error.errno, f"Cannot listen on {address}: {error.strerror}") from error
