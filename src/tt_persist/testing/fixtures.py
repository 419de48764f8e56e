"""pytest fixtures that download nothing. Each test gets a server of its own, in memory."""

from collections.abc import AsyncIterator
from typing import Any

import pytest
import pytest_asyncio
from temporalio.client import Client
from temporalio.testing import WorkflowEnvironment

from tt_persist._server.embedded import Server
from tt_persist.testing._environment import SkippingEnvironment


@pytest.fixture
def tt_server_options() -> dict[str, Any]:
    """Override this to give arguments to `Server`, such as `search_attributes` or `url`."""
    return {}


@pytest_asyncio.fixture
async def tt_server(tt_server_options: dict[str, Any]) -> AsyncIterator[Server]:
    """A running server."""
    async with Server(**{"url": "memory://", **tt_server_options}) as server:
        yield server


@pytest_asyncio.fixture
async def tt_client(tt_server: Server) -> Client:
    """A client of `tt_server`, in the namespace `default`."""
    return await Client.connect(tt_server.address)


@pytest_asyncio.fixture
async def tt_time_skipping(tt_server_options: dict[str, Any]) -> AsyncIterator[WorkflowEnvironment]:
    """An environment, on another server, that skips time while a result is awaited."""
    options = {"url": "memory://", **tt_server_options, "time_skipping": True}
    async with Server(**options) as server:
        yield SkippingEnvironment(await Client.connect(server.address))
