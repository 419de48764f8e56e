"""What an operator does to a workflow: cancel, terminate, reset and delete."""

import contextlib

from simulation.client import Client
from simulation.flow import Flow
from simulation.ledger import Ledger
from simulation.workloads.endings import expect_endings
from simulation.workloads.messages import FINISH
from tt_persist._api.errors import NotFound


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
    points = await client.await_completed_tasks(name, run_id, 1)
    await client.signal(name, "b")
    new_run_id = await _reset(client, name, run_id, client.random.choice(points))
    for signal_name in "ab":
        client.promise_signal(name, signal_name, new_run_id)
    await client.signal(name, FINISH)
    expect_endings(client, name, "TERMINATED", "COMPLETED")


def adopt(flow: Flow) -> None:
    child_id = f"{flow.workflow_id}/child"
    if flow.start_child(child_id, "listen") and flow.child_completed(child_id):
        flow.complete()


async def reset_parents(client: Client, name: str) -> None:
    """The child outlives the run that started it, and reports to the run that replaces that."""
    run_id = await client.start(name, "adopt")
    points = await client.await_completed_tasks(name, run_id, 2)
    await _reset(client, name, run_id, points[1])
    await client.signal(f"{name}/child", FINISH)
    expect_endings(client, name, "TERMINATED", "COMPLETED")
    expect_endings(client, f"{name}/child", "COMPLETED")


async def _reset(client: Client, name: str, run_id: str, event_id: int) -> str:
    reply = await client.call(
        "ResetWorkflowExecution",
        workflow_execution={"workflow_id": name, "run_id": run_id},
        workflow_task_finish_event_id=event_id,
        request_id=client.new_id(),
    )
    return str(reply.run_id)


async def deletions(client: Client, name: str) -> None:
    run_id = await client.start(name, "fan_out", 3)
    is_closed_first = client.random.random() < 0.5
    await (client.read(name, run_id, follow=True) if is_closed_first else client.dawdle())
    execution = {"workflow_id": name, "run_id": run_id}
    with contextlib.suppress(NotFound):
        await client.call("DeleteWorkflowExecution", workflow_execution=execution)

    def check(ledger: Ledger) -> None:
        assert ledger.runs[run_id].deleted, f"{name} has outlived its deletion"

    client.final_checks.append(check)


PROGRAMS = (work_and_listen, adopt)
WORKLOADS = (cancellations, terminations, resets, reset_parents, deletions)
