"""Databases for the benchmarks, found as for the tests, and the lines they print at the end."""

import pytest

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
    """Call it with a line of results, to be printed after the run."""
    return request.config.stash.setdefault(_LINES, []).append


def pytest_terminal_summary(terminalreporter, config):
    if lines := config.stash.get(_LINES, []):
        terminalreporter.section("results")
        for line in lines:
            terminalreporter.write_line(line)
