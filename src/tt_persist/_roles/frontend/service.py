"""The Frontend role's gRPC server."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from google.rpc.code_pb2 import Code
from google.rpc.status_pb2 import Status
from prometheus_client import Counter

from tt_persist._api.limits import MIB, Limits
from tt_persist._cluster.calls import Caller
from tt_persist._grpc import Call, Failure, Handler, Listener
from tt_persist._kinds.base.rpcs import Dependencies, Route
from tt_persist._roles.frontend.access import Access
from tt_persist._roles.frontend.cluster import Health
from tt_persist._roles.frontend.dispatch import Dispatcher
from tt_persist._roles.frontend.parsing import CHEAP_BYTES, parse_request
from tt_persist._roles.frontend.status import status_of
from tt_persist._roles.frontend.subjects import all_routes
from tt_persist._roles.frontend.time_skipping import SkippingClock
from tt_persist._runtime.clock import Clock
from tt_persist.metrics import REGISTRY
from tt_persist.namespaces import NamespaceRegistry
from tt_persist.visibility import VisibilityReader

if TYPE_CHECKING:
    from tt_persist._roles.frontend.bearer import BearerTokens
    from tt_persist._roles.frontend.http.server import HttpServer

_REQUESTS = Counter("tt_persist_frontend_requests", "Calls received.", ["rpc"], registry=REGISTRY)
_ERRORS = Counter(
    "tt_persist_frontend_errors", "Calls that failed.", ["rpc", "code"], registry=REGISTRY
)

_REQUEST_BYTES = 4 * MIB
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
        self._tokens = _bearer_tokens(access)
        self._health = Health()
        self._access, self._limits = access, limits
        self._http: HttpServer | None = None
        self.dispatcher = Dispatcher(deps, all_routes(deps, self._health, test_clock), self._tokens)
        self._listener = Listener(
            {path: self._handler(route) for path, route in self.dispatcher.routes.items()},
            request_bytes=max(
                _REQUEST_BYTES, limits.event_batch_bytes, limits.payload_bytes + limits.memo_bytes
            ),
            # Above the dispatcher's limits, so that an overloaded client is told instead of queued.
            calls_per_connection=2 * (limits.requests_in_flight + limits.long_polls_in_flight),
            tls=access.ssl_context(),
            authenticate=None if self._tokens is None else self._refuse_stranger,
        )

    async def start(self, ip: str, port: int) -> int:
        """Listen, and return the port. Raises `OSError` or `AccessError`."""
        if self._tokens is not None:
            await self._tokens.load()
        return await self._listener.start(ip, port)

    async def start_http(self, ip: str, port: int) -> int:
        """After `start`, serve streams and channels over HTTP too. Needs the `http` extra."""
        from tt_persist._roles.frontend.http.server import HttpServer

        self._http = HttpServer(self.dispatcher, self._access, self._tokens, self._limits)
        return await self._http.start(ip, port)

    def set_serving(self, serving: bool) -> None:
        """What the health check answers. Calls are served either way."""
        self._health.serving = serving

    async def stop(self) -> None:
        """End long polls at once, and give other calls time to finish."""
        self._health.serving = False
        self.dispatcher.end_long_polls()
        if self._http is not None:
            await self._http.stop()
        await self._listener.stop(_STOP_GRACE_SECONDS)

    def _handler(self, route: Route) -> Handler:
        dispatch, request_type, limits = self.dispatcher.call, route.request_type, self._limits
        name = route.method.name
        count = _REQUESTS.labels(name).inc

        async def serve(data: bytes, call: Call) -> bytes:
            count()
            try:
                if len(data) > CHEAP_BYTES:
                    await self._authenticate(call)
                request = parse_request(request_type, data, limits)
                del data
                if route.long_poll:
                    call.release_room()  # It may be waiting for a worker's large request.
                return (await dispatch(route, request, call)).SerializeToString()
            except Exception as error:
                status = status_of(error)
            raise _counted_failure(name, status)

        return serve

    async def _authenticate(self, call: Call) -> None:
        """The dispatcher checks every call. This comes earlier, to spare costly work."""
        if self._tokens is not None:
            headers = dict(call.invocation_metadata())
            await self._tokens.authenticate(headers.get("authorization", ""))

    async def _refuse_stranger(self, call: Call) -> None:
        try:
            return await self._authenticate(call)
        except Exception as error:
            status = status_of(error)
        name = self.dispatcher.routes[call.head.path].method.name
        _REQUESTS.labels(name).inc()
        raise _counted_failure(name, status)


def _counted_failure(rpc: str, status: Status) -> Failure:
    _ERRORS.labels(rpc, Code.Name(status.code)).inc()
    details = status.SerializeToString() if status.details else b""
    return Failure(status.code, status.message, details)


def _bearer_tokens(access: Access) -> "BearerTokens | None":
    if access.jwt_keys is None:
        return None
    # Imported late: loading the cryptography library would slow every test server's start.
    from tt_persist._roles.frontend.bearer import BearerTokens

    return BearerTokens(access)
