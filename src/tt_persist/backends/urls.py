"""Database URLs, as people write them."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlencode

from tt_persist.errors import CannotOpen

_FORMS = "use memory://, sqlite:///path.db or postgresql://user@host/database"
_SCHEME = re.compile(r"([a-z]+)(?:\+\w+)?://", re.IGNORECASE)
_HOST = re.compile(r"(?:\[[\w:.%]+\]|[\w.%-]*)(?::(\d{1,5}))?", re.ASCII)
_MAX_SCHEMA_BYTES = 63


@dataclass(frozen=True, slots=True)
class MemoryUrl:
    pass


@dataclass(frozen=True, slots=True)
class SqliteUrl:
    path: Path
    """Absolute, with links resolved."""

    def __str__(self) -> str:
        return str(self.path)


@dataclass(frozen=True, slots=True)
class PostgresUrl:
    dsns: tuple[str, ...] = field(repr=False)
    """One for each host, to be tried in turn."""
    label: str
    """For messages: the URL without its password or options."""
    schema: str | None
    connect_timeout_seconds: float
    command_timeout_seconds: float
    behind_pooler: bool

    def __str__(self) -> str:
        return self.label


def parse_url(url: str) -> MemoryUrl | SqliteUrl | PostgresUrl:
    """Raises `CannotOpen`, quoting no part of the URL that could be a password."""
    url = url.strip().strip("'\"")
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
    user, colon, password = credentials.partition(":")
    user = quote(unquote(user), safe="")
    login = f"{user}{colon}{quote(unquote(password), safe='')}@" if credentials else ""

    options = dict(parse_qsl(query.replace("+", "%2B"), keep_blank_values=True))
    schema = options.pop("schema", None)
    if schema is not None and ("\0" in schema or not 0 < len(schema.encode()) <= _MAX_SCHEMA_BYTES):
        raise CannotOpen(f"the schema's name must have 1 to {_MAX_SCHEMA_BYTES} bytes, and no NUL")
    connect_timeout_seconds = _pop_seconds(options, "connect_timeout", 5)
    command_timeout_seconds = _pop_seconds(options, "command_timeout", 30)
    behind_pooler = options.pop("pgbouncer", "").lower() in ("true", "1", "yes", "on")
    if "ssl" in options:
        mode = options.pop("ssl").lower()
        options.setdefault("sslmode", {"true": "require", "false": "disable"}.get(mode, mode))
    options.setdefault("target_session_attrs", "read-write")
    options.setdefault("application_name", "tt-persist")

    return PostgresUrl(
        tuple(f"postgresql://{login}{host}{path}?{urlencode(options)}" for host in hosts),
        f"postgresql://{user + '@' if user else ''}{host_list}{path}",
        schema,
        connect_timeout_seconds,
        command_timeout_seconds,
        behind_pooler,
    )


def _is_host(text: str) -> bool:
    found = _HOST.fullmatch(text)
    return found is not None and int(found[1] or 0) <= 65535


def _pop_seconds(options: dict[str, str], name: str, default: float) -> float:
    try:
        seconds = float(options.pop(name, default))
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise CannotOpen(f"{name} must be a positive number of seconds")
    return seconds
