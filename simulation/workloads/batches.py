"""Batch operations reach each of their workflows once, and count them right."""

import asyncio
import contextlib
from typing import Any

from temporalio.api.history.v1 import HistoryEvent

from simulation.client import TASK_QUEUE, TASK_TIMEOUT, Client
from simulation.flow import Flow
from simulation.ledger import Ledger
from simulation.worker import SIGNALLED_BUILD
from simulation.workloads.endings import expect_endings, expect_last_ending
from simulation.workloads.messages import FINISH
from tests.scenarios import commands
from tt_persist._api.errors import AlreadyExists

_TARGETS = 3


def roam(flow: Flow) -> None:
    """Continues as new as often as its argument says, and then waits."""
    if flow.events["workflow_execution_cancel_requested"]:
        flow.commands.append(commands.cancel())
    elif FINISH in flow.signals:
        flow.complete()
    elif flow.argument and flow.timer("stay", 0.1):
        flow.continue_as_new(flow.argument - 1)


def roam_and_leave(flow: Flow) -> None:
    if flow.argument:
        roam(flow)
    else:
        flow.complete()


async def batch_signals(client: Client, name: str) -> None:
    targets = await _start_targets(client, name, "roam", _turns(client))
    await _run_batch(client, name, targets, signal_operation={"signal": "all"})
    for target in targets:
        client.promise_signal(target, "all")
        await client.signal(target, FINISH)


async def batch_stops(client: Client, name: str) -> None:
    operation, ending = client.random.choice(
        (("cancellation_operation", "CANCELED"), ("termination_operation", "TERMINATED"))
    )
    targets = await _start_targets(client, name, "roam", _turns(client))
    request: dict[str, Any] = {operation: {}}
    await _run_batch(client, name, targets, **request)
    for target in targets:
        expect_last_ending(client, target, ending)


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


async def batch_resets_to_a_build(client: Client, name: str) -> None:
    targets, points = await _start_targets(client, name, "listen"), {}
    for target, run_id in targets.items():
        await client.await_completed_tasks(target, run_id, 1)
        await client.signal(target, "deployed")
        points[target] = (await client.await_completed_tasks(target, run_id, 2))[1]
    options = {"build_id": SIGNALLED_BUILD}
    await _run_batch(client, name, targets, reset_operation={"options": options})
    for target in targets:
        await client.signal(target, FINISH)
        expect_endings(client, target, "TERMINATED", "COMPLETED")

    def check(ledger: Ledger) -> None:
        for target, event_id in points.items():
            failed = ledger.runs_of(target)[1].events[event_id - 1]
            is_reset = failed.workflow_task_failed_event_attributes.new_run_id
            assert is_reset, f"{target} was not reset at event {event_id}"

    client.final_checks.append(check)


async def batch_deletions(client: Client, name: str) -> None:
    targets = await _start_targets(client, name, "fan_out", 1)
    # By list, since a late copy of a start may bring back a workflow ID that a query would match.
    await _run_batch(client, name, targets, by_list=True, deletion_operation={})

    def check(ledger: Ledger) -> None:
        for target, run_id in targets.items():
            assert run_id, f"a repeat of the start of {target} was refused"
            assert ledger.runs[run_id].deleted, f"{target} has outlived its deletion"

    client.final_checks.append(check)


async def batch_deletions_of_chains(client: Client, name: str) -> None:
    targets = await _start_targets(client, name, "roam_and_leave", 4)
    await _run_batch(client, name, dict.fromkeys(targets, ""), by_list=True, deletion_operation={})

    def check(ledger: Ledger) -> None:
        for target, run_id in targets.items():
            assert run_id, f"a repeat of the start of {target} was refused"
            run = ledger.runs[run_id]
            while next_run_id := _continued_as(run.events[-1]):
                run = ledger.runs[next_run_id]
            assert run.deleted, f"{target} has outlived its deletion"

    client.final_checks.append(check)


