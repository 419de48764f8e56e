import asyncio

import pytest

from differential.peer import peer_server
from tests.scenarios.catalogue import play_all
from tests.scenarios.server import own_server


@pytest.fixture(scope="session")
def outcomes(request, tmp_path_factory):
    """Plays the selected scenarios, many at a time, on Temporal and then on tt-persist."""
    selected = [
        item.callspec.params["scenario"]
        for item in request.session.items
        if "outcomes" in item.fixturenames
    ]

    async def play(server):
        async with server as address:
            return await play_all(selected, address)

    log_path = tmp_path_factory.mktemp("peer") / "temporal.log"
    return asyncio.run(play(peer_server(log_path))), asyncio.run(play(own_server()))
