"""Connections to the Postgres server that takes writes, directly or through a pooler."""

import asyncio
import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

import asyncpg

from tt_persist.backends.urls import PostgresUrl
from tt_persist.errors import CannotOpen, StoreUnavailable

if TYPE_CHECKING:
    Connection = asyncpg.Connection[asyncpg.Record]
else:
    Connection = asyncpg.Connection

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

_OLDEST_POSTGRES = 12
_CLOSE_TIMEOUT_SECONDS = 2
_WAITS_FOR_STANDBYS = ("on", "remote_write", "remote_apply")

# asyncpg would look these up on each connection, between two SETs that a pooler could separate.
_ARRAY_TYPES = [
    {"oid": oid, "elemtype": element, "name": f"_{name}", "ns": "pg_catalog", "elemdelim": b","}
    | dict.fromkeys(("range_subtype", "attrtypoids", "basetype"))
    for name, oid, element in (
        ("bool", 1000, 16),
        ("bytea", 1001, 17),
        ("int2", 1005, 21),
        ("int4", 1007, 23),
        ("int8", 1016, 20),
        ("float8", 1022, 701),
    )
]


class Reached(NamedTuple):
    connection: Connection
    dsn: str


class Connector:
    """Tries each host in turn, beginning with the last that answered."""

    def __init__(self, url: PostgresUrl) -> None:
        self.url = url
        self._dsns = list(url.dsns)
        self._is_direct = False
        self._synchronous_commit = "on"

    async def probe(self) -> Reached:
        """The first connection, which learns whether settings and prepared statements stay."""
        reached = await self._reach({}, 0)
        try:
            async with asyncio.timeout(self.url.command_timeout_seconds):
                await self._learn(reached.connection)
        except BaseException:
            reached.connection.terminate()
            raise
        return reached

    async def connect(self, settings: Mapping[str, str]) -> Connection:
        """`settings` are for speed alone, and are left out behind a pooler."""
        if not self._is_direct:
            return (await self._reach({}, 0)).connection
        always = {
            "synchronous_commit": self._synchronous_commit,
            "default_transaction_isolation": "read committed",
            "jit": "off",
        }
        return (await self._reach({**settings, **always}, 256)).connection

    async def _learn(self, connection: Connection) -> None:
        version = connection.get_server_version().major
        if version < _OLDEST_POSTGRES:
            raise CannotOpen(f"Postgres {_OLDEST_POSTGRES} or later is needed, not {version}")
        ((pid, mode),) = await connection.fetch(
            "SELECT pg_backend_pid(), current_setting('synchronous_commit')"
        )
        # A pooler greets its clients with a process ID of its own making.
        self._is_direct = pid == connection.get_server_pid() and not self.url.behind_pooler
        if mode in _WAITS_FOR_STANDBYS:
            self._synchronous_commit = mode
        elif not self._is_direct:
            raise CannotOpen(
                f"synchronous_commit is {mode}, which can lose acknowledged writes, and a pooler "
                "keeps it from being overridden; run ALTER ROLE ... SET synchronous_commit = on"
            )

    async def _reach(self, settings: dict[str, str], statement_cache_size: int) -> Reached:
        causes = []
        for dsn in list(self._dsns):
            try:
                connection = await asyncpg.connect(
                    dsn,
                    timeout=self.url.connect_timeout_seconds,
                    server_settings=settings,
                    statement_cache_size=statement_cache_size,
                    max_cached_statement_lifetime=0,
                )
            except TimeoutError:
                causes.append(f"no answer in {self.url.connect_timeout_seconds:g} s")
            except asyncpg.TargetServerAttributeNotMatched:
                causes.append("the server is read-only")
            except FileNotFoundError as error:
                causes.append(_missing_file(dsn) or describe(error))
            except (*DRIVER_ERRORS, ValueError) as error:
                refused = isinstance(error, ConnectionRefusedError)
                causes.append("connection refused" if refused else describe(error))
            else:
                types: Any = connection.get_settings()
                types.register_data_types(_ARRAY_TYPES)
                self._dsns.sort(key=lambda other: other != dsn)
                return Reached(connection, dsn)
        raise StoreUnavailable(f"no connection to Postgres: {'; '.join(causes)}")


class Pool:
    """Connections opened on demand. asyncpg's pool spends a task and a reset on each release."""

    def __init__(self, connector: Connector, size: int, settings: Mapping[str, str]) -> None:
        self._connector = connector
        self._settings = settings
        self._slots = asyncio.Semaphore(size)
        self._idle: list[Connection] = []
        self._closing: set[asyncio.Task[None]] = set()
        self._closed = False

    async def acquire(self) -> Connection:
        """Raises `StoreUnavailable`, in bounded time."""
        try:
            if self._slots.locked():
                async with asyncio.timeout(self._connector.url.command_timeout_seconds):
                    await self._slots.acquire()
            else:
                await self._slots.acquire()
        except TimeoutError:
            raise StoreUnavailable("every connection to Postgres stayed busy") from None
        try:
            if self._closed:
                raise StoreUnavailable("the store is closed")
            while self._idle:
                if not (connection := self._idle.pop()).is_closed():
                    return connection
            return await self._connector.connect(self._settings)
        except BaseException:
            self._slots.release()
            raise

    def release(self, connection: Connection) -> None:
        if self._closed:
            connection.terminate()
        self._idle.append(connection)
        self._slots.release()

    def discard(self, connection: Connection) -> None:
        """Give up a connection that may be in a transaction. Its statement is cancelled first."""
        closing = asyncio.create_task(_close(connection))
        self._closing.add(closing)
        closing.add_done_callback(self._closing.discard)
        self._slots.release()

    def drop_idle(self) -> None:
        while self._idle:
            self._idle.pop().terminate()

    async def close(self) -> None:
        self._closed = True
        idle, self._idle = self._idle, []
        await asyncio.gather(*map(_close, idle), *self._closing)


async def _close(connection: Connection) -> None:
    try:
        with contextlib.suppress(*DRIVER_ERRORS):
            async with asyncio.timeout(_CLOSE_TIMEOUT_SECONDS):
                await connection.close()
    finally:
        connection.terminate()


def _missing_file(dsn: str) -> str | None:
    """The `ssl` module's own error does not say which file it wanted."""
    for option, path in parse_qsl(urlsplit(dsn).query):
        if option in ("sslrootcert", "sslcert", "sslkey", "sslcrl") and not Path(path).exists():
            return f"the {option} file {path} does not exist"
    return None


def describe(error: BaseException) -> str:
    """The first line only: the details of a Postgres error can quote stored data."""
    return str(error).partition("\n")[0] or type(error).__name__
