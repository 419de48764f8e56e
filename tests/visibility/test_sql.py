"""What only the SQL stores have: plans, other connections, and searches that take a while."""

import asyncio
import json
import time

import pytest
from sqlalchemy import text

from tests.visibility.seeding import FIRST_START_NS, NAMESPACE, seed
from tt_persist.backends.opening import open_stores, upgrade, with_schema_lock
from tt_persist.backends.sql.visibility import store as sql_store
from tt_persist.backends.sqlite.database import SqliteDatabase
from tt_persist.testing.contract import visibility as shop
from tt_persist.testing.contract.samples import uuid_of
from tt_persist.visibility import VisibilityDelete, parse_query, read_page
from tt_persist.visibility.query import MAX_CONDITIONS, MAX_LOGIC_DEPTH

RUNS = 5000
SQLITE_STEPS_PER_ROW = 5
INDEXED = (
    "",
    "order_id = 'ord-123'",
    "region = 'eu'",
    "region = 'old'",
    "region = 'nowhere'",
    "region = 'eu' AND order_id = 'ord-123'",
    "region IN ('eu', 'new')",
    "order_id IN ('ord-1', 'ord-2') ORDER BY StartTime",
    "order_id STARTS_WITH 'ord-123'",
    "WorkflowId = 'order-1' OR WorkflowId = 'order-2'",
    "WorkflowId STARTS_WITH 'order-'",
    "ParentWorkflowId = 'order-1'",
    "RunId = '31303030-3030-3030-3030-303030303031'",
    f"CloseTime < {FIRST_START_NS + 99 * 10**9}",
)


async def seeded(url, runs=RUNS):
    await upgrade(url)
    await asyncio.to_thread(seed, url, runs)


async def run_sql(url, sql):
    results = []

    def work(connection):
        result = connection.execute(text(sql))
        results.extend(result if result.returns_rows else ())

    await asyncio.to_thread(with_schema_lock, url, work)
    return results


def count_sqlite_rows(connection, sql, parameters):
    ticks = []
    connection.set_progress_handler(lambda: ticks.append(1), SQLITE_STEPS_PER_ROW)
    connection.execute(sql, parameters).fetchall()
    connection.set_progress_handler(None, 0)
    return len(ticks)


def count_postgres_rows(node):
    rows = (node["Actual Rows"] + node.get("Rows Removed by Filter", 0)) * node["Actual Loops"]
    return max([rows, *map(count_postgres_rows, node.get("Plans", ()))])


def record_rows_read(store):
    """A list that gains, for each statement of a search, about how many rows it read."""
    fetch, costs = store._db.search, []

    async def fetch_and_measure(sql, parameters, *, walks):
        if isinstance(store._db, SqliteDatabase):
            costs.append(await store._db.read(count_sqlite_rows, sql, parameters))
        else:
            rows = await fetch(f"EXPLAIN (ANALYZE, FORMAT JSON) {sql}", parameters, walks=walks)
            costs.append(count_postgres_rows(json.loads(rows[0][0])[0]["Plan"]))
        return await fetch(sql, parameters, walks=walks)

    store._db.search = fetch_and_measure
    return costs


@pytest.mark.parametrize("statistics", ["none", "stale", "fresh"])
async def test_indexed_searches_read_few_rows(sql_url, statistics, monkeypatch):
    monkeypatch.setattr(sql_store, "_FEW_MATCHES", 50)
    analyse = ["ANALYZE tt_visibility", "ANALYZE tt_visibility_terms"]
    async with open_stores(sql_url) as stores:
        elsewhere = {"namespace_id": shop.OTHER_NAMESPACE_ID, "word": "a"}
        await stores.visibility.write([shop.record(n, **elsewhere) for n in range(200)])
    for sql in analyse if statistics == "stale" else ():
        await run_sql(sql_url, sql)
    await seeded(sql_url)
    for sql in analyse if statistics == "fresh" else ():
        await run_sql(sql_url, sql)

    async with open_stores(sql_url) as stores:
        costs = record_rows_read(stores.visibility)
        worst = {}
        for search in (*INDEXED, "TaskQueue = 'no index'"):
            costs.clear()
            query, token = parse_query(search, NAMESPACE), b""
            for _ in range(2):
                _, token = await read_page(stores.visibility, query, 3, token)
            worst[search] = max(costs)
    costly = {search: rows for search, rows in worst.items() if rows > RUNS / 5}
    assert costly.pop("TaskQueue = 'no index'")
    assert costly == {}


async def test_a_keyword_search_reads_few_rows_of_a_large_table_without_statistics(postgres_url):
    await seeded(postgres_url, 8 * RUNS)  # With fewer, even a planner left to itself does well.
    async with open_stores(postgres_url) as stores:
        costs = record_rows_read(stores.visibility)
        for search in ("order_id = 'ord-123'", "region = 'eu'"):
            await read_page(stores.visibility, parse_query(search, NAMESPACE), 100)
    assert max(costs) < 200


