"""Workflows that call Nexus operations, and the handler that serves them.

Every result is its operation's request ID, by which the `operations` checker knows whose it is.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from temporalio.api.enums.v1.workflow_pb2 import WORKFLOW_EXECUTION_STATUS_COMPLETED as COMPLETED

from simulation.client import NAMESPACE, Client
from simulation.flow import Flow
from simulation.workloads.endings import expect_endings
from tests.scenarios import commands
from tests.scenarios.operations import cancel_operation, operation, worker_spec
from tt_persist._api.errors import AlreadyExists, NotFound

_ENDINGS = ("completed", "failed", "canceled", "timed_out")
_WORK_SECONDS = {"asynchronous": 0.5, "early": 0.01, "called_off": 3.0, "slow": 2.0}
"""How long the workflow behind each asynchronous operation takes."""


def _schedule(flow: Flow, endpoint: str, name: str) -> int:
    """The ID of the operation's Scheduled event, or zero if its command has only now been made."""
    for event_id, scheduled in flow.events["nexus_operation_scheduled"]:
        if scheduled.operation == name:
            return event_id
    flow.commands.append(operation(endpoint, operation=name))
    return 0


def _has(flow: Flow, event_id: int, *kinds: str) -> bool:
    events = (each for kind in kinds for _, each in flow.events[f"nexus_operation_{kind}"])
    return any(each.scheduled_event_id == event_id for each in events)


def call_each(flow: Flow) -> None:
    names = ("synchronous", "flaky", "asynchronous", "early", "called_off")
    event_ids = [_schedule(flow, flow.argument, name) for name in names]
    if event_ids[-1] and not _has(flow, event_ids[-1], "cancel_requested", *_ENDINGS):
        flow.commands.append(cancel_operation(event_ids[-1]))
    if all(_has(flow, event_id, *_ENDINGS) for event_id in event_ids):
        flow.complete()


def call_and_move_on(flow: Flow) -> None:
    """Its first run leaves an operation behind, whose event ID the second run's has too."""
    event_id = _schedule(flow, flow.argument, "slow")
    if not flow.started.continued_execution_run_id:
        if _has(flow, event_id, "started"):
            flow.continue_as_new(flow.argument)
    elif _has(flow, event_id, *_ENDINGS):
        flow.complete()


def serve(flow: Flow) -> None:
    request_id, seconds = flow.argument
    if flow.events["workflow_execution_cancel_requested"]:
        flow.commands.append(commands.cancel())
    elif flow.timer("work", seconds):
        flow.commands.append(commands.complete(commands.payloads(request_id)))


class _Handler:
    """The worker behind one endpoint. At times it drops a task."""

    def __init__(self, client: Client, queue: str) -> None:
        self._client, self._queue = client, queue
        self._has_refused: set[str] = set()

    async def poll(self) -> None:
        client, world = self._client, self._client.world
        while True:
            task = await client.call("PollNexusTaskQueue", 10.0, task_queue={"name": self._queue})
            if task.task_token and world.random.random() < world.rates.lost_message:
                world.fault("dropped task")
            elif task.task_token:
                with contextlib.suppress(NotFound):  # Its caller has stopped waiting.
                    await self._handle(task.task_token, task.request)

    async def _handle(self, token: bytes, request: Any) -> None:
        call, start = self._client.call, request.start_operation
        response: dict[str, Any]
        if request.HasField("cancel_operation"):
            execution = {"workflow_id": request.cancel_operation.operation_token}
            await call("RequestCancelWorkflowExecution", workflow_execution=execution)
            response = {"cancel_operation": {}}
        elif start.operation in _WORK_SECONDS:
            started = {"operation_token": await self._begin_work(start)}
            response = {"start_operation": {"async_success": started}}
        elif start.operation == "flaky" and start.request_id not in self._has_refused:
            self._has_refused.add(start.request_id)
            failure = {"nexus_handler_failure_info": {"type": "INTERNAL"}}
            await call("RespondNexusTaskFailed", task_token=token, failure=failure)
            return
        else:
            done = {"payload": commands.payload(start.request_id)}
            response = {"start_operation": {"sync_success": done}}
        await call("RespondNexusTaskCompleted", task_token=token, response=response)

    async def _begin_work(self, start: Any) -> str:
        workflow_id = f"{self._queue}/{start.request_id}"
        header = {**start.callback_header, "nexus-operation-token": workflow_id}
        await self._client.start(
            workflow_id,
            "serve",
            [start.request_id, _WORK_SECONDS[start.operation]],
            request_id=start.request_id,
            completion_callbacks=[{"nexus": {"url": start.callback, "header": header}}],
        )
        if start.operation == "early":
            await asyncio.sleep(0.5)
        return workflow_id


@contextlib.asynccontextmanager
async def _endpoint(client: Client, name: str) -> AsyncIterator[str]:
    """Serve an endpoint until the workflow of this name has completed."""
    endpoint = name.replace("_", "-")
    with contextlib.suppress(AlreadyExists):  # The first answer was lost.
        await client.call("CreateNexusEndpoint", spec=worker_spec(endpoint, name, NAMESPACE))
    handler = _Handler(client, name)
    polls = [asyncio.create_task(handler.poll()) for _ in range(3)]
    yield endpoint
    await client.call_until(
        lambda found: found.workflow_execution_info.status == COMPLETED,
        "DescribeWorkflowExecution",
        execution={"workflow_id": name},
    )
    for poll in polls:
        poll.cancel()


async def operations(client: Client, name: str) -> None:
    async with _endpoint(client, name) as endpoint:
        await client.start(name, "call_each", endpoint)
        expect_endings(client, name, "COMPLETED")


async def abandoned_operations(client: Client, name: str) -> None:
    async with _endpoint(client, name) as endpoint:
        await client.start(name, "call_and_move_on", endpoint)
        expect_endings(client, name, "CONTINUED_AS_NEW", "COMPLETED")


async def reset_operations(client: Client, name: str) -> None:
    async with _endpoint(client, name) as endpoint:
        run_id = await client.start(name, "call_each", endpoint)
        # The second task follows the commands, so the new run has the same operations.
        event_ids = await client.await_completed_tasks(name, run_id, 2)
        await client.call(
            "ResetWorkflowExecution",
            workflow_execution={"workflow_id": name, "run_id": run_id},
            workflow_task_finish_event_id=event_ids[1],
            request_id=client.new_id(),
        )


PROGRAMS = (call_each, call_and_move_on, serve)
WORKLOADS = (operations, abandoned_operations, reset_operations)
