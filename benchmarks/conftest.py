"""The fixtures of the benchmarks: the tests' databases, and the results printed at the end.

A benchmark named `test_measure_...` only reports figures. Any other fails if the property in its
name does not hold.
"""

import asyncio
import gc

import pytest

from benchmarks.bench import Bench
from tests.conftest import (  # noqa: F401
    db_url,
    migrated_sqlite_file,
    postgres_server_url,
    postgres_url,
    sql_url,
    sqlite_url,
)

_LINES = pytest.StashKey[list[str]]()


@pytest.fixture
def report(request):
    """Give a function that takes a line or a table of results, to be printed after the run."""
    return request.config.stash.setdefault(_LINES, []).append


@pytest.fixture
def bench():
    """Give a `Bench`. Ask for it after the database, so that it closes before that does."""
    uvloop = pytest.importorskip("uvloop")
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        bench = Bench(runner)
        yield bench
        runner.run(bench.stack.aclose())
    gc.unfreeze()


def pytest_terminal_summary(terminalreporter, config):
    if lines := config.stash.get(_LINES, []):
        terminalreporter.section("results")
        for line in lines:
            terminalreporter.write_line(line)
