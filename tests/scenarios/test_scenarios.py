"""Plays every scenario on tt-persist. `differential/` also plays them on Temporal's server."""

import functools

import pytest

from tests.scenarios import rebuilding
from tests.scenarios.catalogue import play_all, scenarios_in
from tests.scenarios.random_play import random_scenarios
from tests.scenarios.server import own_server
from tt_persist._kinds.workflow.effects import delivery

SETS = {
    "sdk": scenarios_in("sdk"),
    "raw": scenarios_in("raw") + scenarios_in("beyond"),
    "random": random_scenarios(range(10)),
}


async def _play(scenarios, subtests, server):
    async with server as address:
        outcomes = await play_all(scenarios, address)
    for name, outcome in outcomes.items():
        with subtests.test(name):
            if isinstance(outcome, BaseException):
                raise outcome


@pytest.mark.parametrize("name", SETS)
async def test_in_memory(name, subtests):
    """Also rebuilds each run from its events after every commit, and finds the same state."""
    with rebuilding.after_every_commit() as rebuilds:
        await _play(SETS[name], subtests, own_server())
    assert rebuilds.count > 300
    assert list(rebuilds.faults) == []


@pytest.mark.parametrize("name", ["raw", "random"])
async def test_reloading_every_run_from_sqlite(name, subtests, sqlite_url):
    await _play(SETS[name], subtests, own_server(sqlite_url, cached_workflows=0))


async def test_delivering_every_task_twice(subtests, monkeypatch):
    async def twice(deliver, *arguments):
        await deliver(*arguments)
        await deliver(*arguments)

    for name, deliver in delivery._DELIVERIES.items():
        monkeypatch.setitem(delivery._DELIVERIES, name, functools.partial(twice, deliver))
    between_runs = ("sdk.children.", "raw.chains.")
    scenarios = [each for each in SETS["sdk"] + SETS["raw"] if each.name.startswith(between_runs)]
    await _play(scenarios, subtests, own_server())
