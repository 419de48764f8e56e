"""Workflows played by bare gRPC calls, so that the server, not an SDK's worker, sets the pace."""

import asyncio
import contextlib
import os
import uuid

from temporalio.api.common.v1 import Payloads
from temporalio.api.workflowservice import v1 as api

from tests.scenarios import commands

POLLERS = 32


class Driver:
    """The client and the worker of one task queue."""

    def __init__(self, client, queue=None):
        self._service = client.workflow_service
        self.queue = {"name": queue or f"bench-{uuid.uuid4().hex[:8]}"}

    async def start(self, **fields):
        name = uuid.uuid4().hex
        request = api.StartWorkflowExecutionRequest(
            namespace="default",
            workflow_id=name,
            workflow_type={"name": "Bench"},
            task_queue=self.queue,
            identity="bench",
            request_id=str(uuid.uuid4()),
            **fields,
        )
        return name, await self._service.start_workflow_execution(request, retry=True)

    async def decide(self, task, *decisions):
        request = api.RespondWorkflowTaskCompletedRequest(
            namespace="default", task_token=task.task_token, identity="bench", commands=decisions
        )
        await self._service.respond_workflow_task_completed(request, retry=True)

    async def start_with(self, *decisions):
        """Start a workflow, and complete the first task of one that has just been started."""
        _, task = await asyncio.gather(self.start(), self.next_workflow_task())
        await self.decide(task, *decisions)

    async def next_workflow_task(self):
        service = self._service
        return await self._poll(service.poll_workflow_task_queue, api.PollWorkflowTaskQueueRequest)

    async def echo_next_activity(self):
        service = self._service
        task = await self._poll(service.poll_activity_task_queue, api.PollActivityTaskQueueRequest)
        request = api.RespondActivityTaskCompletedRequest(
            namespace="default", task_token=task.task_token, identity="bench", result=task.input
        )
        await service.respond_activity_task_completed(request, retry=True)

    async def _poll(self, call, request_type):
        request = request_type(namespace="default", task_queue=self.queue, identity="bench")
        while not (task := await call(request, retry=True)).task_token:
            pass
        return task

    async def one_activity_workflow(self):
        """Send 100 bytes through an activity, and check the result. Call it inside `working`."""
        sent = _random_input()
        name, started = await self.start(input=sent)
        request = api.GetWorkflowExecutionHistoryRequest(
            namespace="default",
            execution={"workflow_id": name, "run_id": started.run_id},
            wait_new_event=True,
            history_event_filter_type="HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT",
        )
        get_history = self._service.get_workflow_execution_history
        while not (events := (await get_history(request, retry=True)).history.events):
            pass
        assert events[0].workflow_execution_completed_event_attributes.result == sent

    async def standalone_activity(self):
        """Send 100 bytes through a standalone activity, and check the result."""
        name, sent = uuid.uuid4().hex, _random_input()
        start = api.StartActivityExecutionRequest(
            namespace="default",
            activity_id=name,
            activity_type={"name": "Bench"},
            task_queue=self.queue,
            identity="bench",
            request_id=str(uuid.uuid4()),
            start_to_close_timeout=commands.MINUTE,
            input=sent,
        )
        run_id = (await self._service.start_activity_execution(start, retry=True)).run_id
        request = api.PollActivityExecutionRequest(
            namespace="default", activity_id=name, run_id=run_id
        )
        while not (
            polled := await self._service.poll_activity_execution(request, retry=True)
        ).run_id:
            pass
        assert polled.outcome.result == sent

    async def _advance_next_workflow(self):
        task = await self.next_workflow_task()
        for event in reversed(task.history.events):
            if event.HasField("activity_task_completed_event_attributes"):
                result = event.activity_task_completed_event_attributes.result
                return await self.decide(task, commands.complete(result=result))
        sent = task.history.events[0].workflow_execution_started_event_attributes.input
        return await self.decide(task, commands.activity(task_queue=self.queue, input=sent))

    def working(self, pollers=POLLERS):
        return repeating(self._advance_next_workflow, self.echo_next_activity, copies=pollers)


@contextlib.asynccontextmanager
async def repeating(*jobs, copies=POLLERS):
    """Keep each job going in so many loops."""

    async def loop(job):
        while True:
            await job()

    async with asyncio.TaskGroup() as group:
        loops = [group.create_task(loop(job)) for job in jobs for _ in range(copies)]
        yield
        for task in loops:
            task.cancel()


def _random_input(size_bytes=100):
    data = b'"%s"' % os.urandom(size_bytes // 2 - 1).hex().encode()
    return Payloads(payloads=[{"metadata": {"encoding": b"json/plain"}, "data": data}])
