"""The protection of printed payloads from the machine's other users."""

import contextlib
import os
import stat
import sys


def keep_output_private() -> None:
    """Close standard output to other users if it is an empty file, as a shell's `>` leaves it."""
    # It may have no descriptor, or belong to someone else, who then decides on its mode.
    with contextlib.suppress(OSError):
        descriptor = sys.stdout.fileno()
        status = os.fstat(descriptor)
        if os.name == "posix" and stat.S_ISREG(status.st_mode) and not status.st_size:
            os.fchmod(descriptor, status.st_mode & stat.S_IRWXU)
