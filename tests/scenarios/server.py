"""tt-persist in this process, with the settings that the scenarios assume."""

import contextlib

import tt_persist
from tests.scenarios.catalogue import LOWERED_LIMITS, SEARCH_ATTRIBUTES, connect
from tests.scenarios.receiver import LOOPBACK
from tests.scenarios.stage import NAMESPACE, OTHER_NAMESPACE, Stage
from tt_persist._api.limits import Limits


@contextlib.asynccontextmanager
async def own_server(url="memory://", **limits):
    """Yields its address."""
    async with tt_persist.Server(
        url,
        namespaces=[NAMESPACE, OTHER_NAMESPACE],
        search_attributes=SEARCH_ATTRIBUTES,
        allow_outbound=[LOOPBACK],
        limits=Limits(**LOWERED_LIMITS | limits),
    ) as server:
        yield server.address


@contextlib.asynccontextmanager
async def own_stage(name, url="memory://", **limits):
    """Yields a stage of this name on an `own_server`."""
    async with own_server(url, **limits) as address, connect(address) as connection:
        yield Stage(name, connection)


@contextlib.asynccontextmanager
async def staged(name, server):
    """Runs a `Server` with the test's own settings, and yields a stage of this name on it."""
    async with server, connect(server.address) as connection:
        yield Stage(name, connection)
