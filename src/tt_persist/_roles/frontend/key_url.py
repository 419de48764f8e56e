"""The download of a JWKS, over a connection that nobody on the network can alter.

A URL may hold a secret in its user part or its query, so no message here quotes either.
"""

import base64
import http.client
import string
import urllib.error
import urllib.request
from typing import IO
from urllib.parse import SplitResult, quote, unquote_to_bytes, urlsplit

from tt_persist._roles.frontend.access import AccessError
from tt_persist._runtime.addresses import is_loopback

FETCH_TIMEOUT_SECONDS = 5
_MAX_BYTES = 1024 * 1024


class KeysUnavailable(AccessError):
    """The source of the keys gave no usable answer, so which keys it holds is unknown."""


def describe_source(source: str) -> str:
    """Return the name of a file or URL of keys, without anything that may be a secret."""
    scheme, is_url, rest = source.strip().partition("://")
    if not is_url:
        # A URL whose scheme is mistyped or missing is taken for a file.
        before, _, after = source.rpartition("@")
        return f"...@{after.partition('?')[0]}" if ":" in before else source
    rest = rest.removeprefix(_user_part(rest))
    if "@" in rest:
        # This may be the end of a password that holds a bare / ? or #.
        return f"{scheme}://..."
    return f"{scheme}://{rest.partition('?')[0].partition('#')[0]}"


def fetch(url: str) -> bytes:
    """Return the body at this URL. The call blocks, and raises `AccessError`."""
    shown = describe_source(url)
    parts = _split(url)
    if parts is None:
        raise AccessError(
            f"The JWT keys {shown} are not at a URL like https://user:password@host:port/path. "
            "Percent-encode any / ? or # in the password."
        )
    if not _is_protected(parts):
        raise AccessError(
            f"The JWT keys {shown} need https://, or anyone on the network could replace them. "
            "http:// is accepted only on loopback."
        )
    without_user = parts._replace(netloc=parts.netloc.rpartition("@")[2])
    request = urllib.request.Request(
        without_user.geturl(), headers={"Accept": "application/json", "User-Agent": "tt-persist"}
    )
    if parts.username is not None:
        login = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
        request.add_unredirected_header(
            "Authorization", f"Basic {base64.b64encode(login).decode()}"
        )
    # An `http_proxy` would carry a request for loopback over the network, in plain text.
    proxies = {name: at for name, at in urllib.request.getproxies().items() if name == "https"}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler(proxies), _Redirects())
    try:
        with opener.open(request, timeout=FETCH_TIMEOUT_SECONDS) as response:
            body: bytes = response.read(_MAX_BYTES + 1)
        if len(body) <= _MAX_BYTES:
            return body
        cause = f"the answer is over {_MAX_BYTES} bytes"
    except urllib.error.HTTPError as error:
        error.close()
        cause = f"HTTP status {error.code}"
    except urllib.error.URLError as error:
        cause = str(error.reason)
    except OSError as error:
        cause = str(error)
    except (http.client.HTTPException, ValueError) as error:
        cause = f"the exchange is not valid HTTP ({type(error).__name__})"
    raise KeysUnavailable(f"Cannot fetch the JWT keys {shown}: {cause}.")


class _Redirects(urllib.request.HTTPRedirectHandler):
    """A redirect handler that never goes to plain text, and keeps the password to one origin."""

    def redirect_request(
        self,
        req: urllib.request.Request,
        fp: IO[bytes],
        code: int,
        msg: str,
        headers: http.client.HTTPMessage,
        newurl: str,
    ) -> urllib.request.Request | None:
        fp.close()  # Otherwise urllib reads the redirect's whole body, of whatever size.
        old, new = urlsplit(req.full_url), _split(newurl)
        if new is None or not _is_protected(new) or new.scheme not in ("https", old.scheme):
            raise urllib.error.URLError("it redirects to a URL that is not https://")
        redirected = super().redirect_request(req, fp, code, msg, headers, newurl)
        login = req.get_header("Authorization")
        if redirected and login and (new.scheme, new.netloc) == (old.scheme, old.netloc):
            redirected.add_unredirected_header("Authorization", login)
        return redirected


def _user_part(after_scheme: str) -> str:
    authority = after_scheme.partition("/")[0].partition("?")[0].partition("#")[0]
    return "".join(authority.rpartition("@")[:2])


def _split(url: str) -> SplitResult | None:
    """Return the parts of a URL, or None if it has no host or no valid port."""
    try:
        parts = urlsplit(quote(url.strip(), safe=string.punctuation))
        return parts if parts.hostname and parts.port != 0 else None
    except ValueError:
        return None


def _is_protected(parts: SplitResult) -> bool:
    if parts.scheme != "http":
        return parts.scheme == "https"
    return is_loopback(parts.hostname or "")
