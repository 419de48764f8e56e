"""A Postgres database: a group commit for each kind of write, and pools for reads.

A write is one statement outside any transaction block. Postgres commits it without hearing from
the client again, so a client that stops holds no locks, and a pooler can send it anywhere.
"""

import asyncio
import contextlib
import functools
import re
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from typing import Any

import asyncpg

from tt_persist.backends.group_commit import BatchRejected, GroupCommit, Outcomes
from tt_persist.backends.postgres.connections import BY_KEY, DRIVER_ERRORS, Connector, describe
from tt_persist.backends.postgres.pools import Pool, PoolGroup
from tt_persist.backends.rules import KeyTaken
from tt_persist.backends.sql.database import Row, SqlDialect
from tt_persist.errors import InvalidRequest, OutcomeUnknown, StoreError, StoreUnavailable

_RACE_ATTEMPTS = 5
_STANDBY_CHECK_SECONDS = 1.0
_STANDBY_CHECK_TIMEOUT_SECONDS = 5.0
_BEGIN_READ = """
BEGIN READ ONLY; SET LOCAL idle_in_transaction_session_timeout = '30s';
SET LOCAL statement_timeout = {}"""
_STANDBY_WAITS = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep' LIMIT 1"
# Locking a row is logged, so this commit waits until the standbys have all that came before it.
_AWAIT_STANDBYS = "SELECT id FROM tt_cluster WHERE id = 1 FOR KEY SHARE"
_TABLE_NAME = re.compile(r"(?<![\w.\"'])tt_\w+")

# A statement divides by zero to undo itself when rows changed after its snapshot was taken.
_RACES = (asyncpg.DivisionByZeroError, asyncpg.DeadlockDetectedError, asyncpg.SerializationError)
_BAD_VALUES = (
    asyncpg.DataError,
    asyncpg.CardinalityViolationError,
    asyncpg.IntegrityConstraintViolationError,
)
# These are raised before the commit. Others, such as a shutdown, can follow it.
_NOT_WRITTEN = (
    asyncpg.DiskFullError,
    asyncpg.LockNotAvailableError,
    # Sizes are checked before a write. This also means that transaction IDs have run out, which
    # lasts only until a vacuum.
    asyncpg.ProgramLimitExceededError,
    asyncpg.ReadOnlySQLTransactionError,
    asyncpg.SyntaxOrAccessError,
)
# These errors end the statement, and say nothing against the connection or the server.
_STATEMENT_ERRORS = (
    *_RACES,
    *_BAD_VALUES,
    asyncpg.LockNotAvailableError,
    asyncpg.ProgramLimitExceededError,
    asyncpg.QueryCanceledError,
)

# Without statistics Postgres expects a search to have a handful of matches, and would read and sort
# them all. It would also keep that handful in memory for a join, and read every run to find them.
_JOIN_METHODS = ("enable_hashjoin", "enable_mergejoin", "enable_material")
_FOLLOW_INDEXES = ("jit", "enable_seqscan", *_JOIN_METHODS)
_WALK_INDEX = (*_FOLLOW_INDEXES, "enable_bitmapscan", "enable_sort")

Apply = Callable[["PostgresDatabase", list[Any]], Awaitable[Outcomes]]


