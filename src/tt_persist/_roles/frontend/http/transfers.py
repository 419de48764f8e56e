"""Receiving bodies and sending replies, within the port's bounds on memory and time."""

import asyncio
import contextlib
from collections.abc import Iterator

from aiohttp import web
from aiohttp.http import HttpProcessingError

from tt_persist._api import errors
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.limits import KIB, MIB
from tt_persist._roles.frontend.http import bodies

SMALL_BYTES = 64 * KIB
"""A body or a reply up to this size is not counted, and so never refused for overload."""
_IN_FLIGHT_BYTES = 64 * MIB
"""The bound on larger bodies that are being received, and the same on larger replies."""
_TRANSFER_SECONDS = 60.0


class _HeldBytes:
    """The bytes that large transfers in one direction hold, over all connections."""

    def __init__(self) -> None:
        self._held_bytes = 0

    @property
    def is_full(self) -> bool:
        return self._held_bytes >= _IN_FLIGHT_BYTES

    @contextlib.contextmanager
    def holding(self, size_bytes: int) -> Iterator[None]:
        self._held_bytes += size_bytes
        try:
            yield
        finally:
            self._held_bytes -= size_bytes


class Transfers:
    """The bodies and the replies that are under way on one port."""

    def __init__(self) -> None:
        self._bodies, self._replies = _HeldBytes(), _HeldBytes()

    async def receive(self, http: web.Request) -> bytes:
        """Return a request's whole body, decompressed."""
        expected_bytes = http.content_length or bodies.MAX_BODY_BYTES
        if expected_bytes > bodies.MAX_BODY_BYTES:
            raise bodies.BodyTooLarge
        body = bytearray()
        try:
            async with asyncio.timeout(_TRANSFER_SECONDS):
                if not await _read_to_end(http, body, SMALL_BYTES):
                    if self._bodies.is_full:
                        raise errors.overloaded("The server is receiving too many large bodies.")
                    with self._bodies.holding(expected_bytes):
                        if not await _read_to_end(http, body, bodies.MAX_BODY_BYTES):
                            raise bodies.BodyTooLarge
            encoding = http.headers.get("Content-Encoding", "").lower()
            return bodies.decompressed(bytes(body), encoding)
        except TimeoutError:
            raise InvalidArgument(f"The body took over {_TRANSFER_SECONDS:.0f} s.") from None
        except (web.RequestPayloadError, HttpProcessingError):
            raise InvalidArgument("The body is cut short, or its chunks are malformed.") from None
        finally:
            body.clear()  # An error's traceback would keep it.

    async def send(self, http: web.Request, response: web.Response) -> web.StreamResponse:
        """Return the response, having sent it already if it is large."""
        if (size_bytes := response.content_length or 0) <= SMALL_BYTES:
            return response
        if self._replies.is_full:
            raise errors.Unavailable("Clients have too many large replies left to read. Try again.")
        # The response holds the body, and the transport may hold a copy.
        with self._replies.holding(2 * size_bytes):
            try:
                async with asyncio.timeout(_TRANSFER_SECONDS):
                    await response.prepare(http)
                    await response.write_eof()
            except (TimeoutError, ConnectionError):
                if http.transport is not None:
                    http.transport.abort()
        # aiohttp keeps a connection's last response for as long as the connection is idle.
        response.body = None
        return response


async def _read_to_end(http: web.Request, body: bytearray, maximum_bytes: int) -> bool:
    """Add to `body` until the request ends, and return False if it passes the maximum first."""
    while len(body) <= maximum_bytes:
        if not (chunk := await http.content.readany()):
            return True
        body += chunk
    return False
