"""Measures tt-persist beside Temporal's tuned server and DBOS. The servers take turns."""

import asyncio
import contextlib
import json
import sqlite3
import statistics
import sys
import time
from typing import NamedTuple

import asyncpg
import psutil
import pytest

from benchmarks.driver import Driver, percentiles_ms, repeating, timed
from benchmarks.scale import scaled
from benchmarks.servers import (
    cpu_seconds,
    temporal_on_postgres,
    temporal_on_sqlite,
    tt_persist_server,
)
from tests.scenarios import commands
from tt_persist.testing.postgres import LocalPostgres

pytestmark = pytest.mark.timeout(1800)

ROUNDS = 3
CONCURRENCY = 64
WARM_UP_WORKFLOWS = 128
ROUND_WORKFLOWS = max(scaled(1000), 2 * CONCURRENCY)
LONE_WORKFLOWS = max(scaled(100), 10)
TOTAL_WORKFLOWS = WARM_UP_WORKFLOWS + ROUNDS * (ROUND_WORKFLOWS + LONE_WORKFLOWS)
SETTLE_SECONDS = 1.0
"""The wait after a round, so that the writes which a server defers count as its cost."""

TIMERS_PER_SECOND = 100
TIMERS = max(scaled(1000), 100)


class Costs(NamedTuple):
    per_second: float
    p99_ms: float
    megabytes: float
    lone_p50_ms: float
    cpu_ms: float
    database_cpu_ms: float
    statements: float


class Database:
    """A Postgres server that can say how much work it has done."""

    def __init__(self, postgres):
        self.postgres, self._url = postgres, postgres.url
        pid = int((postgres.directory / "postmaster.pid").read_text().split()[0])
        self._process = psutil.Process(pid)

    async def work(self, names):
        """Return its CPU seconds, and the statements in these databases, with BEGIN and COMMIT."""
        statements = await self.value(
            """SELECT coalesce(sum(calls), 0)::int8 FROM pg_stat_statements
            WHERE dbid IN (SELECT oid FROM pg_database WHERE datname = ANY($1))""",
            names,
        )
        return cpu_seconds(self._process), statements

    async def value(self, sql, *arguments):
        connection = await asyncpg.connect(self._url)
        try:
            return await connection.fetchval(sql, *arguments)
        finally:
            await connection.close()

    async def create(self, name):
        await self.value(f"CREATE DATABASE {name}")
        return f"{self._url.rpartition('/')[0]}/{name}"


async def one_round(server, database_work=None):
    driver = Driver(server.client)
    async with driver.working():
        lone = await timed(driver.one_activity_workflow, LONE_WORKFLOWS, 1)
        await asyncio.sleep(SETTLE_SECONDS)
        before = [server.cpu_seconds(), *(await database_work() if database_work else (0, 0))]
        loaded = await timed(driver.one_activity_workflow, ROUND_WORKFLOWS, CONCURRENCY)
        megabytes = server.megabytes()
        await asyncio.sleep(SETTLE_SECONDS)
        after = [server.cpu_seconds(), *(await database_work() if database_work else (0, 0))]
    return costs_of(before, after, loaded.per_second, loaded.p99_ms, megabytes, lone.p50_ms)


def costs_of(before, after, *measured):
    """Return a round's costs.

    `before` and `after` hold the contender's CPU seconds, Postgres's, and the count of statements.
    """
    cpu, database_cpu, statements = (
        (end - start) / ROUND_WORKFLOWS for start, end in zip(before, after, strict=True)
    )
    return Costs(*measured, 1000 * cpu, 1000 * database_cpu, statements)


def median_costs(rounds):
    return Costs(*map(statistics.median, zip(*rounds, strict=True)))


async def in_turns(*contenders):
    """Return the median costs of each contender, which is the arguments of `one_round`."""
    for server, *_ in contenders:
        driver = Driver(server.client)
        async with driver.working():
            await timed(driver.one_activity_workflow, WARM_UP_WORKFLOWS, CONCURRENCY)
    rounds = [[await one_round(*contender) for contender in contenders] for _ in range(ROUNDS)]
    return [median_costs(own) for own in zip(*rounds, strict=True)]


def used_bytes(path):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        pages, free, size = (
            connection.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_count", "freelist_count", "page_size")
        )
    return (pages - free) * size


async def test_measure_on_sqlite(tmp_path, compare, report):
    paths = tmp_path / "tt-persist.db", tmp_path / "temporal.db"
    async with (
        tt_persist_server(f"sqlite:///{paths[0]}") as our_server,
        temporal_on_sqlite(paths[1]) as their_server,
    ):
        empty = [used_bytes(path) for path in paths]
        ours, theirs = await in_turns([our_server], [their_server])
        # Temporal removes finished tasks every 30 s.
        await asyncio.sleep(scaled(35))
    stored = [(used_bytes(p) - e) / TOTAL_WORKFLOWS for p, e in zip(paths, empty, strict=True)]

    rates = ours.per_second, theirs.per_second
    compare("Workflows a second, SQLite", *rates, higher_is_better=True)
    compare("Server CPU per workflow (ms)", ours.cpu_ms, theirs.cpu_ms)
    compare("Lone workflow, p50 (ms)", ours.lone_p50_ms, theirs.lone_p50_ms)
    compare("Memory under load (MB)", ours.megabytes, theirs.megabytes)
    compare("Bytes per closed workflow", *stored)
    report(f"p99 under load, SQLite: {ours.p99_ms:,.0f} ms against {theirs.p99_ms:,.0f} ms")


