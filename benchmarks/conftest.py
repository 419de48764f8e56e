"""The fixtures of the benchmarks: the tests' databases, and the results printed at the end.

A benchmark named `test_measure_...` only reports figures. Any other fails if the property in its
name does not hold.
"""

import pytest

from tests.conftest import (  # noqa: F401
    db_url,
    migrated_sqlite_file,
    postgres_server_url,
    postgres_url,
    sql_url,
    sqlite_url,
)

RATIOS_KEY = "tt_persist/times-better"
_LINES = pytest.StashKey[list[str]]()


@pytest.fixture
def report(request):
    """Give a function that takes a line of results, to be printed after the run."""
    return request.config.stash.setdefault(_LINES, []).append


@pytest.fixture
def compare(request, report):
    """Give a function that reports a figure beside Temporal's, and keeps the ratio to chart."""

    def compare(measure, ours, theirs, *, higher_is_better=False):
        ratio = ours / theirs if higher_is_better else theirs / ours
        report(f"{measure}: {ours:,.2f} against {theirs:,.2f}, {ratio:.1f}x")
        ratios = request.config.cache.get(RATIOS_KEY, {})
        request.config.cache.set(RATIOS_KEY, ratios | {measure: ratio})

    return compare


def pytest_terminal_summary(terminalreporter, config):
    if lines := config.stash.get(_LINES, []):
        terminalreporter.section("results")
        for line in lines:
            terminalreporter.write_line(line)
