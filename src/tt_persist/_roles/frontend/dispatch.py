"""What every call passes through on any transport: access, admission and its namespace."""

import asyncio
from collections.abc import Iterable
from typing import Any, Protocol

from google.protobuf.message import Message
from prometheus_client import Gauge

from tt_persist._api.errors import InvalidArgument, Unavailable, overloaded
from tt_persist._api.limits import KIB
from tt_persist._api.tokens import decode_token
from tt_persist._kinds.base.lookup import find_by_id, find_by_name
from tt_persist._kinds.base.rpcs import AnyRpc, Call, CallContext, FrontendDependencies, Rpc, Scope
from tt_persist._roles.frontend.permissions import Permissions
from tt_persist._runtime.deadlines import deadline
from tt_persist.metrics import REGISTRY

_LONG_POLLS = Gauge("tt_persist_frontend_long_polls", "Long polls in flight.", registry=REGISTRY)

_SMALL_REQUEST_BYTES = 16 * KIB
_LARGE_REQUESTS_SHARE = 0.75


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
        self._polling_tasks: dict[asyncio.Task[Any], None] = {}
        self._stopping = False

    async def call(self, rpc: AnyRpc, request: Any, context: CallContext) -> Message:
        """Serve one call, in a task that does nothing else meanwhile. `status_of` reads errors."""
        permissions = None
        if self._authenticator is not None:
            # Before admission, so that unauthenticated callers cannot use up the limits.
            headers = dict(context.invocation_metadata() or ())
            permissions = await self._authenticator.authenticate(headers.get("authorization", ""))
        remaining_seconds = context.time_remaining()
        deadline.set(
            None
            if remaining_seconds is None
            else asyncio.get_running_loop().time() + remaining_seconds
        )

        call, waits = Call(self._deps, context), rpc.long_poll
        if waits is True or (waits is not False and waits(request)):
            return await self._long_poll(rpc, call, request, permissions)
        size_bytes = request.ByteSize()
        self._requests.admit(size_bytes)
        try:
            return await self._handle(rpc, call, request, permissions)
        finally:
            self._requests.release(size_bytes)

    def end_long_polls(self) -> None:
        """Answer the long polls in flight, and refuse new ones."""
        if not self._stopping:
            self._stopping = True
            for task in self._polling_tasks:
                task.cancel()

    async def _long_poll(
        self, rpc: Rpc[Any, Message], call: Call, request: Any, permissions: Permissions | None
    ) -> Message:
        if self._stopping:
            raise _stopping()
        size_bytes = request.ByteSize()
        self._long_polls.admit(size_bytes)
        task = asyncio.current_task()
        assert task is not None
        self._polling_tasks[task] = None
        _LONG_POLLS.inc()
        try:
            return await self._handle(rpc, call, request, permissions)
        except asyncio.CancelledError:
            if not self._stopping or task.uncancel():
                raise
            if rpc.on_stop is None:
                raise _stopping() from None
            return rpc.on_stop()
        finally:
            self._long_polls.release(size_bytes)
            # A cancelled task keeps its error, whose traceback holds this frame and the request.
            del self._polling_tasks[task], task
            _LONG_POLLS.dec()

    async def _handle(
        self, rpc: Rpc[Any, Message], call: Call, request: Any, permissions: Permissions | None
    ) -> Message:
        if rpc.token_type is not None:
            call.token = decode_token(rpc.token_type, request.task_token)
            if not request.namespace:
                request.namespace = (await find_by_id(self._deps, call.token.namespace_id)).name
        if permissions is not None:
            _authorize(rpc, request, permissions)
        if rpc.scope is Scope.NAMESPACE:
            call.namespace = await find_by_name(self._deps, request.namespace)
            if rpc.token_type is not None and call.token.namespace_id != call.namespace.id:
                raise InvalidArgument(
                    "Operation requested with a token from a different namespace."
                )
        rpc.validate(call, request)
        return await (rpc.serve(call, request) if rpc.serve else call.forward(rpc, request))


def _authorize(rpc: AnyRpc, request: Any, permissions: Permissions) -> None:
    permissions.require(rpc.permission, "" if rpc.scope is Scope.CLUSTER else request.namespace)
    if rpc.also_acts_in is not None:
        for name in rpc.also_acts_in(request):
            permissions.require(rpc.permission, name)


def _stopping() -> Unavailable:
    return Unavailable("The server is shutting down.")
