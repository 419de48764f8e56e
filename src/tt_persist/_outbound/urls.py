"""The URLs that the server may call, and the operator's list that says which they are.

A URL is read once, by a strict grammar, into the parts that are both checked and dialled. Whatever
two parsers might read differently is refused.
"""

import ipaddress
import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote

from tt_persist._runtime.addresses import join_address

_DEFAULT_PORTS = {"http": 80, "https": 443}
_MAX_NAME_BYTES = 254
_URL = re.compile(r"(?P<authority>[^/?#]*)(?P<target>[^#]*)(?:#.*)?", re.DOTALL)
_AUTHORITY = re.compile(r"(?P<host>\[[^\]]*\]|[^:]*)(?::(?P<port>.*))?", re.DOTALL)
_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*(?P<last>[a-z0-9_-]{1,63})\.?")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_KEPT_IN_TARGET = "%/?:@!$&'()*+,;=[]"


class BadUrl(ValueError):
    """A URL that is not called. The message says why, and quotes no path, query or password."""


class NotAllowed(BadUrl):
    """A URL that is well formed, but that the operator's list does not allow."""


class Origin(NamedTuple):
    """A destination: where a connection goes. Each part has one spelling."""

    scheme: str
    host: str
    """A name in lower case, or an IP address without brackets."""
    port: int

    def __str__(self) -> str:
        return f"{self.scheme}://{join_address(self.host, self.port)}"


class Url(NamedTuple):
    """A URL as it is called."""

    origin: Origin
    target: str
    """The path and the query, percent-encoded."""


def parse_url(text: str) -> Url:
    """Read an HTTP or HTTPS URL, or raise `BadUrl`."""
    scheme, rest = _split_scheme(text)
    parts = _URL.fullmatch(rest)
    assert parts is not None
    if _CONTROL.search(text):
        raise BadUrl("it has a control character")
    host, port = _split_authority(parts["authority"])
    origin = Origin(scheme, _read_host(host), _read_port(port, scheme))
    target = quote(parts["target"], safe=_KEPT_IN_TARGET)
    return Url(origin, target if target.startswith("/") else f"/{target}")


class _Rule(NamedTuple):
    scheme: str
    host: str
    """A host, or `*` and the ending that hosts must have."""
    port: int | None

    def allows(self, origin: Origin) -> bool:
        if origin.scheme != self.scheme or self.port not in (None, origin.port):
            return False
        if self.host.startswith("*"):
            return origin.host.endswith(self.host[1:])
        return origin.host == self.host


class AllowList:
    """The destinations that the operator allows. An empty list allows none.

    An entry is `[SCHEME://]HOST[:PORT]`. The scheme is `https` unless given, and the port is the
    scheme's. The host may be `*` or start with `*.`, and the port may be `*`. An entry of another
    form raises `ValueError`.
    """

    def __init__(self, entries: Iterable[str] = ()) -> None:
        self._rules = [_read_rule(entry) for entry in entries]

    def __bool__(self) -> bool:
        return bool(self._rules)

    def check(self, text: str) -> Url:
        """Return the URL if it may be called, or else raise `BadUrl`."""
        url = parse_url(text)
        if not any(rule.allows(url.origin) for rule in self._rules):
            raise NotAllowed(f"the server's --allow-outbound list does not allow {url.origin}")
        return url


def _read_rule(entry: str) -> _Rule:
    try:
        scheme, rest = _split_scheme(entry if "://" in entry else f"https://{entry}")
        if re.search(r"[/?#]", authority := rest.removesuffix("/")):
            raise BadUrl("it has a path, but a host is allowed as a whole")
        host, port = _split_authority(authority)
        if host.startswith("*."):
            host = f"*.{_read_name(host[2:])}"
        elif host != "*":
            host = _read_host(host)
        return _Rule(scheme, host, None if port == "*" else _read_port(port, scheme))
    except BadUrl as error:
        shown = entry.rpartition("@")[2]
        raise ValueError(
            f"{shown!r} is not like https://host, https://*.domain or http://host:port: {error}"
        ) from None


def _split_scheme(text: str) -> tuple[str, str]:
    scheme, separator, rest = text.partition("://")
    if not separator or scheme.lower() not in _DEFAULT_PORTS:
        raise BadUrl("unknown scheme")
    return scheme.lower(), rest


def _split_authority(authority: str) -> tuple[str, str | None]:
    if "@" in authority:
        raise BadUrl("it has a user name or a password, which belong in a header")
    parts = _AUTHORITY.fullmatch(authority)
    if parts is None or not parts["host"]:
        raise BadUrl("missing host")
    return parts["host"], parts["port"]


def _read_host(host: str) -> str:
    try:
        if host.startswith("[") and host.endswith("]") and "%" not in host:
            return str(ipaddress.IPv6Address(host[1:-1]))
        return str(ipaddress.IPv4Address(host))
    except ValueError:
        return _read_name(host)


def _read_name(host: str) -> str:
    # Some letters outside ASCII have lower cases inside it.
    is_plain = host.isascii() and len(host) <= _MAX_NAME_BYTES
    name = _NAME.fullmatch(host.lower()) if is_plain else None
    # Resolvers take `127.1`, `0x7f000001` and `0177.0.0.1` for addresses.
    if name is None or _NUMBER.fullmatch(name["last"]):
        raise BadUrl("its host is neither a name in ASCII nor an IP address in the usual form")
    return name[0]


def _read_port(port: str | None, scheme: str) -> int:
    if port is None:
        return _DEFAULT_PORTS[scheme]
    if not re.fullmatch(r"[0-9]{1,5}", port) or not 0 < int(port) < 65536:
        raise BadUrl("its port is not a number from 1 to 65535")
    return int(port)
