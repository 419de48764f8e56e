"""What every call passes through on any transport: access, admission and its namespace."""

import asyncio
from collections.abc import Iterable
from typing import Any, Protocol

from google.protobuf.message import Message
from prometheus_client import Gauge

from tt_persist._api.errors import InvalidArgument, Unavailable, overloaded
from tt_persist._api.limits import KIB
from tt_persist._api.tokens import decode_task_token
from tt_persist._cluster.endpoints import Endpoints
from tt_persist._kinds.base.lookup import find_by_id, find_by_name
from tt_persist._kinds.base.rpcs import AnyRpc, Call, CallContext, FrontendDependencies, Rpc, Scope
from tt_persist._roles.frontend.permissions import Permissions
from tt_persist._runtime.deadlines import deadline
from tt_persist.metrics import REGISTRY

_POLLING: dict[asyncio.Task[Any], "Dispatcher"] = {}
"""The task of each long poll in this process, and the dispatcher that serves it."""
Gauge("tt_persist_frontend_long_polls", "Long polls in flight.", registry=REGISTRY).set_function(
    lambda: len(_POLLING)
)

_SMALL_REQUEST_BYTES = 16 * KIB
_LARGE_REQUESTS_SHARE = 0.75
_IN_NAMESPACE = Scope.NAMESPACE


class Authenticator(Protocol):
    """Turns a call's `authorization` header into its permissions, or raises `Unauthenticated`."""

    async def authenticate(self, authorization: str) -> Permissions: ...


class _InFlight:
    """The calls of one sort that are being served, bounded in number and in bytes."""

    def __init__(self, what: str, maximum: int, maximum_bytes: int) -> None:
        self._what, self._maximum, self._maximum_bytes = what, maximum, maximum_bytes
        self._count = self._size_bytes = 0

    def admit(self, size_bytes: int) -> None:
        """Count a call or refuse it. A large one must leave space for small ones, or be alone."""
        if self._count >= self._maximum:
            raise overloaded(f"The server is at its limit of {self._count} {self._what} in flight.")
        share = 1 if size_bytes <= _SMALL_REQUEST_BYTES else _LARGE_REQUESTS_SHARE
        if self._count and self._size_bytes + size_bytes > share * self._maximum_bytes:
            raise overloaded(
                f"The server is at its limit of {self._maximum_bytes} bytes of {self._what} "
                "in flight."
            )
        self._count += 1
        self._size_bytes += size_bytes

    def release(self, size_bytes: int) -> None:
        self._count -= 1
        self._size_bytes -= size_bytes


class Dispatcher:
    """Serves each RPC from its declaration. `rpcs` holds the declarations by their gRPC paths."""

    def __init__(
        self,
        deps: FrontendDependencies,
        rpcs: Iterable[AnyRpc],
        authenticator: Authenticator | None,
    ) -> None:
        self.rpcs = {rpc.path: rpc for rpc in rpcs}
        self._deps = deps
        self._authenticator = authenticator
        limits = deps.limits
        self._requests = _InFlight(
            "requests", limits.requests_in_flight, limits.requests_in_flight_bytes
        )
        self._long_polls = _InFlight(
            "long polls", limits.long_polls_in_flight, limits.long_polls_in_flight_bytes
        )
        self._stopping = False

    async def call(
        self,
        rpc: Rpc[Any, Message],
        request: Any,
        context: CallContext,
        size_bytes: int | None = None,
        is_repeat: bool = False,
    ) -> Message:
        """Serve one call, in a task that does nothing else meanwhile. `status_of` reads errors.

        A transport that has parsed the request from bytes gives their size, and says whether it
        has been served before. Access, admission and the namespace are judged anew even so.
        """
        permissions = None
        if self._authenticator is not None:
            # Before admission, so that unauthenticated callers cannot use up the limits.
            headers = dict(context.invocation_metadata() or ())
            permissions = await self._authenticator.authenticate(headers.get("authorization", ""))
        deadline.set(context.expires_at)
        if size_bytes is None:
            size_bytes = request.ByteSize()

        waits, in_flight, poll = rpc.long_poll, self._requests, None
        if waits is True or (waits is not False and waits(request)):
            if self._stopping:
                raise _stopping()
            in_flight, poll = self._long_polls, asyncio.current_task()
        in_flight.admit(size_bytes)
        if poll is not None:
            _POLLING[poll] = self
        try:
            call = Call(self._deps, context, is_repeat)
            await self._check(rpc, call, request, permissions)
            return await (rpc.serve(call, request) if rpc.serve else call.forward(rpc, request))
        except asyncio.CancelledError:
            if poll is None or not self._stopping or poll.uncancel():
                raise
            if rpc.on_stop is None:
                raise _stopping() from None
            return rpc.on_stop()
        finally:
            in_flight.release(size_bytes)
            if poll is not None:
                # A cancelled task keeps its error, whose traceback holds this frame's request.
                del _POLLING[poll], poll

    def end_long_polls(self) -> None:
        """Answer the long polls in flight, and refuse new ones."""
        if not self._stopping:
            self._stopping = True
            # A server in another thread may change the original meanwhile.
            for poll, dispatcher in _POLLING.copy().items():
                if dispatcher is self:
                    poll.cancel()

    async def _check(
        self, rpc: AnyRpc, call: Call, request: Any, permissions: Permissions | None
    ) -> None:
        """Check the token, the permissions, the namespace and the request, and fill in `call`."""
        if rpc.token_type is not None:
            call.token = decode_task_token(rpc.token_type, request.task_token)
            if not request.namespace:
                request.namespace = (await find_by_id(self._deps, call.token.namespace_id)).name
        if permissions is not None:
            _authorize(rpc, request, permissions)
            for endpoint in rpc.calls_endpoints(request) if rpc.calls_endpoints else ():
                permissions.require_call(endpoint, await self._namespace_behind(endpoint))
        if rpc.scope is _IN_NAMESPACE:
            call.namespace = await find_by_name(self._deps, request.namespace)
            if rpc.token_type is not None and call.token.namespace_id != call.namespace.id:
                raise InvalidArgument(
                    "Operation requested with a token from a different namespace."
                )
        rpc.validate(call, request)

    async def _namespace_behind(self, endpoint: str) -> str:
        """Return the name of the namespace that an endpoint's workers are in, if it has one."""
        found = await self._deps.per_host(Endpoints).by_name(endpoint)
        if found is None or not found.namespace_id:
            return ""
        # A later namespace may have the name that the endpoint was given.
        namespace = await self._deps.namespaces.get_by_id(found.namespace_id)
        return namespace.name if namespace else ""


def _authorize(rpc: AnyRpc, request: Any, permissions: Permissions) -> None:
    permissions.require(rpc.permission, "" if rpc.scope is Scope.CLUSTER else request.namespace)
    if rpc.also_acts_in is not None:
        for name in rpc.also_acts_in(request):
            permissions.require(rpc.permission, name)


def _stopping() -> Unavailable:
    return Unavailable("The server is shutting down.")
