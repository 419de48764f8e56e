"""Take-overs from an owner in another process. `test_races.py` has those between connections."""

import asyncio
import contextlib
import signal
import sys
import uuid
from asyncio.subprocess import PIPE

import pytest

from tests.backends import doomed_owner
from tt_persist import open_stores
from tt_persist.testing.contract.samples import EVERYTHING
from tt_persist.testing.contract.tasks import QUEUE

# An owner whose fence is missing is never stopped, and that is how a test then fails.
PATIENCE_SECONDS = 30


class Owner:
    def __init__(self, process):
        self.process, self.lines = process, []

    async def acknowledged(self):
        """Wait for it to end, and return the writes that it saw acknowledged."""
        rest, _ = await self.process.communicate()
        return {line.decode().strip() for line in (*self.lines, *rest.split(b"\n")[:-1])}


@contextlib.asynccontextmanager
async def busy_owner(url):
    command = (sys.executable, doomed_owner.__file__)
    owner = Owner(
        process := await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE)
    )
    try:
        process.stdin.write(f"{url}\n".encode())
        owner.lines = [await process.stdout.readline() for _ in range(100)]
        assert all(owner.lines)
        async with asyncio.timeout(PATIENCE_SECONDS):
            yield owner
    finally:
        if process.returncode is None:
            process.kill()
            await process.communicate()


async def take_over(stores):
    """Return the writes that a new owner finds at once, as the old one prints them."""
    await stores.tasks.take_queue(QUEUE, "heir")
    tasks = await stores.tasks.read(QUEUE, 0, 0, EVERYTHING)
    await stores.executions.take_shard(1, "heir")
    runs = await stores.executions.list_runs(1, None, EVERYTHING)
    timers = await stores.executions.read_timers(1, None, EVERYTHING)
    numbers = [uuid.UUID(run_id).int for _, run_id in runs]
    assert [timer.fire_at_ns for timer in timers] == numbers
    return {f"run {n}" for n in numbers} | {f"task {task.data.decode()}" for task in tasks}


async def test_a_thief_finds_exactly_the_acknowledged_writes(sql_url):
    async with open_stores(sql_url) as stores, busy_owner(sql_url) as owner:
        assert await take_over(stores) == await owner.acknowledged()


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGSTOP")
async def test_a_stopped_process_blocks_no_take_over(postgres_url):
    async with open_stores(postgres_url) as stores, busy_owner(postgres_url) as owner:
        owner.process.send_signal(signal.SIGSTOP)
        found = await take_over(stores)
        owner.process.send_signal(signal.SIGCONT)
        assert found == await owner.acknowledged()


async def test_a_killed_process_loses_no_acknowledged_write(sql_url):
    async with busy_owner(sql_url) as owner:
        owner.process.kill()
        acknowledged = await owner.acknowledged()
    async with open_stores(sql_url) as stores:
        assert acknowledged <= await take_over(stores)
