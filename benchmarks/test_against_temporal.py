"""Measures tt-persist beside Temporal's tuned server, with bare gRPC calls as the worker."""

import pytest

from benchmarks.database import own_postgres
from benchmarks.rounds import (
    LONE,
    MEMORY,
    P99,
    POSTGRES_CPU,
    RATE,
    SERVER_CPU,
    STATEMENTS,
    in_turns,
    under_bare_calls,
)
from benchmarks.servers import temporal_on_postgres, temporal_on_sqlite, tt_persist_server
from benchmarks.tables import table

pytestmark = pytest.mark.timeout(600)

MEASURES = [RATE, LONE, P99, SERVER_CPU, MEMORY]


async def test_measure_on_sqlite(tmp_path, report):
    async with (
        under_bare_calls(temporal_on_sqlite(tmp_path / "temporal.db")) as theirs,
        under_bare_calls(tt_persist_server(f"sqlite:///{tmp_path / 'tt-persist.db'}")) as ours,
    ):
        results = await in_turns({"tt-persist": ours, "Temporal": theirs})
    report(table("Against Temporal on SQLite, with bare calls", results, MEASURES))


async def test_measure_on_postgres(tmp_path, report):
    async with (
        own_postgres() as their_db,
        under_bare_calls(temporal_on_postgres(their_db.postgres, tmp_path), their_db) as theirs,
        own_postgres() as our_db,
        under_bare_calls(tt_persist_server(our_db.url), our_db) as ours,
    ):
        results = await in_turns({"tt-persist": ours, "Temporal": theirs})
    measures = [*MEASURES, POSTGRES_CPU, STATEMENTS]
    report(table("Against Temporal on Postgres, with bare calls", results, measures))
