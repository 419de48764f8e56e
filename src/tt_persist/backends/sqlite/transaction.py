"""One long transaction on a SQLite file."""

import asyncio
import contextlib
import os
import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

from sqlalchemy import Table

from tt_persist.backends.revisions import as_cannot_open
from tt_persist.backends.rules import KeyTaken
from tt_persist.backends.sql.database import Row
from tt_persist.backends.sql.transaction import Transaction
from tt_persist.backends.sqlite import connections
from tt_persist.backends.sqlite.database import failure_of
from tt_persist.backends.sqlite.opening import DIALECT
from tt_persist.backends.urls import SqliteUrl
from tt_persist.errors import CannotOpen, CorruptData, StoreUnavailable

_STATEMENTS_BETWEEN_PAUSES = 16
_WAIT_FOR_CLOSE_MS = 200


class SqliteTransaction(Transaction):
    """A `Transaction` on the event loop's thread: a hop to another costs more than most queries."""

    dialect = DIALECT

    def __init__(self, url: SqliteUrl, revision: str, connection: sqlite3.Connection) -> None:
        super().__init__(str(url), revision)
        self._connection = connection
        self._statements = 0

    async def query(self, sql: str, *arguments: Any) -> Sequence[Any]:
        self._statements += 1
        if self._statements % _STATEMENTS_BETWEEN_PAUSES == 0:
            await asyncio.sleep(0)
        return self._run(self._connection.execute, sql, arguments)

    async def execute_many(self, sql: str, rows: Sequence[Row]) -> None:
        await asyncio.sleep(0)
        self._run(self._connection.executemany, sql, rows)

    async def continue_serial(self, table: Table) -> None:
        """Do nothing, since SQLite continues from the highest value by itself."""

    async def storage_faults(self, table: Table) -> list[str]:
        try:
            rows = await self.query(f"PRAGMA integrity_check({table.name})")
        except CorruptData as error:
            return [str(error.__cause__)]
        return [" ".join(text.decode().split()) for (text,) in rows if text != b"ok"]

    def _run(self, execute: Callable[..., sqlite3.Cursor], sql: str, values: Row) -> list[Any]:
        try:
            return execute(sql.replace("$", "?"), values).fetchall()
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_CONSTRAINT_PRIMARYKEY:
                raise KeyTaken(f"a key is taken in {self.label}: {error}") from error
            raise failure_of(error, f"work on {self.label}") from error


@contextlib.asynccontextmanager
async def sqlite_transaction(
    url: SqliteUrl, *, writing: bool, alone: bool = False
) -> AsyncIterator[Transaction]:
    """Run a transaction. `alone` refuses a file that another connection has open, and locks it."""
    with contextlib.ExitStack() as stack:
        with as_cannot_open(url, sqlite3.Error):
            if writing or not url.path.is_file():
                connections.check_path(url.path)
            if not url.path.exists():
                raise CannotOpen("there is no such file")
            connection = (connections.connect if writing else connections.connect_reader)(url.path)
            stack.callback(connection.close)
            if alone and os.access(url.path, os.W_OK):
                _lock_out_others(connection)
            revision = connections.read_revision(connection)
            if revision is None:
                raise CannotOpen("it has no tt-persist tables")
            if writing:
                connections.prepare_writer(connection)
            # No column is text, but an edit by hand can leave some that is not even UTF-8.
            connection.text_factory = bytes
            connection.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
        transaction = SqliteTransaction(url, revision, connection)
        yield transaction
        if writing:
            await transaction.query("COMMIT")


def _lock_out_others(connection: sqlite3.Connection) -> None:
    """Take the exclusive lock, which in WAL mode even an idle connection's shared lock prevents."""
    try:
        connection.executescript(
            f"PRAGMA busy_timeout = {_WAIT_FOR_CLOSE_MS}; PRAGMA locking_mode = EXCLUSIVE; "
            "PRAGMA schema_version"
        )
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
            raise
        raise CannotOpen(
            "it is in use, by an application or another program; stop that first"
        ) from None


def fold_in_log(url: SqliteUrl) -> None:
    """Make the file whole without its write-ahead log. Closing would too, but fails silently."""
    try:
        with contextlib.closing(connections.connect(url.path)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            mode = connection.execute("PRAGMA journal_mode = DELETE").fetchone()[0]
    except sqlite3.Error as error:
        raise failure_of(error, f"finish {url}") from error
    if mode != "delete":
        raise StoreUnavailable(f"SQLite could not finish {url}: its log is still in use")
