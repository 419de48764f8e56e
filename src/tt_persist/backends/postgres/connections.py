"""Connections to the Postgres server that takes writes, directly or through a pooler."""

import asyncio
import random
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit

import asyncpg

from tt_persist.backends.libpq import Keepalives
from tt_persist.backends.postgres.arrays import ARRAY_TYPES
from tt_persist.backends.postgres.sockets import keep_alive, system_tls
from tt_persist.backends.urls import PostgresUrl
from tt_persist.errors import CannotOpen, OutcomeUnknown, StoreUnavailable

if TYPE_CHECKING:
    _DriverConnection = asyncpg.Connection[asyncpg.Record]
else:
    _DriverConnection = asyncpg.Connection

DRIVER_ERRORS = (
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    OSError,
)

BY_KEY = {
    # These statements only ever go by key. Without this, a plan that was cached while a table
    # was small would go on scanning it as it grows.
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "plan_cache_mode": "force_generic_plan",
}

_MIN_POSTGRES = 12
_WAITS_FOR_STANDBYS = ("on", "remote_write", "remote_apply")
_STANDBY_WAIT_SOURCE = "syncrep.c"
_POOLER_FULL = "no more connections allowed"
"""PgBouncer's message when it is full, which has no code of its own and is never translated."""
_NO_TLS = "rejected SSL upgrade"
"""asyncpg's message for a server without TLS, for which it has no class of error."""

# These are shares of `command_timeout`. Postgres applies neither limit to the commit itself, so
# neither ends a wait for a standby.
_TIMEOUT_SHARES = {"lock_timeout": 0.8, "statement_timeout": 0.9}
_MAX_TIMEOUT_MS = 2**31 - 1

_READ_SETTINGS = """
SELECT name, setting, pg_backend_pid() FROM pg_settings WHERE name = ANY ($1::text[])"""

# asyncpg would look these up on each connection, between two SETs that a pooler could separate.
_ARRAY_TYPES = [
    {"oid": oid, "elemtype": element, "name": name, "ns": "pg_catalog", "elemdelim": b","}
    | dict.fromkeys(("range_subtype", "attrtypoids", "basetype"))
    for name, oid, element, _ in ARRAY_TYPES
]


class TooManyConnections(StoreUnavailable):
    """The server, the database or the role has as many connections as it may."""


class Connection(_DriverConnection):
    """A connection that notices when a commit is reported before the standbys have it."""

    left_standbys_behind = False

    def prepare_for_use(self, keepalives: Keepalives) -> None:
        """Set up a new connection. This uses two of asyncpg's private names, hence its pin."""
        types: Any = self.get_settings()
        types.register_data_types(_ARRAY_TYPES)
        self.add_log_listener(self._on_notice)
        transport: asyncio.Transport = self._transport  # type: ignore[attr-defined]
        keep_alive(transport.get_extra_info("socket"), keepalives)

    def use_own_array_encoders(self) -> None:
        """Send arrays faster, and give up reading any. asyncpg's public call refuses arrays."""
        types: Any = self.get_settings()
        for each in ARRAY_TYPES:
            names = (each.oid, each.name, "pg_catalog")
            types.add_python_codec(*names, [], "scalar", each.encode, None, "binary")

    def require_replicated(self) -> None:
        """Raise `OutcomeUnknown` if the commit just made has not reached the standbys."""
        if self.left_standbys_behind:
            self.left_standbys_behind = False
            raise OutcomeUnknown(
                "Postgres committed, but its wait for the synchronous standby was cancelled"
            )

    def _on_notice(self, _: object, message: Any) -> None:
        # The warning of a cancelled wait has no code and is translated, so it is known by its
        # source file. Other warnings, such as that transaction IDs are running out, must not stop
        # all writes.
        source = message.server_source_filename or _STANDBY_WAIT_SOURCE
        if message.severity_en == "WARNING" and source.endswith(_STANDBY_WAIT_SOURCE):
            self.left_standbys_behind = True