def retry_in_an_hour(flow: Flow) -> None:
    if flow.events["activity_task_completed"]:
        flow.complete()
    elif not flow.events["activity_task_scheduled"]:
        command = commands.activity(
            task_queue={"name": TASK_QUEUE},
            input=commands.payloads(1),
            start_to_close_timeout=TASK_TIMEOUT,
            retry_policy={"initial_interval": commands.HOUR},
        )
        flow.commands.append(command)


async def batch_activities(client: Client, name: str) -> None:
    """The workflows end in time only if the change and the unpause have reached each of them."""

    def is_backing_off(described: Any) -> bool:
        return any(each.attempt == 2 for each in described.pending_activities)

    targets = await _start_targets(client, name, "retry_in_an_hour")
    executions = [{"workflow_id": target} for target in targets]
    for execution in executions:
        await client.call_until(is_backing_off, "DescribeWorkflowExecution", execution=execution)
        await client.call("PauseActivity", execution=execution, id="a", request_id=client.new_id())

    async def run(job: str, operation: str, **fields: Any) -> None:
        request: dict[str, Any] = {operation: {"match_all": True} | fields}
        await _run_batch(client, name, targets, job_id=f"{name} {job}", **request)

    policy = {"initial_interval": commands.duration(0.1), "maximum_interval": commands.SECOND}
    change = {
        "activity_options": {"retry_policy": policy},
        "update_mask": {"paths": ["retry_policy"]},
    }
    await run("change", "update_activity_options_operation", **change)
    await run("reset", "reset_activities_operation", keep_paused=True)
    for execution in executions:
        described = await client.call("DescribeWorkflowExecution", execution=execution)
        (pending,) = described.pending_activities
        assert (pending.attempt, pending.paused) == (1, True), f"{execution} was not reset"
    await run("unpause", "unpause_activities_operation")
    for target in targets:
        expect_endings(client, target, "COMPLETED")


def _continued_as(event: HistoryEvent) -> str:
    return event.workflow_execution_continued_as_new_event_attributes.new_execution_run_id


def _turns(client: Client) -> int:
    return client.random.choice((0, 3, 10))


async def _start_targets(
    client: Client, name: str, program: str, argument: object = ""
) -> dict[str, str]:
    """The run ID of each workflow ID."""
    names = [f"{name}/{number}" for number in range(_TARGETS)]
    run_ids = await asyncio.gather(*(client.start(each, program, argument) for each in names))
    return dict(zip(names, run_ids, strict=True))


async def _run_batch(
    client: Client,
    name: str,
    targets: dict[str, str],
    *,
    by_list: bool = False,
    job_id: str = "",
    **request: Any,
) -> None:
    job_id = job_id or name
    if by_list or client.random.random() < 0.5:
        request["executions"] = [
            {"workflow_id": target, "run_id": run_id if by_list else ""}
            for target, run_id in targets.items()
        ]
    else:
        request["visibility_query"] = f"WorkflowId STARTS_WITH '{name}/'"
    # Pages of one workflow, of two, or of all.
    request["max_operations_per_second"] = client.random.choice((5, 10, 0))
    # An earlier copy of the request may have started it.
    with contextlib.suppress(AlreadyExists):
        await client.call("StartBatchOperation", job_id=job_id, reason="simulated", **request)
    closed = await client.call_until(
        lambda described: described.HasField("close_time"), "DescribeBatchOperation", job_id=job_id
    )
    done, failed = closed.complete_operation_count, closed.failure_operation_count
    assert (done, failed) == (_TARGETS, 0), f"{name} counts {done} as done and {failed} as failed"


PROGRAMS = (roam, roam_and_leave, retry_in_an_hour)
WORKLOADS = (
    batch_signals,
    batch_stops,
    batch_resets,
    batch_resets_to_a_build,
    batch_deletions,
    batch_deletions_of_chains,
    batch_activities,
)
