"""A directory in which writes can be made to fail for lack of room."""

import contextlib
import os
import resource
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_DISK_BYTES = 256 << 20
_FILE_LIMIT_BYTES = 1 << 20


class Disk(NamedTuple):
    directory: Path
    is_mounted: bool

    @contextlib.contextmanager
    def full(self, pid: int) -> Iterator[None]:
        """Without a file system of its own, the process is kept from writing far into any file."""
        with _filled(self.directory) if self.is_mounted else _files_limited(pid):
            yield


@contextlib.contextmanager
def small_disk() -> Iterator[Disk]:
    """A tmpfs, if this process may mount one."""
    with tempfile.TemporaryDirectory(prefix="tt-persist-disk-") as directory:
        mount = ["mount", "-t", "tmpfs", "-o", f"size={_DISK_BYTES},mode=700", "tmpfs", directory]
        is_mounted = os.geteuid() == 0 and not subprocess.run(mount, capture_output=True).returncode
        try:
            yield Disk(Path(directory), is_mounted)
        finally:
            if is_mounted:
                subprocess.run(["umount", directory], check=True)


@contextlib.contextmanager
def _filled(directory: Path) -> Iterator[None]:
    with tempfile.TemporaryFile(dir=directory, buffering=0) as ballast:
        with contextlib.suppress(OSError):
            while shutil.disk_usage(directory).free:
                ballast.write(bytes(1 << 20))
        yield


@contextlib.contextmanager
def _files_limited(pid: int) -> Iterator[None]:
    before = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (_FILE_LIMIT_BYTES, before[1]))
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            resource.prlimit(pid, resource.RLIMIT_FSIZE, before)