@pytest.fixture
async def database():
    with LocalPostgres(shared_preload_libraries="pg_stat_statements") as postgres:
        database = Database(postgres)
        await database.value("CREATE EXTENSION pg_stat_statements")
        yield database


def describe(name, costs):
    return (
        f"{name} on Postgres: {costs.per_second:,.0f} workflows/s, lone p50 "
        f"{costs.lone_p50_ms:.1f} ms; each costs {costs.statements:.1f} statements, "
        f"{costs.cpu_ms:.1f} ms of its own CPU and {costs.database_cpu_ms:.1f} ms of Postgres's"
    )


async def test_measure_on_postgres(database, tmp_path, compare, report):
    async with (
        temporal_on_postgres(database.postgres, tmp_path) as their_server,
        tt_persist_server(await database.create("ours")) as our_server,
    ):
        ours, theirs = await in_turns(
            [our_server, lambda: database.work(["ours"])],
            [their_server, lambda: database.work(["temporal", "visibility"])],
        )
    rates = ours.per_second, theirs.per_second
    compare("Workflows a second, Postgres", *rates, higher_is_better=True)
    report(describe("tt-persist", ours))
    report(describe("Temporal", theirs))


async def test_measure_beside_dbos(database, report):
    async with tt_persist_server(await database.create("ours")) as server:
        (ours,) = await in_turns([server, lambda: database.work(["ours"])])
    report(describe("tt-persist", ours))

    application = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "benchmarks.dbos_application", await database.create("dbos")),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
    )
    process = psutil.Process(application.pid)

    async def run(count, concurrency):
        application.stdin.write(b"%d %d\n" % (count, concurrency))
        return json.loads(await application.stdout.readline())

    rounds = []
    try:
        await run(WARM_UP_WORKFLOWS, CONCURRENCY)
        for _ in range(ROUNDS):
            _, lone_p50_ms, _ = await run(LONE_WORKFLOWS, 1)
            before = [cpu_seconds(process), *await database.work(["dbos"])]
            per_second, _, p99_ms = await run(ROUND_WORKFLOWS, CONCURRENCY)
            after = [cpu_seconds(process), *await database.work(["dbos"])]
            rounds.append(costs_of(before, after, per_second, p99_ms, 0, lone_p50_ms))
    finally:
        application.kill()
        await application.wait()
    report(describe("DBOS", median_costs(rounds)))


async def timer_lateness(server):
    """Return percentiles of how late timers are recorded as fired, and reach a worker."""
    driver, fired, heard = Driver(server.client), [], []
    # By then the slower server has set every timer, and is idle again.
    first_due = time.time() + 5 + TIMERS / 50
    due_times = (first_due + number / TIMERS_PER_SECOND for number in range(TIMERS))

    async def set_timer():
        wait = commands.duration(next(due_times) - time.time())
        await driver.start_with(commands.timer(after=wait))

    async def finish_next():
        task = await driver.next_workflow_task()
        now_ns = time.time_ns()
        started, ended = (e for e in task.history.events if "timer" in e.WhichOneof("attributes"))
        wait = started.timer_started_event_attributes.start_to_fire_timeout
        due_ns = started.event_time.ToNanoseconds() + wait.ToNanoseconds()
        await driver.decide(task, commands.complete())
        fired.append((ended.event_time.ToNanoseconds() - due_ns) / 1e9)
        heard.append((now_ns - due_ns) / 1e9)

    await timed(set_timer, TIMERS, 8)
    assert time.time() < first_due
    async with repeating(finish_next):
        while len(heard) < TIMERS:
            await asyncio.sleep(0.5)
    return percentiles_ms(fired), percentiles_ms(heard)


async def test_measure_timer_lateness(tmp_path, compare, report):
    async with tt_persist_server(f"sqlite:///{tmp_path / 'tt-persist.db'}") as server:
        ours = await timer_lateness(server)
    async with temporal_on_sqlite(tmp_path / "temporal.db") as server:
        theirs = await timer_lateness(server)
    compare("Timer lateness, p99 (ms)", ours[1][1], theirs[1][1])
    for name, (fired, heard) in (("tt-persist", ours), ("Temporal", theirs)):
        report(
            f"{name}'s timers: fired p50 {fired[0]:.1f} ms and p99 {fired[1]:.1f} ms late; "
            f"at the worker p50 {heard[0]:.1f} ms and p99 {heard[1]:.1f} ms late"
        )
