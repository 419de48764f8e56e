"""A SQLite file: one writer thread fed by group commit, and a few reader threads."""

import asyncio
import functools
import logging
import sqlite3
from collections.abc import Awaitable, Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from tt_persist.backends.group_commit import BatchRejected, GroupCommit, Outcomes
from tt_persist.backends.rules import KeyTaken
from tt_persist.backends.sql.database import Row, SqlDialect
from tt_persist.backends.sqlite.checkpoints import Checkpointer
from tt_persist.backends.sqlite.connections import ConnectionThread, connect_reader
from tt_persist.errors import (
    CorruptData,
    InvalidRequest,
    OutcomeUnknown,
    StoreError,
    StoreUnavailable,
)

_READERS = 4
_TIDY_DELAY_SECONDS = 1.0
_TIDY_STEP_DELAY_SECONDS = 0.02

logger = logging.getLogger(__name__)

Result = TypeVar("Result")
Apply = Callable[[sqlite3.Connection, list[Any]], Outcomes]
_Job = tuple[Apply, Any]


class SqliteDatabase:
    """A `Database` that owns `writer`. A commit reaches readers only after its log is synced."""

    def __init__(self, path: Path, writer: ConnectionThread, dialect: SqlDialect) -> None:
        self.dialect = dialect
        self._path = path
        self._writer = writer
        self._checkpointer = Checkpointer(path)
        self._writes = GroupCommit(self._run_batch)
        self._reader_slots = asyncio.Semaphore(_READERS)
        self._idle_readers: list[ConnectionThread] = []
        self._tidier: asyncio.Task[None] | None = None
        self._written_since_tidying = False
        self._is_pinned = False
        self._closed = False

    async def take_over_checkpoints(self) -> None:
        """Make every checkpoint of the file until it is closed. Only one process may do so."""
        await self._writer.call(self._checkpointer.pin)
        self._is_pinned = True
        self._tidy_soon()

    def write(
        self, apply: Apply, item: Any, size_bytes: int = 0, key: Hashable = None, lane: int = 0
    ) -> Awaitable[Any]:
        """Have `apply(connection, items)` write this item in the next batch's transaction.

        It runs on the writer thread, and again if the batch has to be rolled back and split.
        A file has one writer, so there is one lane.
        """
        return self._writes.submit((apply, item), size_bytes, key)

    def change(self, sql: str, *arguments: Any) -> Awaitable[Sequence[Any]]:
        size_bytes = sum(len(value) for value in arguments if isinstance(value, bytes))
        return self.write(_run_statements, (sql.replace("$", "?"), arguments), size_bytes)

    async def query(self, sql: str, *arguments: Any) -> Sequence[Any]:
        return await self.read(_fetch, sql.replace("$", "?"), arguments)

    async def search(self, sql: str, parameters: Row, *, walks: bool) -> Sequence[Any]:
        return await self.read(_fetch, sql, parameters)

    async def read(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Run `function(connection, *arguments)` on a reader's thread."""
        async with self._reader_slots:
            if self._closed:
                raise StoreUnavailable("the store is closed")
            reader = self._idle_readers.pop() if self._idle_readers else None
            try:
                if reader is None:
                    opening = ConnectionThread(functools.partial(connect_reader, self._path))
                    await opening
                    reader = opening
                return await reader.call(function, *arguments)
            except sqlite3.Error as error:
                raise failure_of(error, "read") from error
            except asyncio.CancelledError:
                if reader is not None:
                    await reader.interrupt_until_idle()
                raise
            finally:
                if reader is not None:
                    self._idle_readers.append(reader)

    async def close(self) -> None:
        try:
            await self._writes.close()
            self._closed = True
            for _ in range(_READERS):
                await self._reader_slots.acquire()
            for _ in range(_READERS):
                self._reader_slots.release()
        finally:
            if self._tidier is not None:
                self._tidier.cancel()
            while self._idle_readers:
                await self._idle_readers.pop().close()
            try:
                await self._writer.call(self._checkpointer.close)
            finally:
                await self._writer.close()

    def _run_batch(self, jobs: list[_Job]) -> Awaitable[Outcomes]:
        self._written_since_tidying = True
        self._tidy_soon()
        return self._writer.call(self._commit, jobs)

    def _commit(self, connection: sqlite3.Connection, jobs: list[_Job]) -> Outcomes:
        outcomes = _transact(connection, jobs)
        self._checkpointer.after_commit(connection)
        return outcomes

    def _tidy_soon(self) -> None:
        if self._tidier is None:
            self._tidier = asyncio.create_task(self._tidy())

    async def _tidy(self) -> None:
        """Shrink the file and its log after writes. A server does so for other processes' too."""
        tidied_log_bytes = 0
        try:
            while self._written_since_tidying or self._is_pinned:
                await asyncio.sleep(_TIDY_DELAY_SECONDS)
                log_bytes = self._checkpointer.log_bytes()
                if not self._written_since_tidying and log_bytes == tidied_log_bytes:
                    continue
                self._written_since_tidying = False
                try:
                    while await self._writer.call(self._checkpointer.tidy):
                        await asyncio.sleep(_TIDY_STEP_DELAY_SECONDS)
                    tidied_log_bytes = log_bytes
                except sqlite3.Error as error:
                    logger.debug("tidying is put off", extra={"cause": str(error)})
        finally:
            self._tidier = None


def _transact(connection: sqlite3.Connection, jobs: list[_Job]) -> Outcomes:
    try:
        try:
            connection.execute("BEGIN IMMEDIATE")
            outcomes = _apply_all(connection, jobs)
        except sqlite3.IntegrityError as error:
            raise BatchRejected(KeyTaken()) from error
        except (sqlite3.DataError, sqlite3.ProgrammingError, OverflowError, TypeError) as error:
            raise BatchRejected(InvalidRequest(f"SQLite cannot store this: {error}")) from error
        except StoreError as error:
            raise BatchRejected(error) from error
        except sqlite3.Error as error:
            failure = failure_of(error, "write")
            if isinstance(failure, CorruptData):
                raise BatchRejected(failure) from error
            raise failure from error
        try:
            connection.execute("COMMIT")
        except sqlite3.Error as error:
            if error.sqlite_errorcode in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE):
                # The frame that marks the commit is the last to be written to the log.
                raise failure_of(error, "write") from error
            raise OutcomeUnknown(f"SQLite failed while committing: {error}") from error
        return outcomes
    finally:
        if connection.in_transaction:
            connection.rollback()


def _apply_all(connection: sqlite3.Connection, jobs: list[_Job]) -> Outcomes:
    places: dict[Apply, list[int]] = {}
    for place, (apply, _) in enumerate(jobs):
        places.setdefault(apply, []).append(place)
    outcomes = [None] * len(jobs)
    for apply, own_places in places.items():
        if results := apply(connection, [jobs[place][1] for place in own_places]):
            for place, result in zip(own_places, results, strict=True):
                outcomes[place] = result
    return outcomes


def _run_statements(connection: sqlite3.Connection, statements: list[Any]) -> Outcomes:
    return [_fetch(connection, sql, arguments) for sql, arguments in statements]


def _fetch(connection: sqlite3.Connection, sql: str, parameters: Any) -> list[Any]:
    return connection.execute(sql, parameters).fetchall()


def failure_of(error: sqlite3.Error, action: str) -> StoreError:
    corrupt = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_CORRUPT
    return (CorruptData if corrupt else StoreUnavailable)(f"SQLite could not {action}: {error}")
