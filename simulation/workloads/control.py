"""What an operator does to a workflow: cancel, terminate, reset, delete and pause."""

import asyncio
import contextlib
from typing import Any

from simulation.client import Client
from simulation.flow import Flow
from simulation.ledger import Ledger
from simulation.workloads.endings import expect_endings
from simulation.workloads.messages import FINISH
from tests.scenarios.by_hand import rule_spec
from tt_persist._api.errors import InvalidArgument, NotFound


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


def keep_busy(flow: Flow) -> None:
    for name in "abc":
        if not all([flow.activity(name, failures=2), flow.timer(name, 0.2)]):
            return
    if FINISH in flow.signals:
        flow.complete()


async def pauses(client: Client, name: str) -> None:
    """Nothing starts during a pause, and everything goes on after it."""
    run_id = await client.start(name, "keep_busy")
    for turn in "123":
        await client.dawdle()
        await _switch(client, name, "PauseWorkflowExecution", "workflow_execution_paused")
        running = await _started_work(client, name)
        await client.signal(name, turn)
        await asyncio.sleep(client.random.choice((0.0, 0.5, 2.0)))
        assert await _started_work(client, name) <= running, f"{name} started a task while paused"
        await _switch(client, name, "UnpauseWorkflowExecution", "workflow_execution_unpaused")
    await client.signal(name, FINISH)
    expect_endings(client, name, "COMPLETED")

    def check(ledger: Ledger) -> None:
        is_paused = False
        for event in ledger.runs[run_id].events:
            is_paused |= event.HasField("workflow_execution_paused_event_attributes")
            is_paused &= not event.HasField("workflow_execution_unpaused_event_attributes")
            is_start = event.HasField("workflow_task_started_event_attributes")
            assert not (is_paused and is_start), f"{name} started event {event.event_id} paused"

    client.final_checks.append(check)


async def _switch(client: Client, name: str, rpc: str, event: str) -> None:
    request_id = client.new_id()
    await client.call(rpc, workflow_id=name, request_id=request_id)
    client.promise(f"{rpc} {request_id}", name, event, lambda each: each.request_id == request_id)


async def _started_work(client: Client, name: str) -> set[tuple[str, int]]:
    """Each activity that a worker has, with its attempt."""
    described = await client.call("DescribeWorkflowExecution", execution={"workflow_id": name})
    started = (each for each in described.pending_activities if each.HasField("last_started_time"))
    return {(each.activity_id, each.attempt) for each in started}


def fail_for_ever(flow: Flow) -> None:
    flow.activity("a", failures=10**9)


async def workflow_rules(client: Client, name: str) -> None:
    """A rule that has been acknowledged comes to pause its activity, which stays paused."""

    def is_paused(described: Any) -> bool:
        return any(each.pause_info.rule.rule_id == name for each in described.pending_activities)

    await client.start(name, "fail_for_ever")
    predicate = client.random.choice(("Attempts > 0", "Attempts > 2", "ActivityState = 'Started'"))
    spec = rule_spec(name, predicate, visibility_query=f"WorkflowId = '{name}'")
    await client.call("CreateWorkflowRule", spec=spec, request_id=client.new_id())
    execution = {"workflow_id": name}
    paused = await client.call_until(is_paused, "DescribeWorkflowExecution", execution=execution)
    # An earlier copy of each of these requests may have done its work.
    with contextlib.suppress(InvalidArgument):
        await client.call("DeleteWorkflowRule", rule_id=name)
    await client.dawdle()
    later = await client.call("DescribeWorkflowExecution", execution=execution)
    attempts = {each.pending_activities[0].attempt for each in (paused, later)}
    assert is_paused(later) and len(attempts) == 1, f"{name} has gone on without an unpause"
    with contextlib.suppress(NotFound):
        await client.call("TerminateWorkflowExecution", workflow_execution=execution)
    expect_endings(client, name, "TERMINATED")


PROGRAMS = (work_and_listen, adopt, keep_busy, fail_for_ever)
WORKLOADS = (cancellations, terminations, resets, reset_parents, deletions, pauses, workflow_rules)
