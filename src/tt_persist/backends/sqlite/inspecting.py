"""Looks at a SQLite file before anything is written to it."""

import os
import sqlite3
from pathlib import Path

from tt_persist.backends.revisions import READ_REVISIONS, VERSION_TABLE, stored_revision
from tt_persist.errors import CannotOpen

_TABLES = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view')"
_HEADER = b"SQLite format 3\0"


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
