"""The outbound client of a real server, built from the operator's list."""

import contextlib
import importlib.util
from collections.abc import AsyncIterator, Sequence

from tt_persist._outbound.client import Outbound
from tt_persist._outbound.urls import AllowList, BadUrl, parse_url
from tt_persist._server.errors import StartupError


def read_allow_list(entries: Sequence[str]) -> AllowList:
    """Return the list, or refuse one that is malformed or that this installation cannot use."""
    if entries and importlib.util.find_spec("aiohttp") is None:
        raise StartupError("outbound calls need an extra: pip install 'tt-persist[http]'")
    try:
        return AllowList(entries)
    except ValueError as error:
        raise StartupError(f"bad destination to allow: {error}") from None


def read_public_url(url: str | None) -> str:
    """Return the base of the callback URL that handlers are given, or refuse one that is none."""
    if url is None:
        return ""
    try:
        parse_url(url)
    except BadUrl as error:
        raise StartupError(f"bad public HTTP URL: {error}") from None
    if "?" in url or "#" in url:
        raise StartupError("bad public HTTP URL: it has a query or a fragment")
    return url.rstrip("/")


@contextlib.asynccontextmanager
async def open_outbound(entries: Sequence[str]) -> AsyncIterator[Outbound]:
    """Yield a client that may call these destinations, and then close its connections."""
    if not entries:
        yield Outbound()
        return
    allowed = read_allow_list(entries)
    # Imported late, since only a server that allows a destination needs the extra.
    from tt_persist._outbound.network import NetworkSender

    async with contextlib.aclosing(NetworkSender()) as sender:
        yield Outbound(allowed, sender)
