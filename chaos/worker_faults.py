"""Faults of pollers, which leave at any moment, even while a task is being committed to them."""

import asyncio
import contextlib
from collections import Counter

import grpc
from temporalio.api.workflowservice.v1 import (
    PollActivityTaskQueueRequest,
    PollWorkflowTaskQueueRequest,
    WorkflowServiceStub,
)
from temporalio.client import Client
from temporalio.worker import ActivityInboundInterceptor, Interceptor

from chaos.cluster import PostgresCluster
from chaos.customer import TASK_QUEUE
from chaos.deployment import Fault, Strike
from chaos.load import sdk_worker
from tests.rpc.waiting import eventually

_LANES = 32
_POLLS = 500
_DROPPED_TASKS = 20
_WORKERS = 8
_POLL = {"namespace": "default", "task_queue": {"name": TASK_QUEUE}, "identity": "restless"}


async def cancel_polls(cluster: PostgresCluster, strike: Strike) -> str:
    """Polls wait until about when they are served, so that cancellations race with commits.

    One that is given a task all the same drops it, like a worker that then crashed.
    """
    polls = Counter[str]()
    patience_seconds = 0.05

    async def poll_and_leave(stub: WorkflowServiceStub) -> None:
        nonlocal patience_seconds
        if cluster.chance.random() < 0.5:
            poll = stub.PollWorkflowTaskQueue(PollWorkflowTaskQueueRequest(**_POLL), timeout=60)
        else:
            poll = stub.PollActivityTaskQueue(PollActivityTaskQueueRequest(**_POLL), timeout=60)
        await asyncio.sleep(patience_seconds * cluster.chance.uniform(0.5, 1))
        if poll.cancel():
            polls["cancelled"] += 1
            patience_seconds = min(1.02 * patience_seconds, 2)
        else:
            patience_seconds *= 0.8
            with contextlib.suppress(grpc.aio.AioRpcError):
                polls["served"] += bool((await poll).task_token)

    async def lane() -> None:
        async with grpc.aio.insecure_channel(cluster.frontend.address) as channel:
            stub = WorkflowServiceStub(channel)
            while polls["cancelled"] < _POLLS or polls["served"] < _DROPPED_TASKS:
                await poll_and_leave(stub)

    await strike()
    async with asyncio.timeout(60):
        await asyncio.gather(*(lane() for _ in range(_LANES)))
    return f"{polls['cancelled']} polls were cancelled, and {polls['served']} dropped a task"


async def churn_workers(cluster: PostgresCluster, strike: Strike) -> str:
    """SDK workers start, take some workflows into their caches, and shut down."""
    activities = []

    async def come_and_go() -> None:
        # The SDK allows a client one worker for each task queue.
        client = await Client.connect(cluster.frontend.address)
        counter = _ActivityCounter()
        async with sdk_worker(client, counter):
            await eventually(lambda: counter.count)
            await asyncio.sleep(cluster.chance.uniform(0, 1))
        activities.append(counter.count)

    await strike()
    while len(activities) < _WORKERS:
        await asyncio.gather(come_and_go(), come_and_go())
    return f"{len(activities)} workers ran {sum(activities)} activities, and left"


class _ActivityCounter(Interceptor):
    count = 0

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        self.count += 1
        return next


WORKER_FAULTS: dict[str, Fault] = {"cancel-polls": cancel_polls, "churn-workers": churn_workers}
