"""`tt-persist wire`: one workflow's internal calls."""

from datetime import timedelta

import click
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tt_persist._cluster.tap import Frame
from tt_persist._server.cli.common import run
from tt_persist._server.embedded import Server


@activity.defn
async def compose_greeting(name: str) -> str:
    return f"Hello, {name}!"


@workflow.defn
class Greeting:
    """The workflow whose calls are shown. It has one activity."""

    @workflow.run
    async def run(self, name: str) -> str:
        return await workflow.execute_activity(
            compose_greeting, name, start_to_close_timeout=timedelta(seconds=10)
        )


@click.command()
def wire() -> None:
    """Run one workflow on two History and two Matching hosts, and print their calls.

    \b
    Each line is one step of a call, with its message as proto3 JSON:
      #CALL CALLER -> HOST METHOD "TARGET" request|cancel {...}
      #CALL CALLER <- HOST METHOD "TARGET" response|error {...}

    Everything runs in memory. To watch a real server, use `serve --wire-log`.
    """
    frames: list[Frame] = []
    result = run(_greet(frames))
    for frame in frames:
        click.echo(frame)
    click.echo(f"The workflow returned: {result}")


async def _greet(frames: list[Frame]) -> str:
    roles = ("frontend", "history", "history", "matching", "matching", "worker")
    async with Server("memory://", roles=roles, tap=frames.append) as server:
        client = await Client.connect(server.address, identity="wire")
        async with Worker(
            client,
            task_queue="greetings",
            workflows=[Greeting],
            activities=[compose_greeting],
            workflow_runner=UnsandboxedWorkflowRunner(),
            max_concurrent_workflow_task_polls=2,
            max_concurrent_activity_task_polls=1,
            disable_eager_activity_execution=True,
        ):
            return await client.execute_workflow(
                Greeting.run, "wire", id="greeting", task_queue="greetings"
            )
