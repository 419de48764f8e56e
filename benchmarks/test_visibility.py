"""The first page of a search at 1,000,000 executions, against the same at 100,000.

`BENCH_SCALE=0.1` makes a quick run.
"""

import asyncio
import contextlib
import statistics
import time

import pytest
from sqlalchemy import text

from benchmarks.scale import scaled
from tests.visibility.seeding import FIRST_START_NS, NAMESPACE, seed
from tt_persist.backends.opening import open_stores, upgrade, with_schema_lock
from tt_persist.testing.postgres import fresh_schema
from tt_persist.visibility import parse_query, read_page

LARGE = max(scaled(1_000_000), 10_000)
SMALL = LARGE // 10
# At both sizes a page must end among the open runs, or one of them would need a second statement.
PAGE_SIZE = min(100, SMALL // 400)
ROUNDS = 31
MAX_RATIO = 2

# Each search, and how many runs its first page has.
FLAT = {
    "default list": ("", PAGE_SIZE),
    "rare Keyword": ("order_id = 'ord-123'", 1),
    "common Keyword": ("region = 'eu'", PAGE_SIZE),
    "common Keyword, all old": ("region = 'old'", PAGE_SIZE),
    "workflow ID": ("WorkflowId = 'order-123'", 1),
}
OTHERS = {
    "rare and common Keyword": ("region = 'eu' AND order_id = 'ord-123'", 1),
    "common ID prefix": ("WorkflowId STARTS_WITH 'order-'", PAGE_SIZE),
    "oldest by StartTime": (f"StartTime <= {FIRST_START_NS + 10**9}", 1),
    "ORDER BY StartTime": ("ORDER BY StartTime DESC", PAGE_SIZE),
}


@pytest.fixture(params=["sqlite", "postgres"])
def urls(request, tmp_path):
    """Two seeded databases: the small one, then the large."""
    with contextlib.ExitStack() as stack:
        if request.param == "sqlite":
            urls = [f"sqlite:///{tmp_path}/{size}.db" for size in (SMALL, LARGE)]
            stack.callback(lambda: [path.unlink() for path in tmp_path.iterdir()])
        else:
            server_url = request.getfixturevalue("postgres_server_url")
            schemas = [stack.enter_context(fresh_schema(server_url)) for _ in range(2)]
            urls = [f"{url}&command_timeout=600" for url in schemas]
        for url, size in zip(urls, (SMALL, LARGE), strict=True):
            asyncio.run(upgrade(url))
            seed(url, size)
        yield urls


async def first_page_seconds(store, search, expected_runs):
    started_at = time.perf_counter()
    page = await read_page(store, parse_query(search, NAMESPACE), PAGE_SIZE)
    elapsed = time.perf_counter() - started_at
    assert len(page.records) == expected_runs
    return elapsed


async def measure(urls):
    """Return the median seconds at each size. The sizes take turns, so noise falls on both."""
    async with open_stores(urls[0]) as small, open_stores(urls[1]) as large:
        medians = {}
        for name, search in (FLAT | OTHERS).items():
            rounds = [
                [await first_page_seconds(each.visibility, *search) for each in (small, large)]
                for _ in range(ROUNDS if name in FLAT else 3)
            ]
            medians[name] = [statistics.median(times) for times in zip(*rounds, strict=True)]
        return medians


@pytest.mark.timeout(3600)
def test_first_page_cost_does_not_grow(benchmark, urls, report):
    backend = urls[0].partition(":")[0]
    results = {"no statistics": benchmark.pedantic(lambda: asyncio.run(measure(urls)), rounds=1)}
    for url in urls:
        for table in ("tt_visibility", "tt_visibility_terms"):
            with_schema_lock(url, lambda db, table=table: db.execute(text(f"ANALYZE {table}")))
    results["analysed"] = asyncio.run(measure(urls))

    too_costly = []
    for state, medians in results.items():
        for name, (small, large) in medians.items():
            benchmark.extra_info[f"{name}, {state}"] = large / small
            report(
                f"{backend}, {state}, {name}: {small * 1000:.1f} ms at {SMALL:,}, "
                f"{large * 1000:.1f} ms at {LARGE:,}: {large / small:.2f}x"
            )
            if name in FLAT and large > MAX_RATIO * small:
                too_costly.append((state, name))
    assert not too_costly
