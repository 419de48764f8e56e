"""A workflow that does as its argument says, and ways to wait for it."""

import asyncio
import contextlib

from temporalio import workflow
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

QUEUE = "jobs"


@workflow.defn
class Job:
    def __init__(self):
        self.order = ""

    @workflow.run
    async def run(self, order: str) -> int:
        if order == "wait":
            await workflow.wait_condition(lambda: bool(self.order))
            order = self.order
        if order == "continue":
            workflow.continue_as_new("wait")
        if order == "fail":
            raise ApplicationError("out of dough")
        if order == "count failure":
            return -1 if workflow.get_last_failure() else 0
        return (workflow.get_last_completion_result(int) or 0) + 1

    @workflow.signal
    def tell(self, order: str):
        self.order = order


@contextlib.asynccontextmanager
async def working(address):
    client = await Client.connect(address)
    runner = UnsandboxedWorkflowRunner()
    async with Worker(client, task_queue=QUEUE, workflows=[Job], workflow_runner=runner):
        yield client


async def until(read, is_wanted=bool):
    async with asyncio.timeout(60):
        while not is_wanted(value := await read()):
            await asyncio.sleep(0.02)
    return value
