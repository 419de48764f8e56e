"""Measures standalone activities beside Temporal's, and beside a workflow with one activity."""

import contextlib

import pytest

from benchmarks.applications.process import application
from benchmarks.database import own_postgres
from benchmarks.rounds import (
    APPLICATION_CPU,
    LONE,
    P99,
    POSTGRES_CPU,
    RATE,
    SERVER_CPU,
    Contender,
    in_turns,
    under_bare_calls,
)
from benchmarks.servers import temporal_on_postgres, temporal_on_sqlite, tt_persist_server
from benchmarks.tables import table

pytestmark = pytest.mark.timeout(600)

OURS, THEIRS, WORKFLOW = "tt-persist", "Temporal", "tt-persist, in a workflow"
ACTIVITY_RATE = "Activities a second"
MEASURES = [ACTIVITY_RATE, LONE, P99, SERVER_CPU, APPLICATION_CPU]


@contextlib.asynccontextmanager
async def under_activities(starting_server, database=None):
    async with starting_server as server, application("bare_activities", server.address) as load:
        yield Contender(load, [server.process], database)


async def compared(backend, measures, ours, theirs, workflow):
    results = await in_turns({OURS: ours, THEIRS: theirs, WORKFLOW: workflow})
    for rounds in results.values():
        for figures in rounds:
            figures[ACTIVITY_RATE] = figures[RATE]
    title = f"Standalone activities on {backend}, with bare calls"
    return table(title, results, measures, [(OURS, THEIRS), (OURS, WORKFLOW)])


async def test_measure_on_sqlite(tmp_path, report):
    async with (
        under_activities(temporal_on_sqlite(tmp_path / "temporal.db")) as theirs,
        under_activities(tt_persist_server(f"sqlite:///{tmp_path / 'activities.db'}")) as ours,
        under_bare_calls(tt_persist_server(f"sqlite:///{tmp_path / 'workflows.db'}")) as workflow,
    ):
        report(await compared("SQLite", MEASURES, ours, theirs, workflow))


async def test_measure_on_postgres(tmp_path, report):
    async with (
        own_postgres() as their_db,
        under_activities(temporal_on_postgres(their_db.postgres, tmp_path), their_db) as theirs,
        own_postgres() as our_db,
        under_activities(tt_persist_server(our_db.url), our_db) as ours,
        own_postgres() as workflow_db,
        under_bare_calls(tt_persist_server(workflow_db.url), workflow_db) as workflow,
    ):
        report(await compared("Postgres", [*MEASURES, POSTGRES_CPU], ours, theirs, workflow))
