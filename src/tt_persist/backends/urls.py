"""Parses database URLs, as people write them."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlencode

from tt_persist.backends import libpq
from tt_persist.errors import CannotOpen

MIN_POOL_SIZE = 3
_FORMS = "use memory://, sqlite:///path.db or postgresql://user@host/database"
_SCHEME = re.compile(r"([a-z]+)(?:\+\w+)?://", re.IGNORECASE)
_HOST = re.compile(r"(?:\[[\w:.%]+\]|[\w.%-]*)(?::(\d{1,5}))?", re.ASCII)
_MAX_SCHEMA_BYTES = 63


@dataclass(frozen=True, slots=True)
class MemoryUrl:
    """The URL `memory://`, which has no options."""


@dataclass(frozen=True, slots=True)
class SqliteUrl:
    """The URL of a SQLite file. The path is absolute, with links resolved."""

    path: Path

    def __str__(self) -> str:
        return str(self.path)


@dataclass(frozen=True, slots=True)
class PostgresUrl:
    """The URL of a Postgres database, split into our own options and those for asyncpg."""

    dsns: tuple[str, ...] = field(repr=False)
    """A connection string for each host, to be tried in order."""
    label: str
    """The URL without its password or options, for messages."""
    schema: str | None
    connect_timeout_seconds: float | None
    """How long to wait for each host, or None if there is no limit."""
    command_timeout_seconds: float
    behind_pooler: bool
    pool_size: int
    keepalives: libpq.Keepalives
    shuffles_hosts: bool
    replaces_channel_binding: bool
    """Whether the server's certificate is verified because the URL requires channel binding."""

    def __str__(self) -> str:
        return self.label


def parse_url(url: str) -> MemoryUrl | SqliteUrl | PostgresUrl:
    """Parse a URL, or raise `CannotOpen`, quoting no part of it that could be a password."""
    url = _unquoted(url)
    scheme = _SCHEME.match(url)
    if scheme is None:
        raise CannotOpen(f"the database URL does not start with a scheme: {_FORMS}")
    rest = url[scheme.end() :]
    match scheme[1].lower():
        case "memory" if not rest.strip("/"):
            return MemoryUrl()
        case "memory":
            raise CannotOpen("nothing may follow memory://")
        case "sqlite" | "sqlite3":
            return _parse_sqlite(rest)
        case "postgres" | "postgresql":
            return _parse_postgres(rest)
        case other:
            raise CannotOpen(f"{other}:// databases are not supported: {_FORMS}")


def with_pool_size(url: str, pool_size: int) -> str:
    """Return a Postgres URL with this `pool_size`. Of an option's values, the last one counts."""
    return f"{_unquoted(url)}{'&' if '?' in url else '?'}pool_size={pool_size}"


def _unquoted(url: str) -> str:
    return url.strip().strip("'\"")


def _parse_sqlite(rest: str) -> SqliteUrl:
    if rest in ("", "/", ":memory:", "/:memory:"):
        raise CannotOpen("a SQLite URL needs a file, as in sqlite:///app.db; or use memory://")
    if not rest.startswith("/"):
        raise CannotOpen(
            "a SQLite URL takes three slashes before a relative path (sqlite:///app.db) "
            "and four before an absolute one (sqlite:////var/lib/app.db)"
        )
    if "?" in rest:
        raise CannotOpen("a SQLite URL takes no options; write a ? in a file name as %3F")
    try:
        return SqliteUrl(Path(unquote(rest[1:])).expanduser().resolve())
    except (OSError, RuntimeError, ValueError) as error:
        raise CannotOpen(f"the SQLite URL's path cannot be used: {error}") from error


