"""A frontend and a worker in this process, with History and Matching in programs of their own."""

import asyncio
import contextlib
import signal
import sys
from collections.abc import AsyncIterator
from pathlib import Path

from temporalio import workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tt_persist import Frame, Server
from tt_persist.testing.postgres import find_postgres, fresh_schema

SHOWN_CALLS = ("StartWorkflowExecution", "SignalWorkflowExecution")


@workflow.defn
class Greeting:
    name = ""

    @workflow.signal
    def introduce(self, name: str) -> None:
        self.name = name

    @workflow.run
    async def run(self) -> str:
        await workflow.wait_condition(lambda: bool(self.name))
        return f"Hello, {self.name}!"


@contextlib.asynccontextmanager
async def program(role: str, url: str) -> AsyncIterator[None]:
    """Run a role's program, from when it serves until the block ends."""
    script = Path(__file__).with_name(f"{role}.py")
    process = await asyncio.create_subprocess_exec(
        sys.executable, script, url, stdout=asyncio.subprocess.PIPE
    )
    address = (await process.stdout.readline()).decode().strip()
    if not address:
        sys.exit(f"{script.name} did not start")
    print(f"started  {role} at {address}")
    try:
        yield
    finally:
        process.send_signal(signal.SIGINT)
        print(f"stopped  {role} at {address}, with status {await process.wait()}")


def show(frame: Frame) -> None:
    if frame.kind == "response" and frame.method in SHOWN_CALLS:
        print(f"called   {frame.method} at {frame.destination}")


async def main(url: str) -> None:
    async with (
        program("matching", url),
        Server(url, roles=["frontend", "worker"], tap=show) as frontend,
    ):
        client = await Client.connect(frontend.address)
        async with program("history", url):
            handle = await client.start_workflow(Greeting.run, id="hello", task_queue="greetings")
        runner = UnsandboxedWorkflowRunner()  # Only because the workflow is in this module.
        async with (
            program("history", url),
            Worker(client, task_queue="greetings", workflows=[Greeting], workflow_runner=runner),
        ):
            await handle.signal(Greeting.introduce, "roles")
            print(f"result   {await handle.result()}")


if __name__ == "__main__":
    with find_postgres() as postgres_url, fresh_schema(postgres_url) as empty_url:
        asyncio.run(main(empty_url))
