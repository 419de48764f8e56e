"""tt-persist in this process, with the settings that the scenarios assume."""

import contextlib

import tt_persist
from tests.scenarios.catalogue import LOWERED_LIMITS, SEARCH_ATTRIBUTES
from tests.scenarios.receiver import LOOPBACK
from tests.scenarios.stage import NAMESPACE, OTHER_NAMESPACE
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
