"""Under fifteen minutes of steady load on Postgres, retention keeps the database level.

Latency and the server's memory are reported, and not judged.
"""

import asyncio
import dataclasses
import itertools
import statistics
import time
from typing import NamedTuple

import asyncpg
import pytest

from benchmarks.driver import Driver, repeating
from benchmarks.scale import scaled
from benchmarks.servers import megabytes, tt_persist_server
from benchmarks.timing import percentiles_ms
from tt_persist import Server, open_stores
from tt_persist._api.times import SECOND_NS
from tt_persist.backends.maintenance.opening import declared_tables
from tt_persist.testing.postgres import LocalPostgres

pytestmark = pytest.mark.timeout(1200)

WORKFLOWS_PER_SECOND = 100
"""The rate is fixed, because the number of runs kept, and so the database's size, follows it."""
WINDOWS = 15
WINDOW_SECONDS = max(scaled(60), 3)
RETENTION_SECONDS = scaled(30)
"""This retention is shorter than a client may ask for, so it is set in the store."""

SETTLED_SECONDS = 300
"""By then the first runs and their tombstones have gone, and autovacuum has freed their space."""
MAX_ROWS_PER_WORKFLOW = 0.25
MAX_BYTES_PER_WORKFLOW = 100
"""A workflow that left one row behind would cost about 400."""

_SIZES = """
SELECT sum(pg_table_size(name)), sum(pg_indexes_size(name)), pg_database_size(current_database()),
    (SELECT count(*) FROM tt_runs), (SELECT count(*) FROM tt_visibility WHERE kind < 0)
FROM unnest(ARRAY['tt_queue_tasks', 'tt_timers', 'tt_backlog']) name"""


class Sample(NamedTuple):
    """The workflows finished so far, and what the database then held."""

    workflows: int
    size_bytes: int
    rows: int


async def count_rows(connection):
    counts = (f"(SELECT count(*) FROM {table.name})" for table in declared_tables())
    return await connection.fetchval(f"SELECT {' + '.join(counts)}")


def growth_per_workflow(samples, field):
    workflows = [sample.workflows for sample in samples]
    return statistics.linear_regression(workflows, [getattr(s, field) for s in samples]).slope


async def shorten_retention(url):
    async with Server(url):
        pass
    async with open_stores(url) as stores:
        namespace = await stores.namespaces.get("default")
        changes = {"retention_ns": RETENTION_SECONDS * SECOND_NS, "version": namespace.version + 1}
        await stores.namespaces.update(dataclasses.replace(namespace, **changes))


async def test_the_database_stops_growing(report):
    with LocalPostgres() as postgres:
        await shorten_retention(postgres.url)
        connection = await asyncpg.connect(postgres.url)
        async with tt_persist_server(postgres.url) as server:
            driver, durations, finished, settled = Driver(server.client), [], 0, []
            start_times = itertools.count(time.perf_counter(), 1 / WORKFLOWS_PER_SECOND)

            async def one_workflow():
                await asyncio.sleep(next(start_times) - time.perf_counter())
                began = time.perf_counter()
                await driver.one_activity_workflow()
                durations.append(time.perf_counter() - began)

            report(
                "seconds workflows/s p50 ms p99 ms server MB queues MB indexes MB all MB   runs "
                "tombstones"
            )
            async with driver.working(), repeating(one_workflow, one_workflow):
                for window in range(1, WINDOWS + 1):
                    durations.clear()
                    await asyncio.sleep(WINDOW_SECONDS)
                    rate, (p50, p99) = len(durations) / WINDOW_SECONDS, percentiles_ms(durations)
                    *sizes, runs, tombstones = await connection.fetchrow(_SIZES)
                    finished += len(durations)
                    if window * WINDOW_SECONDS >= SETTLED_SECONDS:
                        settled.append(Sample(finished, sizes[-1], await count_rows(connection)))
                    queues, indexes, everything = (int(size) / 1e6 for size in sizes)
                    report(
                        f"{window * WINDOW_SECONDS:7} {rate:11.0f} {p50:6.0f} {p99:6.0f} "
                        f"{megabytes(server.process):9.0f} {queues:9.1f} {indexes:10.1f} "
                        f"{everything:6.0f} {runs:6} {tombstones:10}"
                    )
        await connection.close()
    if len(settled) < 3:
        pytest.skip(f"too short to judge growth, which is measured from {SETTLED_SECONDS} s on")
    rows, size_bytes = (growth_per_workflow(settled, field) for field in ("rows", "size_bytes"))
    report(f"Once settled, each workflow added {rows:.2f} rows and {size_bytes:.0f} bytes")
    assert rows < MAX_ROWS_PER_WORKFLOW and size_bytes < MAX_BYTES_PER_WORKFLOW
