"""A set that may be larger than memory."""

import sqlite3
from collections.abc import Iterable

from tt_persist.errors import StoreUnavailable


class DiskSet:
    """A set in a temporary database, which SQLite removes even if the process is killed."""

    def __init__(self) -> None:
        self._connection = sqlite3.connect("")
        self._connection.execute("CREATE TABLE members (value BLOB PRIMARY KEY) WITHOUT ROWID")

    def update(self, values: Iterable[bytes]) -> None:
        try:
            self._connection.executemany("INSERT OR IGNORE INTO members VALUES (?)", zip(values))
        except sqlite3.Error as error:
            raise StoreUnavailable(f"cannot write a temporary file: {error}") from error

    def __contains__(self, value: bytes) -> bool:
        found = self._connection.execute("SELECT 1 FROM members WHERE value = ?", (value,))
        return found.fetchone() is not None

    def close(self) -> None:
        self._connection.close()