async def test_the_largest_queries_run(sql_url):
    deepest = "word != 'a'"
    for level in range(MAX_LOGIC_DEPTH - 1):
        deepest = f"int != {level} {'AND' if level % 2 else 'OR'} ({deepest})"
    searches = (
        deepest.replace("int !=", "int >") + " ORDER BY word, int, double, flag, time",
        " AND ".join(f"word != '{n}'" for n in range(MAX_CONDITIONS)),
        " OR ".join(f"HistoryLength BETWEEN {n} AND {n}" for n in range(MAX_CONDITIONS)),
        f"int IN ({','.join(map(str, range(4990)))})",
    )
    async with open_stores(sql_url) as stores:
        runs = [shop.record(n, word="b", int=99, history_length=1) for n in (1, 2)]
        await stores.visibility.write(runs)
        assert await shop.pages(stores, searches[0], 1) == [[2], [1]]
        for search in searches[1:]:
            assert await shop.pages(stores, search, 2) == [[2, 1]]


async def test_values_never_appear_in_a_statement(sql_url):
    hostile = "'); DROP TABLE tt_visibility; --"
    quoted = hostile.replace("'", "''")
    async with open_stores(sql_url) as stores:
        await stores.visibility.write([shop.record(1, word=hostile, workflow_id=hostile)])
        fetch, statements = stores.visibility._db.search, []

        def spy(sql, parameters, **options):
            statements.append(sql)
            return fetch(sql, parameters, **options)

        stores.visibility._db.search = spy
        assert await shop.find(stores, f"word = '{quoted}' AND WorkflowId >= '{quoted}'") == [1]
    assert statements
    assert not any("'" in sql or "DROP" in sql for sql in statements)


async def test_two_hosts_racing_leave_only_the_newest_terms(sql_url):
    async with open_stores(sql_url) as first, open_stores(sql_url) as second:

        async def write(stores, versions):
            for version in versions:
                runs = [shop.record(n, version=version, word=f"v{version}") for n in range(20)]
                await stores.visibility.write(runs)

        for base in range(0, 32, 4):
            await asyncio.gather(
                write(first, (base, base + 2)), write(second, (base + 1, base + 3))
            )
            assert await shop.find(first, f"word < 'v{base + 3}' OR word > 'v{base + 3}'") == []
            assert len(await shop.find(first, f"word = 'v{base + 3}'")) == 20

        await first.visibility.write(
            [VisibilityDelete(shop.NAMESPACE.id, uuid_of(n), 99) for n in range(20)]
        )
        assert await second.visibility.purge_tombstones(0, 100) == 20
    for table in ("tt_visibility", "tt_visibility_terms"):
        assert await run_sql(sql_url, f"SELECT count(*) FROM {table}") == [(0,)]


async def test_slow_searches_hold_up_nothing_and_stop_when_cancelled(sql_url):
    endless = """
        WITH RECURSIVE ticks (n) AS (SELECT 1 UNION ALL SELECT n FROM ticks)
        SELECT n AS endless_search FROM ticks WHERE n = 0"""
    async with open_stores(sql_url) as stores:
        store = stores.visibility
        await store.write([shop.record(1)])
        fetch, started = store._db.search, asyncio.Semaphore(0)

        def fetch_for_ever(sql, parameters, **options):
            started.release()
            return fetch(endless, (), **options)

        store._db.search = fetch_for_ever
        searches = [asyncio.create_task(shop.find(stores)) for _ in range(10)]
        for _ in range(sql_store.SEARCHES_AT_ONCE):
            await started.acquire()
        await store.write([shop.record(2)])
        assert await store.get(shop.NAMESPACE.id, uuid_of(2))
        assert await stores.namespaces.get("none") is None

        store._db.search = fetch
        for search in searches:
            search.cancel()
        await asyncio.wait(searches)
        assert await shop.find(stores) == [2, 1]
        running = "SELECT 1 FROM pg_stat_activity WHERE query LIKE '%endless' || '_search%'"
        async with asyncio.timeout(60):
            while sql_url.startswith("postgres") and await run_sql(sql_url, running):
                await asyncio.sleep(0.05)


async def test_a_read_that_is_cancelled_before_its_statement_begins_is_stopped(sqlite_url):
    counted = []

    def count_slowly(connection):
        time.sleep(0.05)
        ticks = "WITH RECURSIVE t (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM t LIMIT 3e7)"
        counted.append(connection.execute(f"{ticks} SELECT count(*) FROM t").fetchone())

    async with open_stores(sqlite_url) as stores:
        await stores.namespaces.get("opens a reader")
        reading = asyncio.create_task(stores.visibility._db.read(count_slowly))
        await asyncio.sleep(0)
        reading.cancel()
        await asyncio.wait([reading])
        assert await stores.namespaces.get("uses the same reader") is None
    assert counted == []