class PostgresDatabase:
    """A `Database` on Postgres. Each word of a statement that starts with `tt_` gets the schema."""

    def __init__(self, connector: Connector, dialect: SqlDialect) -> None:
        self.dialect = dialect
        self._connector = connector
        self._schema = connector.url.schema
        self._timeout_seconds = connector.url.command_timeout_seconds
        self._groups: dict[Apply, GroupCommit[Any]] = {}
        # The pools are apart, so that slow searches starve neither commits nor the loading of runs.
        group, quarter = PoolGroup(connector), max(connector.url.pool_size // 4, 1)
        self._writers = Pool(group, connector.url.pool_size - 2 * quarter, BY_KEY)
        self._readers = Pool(group, quarter, BY_KEY)
        self._searchers = Pool(group, quarter, {"plan_cache_mode": "force_custom_plan"})
        self._pools = group.pools
        self._closed = False

    def write(
        self, apply: Apply, item: Any, size_bytes: int = 0, key: Hashable = None, lane: int = 0
    ) -> Awaitable[Any]:
        """Have `await apply(db, items)` write this item in its next batch, using `execute`."""
        group = self._groups.get(apply)
        if group is None:
            if self._closed:
                raise StoreUnavailable("the store is closed")
            group = self._groups[apply] = GroupCommit(functools.partial(apply, self))
        return group.submit(item, size_bytes, key, lane)

    def change(self, sql: str, *arguments: Any) -> Awaitable[Sequence[Any]]:
        # The first argument leads the key of the row, so changes of one row keep their order.
        return self.write(_run_statements, (sql, arguments), key=arguments[0])

    async def execute(self, sql: str, *arguments: Any, times: int = 1) -> list[Any]:
        """Run a batch's statement. Its result must be small: it is sent while locks are held.

        Run several `times`, it has a new snapshot for each, in one transaction and one round trip.
        """
        for attempt in range(_RACE_ATTEMPTS):
            try:
                return await self._run_write(sql, arguments, times)
            except _RACES:
                continue
            except asyncpg.UniqueViolationError as error:
                # A row that another connection has just added is seen by the next try's checks.
                if attempt:
                    raise BatchRejected(KeyTaken()) from error
            except _BAD_VALUES as error:
                refusal = InvalidRequest(f"Postgres cannot store this: {describe(error)}")
                raise BatchRejected(refusal) from error
            except _NOT_WRITTEN as error:
                raise StoreUnavailable(f"Postgres could not write: {describe(error)}") from error
            except DRIVER_ERRORS as error:
                raise OutcomeUnknown(f"Postgres did not confirm: {describe(error)}") from error
        raise BatchRejected(StoreUnavailable("other connections kept changing the same rows"))

    async def execute_each(
        self, statements: Iterable[tuple[str, Row]], times: int = 1
    ) -> list[Any]:
        """Return each statement's rows or error. They run together, to share Postgres's syncs."""

        async def execute(sql: str, arguments: Row) -> list[Any] | StoreError:
            try:
                return await self.execute(sql, *arguments, times=times)
            except BatchRejected as rejected:
                return rejected.error
            except StoreError as error:
                return error

        return [*await asyncio.gather(*(execute(*statement) for statement in statements))]

    async def query(self, sql: str, *arguments: Any) -> Sequence[Any]:
        return await self._read(self._readers, sql, arguments)

    async def search(self, sql: str, parameters: Row, *, walks: bool) -> Sequence[Any]:
        switches: tuple[str, ...] = _WALK_INDEX if walks else _FOLLOW_INDEXES
        if walks and self._connector.major_version >= 13:
            switches += ("enable_incremental_sort",)
        settings = "; ".join(f"SET LOCAL {switch} = off" for switch in switches)
        return await self._read(self._searchers, sql, parameters, settings)

    async def aclose(self) -> None:
        self._closed = True
        try:
            await asyncio.gather(*(group.close() for group in self._groups.values()))
        finally:
            await asyncio.gather(*(pool.close() for pool in self._pools))

    async def _read(self, pool: Pool, sql: str, arguments: Row, settings: str = "") -> list[Any]:
        """Run a query. `settings` are `SET LOCAL` statements, which need a transaction."""
        try:
            try:
                return await self._run_read(pool, sql, arguments, settings)
            except (asyncpg.PostgresConnectionError, asyncpg.AdminShutdownError, ConnectionError):
                # The connection may have died unnoticed while it was idle.
                return await self._run_read(pool, sql, arguments, settings)
        except DRIVER_ERRORS as error:
            raise StoreUnavailable(f"Postgres could not read: {describe(error)}") from error

    async def _run_read(self, pool: Pool, sql: str, arguments: Row, settings: str) -> list[Any]:
        sql = in_schema(sql, self._schema)
        connection = await pool.acquire()
        try:
            async with asyncio.timeout(self._timeout_seconds):
                if settings:
                    limit_ms = self._connector.timeouts_ms["statement_timeout"]
                    await connection.execute(f"{_BEGIN_READ.format(limit_ms)}; {settings}")
                rows = await connection.fetch(sql, *arguments)
                if settings:
                    await connection.execute("ROLLBACK")
        except BaseException as error:
            # A caller that gives up on a plain read is no reason to connect again.
            if not settings and isinstance(error, (asyncio.CancelledError, *_STATEMENT_ERRORS)):
                pool.release(connection)
            else:
                pool.discard(connection)
            self._note_failure(error)
            raise
        pool.release(connection)
        return rows

    async def _run_write(self, sql: str, arguments: Row, times: int) -> list[Any]:
        pool, sql = self._writers, in_schema(sql, self._schema)
        connection = await pool.acquire()
        statement = asyncio.create_task(
            connection.fetch(sql, *arguments)
            if times == 1
            else connection.fetchmany(sql, [arguments] * times)
        )
        try:
            # This never cancels the statement, which is for `_abandon` to decide.
            await asyncio.wait([statement], timeout=self._timeout_seconds)
            if not statement.done():
                raise TimeoutError
            rows = statement.result()
        except BaseException as error:
            if isinstance(error, _STATEMENT_ERRORS):
                pool.release(connection)
            else:
                pool.discard(connection, after=self._abandon(statement))
            self._note_failure(error)
            raise
        try:
            connection.require_replicated()
        finally:
            pool.release(connection)
        return rows

    def _note_failure(self, error: BaseException) -> None:
        if isinstance(error, DRIVER_ERRORS) and not isinstance(error, _STATEMENT_ERRORS):
            # The server may be gone or demoted, and then the idle connections are useless too.
            for pool in self._pools:
                pool.drop_idle()
            if isinstance(error, TimeoutError):
                raise TimeoutError(f"no answer in {self._timeout_seconds:g} s") from None

    async def _abandon(self, statement: asyncio.Task[Any]) -> None:
        """Leave a write that nobody awaits alone while commits wait for a standby, then cancel it.

        Cancelling that wait would show readers a write that a failover can lose. Closing the
        connection would not end it, and the server would fill up with such writes.
        """
        statement.add_done_callback(lambda done: done.cancelled() or done.exception())
        while not statement.done() and await self._commits_await_standby():
            await asyncio.wait([statement], timeout=_STANDBY_CHECK_SECONDS)
        statement.cancel()
        await asyncio.wait([statement])

    async def _commits_await_standby(self) -> bool:
        """Say whether commits wait for a standby on the current primary, if one can be reached."""
        with contextlib.suppress(StoreError, TimeoutError):
            async with asyncio.timeout(_STANDBY_CHECK_TIMEOUT_SECONDS):
                return bool(await self.query(_STANDBY_WAITS))
        return False


@functools.lru_cache(maxsize=512)
def in_schema(sql: str, schema: str | None) -> str:
    if schema is None:
        return sql
    return _TABLE_NAME.sub(lambda name: f"{quoted(schema)}.{name[0]}", sql)


def quoted(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


async def _run_statements(db: PostgresDatabase, statements: list[Any]) -> Outcomes:
    outcomes = await db.execute_each(statements)
    if [] in outcomes:
        # A statement that changes nothing waits for no standby, yet what it found may be a write
        # that none has: its own first try, if that one's wait was cancelled.
        try:
            await db.execute(_AWAIT_STANDBYS)
        except (StoreError, BatchRejected) as error:
            doubt = f"Postgres did not confirm: {error}"
            return [OutcomeUnknown(doubt) if rows == [] else rows for rows in outcomes]
    return outcomes
