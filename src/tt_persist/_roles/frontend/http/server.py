"""The HTTP listener. Every request goes through the dispatcher, as a gRPC call does."""

import asyncio
import functools
import logging
from collections.abc import Iterable
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler
from google.protobuf import json_format

from tt_persist._api import errors
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.streams import STREAM_SERVICE
from tt_persist._cluster.nexus_wire import COMPLETION_PATH
from tt_persist._grpc import Port, SharedPort
from tt_persist._kinds.base.rpcs import FrontendDependencies
from tt_persist._roles.frontend.access import Access
from tt_persist._roles.frontend.dispatch import Authenticator, Dispatcher
from tt_persist._roles.frontend.http import bodies, openapi, refusals
from tt_persist._roles.frontend.http.connection import IDLE_SECONDS, HttpConnection
from tt_persist._roles.frontend.http.endpoints import ENDPOINTS, Endpoint
from tt_persist._roles.frontend.http.following import Followers, error_json
from tt_persist._roles.frontend.http.nexus import NexusRoutes
from tt_persist._roles.frontend.http.transfers import SMALL_BYTES, Transfers
from tt_persist._runtime.addresses import is_loopback

_SHARE_OF_FILES = 0.25
_CALL_SECONDS = 30.0
_STOP_GRACE_SECONDS = 2.0

logger = logging.getLogger(__name__)
# aiohttp answers malformed HTTP with 400, and would log it as our error, with the client's bytes.
logger.addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
)


class _CallContext(NamedTuple):
    authorization: str

    def invocation_metadata(self) -> Iterable[tuple[str, str]]:
        return (("authorization", self.authorization),)

    @property
    def expires_at(self) -> float:
        """The deadline of a call that begins now. A follower makes many with one context."""
        return asyncio.get_running_loop().time() + _CALL_SECONDS


class HttpServer:
    """The HTTP port of a frontend."""

    def __init__(
        self,
        deps: FrontendDependencies,
        dispatcher: Dispatcher,
        access: Access,
        authenticator: Authenticator | None,
    ) -> None:
        self._dispatcher, self._access = dispatcher, access
        self._authenticator, self._limits = authenticator, deps.limits
        self._is_local = False
        self._public_name = urlsplit(deps.http_urls.public).hostname
        self._transfers = Transfers()
        self._followers = Followers()
        app = web.Application(middlewares=[self._guard])
        app.router.add_get("/openapi.json", _serve_document)
        for endpoint in ENDPOINTS:
            # By default aiohttp matches no ID that holds a brace.
            path = endpoint.path.replace("}", ":[^/]+}")
            app.router.add_route(endpoint.verb, path, self._handler(endpoint))
        NexusRoutes(deps, dispatcher, authenticator, self._transfers).add_to(app.router)
        self._runner = web.AppRunner(
            app,
            logger=logger,
            access_log=None,
            handler_cancellation=True,
            shutdown_timeout=_STOP_GRACE_SECONDS,
            keepalive_timeout=IDLE_SECONDS,
            read_bufsize=SMALL_BYTES,
            # aiohttp would inflate a body before its sender is authenticated.
            auto_decompress=False,
        )
        self._port = Port(self._connect, access.ssl_context(), share_of_files=_SHARE_OF_FILES)

    async def start(self, ip: str, port: int | SharedPort) -> int:
        """Listen and return the port, or raise `OSError`."""
        self._is_local = is_loopback(ip) and not self._access.authenticates
        await self._runner.setup()
        return await self._port.open(ip, port)

    async def stop(self) -> None:
        await self._port.close()
        await self._runner.cleanup()

    def _connect(self) -> HttpConnection:
        assert self._runner.server is not None
        return HttpConnection(self._runner.server())

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        HttpConnection.begin(request)
        try:
            self._refuse_other_sites(request)
            return await handler(request)
        except bodies.BodyTooLarge as error:
            return _failure(error, 413)
        except web.HTTPClientError as error:
            problem = f"There is no endpoint {request.method} {request.path!r}. See /openapi.json."
            return _failure(errors.NotFound(problem), error.status)
        except Exception as error:
            return _failure(error)

    def _refuse_other_sites(self, http: web.Request) -> None:
        """Refuse other sites' pages, which a browser lets reach loopback by forms or rebinding."""
        origin = http.headers.get("Origin")
        if origin is not None and origin.partition("://")[2] != http.host:
            raise errors.PermissionDenied("Requests from pages of another origin are refused.")
        name = http.host.rpartition(":")[0] if not http.host.endswith("]") else http.host
        name = (name or http.host).strip("[]").lower()
        # Handlers are told to call back by that name, and each has a signed token.
        is_completion = name == self._public_name and http.path == COMPLETION_PATH
        if self._is_local and not is_loopback(name) and not is_completion:
            raise errors.PermissionDenied(
                "Without authentication, Host must be localhost or its address."
            )

    def _handler(self, endpoint: Endpoint) -> Handler:
        rpc = self._dispatcher.rpcs[f"/{STREAM_SERVICE.full_name}/{endpoint.rpc}"]

        async def serve(http: web.Request) -> web.StreamResponse:
            context = _CallContext(http.headers.get("Authorization", ""))
            if self._authenticator is not None:
                # The dispatcher checks again. Here it saves reading an unauthorised body.
                permissions = await self._authenticator.authenticate(context.authorization)
                permissions.require(rpc.permission, http.match_info["namespace"])
            request: Any = rpc.request_type()
            bodies.parse_into(request, await self._transfers.receive(http), self._limits)
            _set_address(http, endpoint, request)
            call = functools.partial(self._dispatcher.call, rpc, request, context)
            if endpoint.follows:
                return await self._followers.follow(http, request, call)
            return await self._transfers.send(http, _as_json(await call()))

        return serve


def _as_json(reply: Any) -> web.Response:
    fields = json_format.MessageToDict(reply, always_print_fields_with_no_presence=True)
    return web.json_response(fields)


async def _serve_document(http: web.Request) -> web.Response:
    return web.json_response(openapi.document())


def _set_address(http: web.Request, endpoint: Endpoint, request: Any) -> None:
    """Copy into the request what the URL says of its stream or channel."""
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
    headers = refusals.HEADERS.get(code)
    status = status or refusals.STATUSES.get(code, 500)
    return web.json_response(text=text, status=status, headers=headers)