class Connector:
    """Opens connections. It tries each host in order, beginning with the last that answered."""

    def __init__(self, url: PostgresUrl) -> None:
        self.url = url
        self.major_version = 0
        self.timeouts_ms = {
            name: min(max(int(url.command_timeout_seconds * share * 1000), 1), _MAX_TIMEOUT_MS)
            for name, share in _TIMEOUT_SHARES.items()
        }
        """The limits that the server is to enforce, so that a statement ends before we give up."""
        self._dsns = list(url.dsns)
        if url.shuffles_hosts:
            random.shuffle(self._dsns)
        self.is_direct = False
        """Whether `probe` has found that no pooler is in between."""
        self._synchronous_commit = "on"

    async def probe(self) -> str:
        """Learn whether a pooler is in between, and return the DSN of the host that answered."""
        connection = await self._reach({}, 0)
        try:
            async with asyncio.timeout(self.url.command_timeout_seconds):
                await self._read_settings(connection)
            await connection.close()
        finally:
            connection.terminate()
        return self._dsns[0]

    async def connect(self, settings: Mapping[str, str]) -> Connection:
        """Open a connection. `settings` are for speed alone, and are left out behind a pooler."""
        if not self.is_direct:
            return await self._reach({}, 0)
        timeouts = {name: str(limit_ms) for name, limit_ms in self.timeouts_ms.items()}
        return await self._reach({**settings, **timeouts, **self.safeguards()}, 256)

    def safeguards(self) -> dict[str, str]:
        """Return the settings that every direct connection has. A pooler would refuse them."""
        if not self.is_direct:
            return {}
        return {
            "synchronous_commit": self._synchronous_commit,
            "client_min_messages": "warning",
            "default_transaction_isolation": "read committed",
            "jit": "off",
            # Otherwise large payloads pile up unwritten, and commits wait for a checkpoint's sync.
            "backend_flush_after": "256kB",
        }

    def without_time_limits(self) -> dict[str, str]:
        """Return the settings for a long transaction, which a server's limits would cut short."""
        newer = {"transaction_timeout": "0"} if self.major_version >= 17 else {}
        return {**newer, "statement_timeout": "0"}

    def arguments(self, dsn: str) -> dict[str, Any]:
        """Return the arguments for `asyncpg.connect`, whose result needs `prepare_for_use`."""
        return {
            "dsn": dsn,
            "ssl": system_tls(dsn),
            "timeout": self.url.connect_timeout_seconds,
            "connection_class": Connection,
        }

    async def _read_settings(self, connection: Connection) -> None:
        version = self.major_version = connection.get_server_version().major
        if version < _MIN_POSTGRES:
            raise CannotOpen(f"Postgres {_MIN_POSTGRES} or later is needed, not {version}")
        names = ["synchronous_commit", "client_min_messages", *self.timeouts_ms]
        rows = await connection.fetch(_READ_SETTINGS, names)
        settings = {name: value for name, value, _ in rows}
        # A pooler greets its clients with a process ID of its own making.
        self.is_direct = rows[0][2] == connection.get_server_pid() and not self.url.behind_pooler
        for name, limit_ms in self.timeouts_ms.items():
            self.timeouts_ms[name] = min(int(settings[name]) or limit_ms, limit_ms)
        mode = settings["synchronous_commit"]
        if mode in _WAITS_FOR_STANDBYS:
            self._synchronous_commit = mode
        elif not self.is_direct:
            raise CannotOpen(
                f"synchronous_commit is {mode}, which can lose acknowledged writes, and a pooler "
                "keeps it from being overridden; run ALTER ROLE ... SET synchronous_commit = on"
            )
        if settings["client_min_messages"] == "error" and not self.is_direct:
            raise CannotOpen(
                "client_min_messages is error, which hides that a commit has not reached the "
                "standby, and a pooler keeps it from being overridden; run "
                "ALTER ROLE ... SET client_min_messages = warning"
            )

    async def _reach(self, settings: dict[str, str], statement_cache_size: int) -> Connection:
        causes, failure = [], StoreUnavailable
        for dsn in list(self._dsns):
            try:
                connection: Connection = await asyncpg.connect(
                    **self.arguments(dsn),
                    server_settings=settings,
                    statement_cache_size=statement_cache_size,
                    max_cached_statement_lifetime=0,
                )
                try:
                    connection.prepare_for_use(self.url.keepalives)
                    connection.use_own_array_encoders()
                except BaseException:
                    connection.terminate()
                    raise
            except (*DRIVER_ERRORS, ValueError) as error:
                causes.append(self._cause(dsn, error))
                if isinstance(error, asyncpg.TooManyConnectionsError) or _POOLER_FULL in str(error):
                    failure = TooManyConnections
            else:
                self._dsns.sort(key=lambda other: other != dsn)
                return connection
        raise failure(f"no connection to Postgres: {'; '.join(causes)}")

    def _cause(self, dsn: str, error: Exception) -> str:
        match error:
            case TimeoutError() if self.url.connect_timeout_seconds:
                return f"no answer in {self.url.connect_timeout_seconds:g} s"
            case asyncpg.TargetServerAttributeNotMatched():
                return "the server is read-only"
            case FileNotFoundError():
                return _missing_file(dsn) or describe(error)
            case ConnectionRefusedError():
                return "connection refused"
            case ConnectionError() if _NO_TLS in str(error):
                return (
                    "the server does not offer TLS; turn that on, or if nobody else can read "
                    "the network, add sslmode=disable to the URL"
                )
            case ssl.SSLCertVerificationError() if self.url.replaces_channel_binding:
                return (
                    f"{describe(error)}; channel_binding=require is met by verifying the server's "
                    "certificate, so add sslrootcert=FILE with the authority that issued it"
                )
        return describe(error)


def _missing_file(dsn: str) -> str | None:
    """Name the TLS file that is missing, which the `ssl` module's own error does not."""
    for option, path in parse_qsl(urlsplit(dsn).query):
        is_file = option in ("sslrootcert", "sslcert", "sslkey", "sslcrl") and path != "system"
        if is_file and not Path(path).exists():
            return f"the {option} file {path} does not exist"
    return None


def describe(error: BaseException) -> str:
    """Return an error's first line only, since the details of a Postgres error can quote data."""
    return str(error).partition("\n")[0] or type(error).__name__
