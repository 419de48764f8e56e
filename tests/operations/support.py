"""Looking into a test's database, and moving it."""

import asyncio
import contextlib
import shutil
import sqlite3
import sys
from pathlib import Path

from tt_persist import snapshot
from tt_persist._server.operations.check import check
from tt_persist._server.operations.resharding import reshard
from tt_persist.backends.maintenance.copying import copy
from tt_persist.backends.opening import upgrade

KEPT_FILES = sorted(
    (Path(__file__).parent / "kept").glob("*.db"),
    key=lambda file: [int(number) for number in file.stem.split(".")],
)
"""Each is named for the release that wrote it. The newest is last."""

_KILLED = """
import asyncio, os, signal, sys
from tt_persist._server.operations import resharding
from tt_persist.backends.maintenance import copying

def die_part_way(stage, done, total):
    if done > total * 0.75:
        os.kill(os.getpid(), signal.SIGKILL)

command, url, other = sys.argv[1:]
if command == "copy":
    asyncio.run(copying.copy(url, other, die_part_way))
else:
    asyncio.run(resharding.reshard(url, int(other), die_part_way))
"""


async def open_kept(file, directory):
    """The URL of a copy of the file, brought through the migrations."""
    url = f"sqlite:///{shutil.copyfile(file, directory / file.name)}"
    await upgrade(url)
    return url


async def reports(url, **options):
    found = []
    await check(url, found.append, **options)
    return found


async def move(source, target, shards):
    """Copy a stopped database and reshard the copy, and require each to be whole."""
    stopped = await snapshot(source)
    assert await reports(source) == []
    await copy(source, target)
    assert await snapshot(target) == stopped
    await reshard(target, shards)
    assert await reports(target) == []


async def run_of(url, workflow_id):
    runs = (await snapshot(url, workflow_id=workflow_id))["runs"]
    (current,) = (run for run in runs if run["is_current"])
    return current


def of_run(url, run):
    """A SQL condition."""
    digits = run["run_id"].replace("-", "")
    return f"run_id = x'{digits}'" if url.startswith("sqlite") else f"run_id = '\\x{digits}'"


def rows_by_table(url):
    """Of a SQLite file, with no help from the code under test."""
    with contextlib.closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
        tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE 'tt%'"
        names = [name for (name,) in connection.execute(tables)]
        return {name: set(connection.execute(f"SELECT * FROM {name}")) for name in names}


async def kill_during(*arguments):
    """`copy URL URL` or `reshard URL COUNT`, in a process that gets SIGKILL most of the way."""
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", _KILLED, *arguments)
    assert await process.wait() == -9
