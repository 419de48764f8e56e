"""The Frontend role's gRPC server."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from google.protobuf.message import Message
from google.rpc.code_pb2 import Code
from google.rpc.status_pb2 import Status

from tt_persist._api.limits import KIB, MIB
from tt_persist._grpc import GrpcCall, GrpcFailure, GrpcHandler, Listener, SharedPort
from tt_persist._kinds.base.rpcs import AnyRpc, FrontendDependencies, Rpc, declared_in
from tt_persist._roles.frontend import (
    cluster,
    namespaces,
    nexus_tasks,
    search_attributes,
    task_queues,
    time_skipping,
    workers,
)
from tt_persist._roles.frontend.access import Access
from tt_persist._roles.frontend.dispatch import Dispatcher
from tt_persist._roles.frontend.metrics import ERRORS, REQUESTS
from tt_persist._roles.frontend.parsing import CHEAP_BYTES, parse_request
from tt_persist._roles.frontend.status import status_of
from tt_persist._roles.frontend.unserved import with_refusals
from tt_persist._runtime.clock import SkippingClock

if TYPE_CHECKING:
    from tt_persist._roles.frontend.bearer import BearerTokens
    from tt_persist._roles.frontend.http.server import HttpServer

_REQUEST_BYTES = 4 * MIB
_REMEMBERED_REQUESTS = 1024
"""The number of requests that are kept for each RPC whose clients repeat them."""
_REMEMBERED_REQUEST_BYTES = KIB
_STOP_GRACE_SECONDS = 10.0
_OPEN = Access()


class FrontendService:
    """The Frontend role, which serves its own RPCs and those that the kinds of run declare."""

    def __init__(
        self, deps: FrontendDependencies, kind_rpcs: Iterable[AnyRpc], access: Access = _OPEN
    ) -> None:
        limits = deps.limits
        self._tokens = _bearer_tokens(access)
        self._deps, self._access = deps, access
        self._http: HttpServer | None = None
        own_rpcs = declared_in(
            Rpc, cluster, namespaces, nexus_tasks, search_attributes, task_queues, workers
        )
        rpcs = [*kind_rpcs, *own_rpcs]
        if isinstance(deps.clock, SkippingClock):
            rpcs += declared_in(Rpc, time_skipping)
        self.dispatcher = Dispatcher(deps, with_refusals(rpcs), self._tokens)
        self._listener = Listener(
            {path: self._handler(rpc) for path, rpc in self.dispatcher.rpcs.items()},
            request_bytes=max(
                _REQUEST_BYTES, limits.event_batch_bytes, limits.payload_bytes + limits.memo_bytes
            ),
            # Above the dispatcher's limits, so that an overloaded client is told instead of queued.
            calls_per_connection=2 * (limits.requests_in_flight + limits.long_polls_in_flight),
            tls=access.ssl_context(),
            authenticate=None if self._tokens is None else self._refuse_unauthenticated,
        )

    async def start(self, ip: str, port: int | SharedPort) -> int:
        """Listen, and return the port. Raises `OSError` or `AccessError`."""
        if self._tokens is not None:
            await self._tokens.load()
        return await self._listener.start(ip, port)

    async def start_http(self, ip: str, port: int | SharedPort) -> int:
        """Serve streams, channels and Nexus over HTTP, after `start`. It needs the `http` extra."""
        from tt_persist._roles.frontend.http.server import HttpServer

        self._http = HttpServer(self._deps, self.dispatcher, self._access, self._tokens)
        return await self._http.start(ip, port)

    def set_serving(self, serving: bool) -> None:
        """Set what the health check answers. Calls are served either way."""
        self._deps.is_serving = serving

    async def stop(self) -> None:
        """End long polls at once, and give other calls time to finish."""
        self.set_serving(False)
        self.dispatcher.end_long_polls()
        if self._http is not None:
            await self._http.stop()
        await self._listener.stop(_STOP_GRACE_SECONDS)

    def _handler(self, rpc: AnyRpc) -> GrpcHandler:
        dispatch, limits, request_type = self.dispatcher.call, self._deps.limits, rpc.request_type
        REQUESTS.setdefault(rpc.name, 0)
        served: dict[bytes, Message] = {}

        async def serve(data: bytes, call: GrpcCall) -> bytes:
            REQUESTS[rpc.name] += 1
            try:
                if (size_bytes := len(data)) > CHEAP_BYTES:
                    await self._authenticate(call)
                key = data if rpc.is_repeated and size_bytes <= _REMEMBERED_REQUEST_BYTES else None
                is_repeat = key in served
                request = served[data] if is_repeat else parse_request(request_type, data, limits)
                del data
                if rpc.long_poll:
                    call.release_reservation()  # It may be waiting for a worker's large request.
                response = await dispatch(rpc, request, call, size_bytes, is_repeat)
                if key and not is_repeat:
                    # Only a stopping server answers without checking, and it takes no more polls.
                    if len(served) >= _REMEMBERED_REQUESTS:
                        served.clear()
                    served[key] = request
                return response.SerializeToString()
            except Exception as error:
                status = status_of(error)
            raise _counted_failure(rpc.name, status)

        return serve

    async def _authenticate(self, call: GrpcCall) -> None:
        """Check the token before costly work. The dispatcher checks every call again."""
        if self._tokens is not None:
            headers = dict(call.invocation_metadata())
            await self._tokens.authenticate(headers.get("authorization", ""))

    async def _refuse_unauthenticated(self, call: GrpcCall) -> None:
        try:
            return await self._authenticate(call)
        except Exception as error:
            status = status_of(error)
        name = self.dispatcher.rpcs[call.head.path].name
        REQUESTS[name] += 1
        raise _counted_failure(name, status)


def _counted_failure(rpc_name: str, status: Status) -> GrpcFailure:
    ERRORS.labels(rpc_name, Code.Name(status.code)).inc()
    details = status.SerializeToString() if status.details else b""
    return GrpcFailure(status.code, status.message, details)


def _bearer_tokens(access: Access) -> "BearerTokens | None":
    if access.jwt_keys is None:
        return None
    # Imported late: loading the cryptography library would slow every test server's start.
    from tt_persist._roles.frontend.bearer import BearerTokens

    return BearerTokens(access)
