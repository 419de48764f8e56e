"""Measures other ways to run on Postgres, each against one process that connects directly."""

import contextlib

import psutil
import pytest

from benchmarks.database import own_postgres
from benchmarks.rounds import (
    LONE,
    OUTSIDE_CPU,
    POSTGRES_CPU,
    RATE,
    SERVER_CPU,
    STATEMENTS,
    in_turns,
    under_bare_calls,
)
from benchmarks.servers import tt_persist_server
from benchmarks.tables import table
from chaos.pgbouncer import LocalPgBouncer
from tt_persist.testing.postgres import NoPostgres

pytestmark = pytest.mark.timeout(300)

MEASURES = [RATE, LONE, SERVER_CPU, POSTGRES_CPU, OUTSIDE_CPU, STATEMENTS]
# A connection stays with one process, so a single one would leave the other without clients.
FLEET_CONNECTIONS = 8
# As many as one process opens, so that the pooler makes no transaction wait.
POOL_SIZE = 16


@contextlib.asynccontextmanager
async def on_postgres(*flags, connections=1):
    async with own_postgres() as database:
        server = tt_persist_server(database.url, *flags)
        async with under_bare_calls(server, database, connections=connections) as contender:
            yield contender


@contextlib.asynccontextmanager
async def behind_pgbouncer():
    async with own_postgres() as database:
        try:
            pooler = LocalPgBouncer(database.postgres, pool_size=POOL_SIZE, discards_state=False)
        except NoPostgres:
            pytest.skip("install PgBouncer")
        with pooler:
            async with under_bare_calls(tt_persist_server(pooler.url), database) as contender:
                contender.servers.append(psutil.Process(pooler.pid))
                yield contender


async def test_measure_behind_pgbouncer(report):
    async with behind_pgbouncer() as pooled, on_postgres() as direct:
        results = await in_turns({"PgBouncer": pooled, "Direct": direct})
    report(table("Behind PgBouncer, whose CPU counts as the server's", results, MEASURES))


async def test_measure_two_processes(report):
    async with (
        on_postgres("--processes=2", connections=FLEET_CONNECTIONS) as two,
        on_postgres(connections=FLEET_CONNECTIONS) as one,
    ):
        results = await in_turns({"Two processes": two, "One process": one})
    report(table("Two processes on one Postgres", results, MEASURES))