def _parse_postgres(rest: str) -> PostgresUrl:
    authority, tail = re.findall(r"([^/?]*)(.*)", rest, re.DOTALL)[0]
    path, _, query = tail.partition("?")
    credentials, _, host_list = authority.rpartition("@")
    hosts = host_list.split(",")
    # A password with a bare / or ? ends the authority early, and its pieces land anywhere.
    if "@" in path or "@" in query.partition("=")[0] or not all(map(_is_host, hosts)):
        raise CannotOpen(
            "the Postgres URL is not postgresql://user:password@host:port/database; "
            "percent-encode any / ? or @ in the password"
        )
    user, _, password = map(unquote, credentials.partition(":"))
    names, ports = zip(*map(libpq.split_host, hosts), strict=True)
    given = {
        "user": user,
        "password": password,
        "dbname": unquote(path[1:]),
        "host": ",".join(map(unquote, names)),
        "port": ",".join(ports) if any(ports) else "",
    }
    # As in libpq, an option overrides the part of the URL that says the same.
    for name, value in parse_qsl(query.replace("+", "%2B"), keep_blank_values=True):
        given["dbname" if name == "database" else name] = value
    schema = given.pop("schema", None)
    if schema is not None and ("\0" in schema or not 0 < len(schema.encode()) <= _MAX_SCHEMA_BYTES):
        raise CannotOpen(f"the schema's name must have 1 to {_MAX_SCHEMA_BYTES} bytes, and no NUL")
    if "ssl" in given:
        mode = given.pop("ssl").lower()
        given.setdefault("sslmode", {"true": "require", "false": "disable"}.get(mode, mode))
    return _postgres_url(libpq.with_defaults(given), schema)


def _postgres_url(options: libpq.Options, schema: str | None) -> PostgresUrl:
    """Take from `options` all that asyncpg does not know, and leave the rest to it."""
    libpq.pop_fixed(options)
    replaces_channel_binding = libpq.settle_tls(options)
    addresses = libpq.pop_addresses(options)
    if replaces_channel_binding and any(host[:1] in ("", "/") for host, _ in addresses):
        raise CannotOpen("channel_binding=require needs TLS, which a Unix socket does not have")
    keepalives = libpq.pop_keepalives(options)
    shuffles_hosts = (
        libpq.pop_choice(options, "load_balance_hosts", "disable", "random") == "random"
    )
    connect_timeout_seconds = _pop_seconds(options, "connect_timeout", 5, may_be_zero=True)
    command_timeout_seconds = _pop_seconds(options, "command_timeout", 30)
    pool_size = libpq.pop_number(options, "pool_size", 16, minimum=MIN_POOL_SIZE)
    behind_pooler = options.pop("pgbouncer", "").lower() in ("true", "1", "yes", "on")
    options.setdefault("target_session_attrs", "read-write")
    options.setdefault("application_name", options.pop("fallback_application_name", "tt-persist"))

    user, password, database = (
        quote(options.pop(name, ""), safe="") for name in ("user", "password", "dbname")
    )
    login = f"{user}:{password}@" if password else f"{user}@" if user else ""
    path = f"/{database}" if database else ""
    dsns = []
    for host, port in addresses:
        # libpq's default falls back to plain text, with every payload and the cluster's secret.
        defaults = {} if libpq.is_local(host) else {"sslmode": "require"}
        if port and not host:
            # asyncpg would take the empty text before a port for the name of a host.
            defaults["port"] = port
        query = urlencode(defaults | options)
        dsns.append(f"postgresql://{login}{host and libpq.join_host(host, port)}{path}?{query}")
    host_list = ",".join(libpq.join_host(*address) for address in addresses)
    return PostgresUrl(
        tuple(dsns),
        f"postgresql://{user + '@' if user else ''}{host_list}{path}",
        schema,
        connect_timeout_seconds or None,
        command_timeout_seconds,
        behind_pooler,
        pool_size,
        keepalives,
        shuffles_hosts,
        replaces_channel_binding,
    )


def _is_host(text: str) -> bool:
    found = _HOST.fullmatch(text)
    return found is not None and int(found[1] or 0) <= 65535


def _pop_seconds(
    options: libpq.Options, name: str, default: float, *, may_be_zero: bool = False
) -> float:
    try:
        seconds = float(options.pop(name, default))
    except ValueError:
        seconds = math.nan
    if may_be_zero and seconds <= 0:
        return 0
    if not 0 < seconds < math.inf:
        raise CannotOpen(f"{name} must be a positive number of seconds")
    return seconds
