"""Workflows with completion callbacks, which the checker of that name follows to their end."""

import asyncio
from typing import Any

from simulation.client import Client
from simulation.outside import ORIGIN
from tests.scenarios import commands

_ATTACH = {
    "workflow_id_conflict_policy": "WORKFLOW_ID_CONFLICT_POLICY_USE_EXISTING",
    "on_conflict_options": {"attach_request_id": True, "attach_completion_callbacks": True},
}
_CHAINS: list[tuple[str, object, dict[str, Any]]] = [
    ("fan_out", 1, {}),
    ("count_down", 2, {}),
    ("fail_once", "", {"retry_policy": {"initial_interval": commands.duration(0.2)}}),
    ("idle", "", {"workflow_run_timeout": commands.duration(1)}),
]


async def _start(
    client: Client, name: str, number: int, program: str, argument: object = "", **fields: Any
) -> str:
    """Start the workflow with a callback, or attach one if it is running."""
    url = f"{ORIGIN}/{name}/{number}"
    fields |= _ATTACH | {"completion_callbacks": [{"nexus": {"url": url}}]}
    if run_id := await client.start(name, program, argument, **fields):
        client.callbacks[url] = name
    return run_id


async def callbacks(client: Client, name: str) -> None:
    program, argument, fields = client.random.choice(_CHAINS)

    async def join(number: int) -> None:
        await client.dawdle()
        await _start(client, name, number, program, argument, **fields)

    await asyncio.gather(*map(join, range(3)))


async def callbacks_through_a_reset(client: Client, name: str) -> None:
    run_id = await _start(client, name, 0, "idle")
    event_id, *_ = await client.await_completed_tasks(name, run_id, 1)
    await _start(client, name, 1, "idle")
    await client.call(
        "ResetWorkflowExecution",
        workflow_execution={"workflow_id": name, "run_id": run_id},
        workflow_task_finish_event_id=event_id,
        request_id=client.new_id(),
    )
    await client.call(
        "RequestCancelWorkflowExecution",
        workflow_execution={"workflow_id": name},
        request_id=client.new_id(),
    )


PROGRAMS = ()
WORKLOADS = (callbacks, callbacks_through_a_reset)
