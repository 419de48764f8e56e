import asyncio

import pytest

from differential.peer import peer_server
from differential.verdicts import find_disagreements
from tests.scenarios.catalogue import play_all
from tests.scenarios.server import own_server

_PEER_ROUNDS = pytest.StashKey[list[list[str]]]()


async def _play(server, scenarios, at_once):
    async with server as address:
        return await play_all(scenarios, address, at_once)


@pytest.fixture(scope="session")
def disagreements(request, tmp_path_factory):
    """Plays the selected scenarios, many at a time, on tt-persist and then on Temporal."""
    selected = [
        item.callspec.params["scenario"]
        for item in request.session.items
        if "disagreements" in item.fixturenames
    ]
    rounds = request.config.stash[_PEER_ROUNDS] = []

    def play_on_ours(scenarios, at_once):
        return asyncio.run(_play(own_server(), scenarios, at_once))

    def play_on_peer(scenarios, at_once):
        rounds.append([scenario.name for scenario in scenarios])
        log_path = tmp_path_factory.mktemp("peer") / "temporal.log"
        return asyncio.run(_play(peer_server(log_path), scenarios, at_once))

    return find_disagreements(selected, play_on_ours, play_on_peer)


def pytest_terminal_summary(terminalreporter, config):
    for names in config.stash.get(_PEER_ROUNDS, [])[1:]:
        terminalreporter.write_line(f"Played again on Temporal: {', '.join(names)}")
