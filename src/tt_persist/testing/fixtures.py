"""pytest fixtures that give each test a server of its own, in memory, and download nothing.

Put `pytest_plugins = ["tt_persist.testing.fixtures"]` in the root `conftest.py`.
"""

from collections.abc import AsyncIterator
from typing import Any

import pytest
import pytest_asyncio
from temporalio.client import Client
from temporalio.testing import WorkflowEnvironment

from tt_persist._server.embedded import Server
from tt_persist.testing._environment import SkippingEnvironment

__all__ = ["tt_client", "tt_server", "tt_server_options", "tt_time_skipping"]


@pytest.fixture
def tt_server_options() -> dict[str, Any]:
    """Give the arguments of each fixture's `Server`: none, unless you override this fixture."""
    return {}


@pytest_asyncio.fixture
async def tt_server(tt_server_options: dict[str, Any]) -> AsyncIterator[Server]:
    """Run a `Server` for the test, in memory and on a free port, with `tt_server_options`."""
    async with Server(**{"url": "memory://", **tt_server_options}) as server:
        yield server


@pytest_asyncio.fixture
async def tt_client(tt_server: Server) -> Client:
    """Connect a client to `tt_server`, in the namespace `default`."""
    return await Client.connect(tt_server.address)


@pytest_asyncio.fixture
async def tt_time_skipping(tt_server_options: dict[str, Any]) -> AsyncIterator[WorkflowEnvironment]:
    """Give a `WorkflowEnvironment` that skips time while a result is awaited, and in its `sleep`.

    It has a server of its own, which is not `tt_server`, with `tt_server_options`.
    """
    options = {"url": "memory://", **tt_server_options, "time_skipping": True}
    async with Server(**options) as server:
        yield SkippingEnvironment(await Client.connect(server.address))
