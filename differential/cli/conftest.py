import pytest
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

import tt_persist
from differential.cli.support import QUEUE, RUNTIME, Tab, Temporal
from tests.server.workflows import Persistent, Quadruple, double, succeed_on_fifth_attempt


@pytest.fixture
async def temporal(tmp_path):
    async with tt_persist.Server(f"sqlite:///{tmp_path}/cli.db") as server:
        client = await Client.connect(server.address, identity="till-1", runtime=RUNTIME)
        async with Worker(
            client,
            task_queue=QUEUE,
            workflows=[Tab, Quadruple, Persistent],
            activities=[double, succeed_on_fifth_attempt],
            workflow_runner=UnsandboxedWorkflowRunner(),
            build_id="1.0",
        ):
            yield Temporal(client, tmp_path)
