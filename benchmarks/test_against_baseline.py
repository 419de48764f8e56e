"""Measures this checkout against another, whose `tt-persist` program `BENCH_BASELINE` names."""

import os

import pytest

from benchmarks.rounds import LONE, MEMORY, RATE, SERVER_CPU, in_turns, under_bare_calls
from benchmarks.servers import tt_persist_server
from benchmarks.tables import table

pytestmark = pytest.mark.timeout(300)


async def test_measure_on_sqlite(tmp_path, report):
    if not (program := os.environ.get("BENCH_BASELINE")):
        pytest.skip("name the tt-persist program of another checkout in BENCH_BASELINE")
    this_url, other_url = (f"sqlite:///{tmp_path / name}" for name in ("this.db", "baseline.db"))
    async with (
        under_bare_calls(tt_persist_server(this_url)) as this,
        under_bare_calls(tt_persist_server(other_url, executable=program)) as baseline,
    ):
        results = await in_turns({"This checkout": this, "Baseline": baseline})
    report(table(f"Against {program}, on SQLite", results, [RATE, LONE, SERVER_CPU, MEMORY]))
