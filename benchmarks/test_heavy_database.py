"""Throughput holds beside 100,000 sleeping workflows and a backlog of 1,000,000 tasks."""

import asyncio
import statistics
import subprocess

import pytest

from benchmarks.driver import Driver
from benchmarks.scale import scaled
from benchmarks.servers import megabytes, tt_persist_server
from benchmarks.timing import timed
from tests.scenarios import commands
from tests.server.processes import EXECUTABLE
from tt_persist import open_stores
from tt_persist.execution import Queue
from tt_persist.testing.postgres import fresh_schema

pytestmark = pytest.mark.timeout(3600)

ROUNDS = 7
CONCURRENCY = 64
ROUND_WORKFLOWS = max(scaled(600), 2 * CONCURRENCY)
SLEEPERS = scaled(100_000)
ACTIVITIES_PER_WORKFLOW = 100
BACKLOG = scaled(10_000) * ACTIVITIES_PER_WORKFLOW
UNSERVED = "unserved"
MIN_SHARE = 0.6
"""The share of an empty database's throughput to keep. A scan of what waits leaves far less."""


async def fill(driver):
    month = commands.timer(after=commands.duration(30 * 86_400))
    await timed(lambda: driver.start_with(month), SLEEPERS, CONCURRENCY)
    activities = [
        commands.activity(str(number), task_queue={"name": UNSERVED})
        for number in range(ACTIVITIES_PER_WORKFLOW)
    ]
    await timed(lambda: driver.start_with(*activities), BACKLOG // ACTIVITIES_PER_WORKFLOW, 8)


async def until_tasks_are_handed_on(url):
    async with open_stores(url) as stores:
        store = stores.executions
        for shard_id in range(1, store.shard_count + 1):
            for queue in Queue:
                while await store.read_tasks(shard_id, queue, 0, 1):
                    await asyncio.sleep(0.5)


async def throughput(server):
    driver = Driver(server.client)
    async with driver.working():
        return (await timed(driver.one_activity_workflow, ROUND_WORKFLOWS, CONCURRENCY)).per_second


async def share_of_empty(heavy, empty_url, report):
    async with tt_persist_server(empty_url, "--shards=4") as empty:
        # The first round warms both up.
        rounds = [(await throughput(heavy), await throughput(empty)) for _ in range(1 + ROUNDS)][1:]
        memory = megabytes(heavy.process), megabytes(empty.process)
    share = statistics.median(burdened / free for burdened, free in rounds)
    report(
        f"{empty_url.partition(':')[0]} with {SLEEPERS:,} sleeping workflows and {BACKLOG:,} "
        f"waiting tasks: {share:.0%} of the throughput without them, "
        f"in {memory[0]:.0f} MB against {memory[1]:.0f} MB"
    )
    return share


async def test_throughput_holds(tmp_path, sqlite_url, postgres_server_url, report):
    heavy_url = f"sqlite:///{tmp_path / 'heavy.db'}"
    async with tt_persist_server(heavy_url, "--shards=4") as heavy:
        await fill(Driver(heavy.client))
        await until_tasks_are_handed_on(heavy_url)
        on_sqlite = await share_of_empty(heavy, sqlite_url, report)

    # A copy is much quicker than filling it again.
    with fresh_schema(postgres_server_url) as copy_url, fresh_schema(postgres_server_url) as url:
        subprocess.run([EXECUTABLE, "db", "copy", heavy_url, copy_url], check=True)
        async with tt_persist_server(copy_url) as heavy:
            on_postgres = await share_of_empty(heavy, url, report)
            draining = Driver(heavy.client, UNSERVED).echo_next_activity
            drained = await timed(draining, scaled(3000), CONCURRENCY)
            report(f"the backlog drains at {drained.per_second:,.0f} tasks/s, on Postgres")
    assert on_sqlite >= MIN_SHARE and on_postgres >= MIN_SHARE
