import os
import shutil

import pytest
from temporalio.client import Client
from temporalio.testing import WorkflowEnvironment

import tt_persist


@pytest.fixture
async def client(request):
    """Of Temporal's own server, unless the test is parametrised with "tt-persist"."""
    if getattr(request, "param", None) == "tt-persist":
        async with tt_persist.Server("memory://") as server:
            yield await Client.connect(server.address)
        return
    cli = os.environ.get("TEMPORAL_CLI") or shutil.which("temporal")
    if not cli:
        pytest.fail("these tests need Temporal's CLI, on PATH or named by TEMPORAL_CLI")
    async with await WorkflowEnvironment.start_local(dev_server_existing_path=cli) as temporal:
        yield temporal.client
