"""Who may read a SQLite file, which holds every payload and the secret of its cluster.

SQLite gives its log and shared memory the mode of the database, and makes temporary files private.
"""

import contextlib
import logging
import os
import stat
import threading
from pathlib import Path

OWNER_ONLY = 0o600
_SUFFIXES = ("", "-wal", "-shm", "-journal", "-lock")

# Closing any descriptor of a file drops the locks that this process's connections hold on it.
_CREATING = threading.Lock()

logger = logging.getLogger(__name__)


def create_private(path: Path) -> None:
    """Make an empty file that only its owner can use, unless there is one."""
    with _CREATING, contextlib.suppress(FileExistsError):
        path.touch(OWNER_ONLY, exist_ok=False)


def mode_of(path: Path) -> int:
    return stat.S_IMODE(path.stat().st_mode) if path.exists() else OWNER_ONLY


def withdraw_public_access(path: Path) -> None:
    """Undo what a usual umask leaves: 0644 becomes 0600, and 0664 becomes 0660.

    Any other mode was chosen by someone, and so is a group's right to write.
    """
    private = {0o644: OWNER_ONLY, 0o664: 0o660}.get(mode_of(path))
    if private is None or os.name != "posix" or path.stat().st_uid != os.geteuid():
        return
    try:
        for suffix in _SUFFIXES:
            with contextlib.suppress(FileNotFoundError):
                Path(f"{path}{suffix}").chmod(private)
    except OSError as error:
        extra = {"path": str(path), "cause": str(error)}
        logger.warning("Every user can read the database, and chmod failed", extra=extra)
    else:
        extra = {"path": str(path), "mode": f"{private:04o}"}
        logger.info("Every user could read the database, so its mode was changed", extra=extra)
