"""Connections to a SQLite file, and the checks that come before anything is written to it."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

import aiosqlite

from tt_persist.backends.revisions import READ_REVISIONS, VERSION_TABLE, stored_revision
from tt_persist.errors import CannotOpen

BUSY_TIMEOUT_SECONDS = 30
CHECKPOINT_BYTES = 16 << 20
MAX_WAL_BYTES = 64 << 20

_MIN_SQLITE = (3, 35)
_TABLES = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view')"
_HEADER = b"SQLite format 3\0"

Result = TypeVar("Result")


class ConnectionThread(aiosqlite.Connection):
    """An aiosqlite connection that can run a whole function in one hop to its thread.

    aiosqlite's public methods hop once for each statement, so this uses its private `_execute`.
    """

    def __init__(self, connector: Callable[[], sqlite3.Connection]) -> None:
        super().__init__(connector, iter_chunk_size=64)

    def call(self, function: Callable[..., Result], *arguments: Any) -> Awaitable[Result]:
        result: Awaitable[Result] = self._execute(function, self._conn, *arguments)  # type: ignore[no-untyped-call]
        return result

    async def interrupt_until_idle(self) -> None:
        """Stop what the thread is doing. One interrupt would miss a statement yet to begin."""
        idle = asyncio.ensure_future(self.call(lambda connection: None))
        while not idle.done():
            await self.interrupt()
            await asyncio.wait([idle], timeout=0.005)


def connect(path: Path) -> sqlite3.Connection:
    """Open a connection that has changed nothing yet, and begins no transaction by itself."""
    if sqlite3.sqlite_version_info < _MIN_SQLITE:
        raise CannotOpen(f"SQLite 3.35 or later is needed, and Python has {sqlite3.sqlite_version}")
    return sqlite3.connect(path, BUSY_TIMEOUT_SECONDS, isolation_level=None, cached_statements=256)


def connect_reader(path: Path) -> sqlite3.Connection:
    connection = connect(path)
    connection.execute("PRAGMA query_only = ON")
    return connection


def prepare_writer(connection: sqlite3.Connection) -> None:
    """Make commits durable. This changes the file, so first check that it is ours or empty.

    The connection makes no checkpoint by itself: see `checkpoints`.
    """
    connection.executescript(
        f"""
        PRAGMA synchronous = FULL;
        PRAGMA fullfsync = ON;
        PRAGMA secure_delete = FAST;
        PRAGMA temp_store = MEMORY;
        PRAGMA cache_size = -16384;
        PRAGMA wal_autocheckpoint = 0;
        PRAGMA journal_size_limit = {CHECKPOINT_BYTES};
        """
    )
    deadline = time.monotonic() + BUSY_TIMEOUT_SECONDS
    while True:
        try:
            # This can be chosen only for a new file.
            if pragma(connection, "page_count") == 0:
                connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            if pragma(connection, "journal_mode = WAL") != "wal":
                raise CannotOpen("its file system does not support a write-ahead log")
            return
        except sqlite3.OperationalError as error:
            # SQLite does not wait for the lock when two connections switch to WAL at once.
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def pragma(connection: sqlite3.Connection, text: str) -> Any:
    return connection.execute(f"PRAGMA {text}").fetchall()[0][0]


def check_path(path: Path) -> None:
    """Refuse an unusable path, and say why. SQLite says only "unable to open database file"."""
    if path.is_dir():
        raise CannotOpen("it is a directory")
    if not path.parent.is_dir():
        raise CannotOpen(f"the directory {path.parent} does not exist")
    if not os.access(path.parent, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise CannotOpen("the file or its directory is not writable")
    # SQLite takes a one-byte file for an empty database, and would overwrite it.
    if path.exists() and 0 < path.stat().st_size < len(_HEADER):
        raise CannotOpen("file is not a database")


def read_revision(connection: sqlite3.Connection) -> str | None:
    connection.execute("BEGIN")
    try:
        names = [name for (name,) in connection.execute(_TABLES)]
        stamps = connection.execute(READ_REVISIONS).fetchall() if VERSION_TABLE in names else []
    finally:
        connection.rollback()
    return stored_revision(names, [str(revision) for (revision,) in stamps])
