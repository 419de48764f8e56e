"""The sender that uses the real network. Only this module needs the `http` extra."""

import asyncio
import socket
import ssl
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from aiohttp.connector import Connection
from yarl import URL

from tt_persist._outbound.client import CallFailed, HttpReply, ReplyTooLarge
from tt_persist._outbound.urls import Url

_MAX_LOOK_UPS = 256


class NetworkSender:
    """An HTTP client that keeps no cookies, and takes no proxy or `.netrc` into account."""

    def __init__(self) -> None:
        self._resolver = _Resolver()
        self._session = aiohttp.ClientSession(
            connector=_Connector(self._resolver),
            # `Outbound` bounds the time.
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
            trust_env=False,
            # Nothing is inflated, so the bytes that are counted are all the bytes that are held.
            auto_decompress=False,
            headers={"User-Agent": "tt-persist", "Accept-Encoding": "identity"},
            skip_auto_headers=["Content-Type"],
        )

    async def post(
        self, url: Url, headers: Mapping[str, str], body: bytes, max_reply_bytes: int
    ) -> HttpReply:
        origin = url.origin
        address = URL(f"{origin}{url.target}", encoded=True)
        try:
            async with self._session.post(
                address, headers=headers, data=body, allow_redirects=False
            ) as reply:
                if reply.headers.get("Content-Encoding", "identity").lower() != "identity":
                    raise CallFailed(f"{origin} compressed its reply, which was not asked for")
                received = bytearray()
                async for chunk in reply.content.iter_any():
                    received += chunk
                    if len(received) > max_reply_bytes:
                        raise ReplyTooLarge(f"{origin} replied with over {max_reply_bytes} bytes")
                return HttpReply(reply.status, _headers_of(reply), bytes(received))
        except aiohttp.ClientConnectorError as error:
            raise CallFailed(f"cannot connect to {origin}: {error.os_error}") from None
        except (aiohttp.ClientError, OSError) as error:
            # The library's own message may quote the URL's query, or bytes of the reply.
            raise CallFailed(f"the exchange with {origin} failed: {type(error).__name__}") from None

    async def aclose(self) -> None:
        await self._session.close()
        await self._resolver.close()


class _Connector(aiohttp.TCPConnector):
    """Connections that each carry one call, and are cut when it ends.

    One that was kept would store whatever the peer sent unasked. One that was closed gracefully
    would keep its socket and its unsent bytes for as long as the peer did not read them.
    """

    def __init__(self, resolver: AbstractResolver) -> None:
        # `DetachedCalls` bounds their number.
        super().__init__(
            limit=0, force_close=True, resolver=resolver, ssl=ssl.create_default_context()
        )

    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        connection = await super().connect(*arguments, **options)
        if connection.transport is not None:
            connection.add_callback(connection.transport.abort)
        return connection


class _Resolver(AbstractResolver):
    """Look-ups of names, on threads of their own.

    The event loop has only a few, and the database's connections need them too. A look-up cannot
    be cancelled, so a handful of dead name servers would hold them all.
    """

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_MAX_LOOK_UPS, "tt-persist-look-up")

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await asyncio.get_running_loop().run_in_executor(
            self._threads, socket.getaddrinfo, host, port, family, socket.SOCK_STREAM
        )
        flags = socket.AI_NUMERICHOST | socket.AI_NUMERICSERV
        return [
            ResolveResult(
                hostname=host, host=str(ip), port=port, family=ip_family, proto=proto, flags=flags
            )
            for ip_family, _, proto, _, (ip, *_) in found
        ]

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


def _headers_of(reply: aiohttp.ClientResponse) -> dict[str, str]:
    """Return the headers as valid text, which aiohttp's own are not if their bytes are not."""
    values: dict[str, list[str]] = {}
    for name, value in reply.raw_headers:
        values.setdefault(name.decode("latin-1").lower(), []).append(value.decode(errors="replace"))
    return {name: ", ".join(each) for name, each in values.items()}
