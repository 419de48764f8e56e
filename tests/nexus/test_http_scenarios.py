"""Plays the scenarios of Nexus over HTTP. `differential/` also plays them on Temporal's server."""

from tests.nexus.servers import http_server
from tests.scenarios.catalogue import play_all, scenarios_in


async def test_scenarios(subtests):
    async with http_server() as server:
        scenarios = scenarios_in("over_http")
        outcomes = await play_all(scenarios, server.address, http_url=server.http_url)
    for name, outcome in outcomes.items():
        with subtests.test(name):
            if isinstance(outcome, BaseException):
                raise outcome
