"""The HTTP listener. Every request goes through the dispatcher, as a gRPC call does."""

import functools
import ipaddress
import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler
from google.protobuf import json_format
from google.rpc import code_pb2 as codes

from tt_persist.api.errors import InvalidArgument, NotFound, PermissionDenied
from tt_persist.api.limits import MIB
from tt_persist.frontend.access import Access
from tt_persist.frontend.dispatch import Dispatcher
from tt_persist.frontend.feeds import STREAM_SERVICE
from tt_persist.frontend.http import openapi
from tt_persist.frontend.http.endpoints import ENDPOINTS, Endpoint
from tt_persist.frontend.http.following import error_json, follow

_BODY_BYTES = 4 * MIB
_CALL_SECONDS = 30.0
_STOP_GRACE_SECONDS = 2.0
_STATUSES = {
    codes.INVALID_ARGUMENT: 400,
    codes.FAILED_PRECONDITION: 400,
    codes.UNAUTHENTICATED: 401,
    codes.PERMISSION_DENIED: 403,
    codes.NOT_FOUND: 404,
    codes.ALREADY_EXISTS: 409,
    codes.RESOURCE_EXHAUSTED: 429,
    codes.UNAVAILABLE: 503,
    codes.DEADLINE_EXCEEDED: 504,
}


class _CallContext(NamedTuple):
    authorization: str

    def invocation_metadata(self) -> Iterable[tuple[str, str]]:
        return (("authorization", self.authorization),)

    def time_remaining(self) -> float:
        return _CALL_SECONDS


class HttpServer:
    def __init__(self, dispatcher: Dispatcher, access: Access) -> None:
        self._dispatcher, self._access = dispatcher, access
        self._is_local = False
        app = web.Application(client_max_size=_BODY_BYTES, middlewares=[self._guard])
        app.router.add_get("/openapi.json", _serve_document)
        for endpoint in ENDPOINTS:
            # By default aiohttp matches no ID that holds a brace.
            path = endpoint.path.replace("}", ":[^/]+}")
            app.router.add_route(endpoint.verb, path, self._handler(endpoint))
        self._runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=_STOP_GRACE_SECONDS
        )

    async def start(self, ip: str, port: int) -> int:
        """Listen, and return the port. Raises `OSError`."""
        self._is_local = _names_loopback(ip) and not self._access.authenticates
        await self._runner.setup()
        await web.TCPSite(self._runner, ip, port, ssl_context=self._access.ssl_context()).start()
        return int(self._runner.addresses[0][1])

    async def stop(self) -> None:
        await self._runner.cleanup()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            self._refuse_other_sites(request)
            return await handler(request)
        except web.HTTPRequestEntityTooLarge:
            return _failure(InvalidArgument(f"The body is over {_BODY_BYTES} bytes."), 413)
        except web.HTTPClientError as error:
            problem = f"There is no endpoint {request.method} {request.path}. See /openapi.json."
            return _failure(NotFound(problem), error.status)
        except Exception as error:
            return _failure(error)

    def _refuse_other_sites(self, http: web.Request) -> None:
        """A page in the user's browser can reach loopback, by a form or by rebinding its name."""
        origin = http.headers.get("Origin")
        if origin is not None and origin.partition("://")[2] != http.host:
            raise PermissionDenied("Requests from pages of another origin are refused.")
        name = http.host.rpartition(":")[0] if not http.host.endswith("]") else http.host
        if self._is_local and not _names_loopback((name or http.host).strip("[]")):
            raise PermissionDenied("Without authentication, Host must be localhost or its address.")

    def _handler(self, endpoint: Endpoint) -> Handler:
        route = self._dispatcher.routes[f"/{STREAM_SERVICE.full_name}/{endpoint.rpc}"]

        async def serve(http: web.Request) -> web.StreamResponse:
            request: Any = route.request_type()
            _parse_body(await http.read(), request)
            _address(http, endpoint, request)
            context = _CallContext(http.headers.get("Authorization", ""))
            call = functools.partial(self._dispatcher.call, route, request, context)
            if endpoint.follows:
                return await follow(http, request, call)
            fields = json_format.MessageToDict(
                await call(), always_print_fields_with_no_presence=True
            )
            return web.json_response(fields)

        return serve


async def _serve_document(http: web.Request) -> web.Response:
    return web.json_response(openapi.document())


def _parse_body(body: bytes, request: Any) -> None:
    try:
        fields = json.loads(body) if body.strip() else {}
        if not isinstance(fields, dict):
            raise InvalidArgument("The body must be a JSON object.")
        json_format.ParseDict(fields, request)
    except (ValueError, TypeError, RecursionError, json_format.ParseError) as error:
        raise InvalidArgument(f"The body is not a valid request: {error}") from None


def _address(http: web.Request, endpoint: Endpoint, request: Any) -> None:
    known = {"runId"} if endpoint.owner_type else set()
    known |= {"offset", "lastN", "tail"} if endpoint.follows else set()
    if unknown := http.query.keys() - known:
        raise InvalidArgument(f"Unknown query parameter {min(unknown)!r}.")
    for field, _ in request.ListFields():
        if field.name == "execution" or field.name in http.match_info:
            raise InvalidArgument(f"{field.name} is given by the path, not by the body.")
    try:
        for name, value in http.match_info.items():
            setattr(request.execution if name == "business_id" else request, name, value)
        if endpoint.owner_type:
            request.execution.type = endpoint.owner_type
            request.execution.run_id = http.query.get("runId", "")
    except ValueError:
        raise InvalidArgument("The URL is not valid UTF-8.") from None


def _failure(error: Exception, status: int | None = None) -> web.Response:
    code, text = error_json(error)
    headers = {"WWW-Authenticate": "Bearer"} if code == codes.UNAUTHENTICATED else None
    return web.json_response(text=text, status=status or _STATUSES.get(code, 500), headers=headers)


def _names_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
