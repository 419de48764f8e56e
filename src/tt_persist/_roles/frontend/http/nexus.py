"""Nexus's HTTP routes, which start and cancel operations at workers, and complete workflows'."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote

from aiohttp import web
from aiohttp.typedefs import Handler
from google.protobuf.message import Message
from google.rpc import code_pb2 as codes
from temporalio.api.enums.v1 import NexusHandlerErrorRetryBehavior as Retry
from temporalio.api.errordetails.v1 import NamespaceNotFoundFailure

from tt_persist._api.errors import InvalidArgument, NotFound
from tt_persist._api.nexus import link_header
from tt_persist._api.nexus.failures import handler_error
from tt_persist._cluster import nexus_wire as wire
from tt_persist._cluster.endpoints import Endpoints
from tt_persist._cluster.nexus import CALLBACK_TOKEN_HEADER, read_callback_token
from tt_persist._kinds.base.lookup import find_by_id
from tt_persist._kinds.base.rpcs import AnyRpc, FrontendDependencies, Permission
from tt_persist._outbound.client import HttpReply
from tt_persist._roles.frontend.dispatch import Authenticator, Dispatcher
from tt_persist._roles.frontend.http import nexus_pb2 as pb
from tt_persist._roles.frontend.http import nexus_rpcs, refusals
from tt_persist._roles.frontend.http.transfers import Transfers
from tt_persist._roles.frontend.metrics import ERRORS, REQUESTS
from tt_persist._roles.frontend.permissions import SYSTEM_NAMESPACE, Permissions
from tt_persist._roles.frontend.status import status_of
from tt_persist._runtime.deadlines import deadline

_MAX_CALL_SECONDS = 60.0
_EVERY_PERMISSION = Permissions([f"{SYSTEM_NAMESPACE}:admin"])
_ERROR_TYPES = {
    codes.INVALID_ARGUMENT: "BAD_REQUEST",
    codes.FAILED_PRECONDITION: "BAD_REQUEST",
    codes.ALREADY_EXISTS: "BAD_REQUEST",
    codes.UNAUTHENTICATED: "UNAUTHENTICATED",
    codes.PERMISSION_DENIED: "UNAUTHORIZED",
    codes.NOT_FOUND: "NOT_FOUND",
    codes.RESOURCE_EXHAUSTED: "RESOURCE_EXHAUSTED",
    codes.UNIMPLEMENTED: "NOT_IMPLEMENTED",
    codes.UNAVAILABLE: "UNAVAILABLE",
    codes.DEADLINE_EXCEEDED: "UPSTREAM_TIMEOUT",
}


class _Incoming(NamedTuple):
    """A request whose sender is authenticated, and whose body is not yet read."""

    http: web.Request
    path: list[str]
    query: dict[str, str]
    headers: dict[str, str]
    permissions: Permissions
    expires_at: float

    def invocation_metadata(self) -> Iterable[tuple[str, str]]:
        return self.headers.items()


class _NoTarget(NotFound):
    """An endpoint that leads nowhere, and whether it may later."""

    def __init__(self, message: str, retry: Retry.ValueType) -> None:
        super().__init__(message)
        self.retry = retry


class NexusRoutes:
    """The handlers of the routes. Every refusal is a Nexus handler error."""

    def __init__(
        self,
        deps: FrontendDependencies,
        dispatcher: Dispatcher,
        authenticator: Authenticator | None,
        transfers: Transfers,
    ) -> None:
        self._deps, self._dispatcher = deps, dispatcher
        self._authenticator, self._transfers = authenticator, transfers

    def add_to(self, router: web.UrlDispatcher) -> None:
        dispatch, complete = nexus_rpcs.dispatch, nexus_rpcs.complete
        in_namespace, rest = "/namespaces/{namespace:[^/]+}", r"{rest:[\s\S]*}"
        queue = in_namespace + "/task-queues/{task_queue:[^/]+}"
        for path, rpc, serve in (
            (f"{queue}/nexus-services/{rest}", dispatch, self._at_task_queue),
            (f"/nexus/endpoints/{{id:[^/]+}}/services/{rest}", dispatch, self._at_endpoint),
            (in_namespace + wire.COMPLETION_PATH, complete, self._complete),
            (wire.COMPLETION_PATH, complete, self._complete),
        ):
            router.add_route("*", path, self._handler(rpc, serve))

    def _handler(self, rpc: AnyRpc, serve: Callable[[_Incoming], Awaitable[HttpReply]]) -> Handler:
        REQUESTS.setdefault(rpc.name, 0)

        async def handle(http: web.Request) -> web.StreamResponse:
            REQUESTS[rpc.name] += 1
            try:
                return await self._send(http, await serve(await self._begin(http)))
            except Exception as error:
                return await self._send(http, _counted_refusal(rpc, error))

        return handle

    async def _begin(self, http: web.Request) -> _Incoming:
        path, query, headers = _read_head(http)
        permissions = _EVERY_PERMISSION
        if self._authenticator is not None:
            permissions = await self._authenticator.authenticate(headers.get("authorization", ""))
        if http.method != "POST":
            raise InvalidArgument(f'invalid request method: expected POST, got "{http.method}"')
        seconds = min(wire.read_timeout(headers) or _MAX_CALL_SECONDS, _MAX_CALL_SECONDS)
        deadline.set(expires_at := asyncio.get_running_loop().time() + seconds)
        return _Incoming(http, path, query, headers, permissions, expires_at)

    async def _at_task_queue(self, incoming: _Incoming) -> HttpReply:
        _, namespace, _, task_queue, _, *rest = incoming.path
        incoming.permissions.require(Permission.WRITER, namespace)
        return await self._dispatch(incoming, namespace, task_queue, rest)

    async def _at_endpoint(self, incoming: _Incoming) -> HttpReply:
        _, _, endpoint_id, _, *rest = incoming.path
        if (found := await self._deps.per_host(Endpoints).by_id(endpoint_id)) is None:
            final = Retry.NEXUS_HANDLER_ERROR_RETRY_BEHAVIOR_NON_RETRYABLE
            raise _NoTarget("nexus endpoint not found", final)
        spec = found.endpoint.spec
        if not spec.target.HasField("worker"):
            # The server would otherwise be a proxy to whatever its list allows.
            raise InvalidArgument("invalid endpoint target")
        if (namespace := await self._deps.namespaces.get_by_id(found.namespace_id)) is None:
            retry = Retry.NEXUS_HANDLER_ERROR_RETRY_BEHAVIOR_RETRYABLE
            raise _NoTarget("invalid endpoint target", retry)
        incoming.permissions.require_call(spec.name, namespace.name)
        queue = spec.target.worker.task_queue
        return await self._dispatch(incoming, namespace.name, queue, rest, spec.name)

    async def _dispatch(
        self,
        incoming: _Incoming,
        namespace: str,
        task_queue: str,
        path: list[str],
        endpoint: str = "",
    ) -> HttpReply:
        headers, query = dict(incoming.headers), incoming.query
        if self._authenticator is not None:
            # The worker could otherwise act as the caller, in any of the caller's namespaces.
            headers.pop("authorization", None)
        match path:
            case [service, operation]:
                body = await self._transfers.receive(incoming.http)
                request = wire.read_start(service, operation, query, headers, body)
                del body
            case [service, operation, "cancel"]:
                request = wire.read_cancel(service, operation, query, headers)
            case [service, operation, token, "cancel"]:
                request = wire.read_cancel(service, operation, {"token": token}, headers)
            case _:
                raise NotFound("not found")
        request.endpoint = endpoint
        task = pb.DispatchNexusTaskRequest(
            namespace=namespace, task_queue=task_queue, request=request
        )
        request = task.request  # Only one copy waits.
        return wire.write_reply(request, await self._call(nexus_rpcs.dispatch, task, incoming))

    async def _complete(self, incoming: _Incoming) -> HttpReply:
        match incoming.path:
            case ["namespaces", namespace, *_]:
                pass
            case _:
                token = read_callback_token(incoming.headers.get(CALLBACK_TOKEN_HEADER, ""))
                namespace = (await find_by_id(self._deps, token.namespace_id)).name
        incoming.permissions.require(nexus_rpcs.complete.permission, namespace)
        completion = wire.read_completion(
            incoming.headers, await self._transfers.receive(incoming.http)
        )
        request = pb.CompleteNexusOperationRequest(namespace=namespace, completion=completion)
        await self._call(nexus_rpcs.complete, request, incoming)
        return HttpReply(200, {})

    async def _call(self, rpc: AnyRpc, request: Message, incoming: _Incoming) -> Any:
        async with asyncio.timeout_at(incoming.expires_at):
            return await self._dispatcher.call(rpc, request, incoming)

    async def _send(self, http: web.Request, reply: HttpReply) -> web.StreamResponse:
        response = web.Response(status=reply.status, headers=reply.headers, body=reply.body)
        return await self._transfers.send(http, response)


def _read_head(http: web.Request) -> tuple[list[str], dict[str, str], dict[str, str]]:
    """Return the path's segments, the query and the headers.

    Of a name that is repeated, the first value counts, except that all the links do.
    """
    headers: dict[str, str] = {}
    try:
        path = [unquote(each, errors="strict") for each in http.rel_url.raw_parts[1:]]
        query = dict(reversed(parse_qsl(http.rel_url.raw_query_string, errors="strict")))
        for raw_name, raw_value in http.raw_headers:
            name, value = raw_name.decode().lower(), raw_value.decode()
            if name == link_header.NAME and name in headers:
                headers[name] += f", {value}"
            headers.setdefault(name, value)
        http.raw_path.encode()  # Raises for a bad byte that was sent without an escape.
    except UnicodeError:
        raise InvalidArgument("The URL or a header is not valid UTF-8.") from None
    return path, query, headers


def _counted_refusal(rpc: AnyRpc, error: Exception) -> HttpReply:
    status = status_of(error)
    ERRORS.labels(rpc.name, codes.Code.Name(status.code)).inc()
    failure = handler_error(_ERROR_TYPES.get(status.code, "INTERNAL"), status.message)
    match error:
        case _NoTarget():
            failure.nexus_handler_failure_info.retry_behavior = error.retry
        case NotFound(details=[NamespaceNotFoundFailure(namespace=name)]):
            failure.message = f'namespace not found: "{name}"'
    reply = wire.write_refusal(failure)
    return reply._replace(headers={**reply.headers, **refusals.HEADERS.get(status.code, {})})
