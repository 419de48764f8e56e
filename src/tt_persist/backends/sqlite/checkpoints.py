"""Checkpoints that cannot meet SQLite's WAL-reset bug, and giving space back to the disk.

Before 3.51.3 (and the backports 3.44.6 and 3.50.7), a checkpoint loses later commits if another
connection restarts the log between the checkpoint's reading of the log's header and its taking of
read lock 0. SQLite's automatic checkpoints allow that, and an application's may be of any version.

So our own checkpoints run only under the write lock, which a restart needs. For other connections'
checkpoints, a server keeps a read transaction open, the pin. A pin that began on a log with pages
still to copy prevents a restart. Any other holds read lock 0, so no checkpoint can copy anything.
"""

import contextlib
import sqlite3
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from tt_persist.backends.sqlite import connections

_SPARE_PAGES = 256
_VACUUM_STEP_PAGES = 1024
_RETRY_SECONDS = 0.005
_PATIENCE_SECONDS = 0.1
"""How long this work waits for readers or other processes. Commits queue behind it meanwhile."""


class Checkpointer:
    """The keeper of one file's write-ahead log. Methods that take the writer run on its thread."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._log_path = Path(f"{path}-wal")
        self._copier: sqlite3.Connection | None = None
        self._pin: sqlite3.Connection | None = None

    def log_bytes(self) -> int:
        try:
            return self._log_path.stat().st_size
        except OSError:
            return 0

    def pin(self, writer: sqlite3.Connection) -> None:
        """Keep other connections from checkpointing. With two pins the log never restarts."""
        self._pin = connections.connect_reader(self._path)
        _begin_reading(self._pin)

    def after_commit(self, writer: sqlite3.Connection) -> None:
        if self.log_bytes() > connections.CHECKPOINT_BYTES:
            # The commit stands whatever happens here, and the next one tries again.
            with contextlib.suppress(sqlite3.Error), _impatient(writer):
                self._checkpoint(writer)

    def tidy(self, writer: sqlite3.Connection) -> bool:
        """Give some free pages back, cut the log if it is long, and say whether more is to do."""
        with _impatient(writer):
            shrinks = _can_shrink(writer)
            if shrinks:
                writer.executescript(f"PRAGMA incremental_vacuum({_VACUUM_STEP_PAGES})")
            more = _can_shrink(writer)
            # Readers that always overlap keep the log from restarting, unless they are waited for.
            if self.log_bytes() > connections.MAX_WAL_BYTES:
                if self._checkpoint(writer, _PATIENCE_SECONDS):
                    self._truncate(writer)
            elif self.log_bytes() > connections.CHECKPOINT_BYTES or (shrinks and not more):
                self._checkpoint(writer)
            return more

    def close(self, writer: sqlite3.Connection) -> None:
        for connection in (self._pin, self._copier):
            if connection is not None:
                connection.close()

    def _checkpoint(self, writer: sqlite3.Connection, wait_seconds: float = 0.0) -> bool:
        """Copy the log into the file. Return False if a reader or a checkpoint kept some back."""
        if self._copier is None:
            # A connection cannot checkpoint while it holds the write lock itself.
            self._copier = connections.connect(self._path)
            connections.prepare_writer(self._copier)
        copier = self._copier
        writer.execute("BEGIN IMMEDIATE")
        try:
            # Another checkpoint may have read the header before the last restart. It must be waited
            # for: a busy application is in one whenever it does not hold the write lock.
            if not _within(_PATIENCE_SECONDS, lambda: not _copy_log(copier)[0]):
                return False
            if self._pin is not None:
                self._pin.rollback()
            try:
                return _within(wait_seconds, lambda: _copies_whole_log(copier))
            finally:
                if self._pin is not None:
                    _begin_reading(self._pin)
        finally:
            writer.rollback()

    def _truncate(self, writer: sqlite3.Connection) -> None:
        """Empty the log, under a pin: SQLite goes on without the write lock if that is taken."""
        assert self._copier is not None
        _begin_reading(self._copier)
        try:
            connections.pragma(writer, "wal_checkpoint(TRUNCATE)")
        finally:
            self._copier.rollback()


def _copy_log(connection: sqlite3.Connection) -> tuple[int, int, int]:
    """Checkpoint, and return whether another is under way, the log's pages, and those copied."""
    row: tuple[int, int, int] = connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()[0]
    return row


def _copies_whole_log(connection: sqlite3.Connection) -> bool:
    is_busy, pages, copied_pages = _copy_log(connection)
    return not is_busy and copied_pages == pages


def _within(seconds: float, succeeds: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not succeeds():
        if time.monotonic() >= deadline:
            return False
        time.sleep(_RETRY_SECONDS)
    return True


def _begin_reading(connection: sqlite3.Connection) -> None:
    connection.execute("BEGIN")
    connections.pragma(connection, "schema_version")


@contextlib.contextmanager
def _impatient(connection: sqlite3.Connection) -> Iterator[None]:
    usual_milliseconds = connections.pragma(connection, "busy_timeout")
    connection.execute(f"PRAGMA busy_timeout = {_PATIENCE_SECONDS * 1000:.0f}")
    try:
        yield
    finally:
        connection.execute(f"PRAGMA busy_timeout = {usual_milliseconds}")


def _can_shrink(connection: sqlite3.Connection) -> bool:
    is_incremental = connections.pragma(connection, "auto_vacuum") == 2
    return bool(is_incremental and connections.pragma(connection, "freelist_count") > _SPARE_PAGES)
