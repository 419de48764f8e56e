"""What an operator does to a workflow: cancel, terminate, reset and delete."""

import asyncio
import contextlib

from simulation.client import Client
from simulation.flow import Flow, by_kind
from simulation.ledger import Ledger
from simulation.workloads.endings import expect_endings
from simulation.workloads.messages import FINISH
from tt_persist.api.errors import NotFound


def work_and_listen(flow: Flow) -> None:
    ended = [flow.activity("a", failures=1), flow.timer("t", 0.5)]
    if all(ended) and FINISH in flow.signals:
        flow.complete()


async def cancellations(client: Client, name: str) -> None:
    await client.start(name, "idle")
    await client.dawdle()
    await client.call("RequestCancelWorkflowExecution", workflow_execution={"workflow_id": name})
    expect_endings(client, name, "CANCELED")


async def terminations(client: Client, name: str) -> None:
    await client.start(name, "work_and_listen")
    await client.signal(name, "a")
    await client.dawdle()
    # An earlier copy of the request may have closed it.
    with contextlib.suppress(NotFound):
        await client.call("TerminateWorkflowExecution", workflow_execution={"workflow_id": name})
    expect_endings(client, name, "TERMINATED")


async def resets(client: Client, name: str) -> None:
    run_id = await client.start(name, "work_and_listen")
    await client.signal(name, "a")
    while not (points := by_kind(await client.read(name, run_id))["workflow_task_completed"]):
        await asyncio.sleep(0.5)
    await client.signal(name, "b")
    reply = await client.call(
        "ResetWorkflowExecution",
        workflow_execution={"workflow_id": name, "run_id": run_id},
        workflow_task_finish_event_id=client.random.choice(points)[0],
        request_id=client.new_id(),
    )
    for signal_name in "ab":
        client.promise_signal(name, signal_name, reply.run_id)
    await client.signal(name, FINISH)
    expect_endings(client, name, "TERMINATED", "COMPLETED")


async def deletions(client: Client, name: str) -> None:
    run_id = await client.start(name, "fan_out", 1)
    await client.read(name, run_id, follow=True)
    execution = {"workflow_id": name, "run_id": run_id}
    with contextlib.suppress(NotFound):
        await client.call("DeleteWorkflowExecution", workflow_execution=execution)

    def check(ledger: Ledger) -> None:
        assert ledger.runs[run_id].deleted, f"{name} has outlived its deletion"

    client.final_checks.append(check)


PROGRAMS = (work_and_listen,)
WORKLOADS = (cancellations, terminations, resets, deletions)
