"""Nexus's HTTP routes answer as Temporal's do, and each server can call the other's."""

import asyncio
import contextlib

import pytest_asyncio

from differential.peer import peer_server
from differential.verdicts import find_disagreements
from tests.nexus.across import EXPECTED, call_across
from tests.nexus.servers import http_server
from tests.scenarios.catalogue import SCENARIOS_AT_ONCE, play_all, scenarios_in
from tt_persist.testing.postgres import free_port


@contextlib.asynccontextmanager
async def _peer_with_http(log_path):
    """Yields its address and its URL."""
    url = f"http://127.0.0.1:{(port := free_port())}"
    template = f'component.nexusoperations.callback.endpoint.template="{url}/nexus/callback"'
    flags = (f"--http-port={port}", f"--dynamic-config-value={template}")
    async with peer_server(log_path, *flags) as address:
        yield address, url


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def peer(tmp_path_factory):
    async with _peer_with_http(tmp_path_factory.mktemp("peer") / "temporal.log") as started:
        yield started


def test_the_routes_agree(subtests, peer, tmp_path):
    async def play_on_ours(scenarios, at_once):
        async with http_server() as server:
            return await play_all(scenarios, server.address, at_once, server.http_url)

    async def play_on_peer(scenarios, at_once):
        # A scenario that is played again needs a server that has not seen its names.
        fresh = _peer_with_http(tmp_path / "temporal.log")
        server = contextlib.nullcontext(peer) if at_once == SCENARIOS_AT_ONCE else fresh
        async with server as (address, url):
            return await play_all(scenarios, address, at_once, url)

    scenarios = scenarios_in("over_http")
    disagreements = find_disagreements(
        scenarios,
        lambda *which: asyncio.run(play_on_ours(*which)),
        lambda *which: asyncio.run(play_on_peer(*which)),
    )
    for scenario in scenarios:
        with subtests.test(scenario.name):
            if isinstance(found := disagreements.get(scenario.name), BaseException):
                raise found
            assert not found, found


async def test_each_server_calls_the_other(peer):
    address, url = peer
    async with http_server() as ours:
        from_ours, from_peer = await asyncio.gather(
            call_across(ours.address, address, url),
            call_across(address, ours.address, ours.http_url),
        )
    assert from_ours == EXPECTED
    assert from_peer == EXPECTED
