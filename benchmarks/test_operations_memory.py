"""Peak memory of each `tt-persist db` command, as the database grows tenfold. Needs Linux."""

import asyncio
import subprocess
import sys
import time
import uuid

import pytest

from benchmarks.scale import scaled
from tests.operations.support import KEPT_FILES, open_kept, run_of
from tt_persist import open_stores
from tt_persist._kinds.base.run_pb2 import StoredState
from tt_persist.execution import (
    TASK_ID_RANGE_BITS,
    Commit,
    PointerMove,
    Queue,
    RunWrite,
    TimerTask,
    WorkflowKey,
    shard_of,
)
from tt_persist.testing.postgres import fresh_schema

RUN_COUNTS = (scaled(10_000), scaled(100_000))
MAX_GROWTH = 1.5
# The runs to clone: a closed one, a sleeping one, one with an entry, and one with queued tasks.
MODELS = ("completed", "sleeping-0", "described", "undispatched")

# The child reports its own peak, since `getrusage` would include the parent's memory at the fork.
MEASURED = """
import atexit, re, sys
from tt_persist._server.cli import main
peak_kb = lambda: re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]
atexit.register(lambda: print(peak_kb(), file=sys.stderr))
main()
"""


async def read_model(stores, url, workflow_id):
    found, executions = await run_of(url, workflow_id), stores.executions
    shard_id, run_id = found["shard_id"], found["run_id"]
    key = WorkflowKey((await stores.namespaces.get("default")).id, workflow_id)
    run = await executions.load_run(shard_id, key, run_id)
    events = await executions.read_history(shard_id, run_id, 1, run.next_event_id)
    tasks = [t for queue in Queue for t in await executions.read_tasks(shard_id, queue, 0, 100)]
    listing = await stores.visibility.get(key.namespace_id, run_id)
    return run, events, [task for task in tasks if task.run_id == run_id], listing


async def write_clone(stores, leases, model, number):
    run, events, tasks, listing = model
    key, run_id = run.key._replace(workflow_id=f"clone-{number}"), str(uuid.uuid4())
    lease = leases[shard_of(*key[:2], len(leases)) - 1]
    task_id = (lease.range_id << TASK_ID_RANGE_BITS) + 4 * number
    state, timers = StoredState.FromString(run.state), []
    if state.wake_at_ns:
        state.wake_task_id = task_id
        timers.append(TimerTask(state.wake_at_ns, task_id, key, run_id))
    stored = (run.is_open, run.next_event_id, state.SerializeToString())
    write = RunWrite(run_id, 1, *stored, events, list(run.entries.items()))
    tasks = [
        t._replace(task_id=task_id + n, key=key, run_id=run_id) for n, t in enumerate(tasks, 1)
    ]
    pointer = PointerMove(run_id, None)
    await stores.executions.commit(Commit(lease, key, [write], pointer, tasks, timers))
    if listing:
        own = listing._replace(run_id=run_id, workflow_id=key.workflow_id, version=1)
        await stores.visibility.write([own])


async def seed(directory, run_count):
    directory.mkdir()
    url = await open_kept(KEPT_FILES[-1], directory)
    async with open_stores(url) as stores:
        models = [await read_model(stores, url, workflow_id) for workflow_id in MODELS]
        shard_ids = range(1, stores.executions.shard_count + 1)
        leases = [await stores.executions.take_shard(each, "seeder") for each in shard_ids]
        for start in range(0, run_count, 500):
            numbers = range(start, min(start + 500, run_count))
            await asyncio.gather(
                *(write_clone(stores, leases, models[n % len(models)], n) for n in numbers)
            )
    return url


def measure(*arguments):
    """Run a `db` command, and return its peak megabytes and its seconds."""
    began = time.perf_counter()
    command = [sys.executable, "-c", MEASURED, "db", *map(str, arguments)]
    done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 0, (arguments[0], done.stderr)
    return int(done.stderr.split()[-1]) / 1024, time.perf_counter() - began


@pytest.mark.timeout(7200)
def test_memory_does_not_grow_with_the_database(postgres_server_url, tmp_path, report):
    figures = {}
    for run_count in RUN_COUNTS:
        directory = tmp_path / str(run_count)
        file_url = asyncio.run(seed(directory, run_count))
        with fresh_schema(postgres_server_url) as postgres_url:
            commands = {
                "check, SQLite": ("check", "--db", file_url),
                "copy, SQLite to Postgres": ("copy", file_url, postgres_url),
                "check, Postgres": ("check", "--db", postgres_url),
                "copy, Postgres to SQLite": ("copy", postgres_url, f"sqlite:///{directory}/to.db"),
                "reopen, Postgres": ("reopen", "--db", postgres_url),
                "reopen, SQLite": ("reopen", "--db", file_url),
                "reshard, Postgres": ("reshard", "--db", postgres_url, "--shards", 16),
                "reshard, SQLite": ("reshard", "--db", file_url, "--shards", 16),
            }
            for name, arguments in commands.items():
                figures.setdefault(name, []).append(measure(*arguments))
    for name, (small, large) in figures.items():
        report(
            f"db {name}: {small[0]:.0f} MB at {RUN_COUNTS[0]:,} runs, {large[0]:.0f} MB at "
            f"{RUN_COUNTS[1]:,} ({large[0] / small[0]:.2f}x); {small[1]:.1f} s and {large[1]:.1f} s"
        )
    assert all(large[0] <= MAX_GROWTH * small[0] for small, large in figures.values())
