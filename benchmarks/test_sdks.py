"""Measures what an application gets from each engine, through that engine's own Python SDK."""

import contextlib
from pathlib import Path

import pytest

from benchmarks import chart
from benchmarks.applications.process import application
from benchmarks.database import own_postgres
from benchmarks.restate_server import restate_server
from benchmarks.rounds import APPLICATION_CPU, LONE, OUTSIDE_CPU, RATE, Contender, in_turns
from benchmarks.servers import temporal_on_sqlite, tt_persist_server
from benchmarks.tables import table

pytestmark = pytest.mark.timeout(600)

CHART = Path(__file__).parents[1] / "build" / "performance.svg"
PAIRS = [
    ("tt-persist, SQLite, eager", "Restate"),
    ("tt-persist, Postgres, eager", "DBOS, Postgres"),
    ("tt-persist, SQLite", "Temporal, SQLite"),
    ("tt-persist, SQLite, eager", "Temporal, SQLite, eager"),
]


async def temporal_sdk(start, server, dispatch, database=None):
    load = await start(application("temporal_sdk", server.address, dispatch))
    return Contender(load, [server.process], database)


async def ours_on_sqlite(start, folder):
    server = await start(tt_persist_server(f"sqlite:///{folder / 'tt-persist.db'}"))
    return {
        "tt-persist, SQLite": await temporal_sdk(start, server, "polled"),
        "tt-persist, SQLite, eager": await temporal_sdk(start, server, "eager"),
    }


async def restate(start, folder):
    server = await start(restate_server(folder / "restate"))
    load = await start(application("restate_sdk", server.ingress_address, server.admin_address))
    return {"Restate": Contender(load, [server.process])}


async def ours_on_postgres(start, _):
    database = await start(own_postgres())
    server = await start(tt_persist_server(database.url))
    return {"tt-persist, Postgres, eager": await temporal_sdk(start, server, "eager", database)}


async def dbos(start, _):
    database = await start(own_postgres())
    load = await start(application("dbos_sdk", database.url))
    return {"DBOS, Postgres": Contender(load, [], database)}


async def temporal(start, folder):
    server = await start(temporal_on_sqlite(folder / "temporal.db"))
    return {
        "Temporal, SQLite": await temporal_sdk(start, server, "polled"),
        "Temporal, SQLite, eager": await temporal_sdk(start, server, "eager"),
    }


async def test_measure_through_the_sdks(tmp_path, report):
    contenders, missing = {}, []
    async with contextlib.AsyncExitStack() as stack:
        # In this order the closest rivals take their turns one after the other.
        for engine in (ours_on_sqlite, restate, ours_on_postgres, dbos, temporal):
            try:
                contenders |= await engine(stack.enter_async_context, tmp_path)
            except pytest.skip.Exception as skipped:
                missing.append(f"{engine.__name__} was left out: {skipped.msg}")
        results = await in_turns(contenders)
    pairs = [pair for pair in PAIRS if set(pair) <= set(results)]
    measures = [RATE, LONE, OUTSIDE_CPU, APPLICATION_CPU]
    report(table("Through each engine's Python SDK", results, measures, pairs))
    chart.draw(results, CHART)
    report(f"The chart is {CHART}")
    if missing:
        pytest.skip("; ".join(missing))
