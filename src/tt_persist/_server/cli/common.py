"""What the subcommands share: the database option, the event loop, and private output."""

import asyncio
import contextlib
import os
import stat
import sys
from collections.abc import Coroutine
from typing import Any, TypeVar

import click

from tt_persist._server.errors import StartupError
from tt_persist.errors import StoreError

_T = TypeVar("_T")

db_option = click.option(
    "--db",
    metavar="URL",
    envvar="TT_PERSIST_DB",
    default="sqlite:///tt-persist.db",
    show_default=True,
    show_envvar=True,
    help="memory://, sqlite:///PATH or postgresql://USER@HOST/DATABASE. "
    "Put the password in PGPASSWORD or ~/.pgpass: other users can read a command line.",
)


def run(main: Coroutine[Any, Any, _T]) -> _T:
    """Run a command's coroutine. An expected failure becomes a message and exit status 1."""
    try:
        if sys.platform == "win32":
            return asyncio.run(main)
        import uvloop

        return uvloop.run(main)
    except (StoreError, StartupError) as error:
        raise click.ClickException(str(error)) from error
    except Exception as error:
        # Imported late: it loads the SDK, which commands on the stores alone can do without.
        from tt_persist._api.errors import ServiceError

        if isinstance(error, ServiceError):
            raise click.ClickException(error.message) from error
        raise


def keep_output_private() -> None:
    """Close standard output to other users if it is an empty file, as a shell's `>` leaves it."""
    # It may have no descriptor, or belong to someone else, who then decides on its mode.
    with contextlib.suppress(OSError):
        descriptor = sys.stdout.fileno()
        status = os.fstat(descriptor)
        if os.name == "posix" and stat.S_ISREG(status.st_mode) and not status.st_size:
            os.fchmod(descriptor, status.st_mode & stat.S_IRWXU)
