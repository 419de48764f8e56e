"""Measures a database of 1,024 shards against one of 16: under load, idle, and at start-up."""

import asyncio
import contextlib
import time
import uuid

import pytest

from benchmarks.database import own_postgres
from benchmarks.driver import Driver
from benchmarks.rounds import (
    LONE,
    MEMORY,
    OUTSIDE_CPU,
    POSTGRES_CPU,
    RATE,
    SERVER_CPU,
    in_turns,
    turns,
    under_bare_calls,
)
from benchmarks.scale import scaled
from benchmarks.servers import tt_persist_server
from benchmarks.tables import table

pytestmark = [pytest.mark.timeout(300), pytest.mark.parametrize("backend", ["SQLite", "Postgres"])]

FLAGS = {"1,024 shards": "--shards=1024", "16 shards": "--shards=16"}
START_UP_ROUNDS = 2
# Until then a server may still be clearing up after the load.
QUIET_AFTER_SECONDS = 2
IDLE_SECONDS = scaled(10)


def new_url(database, folder):
    """Return the URL of empty stores: in the Postgres if there is one, or else in the folder."""
    name = f"bench_{uuid.uuid4().hex}"
    return f"{database.url}?schema={name}" if database else f"sqlite:///{folder / name}.db"


def database_for(backend):
    return own_postgres() if backend == "Postgres" else contextlib.nullcontext()


@contextlib.asynccontextmanager
async def contender(backend, folder, flag):
    async with database_for(backend) as database:
        server = tt_persist_server(new_url(database, folder), flag)
        async with under_bare_calls(server, database) as started:
            yield started


async def idle_cpu(contender):
    await asyncio.sleep(QUIET_AFTER_SECONDS)
    before = await contender.work_done()
    await asyncio.sleep(IDLE_SECONDS)
    after = await contender.work_done()
    return {measure: (after[measure] - before[measure]) / IDLE_SECONDS for measure in after}


async def test_measure_loaded_and_idle(backend, tmp_path, report):
    async with contextlib.AsyncExitStack() as stack:
        contenders = {
            name: await stack.enter_async_context(contender(backend, tmp_path, flag))
            for name, flag in FLAGS.items()
        }
        loaded = await in_turns(contenders)
        idle = await asyncio.gather(*map(idle_cpu, contenders.values()))
    cpu = [SERVER_CPU, POSTGRES_CPU, OUTSIDE_CPU] if backend == "Postgres" else [SERVER_CPU]
    report(table(f"Shards on {backend}, under load", loaded, [RATE, LONE, *cpu, MEMORY]))
    results = {name: [figures] for name, figures in zip(contenders, idle, strict=True)}
    report(table(f"Shards on {backend}, for each idle second", results, cpu))


async def start_up(url, flag, occasion):
    began = time.perf_counter()
    async with tt_persist_server(url, flag) as server:
        listening = time.perf_counter()
        await Driver(server.client).start()
        return {
            f"{occasion}: listens, s": listening - began,
            f"{occasion}: first write, s": time.perf_counter() - began,
        }


async def test_measure_start_up(backend, tmp_path, report):
    results = {name: [] for name in FLAGS}
    async with database_for(backend) as database:
        for name in turns(FLAGS, START_UP_ROUNDS):
            url = new_url(database, tmp_path)
            figures = await start_up(url, FLAGS[name], "New database")
            figures |= await start_up(url, FLAGS[name], "Restart")
            results[name].append(figures)
    report(table(f"Shards on {backend}, at start-up", results, list(figures)))
