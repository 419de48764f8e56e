"""Ten minutes of load on Postgres, with closed workflows expiring all the while."""

import asyncio
import dataclasses
import time

import asyncpg
import pytest

from benchmarks.driver import Driver, percentiles_ms, repeating
from benchmarks.scale import scaled
from benchmarks.servers import tt_persist_server
from tt_persist import Server, open_stores
from tt_persist.api.times import SECOND_NS
from tt_persist.testing.postgres import LocalPostgres

pytestmark = pytest.mark.timeout(1200)

WINDOWS = 10
WINDOW_SECONDS = max(scaled(60), 3)
RETENTION_SECONDS = scaled(30)
"""Shorter than a client may ask for, so it is set in the store."""

_SIZES = """
SELECT sum(pg_table_size(name)), sum(pg_indexes_size(name)), pg_database_size(current_database()),
    (SELECT count(*) FROM tt_runs)
FROM unnest(ARRAY['tt_queue_tasks', 'tt_timers', 'tt_backlog']) name"""


async def shorten_retention(url):
    async with Server(url):
        pass
    async with open_stores(url) as stores:
        namespace = await stores.namespaces.get("default")
        changes = {"retention_ns": RETENTION_SECONDS * SECOND_NS, "version": namespace.version + 1}
        await stores.namespaces.update(dataclasses.replace(namespace, **changes))


async def test_nothing_drifts(report):
    with LocalPostgres() as postgres:
        await shorten_retention(postgres.url)
        connection = await asyncpg.connect(postgres.url)
        async with tt_persist_server(postgres.url) as server:
            driver, durations = Driver(server.client), []

            async def one_workflow():
                began = time.perf_counter()
                await driver.one_activity_workflow()
                durations.append(time.perf_counter() - began)

            report("seconds workflows/s p50 ms p99 ms server MB queues MB indexes MB all MB   runs")
            async with driver.working(), repeating(one_workflow, one_workflow):
                for window in range(1, WINDOWS + 1):
                    durations.clear()
                    await asyncio.sleep(WINDOW_SECONDS)
                    rate, (p50, p99) = len(durations) / WINDOW_SECONDS, percentiles_ms(durations)
                    *sizes, runs = await connection.fetchrow(_SIZES)
                    queues, indexes, everything = (int(size) / 1e6 for size in sizes)
                    report(
                        f"{window * WINDOW_SECONDS:7} {rate:11.0f} {p50:6.0f} {p99:6.0f} "
                        f"{server.megabytes():9.0f} {queues:9.1f} {indexes:10.1f} "
                        f"{everything:6.0f} {runs:6}"
                    )
        await connection.close()
