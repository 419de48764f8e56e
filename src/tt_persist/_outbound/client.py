"""The one client through which the roles call URLs that users have named."""

import asyncio
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from prometheus_client import Counter

from tt_persist._outbound.urls import AllowList, BadUrl, Url
from tt_persist.metrics import REGISTRY

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_CONNECTION_HEADERS = {
    *("accept-encoding", "connection", "content-length", "expect", "host", "keep-alive", "te"),
    *("proxy-authorization", "proxy-connection", "trailer", "transfer-encoding", "upgrade"),
}
"""The headers that frame or route a request, which only the client may set."""
_CALLS = Counter(
    "tt_persist_outbound_calls",
    "Calls to users' URLs, by the class of the reply's status, or `failed` or `refused`.",
    ["outcome"],
    registry=REGISTRY,
)


class HttpRequest(NamedTuple):
    """A POST, which is the only method that Nexus uses."""

    url: str
    headers: Mapping[str, str]
    body: bytes = b""


class HttpReply(NamedTuple):
    """A reply of any status, a redirect's included."""

    status: int
    headers: Mapping[str, str]
    """The names are in lower case. The values of a repeated header are joined by commas."""
    body: bytes = b""


class CallFailed(Exception):
    """A call that got no usable reply. It may have had its effect, and may be tried again."""


class CallTimedOut(CallFailed):
    """A call whose reply was not complete in time."""


class ReplyTooLarge(CallFailed):
    """A call whose reply has more bytes than its caller takes."""


class CallRefused(CallFailed):
    """A request that was not sent, because its URL or one of its headers is not allowed."""


class Sender(Protocol):
    """What puts a checked request on the network. The simulator replaces it."""

    async def post(
        self, url: Url, headers: Mapping[str, str], body: bytes, max_reply_bytes: int
    ) -> HttpReply:
        """Make one exchange with this very origin, or raise `CallFailed`."""


@dataclass(frozen=True)
class Outbound:
    """The client. By default it is closed: it allows no URL, and so needs no sender."""

    allowed: AllowList = field(default_factory=AllowList)
    sender: Sender | None = None

    async def post(
        self, request: HttpRequest, *, timeout_seconds: float, max_reply_bytes: int
    ) -> HttpReply:
        """Send the request if the list allows its URL, or else raise `CallRefused`.

        The time covers everything from resolving the name to the reply's last byte. A transfer
        task must not wait for it: see `DetachedCalls`.
        """
        try:
            url = self.allowed.check(request.url)
            check_headers(request.headers)
        except (BadUrl, BadHeader) as error:
            _CALLS.labels("refused").inc()
            raise CallRefused(f"the request cannot be sent: {error}") from None
        assert self.sender is not None
        outcome = "failed"
        try:
            async with asyncio.timeout(timeout_seconds):
                reply = await self.sender.post(url, request.headers, request.body, max_reply_bytes)
            outcome = f"{reply.status // 100}xx"
            return reply
        except TimeoutError:
            raise CallTimedOut(f"{url.origin} did not reply in {timeout_seconds:g} s") from None
        finally:
            _CALLS.labels(outcome).inc()


class BadHeader(ValueError):
    """A header that is not sent. The message does not quote its value, which may be a secret."""


def check_headers(headers: Mapping[str, str]) -> None:
    """Raise `BadHeader` for a header that would be more than text in a request."""
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise BadHeader(f"{name[:100]!r} is not the name of an HTTP header")
        if name.lower() in _CONNECTION_HEADERS:
            raise BadHeader(f"the header {name} is set by the server alone")
        if _CONTROL.search(value):
            raise BadHeader(f"the value of the header {name} has a control character")
