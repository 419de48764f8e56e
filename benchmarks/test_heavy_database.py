"""Throughput beside 100,000 sleeping workflows, and beside a backlog of 1,000,000 tasks."""

import asyncio
import contextlib
import statistics

import pytest

from benchmarks.driver import Driver, timed
from benchmarks.scale import scaled
from benchmarks.servers import tt_persist_server
from tests.scenarios import commands
from tt_persist import open_stores
from tt_persist.execution import Queue
from tt_persist.testing.postgres import fresh_schema

pytestmark = pytest.mark.timeout(3600)

ROUNDS = 5
CONCURRENCY = 64
ROUND_WORKFLOWS = max(scaled(1500), 2 * CONCURRENCY)
SLEEPERS = scaled(100_000)
ACTIVITIES_PER_WORKFLOW = 100
BACKLOG = scaled(10_000) * ACTIVITIES_PER_WORKFLOW
UNSERVED = "unserved"


@pytest.fixture(params=["sqlite", "postgres"])
def urls(request, tmp_path):
    """Two empty databases of one kind."""
    if request.param == "sqlite":
        yield [f"sqlite:///{tmp_path / name}" for name in ("light.db", "heavy.db")]
    else:
        server_url = request.getfixturevalue("postgres_server_url")
        with fresh_schema(server_url) as light, fresh_schema(server_url) as heavy:
            yield light, heavy


async def until_tasks_are_handed_on(url):
    async with open_stores(url) as stores:
        store = stores.executions
        for shard_id in range(1, store.shard_count + 1):
            for queue in Queue:
                while await store.read_tasks(shard_id, queue, 0, 1):
                    await asyncio.sleep(0.5)


async def add_sleepers(driver):
    month = commands.timer(after=commands.duration(30 * 86_400))
    await timed(lambda: driver.start_with(month), SLEEPERS, CONCURRENCY)
    return f"{SLEEPERS:,} sleeping workflows"


async def add_backlog(driver):
    activities = [
        commands.activity(str(number), task_queue={"name": UNSERVED})
        for number in range(ACTIVITIES_PER_WORKFLOW)
    ]
    await timed(lambda: driver.start_with(*activities), BACKLOG // ACTIVITIES_PER_WORKFLOW, 8)
    return f"a backlog of {BACKLOG:,} tasks"


@pytest.mark.parametrize("fill", [add_sleepers, add_backlog])
async def test_throughput_holds(urls, fill, report):
    async with contextlib.AsyncExitStack() as stack:
        light, heavy = [await stack.enter_async_context(tt_persist_server(url)) for url in urls]
        burden = await fill(Driver(heavy.client))
        await until_tasks_are_handed_on(urls[1])
        rates = [], []
        for _ in range(ROUNDS + 1):
            for server, own in zip((light, heavy), rates, strict=True):
                driver = Driver(server.client)
                async with driver.working():
                    done = await timed(driver.one_activity_workflow, ROUND_WORKFLOWS, CONCURRENCY)
                own.append(done.per_second)
        without, burdened = (statistics.median(own[1:]) for own in rates)
        line = (
            f"{urls[0].partition(':')[0]} with {burden}: {burdened:,.0f} workflows/s, "
            f"{burdened / without:.0%} of {without:,.0f} without (target 90%); "
            f"{heavy.megabytes():.0f} MB against {light.megabytes():.0f} MB"
        )
        if fill is add_backlog:
            draining = Driver(heavy.client, UNSERVED).echo_next_activity
            drained = await timed(draining, scaled(5000), CONCURRENCY)
            line += f"; it drains at {drained.per_second:,.0f} tasks/s"
        report(line)
