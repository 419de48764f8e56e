"""A workflow with one activity, through Temporal's SDK. It serves for tt-persist too."""

import contextlib
import secrets
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

_POLLERS = 16


@activity.defn
async def repeat(text: str) -> str:
    return text


@workflow.defn
class Echo:
    @workflow.run
    async def run(self, text: str) -> str:
        return await workflow.execute_activity(
            repeat, text, start_to_close_timeout=timedelta(minutes=1)
        )


@contextlib.asynccontextmanager
async def started(address, dispatch):
    """With `dispatch` of `eager`, the first task and the activity come in replies, not by polls."""
    is_eager = {"eager": True, "polled": False}[dispatch]
    client = await Client.connect(address)
    queue = f"bench-{secrets.token_hex(4)}"

    async def one_workflow():
        sent = secrets.token_hex(50)
        result = await client.execute_workflow(
            Echo.run, sent, id=secrets.token_hex(16), task_queue=queue, request_eager_start=is_eager
        )
        assert result == sent

    worker = Worker(
        client,
        task_queue=queue,
        workflows=[Echo],
        activities=[repeat],
        disable_eager_activity_execution=not is_eager,
        max_concurrent_activity_task_polls=_POLLERS,
        max_concurrent_workflow_task_polls=_POLLERS,
        # The other SDKs have no sandbox to pay for.
        workflow_runner=UnsandboxedWorkflowRunner(),
    )
    async with worker:
        yield one_workflow
