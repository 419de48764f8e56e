"""Workflows that are caught in the middle of each kind of wait, and finished later.

The kept databases hold histories of `Flow`, so its commands must stay as they are.
"""

import asyncio
import contextlib
import time
from datetime import timedelta
from unittest import mock

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tests.schedules.support import until
from tt_persist import Server
from tt_persist._runtime.clock import SystemClock
from tt_persist.streams import WorkflowStream, subscribe_to_channel

QUEUE, UNSERVED_QUEUE = "flows", "unserved"
WAIT = timedelta(hours=1)
CENTURY = timedelta(days=100 * 365)

RESULTS = {
    "sleeping": "slept",
    "retrying": "attempt 2",
    "waiting": "told",
    "parent": "slept, told",
    "held": "completed by token",
    "queued": "attempt 1",
}
"""What `Flow` returns after each kind of wait."""


@activity.defn
async def attempt(first_to_succeed: int) -> str:
    if activity.info().attempt < first_to_succeed:
        raise ApplicationError("not yet", category=ApplicationErrorCategory.BENIGN)
    return f"attempt {activity.info().attempt}"


@activity.defn
async def hold() -> str:
    """Leaves its task token in the database, as its heartbeat."""
    token = activity.info().task_token
    await activity.client().get_async_activity_handle(task_token=token).heartbeat(token)
    activity.raise_complete_async()


@workflow.defn
class Flow:
    def __init__(self):
        self.word = ""

    @workflow.run
    async def run(self, mode: str) -> str:
        options = {"start_to_close_timeout": CENTURY, "retry_policy": RetryPolicy(WAIT)}
        match mode:
            case "sleeping":
                await workflow.sleep(WAIT)
                return "slept"
            case "retrying":
                return await workflow.execute_activity(attempt, 2, **options)
            case "queued":
                return await workflow.execute_activity(
                    attempt, 1, task_queue=UNSERVED_QUEUE, **options
                )
            case "held":
                return await workflow.execute_activity(hold, **options)
            case "waiting":
                await workflow.wait_condition(lambda: bool(self.word))
                return self.word
            case "parent":
                own_id = workflow.info().workflow_id
                children = [
                    workflow.execute_child_workflow(Flow.run, each, id=f"{own_id}/{each}")
                    for each in ("sleeping", "waiting")
                ]
                return ", ".join(await asyncio.gather(*children))
            case "subscribed":
                await WorkflowStream("own", str).append("from the workflow")
                records = await WorkflowStream("shared", str).subscribe()
                bell = await subscribe_to_channel("bell")
                words = [record.value async for record in records]
                return " ".join([*words, str((await anext(bell)).counter)])
            case "continuing":
                workflow.continue_as_new("done")
            case "failing":
                raise ApplicationError("on purpose")
        return mode

    @workflow.signal
    def tell(self, word: str):
        self.word = word

    @workflow.update
    def echo(self, word: str) -> str:
        return word


@contextlib.asynccontextmanager
async def working(server, *, on_every_queue=True):
    client = await Client.connect(server.address, identity="workload")
    async with contextlib.AsyncExitStack() as stack:
        runner = UnsandboxedWorkflowRunner()
        work = {"workflows": [Flow], "activities": [attempt, hold], "workflow_runner": runner}
        for queue in (QUEUE, UNSERVED_QUEUE) if on_every_queue else (QUEUE,):
            await stack.enter_async_context(Worker(client, task_queue=queue, **work))
        yield client


class _PastClock(SystemClock):
    behind_ns = 2 * 365 * 86_400 * 10**9

    def now_ns(self):
        return time.time_ns() - self.behind_ns

    def call_at(self, when_ns, callback, *, background=False):
        return super().call_at(when_ns + self.behind_ns, callback)


@contextlib.asynccontextmanager
async def serving_in_the_past(url, **options):
    """No `WAIT` ends on this server, and every one has ended when another opens the database."""
    async with contextlib.AsyncExitStack() as stack:
        with mock.patch("tt_persist._server.embedded.SystemClock", _PastClock):
            server = await stack.enter_async_context(Server(url, retention=CENTURY, **options))
        yield await stack.enter_async_context(working(server, on_every_queue=False))


def flows(count):
    """Workflow IDs, and the wait of each."""
    modes = list(RESULTS)
    return {f"{modes[n % len(modes)]}-{n}": modes[n % len(modes)] for n in range(count)}


async def for_each(action, client, modes):
    turns = asyncio.Semaphore(16)

    async def in_turn(workflow_id, mode):
        async with turns:
            return await action(client, workflow_id, mode)

    return await asyncio.gather(*(in_turn(*each) for each in modes.items()))


async def catch(client, workflow_id, mode, **options):
    """Start a workflow, and return once it is in its wait."""
    await client.start_workflow(Flow.run, mode, id=workflow_id, task_queue=QUEUE, **options)
    await _until_waiting(client, workflow_id, mode)


async def _until_waiting(client, workflow_id, mode):
    async def is_waiting():
        try:
            described = (await client.get_workflow_handle(workflow_id).describe()).raw_description
        except RPCError:
            return False  # A child that is yet to start.
        if described.HasField("pending_workflow_task"):
            return False
        if mode == "retrying":
            return any(each.attempt == 2 for each in described.pending_activities)
        if mode == "held":
            return any(each.heartbeat_details.payloads for each in described.pending_activities)
        return described.workflow_execution_info.history_length >= 4

    if mode == "parent":
        for each in ("sleeping", "waiting"):
            await _until_waiting(client, f"{workflow_id}/{each}", each)
    await until(is_waiting)


async def finish(client, workflow_id, mode):
    """Give a caught workflow what it waits for, and check its result."""
    handle = client.get_workflow_handle(workflow_id)
    if mode in ("waiting", "parent"):
        waiter = workflow_id if mode == "waiting" else f"{workflow_id}/waiting"
        await client.get_workflow_handle(waiter).signal(Flow.tell, "told")
    elif mode == "held":
        (held,) = (await handle.describe()).raw_description.pending_activities
        token = held.heartbeat_details.payloads[0].data
        await client.get_async_activity_handle(task_token=token).complete(RESULTS[mode])
    assert await handle.result() == RESULTS[mode], workflow_id
