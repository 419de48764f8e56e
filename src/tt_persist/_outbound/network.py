"""The sender that uses the real network. Only this module needs the `http` extra."""

from collections.abc import Mapping

import aiohttp
from yarl import URL

from tt_persist._outbound.client import CallFailed, HttpReply, ReplyTooLarge
from tt_persist._outbound.urls import Url


class NetworkSender:
    """A pool of connections, which keeps no cookies and takes no proxy or `.netrc` into account."""

    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            # `DetachedCalls` bounds the connections, and `Outbound` the time.
            connector=aiohttp.TCPConnector(limit=0),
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
            raise CallFailed(str(error)) from None
        except (aiohttp.ClientError, OSError) as error:
            # The library's own message may quote the URL's query, or bytes of the reply.
            raise CallFailed(f"the exchange with {origin} failed: {type(error).__name__}") from None

    async def aclose(self) -> None:
        await self._session.close()


def _headers_of(reply: aiohttp.ClientResponse) -> dict[str, str]:
    """Return the headers as valid text, which aiohttp's own are not if their bytes are not."""
    values: dict[str, list[str]] = {}
    for name, value in reply.raw_headers:
        values.setdefault(name.decode("latin-1").lower(), []).append(value.decode(errors="replace"))
    return {name: ", ".join(each) for name, each in values.items()}
