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

RATIOS_KEY = "tt_persist/ratios"
_LINES = pytest.StashKey[list[str]]()


@pytest.fixture
def report(request):
    """Call it with a line of results, to be printed after the run."""
    return request.config.stash.setdefault(_LINES, []).append


@pytest.fixture
def compare(request, report):
    """Reports a cost or a rate beside Temporal's, and keeps the ratio for the chart."""

    def compare(measure, ours, theirs, *, target, higher_is_better=False):
        ratio = ours / theirs if higher_is_better else theirs / ours
        report(f"{measure}: {ours:,.2f} against {theirs:,.2f}, {ratio:.1f}x (target {target}x)")
        ratios = request.config.cache.get(RATIOS_KEY, {})
        request.config.cache.set(RATIOS_KEY, ratios | {measure: [ratio, target]})

    return compare


def pytest_terminal_summary(terminalreporter, config):
    if lines := config.stash.get(_LINES, []):
        terminalreporter.section("results")
        for line in lines:
            terminalreporter.write_line(line)
