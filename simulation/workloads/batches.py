"""Batch operations reach each of their workflows once, and count them right."""

import asyncio
import contextlib
from typing import Any

from simulation.client import Client
from simulation.ledger import Ledger
from simulation.workloads.endings import expect_endings
from simulation.workloads.messages import FINISH
from tt_persist.api.errors import AlreadyExists

_TARGETS = 3


async def batch_signals(client: Client, name: str) -> None:
    targets = await _start_targets(client, name, "listen")
    await _run_batch(client, name, targets, signal_operation={"signal": "all"})
    for target in targets:
        client.promise_signal(target, "all")
        await client.signal(target, FINISH)


async def batch_stops(client: Client, name: str) -> None:
    operation, ending = client.random.choice(
        (("cancellation_operation", "CANCELED"), ("termination_operation", "TERMINATED"))
    )
    targets = await _start_targets(client, name, "idle")
    request: dict[str, Any] = {operation: {}}
    await _run_batch(client, name, targets, **request)
    for target in targets:
        expect_endings(client, target, ending)


async def batch_resets(client: Client, name: str) -> None:
    targets = await _start_targets(client, name, "listen")
    for target, run_id in targets.items():
        await client.await_completed_tasks(target, run_id, 1)
    await _run_batch(
        client, name, targets, reset_operation={"options": {"first_workflow_task": {}}}
    )
    for target in targets:
        await client.signal(target, FINISH)
        expect_endings(client, target, "TERMINATED", "COMPLETED")


async def batch_deletions(client: Client, name: str) -> None:
    targets = await _start_targets(client, name, "fan_out", 1)
    # By list, since a late copy of a start may bring back a workflow ID that a query would match.
    await _run_batch(client, name, targets, by_list=True, deletion_operation={})

    def check(ledger: Ledger) -> None:
        for target, run_id in targets.items():
            assert ledger.runs[run_id].deleted, f"{target} has outlived its deletion"

    client.final_checks.append(check)


async def _start_targets(
    client: Client, name: str, program: str, argument: object = ""
) -> dict[str, str]:
    """The run ID of each workflow ID."""
    names = [f"{name}/{number}" for number in range(_TARGETS)]
    run_ids = await asyncio.gather(*(client.start(each, program, argument) for each in names))
    return dict(zip(names, run_ids, strict=True))


async def _run_batch(
    client: Client, name: str, targets: dict[str, str], *, by_list: bool = False, **request: Any
) -> None:
    if by_list or client.random.random() < 0.5:
        request["executions"] = [
            {"workflow_id": target, "run_id": run_id if by_list else ""}
            for target, run_id in targets.items()
        ]
    else:
        query = request["visibility_query"] = f"WorkflowId STARTS_WITH '{name}/'"
        await client.call_until(
            lambda counted: counted.count == _TARGETS, "CountWorkflowExecutions", query=query
        )
    # Pages of one workflow, of two, or of all.
    request["max_operations_per_second"] = client.random.choice((5, 10, 0))
    # An earlier copy of the request may have started it.
    with contextlib.suppress(AlreadyExists):
        await client.call("StartBatchOperation", job_id=name, reason="simulated", **request)
    closed = await client.call_until(
        lambda described: described.HasField("close_time"), "DescribeBatchOperation", job_id=name
    )
    done, failed = closed.complete_operation_count, closed.failure_operation_count
    assert (done, failed) == (_TARGETS, 0), f"{name} counts {done} as done and {failed} as failed"


PROGRAMS = ()
WORKLOADS = (batch_signals, batch_stops, batch_resets, batch_deletions)
