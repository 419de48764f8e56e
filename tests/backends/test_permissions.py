"""Only its owner can read a SQLite file, or anything that is kept beside it."""

import asyncio
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from tt_persist.backends.maintenance.copying import back_up, copy
from tt_persist.backends.opening import open_stores, upgrade


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def modes(directory):
    return {file.name: stat.S_IMODE(file.stat().st_mode) for file in directory.rglob("*")}


async def test_every_file_is_created_for_its_owner_alone(tmp_path):
    async with open_stores(url := f"sqlite:///{tmp_path}/a.db", serving=True):
        seen = modes(tmp_path)
        await back_up(url, tmp_path / "backup.db")
    await upgrade(f"sqlite:///{tmp_path}/upgraded.db")
    await copy(
        f"sqlite:///{tmp_path}/backup.db",
        f"sqlite:///{tmp_path}/restored.db",
        lambda *_: seen.update(modes(tmp_path)),
    )
    assert {"a.db-wal", "a.db-shm", "a.db-lock", "upgraded.db", "restored.db-wal"} <= set(seen)
    assert seen == dict.fromkeys(seen, 0o600)


async def test_a_snapshot_that_a_shell_saves_is_for_its_owner_alone(sqlite_url, tmp_path):
    async with open_stores(sqlite_url):
        pass
    with (tmp_path / "saved.json").open("w") as saved:
        command = [sys.executable, "-m", "tt_persist", "db", "snapshot", "--db", sqlite_url]
        await asyncio.to_thread(subprocess.run, command, stdout=saved, check=True)
    assert modes(tmp_path)["saved.json"] == 0o600


@pytest.mark.parametrize(
    ("before", "after"), [(0o644, 0o600), (0o664, 0o660), (0o640, 0o640), (0o666, 0o666)]
)
async def test_a_file_loses_the_readers_that_only_a_umask_gave_it(sqlite_url, before, after):
    (path := Path(sqlite_url.removeprefix("sqlite:///"))).chmod(before)
    async with open_stores(sqlite_url, serving=True):
        seen = modes(path.parent)
    assert len(seen) == 4 and seen == dict.fromkeys(seen, after)
