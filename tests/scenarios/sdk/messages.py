"""Queries and updates."""

import pytest
from temporalio import workflow
from temporalio.client import (
    WithStartWorkflowOperation,
    WorkflowExecutionStatus,
    WorkflowQueryFailedError,
    WorkflowQueryRejectedError,
    WorkflowUpdateFailedError,
    WorkflowUpdateStage,
)
from temporalio.common import QueryRejectCondition, WorkflowIDConflictPolicy
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError

from tests.scenarios.stock import (
    MINUTE,
    Gate,
    failure_of,
    rpc_error,
    sdk_scenario,
    shout,
    start,
    start_idle,
    start_options,
)


@workflow.defn
class Counter:
    def __init__(self):
        self.total = 0
        self.released = False
        self.finished = False

    @workflow.run
    async def run(self) -> int:
        workflow.set_current_details("counting")
        await workflow.wait_condition(lambda: self.finished)
        return self.total

    @workflow.update
    def add(self, amount: int) -> int:
        if amount == 13:
            raise ApplicationError("unlucky")
        self.total += amount
        return self.total

    @add.validator
    def check(self, amount: int):
        if amount < 0:
            raise ApplicationError("negative")

    @workflow.update
    async def loudly(self, text: str) -> str:
        return await workflow.execute_activity(shout, text, start_to_close_timeout=MINUTE)

    @workflow.update(unfinished_policy=workflow.HandlerUnfinishedPolicy.ABANDON)
    async def wait(self) -> str:
        await workflow.wait_condition(lambda: self.released)
        return "released"

    @workflow.update
    def last(self) -> str:
        self.finished = True
        return "goodbye"

    @workflow.signal
    def release(self):
        self.released = True

    @workflow.signal
    def finish(self):
        self.finished = True

    @workflow.query
    def read(self) -> int:
        return self.total

    @workflow.query
    def broken(self) -> int:
        raise ApplicationError("cannot say")


scenario = sdk_scenario(Counter)


async def _update_failure(result):
    with pytest.raises(WorkflowUpdateFailedError) as caught:
        await result
    return caught.value.cause


async def _add_with_start(stage, amount, policy=WorkflowIDConflictPolicy.USE_EXISTING):
    operation = WithStartWorkflowOperation(
        Counter.run, **start_options(stage, id_conflict_policy=policy)
    )
    total = await stage.client.execute_update_with_start_workflow(
        Counter.add, amount, id=f"add-{amount}", start_workflow_operation=operation
    )
    handle = await operation.workflow_handle()
    return total, stage.track(stage.run(run_id=handle.result_run_id))


@scenario
async def query_writes_nothing(stage):
    handle, run = await start_idle(stage, Counter)
    assert await handle.query(Counter.read) == 0
    assert (await handle.query("__temporal_workflow_metadata")).current_details == "counting"
    await run.shows("Started Task")


@scenario
async def query_sees_the_signal_before_it(stage):
    handle, _ = await start_idle(stage, Gate)
    await handle.signal(Gate.open, "seen")
    assert await handle.query(Gate.peek) == "seen"
    await handle.result()


@scenario
async def query_straight_after_start(stage):
    handle, run = await start(stage, Counter)
    assert await handle.query(Counter.read) == 0
    await run.shows("Started Task")


@sdk_scenario(max_cached_workflows=0)
async def query_replays_a_closed_run(stage):
    handle, _ = await start(stage, Gate, start_signal="open", start_signal_args=["over"])
    await handle.result()
    assert await handle.query(Gate.peek) == "over"


@scenario
async def query_fails(stage):
    handle, _ = await start_idle(stage, Counter)
    with pytest.raises(WorkflowQueryFailedError, match="cannot say"):
        await handle.query(Counter.broken)
    with pytest.raises(WorkflowQueryFailedError, match="not found"):
        await handle.query("unknown")


@scenario
async def query_reject_conditions(stage):
    handle, _ = await start_idle(stage, Gate)
    assert await handle.query(Gate.peek, reject_condition=QueryRejectCondition.NOT_OPEN) is None
    await handle.signal(Gate.open, "fail")
    await failure_of(handle)
    for condition in (QueryRejectCondition.NOT_OPEN, QueryRejectCondition.NOT_COMPLETED_CLEANLY):
        with pytest.raises(WorkflowQueryRejectedError) as caught:
            await handle.query(Gate.peek, reject_condition=condition)
        assert caught.value.status == WorkflowExecutionStatus.FAILED


@scenario
async def update_completes(stage):
    handle, run = await start_idle(stage, Counter)
    assert await handle.execute_update(Counter.add, 2, id="a") == 2
    await run.shows("Started Task Task UpdateAccepted UpdateCompleted")


@scenario
async def rejected_update_leaves_no_trace(stage):
    handle, run = await start_idle(stage, Counter)
    cause = await _update_failure(handle.execute_update(Counter.add, -1, id="a"))
    assert cause.message == "negative"
    await run.shows("Started Task")
    assert await handle.execute_update(Counter.add, 1, id="a") == 1


@scenario
async def update_fails(stage):
    handle, run = await start_idle(stage, Counter)
    cause = await _update_failure(handle.execute_update(Counter.add, 13, id="a"))
    assert cause.message == "unlucky"
    await run.ends_with("UpdateAccepted UpdateCompleted")


@scenario
async def update_runs_an_activity(stage):
    handle, run = await start_idle(stage, Counter)
    assert await handle.execute_update(Counter.loudly, "hi", id="a") == "HI"
    await run.ends_with("ActivityCompleted Task UpdateCompleted")


@scenario
async def update_is_deduplicated_even_after_close(stage):
    handle, _ = await start_idle(stage, Counter)
    assert await handle.execute_update(Counter.add, 2, id="a") == 2
    assert await handle.execute_update(Counter.add, 5, id="a") == 2
    await handle.signal(Counter.finish)
    assert await handle.result() == 2
    assert await handle.execute_update(Counter.add, 7, id="a") == 2
    with rpc_error(stage, "NOT_FOUND"):
        await handle.execute_update(Counter.add, 7, id="b")


@scenario
async def update_is_polled(stage):
    handle, _ = await start_idle(stage, Counter)
    await handle.start_update(Counter.wait, id="a", wait_for_stage=WorkflowUpdateStage.ACCEPTED)
    await handle.signal(Counter.release)
    assert await handle.get_update_handle("a").result() == "released"
    with rpc_error(stage, "NOT_FOUND"):
        await handle.get_update_handle("unknown").result()


@scenario
async def update_is_cut_short_by_the_close(stage):
    handle, _ = await start_idle(stage, Counter)
    update = await handle.start_update(
        Counter.wait, id="a", wait_for_stage=WorkflowUpdateStage.ACCEPTED
    )
    await handle.signal(Counter.finish)
    assert (await _update_failure(update.result())).type == "AcceptedUpdateCompletedWorkflow"


@scenario
async def update_closes_the_run(stage):
    handle, run = await start_idle(stage, Counter)
    assert await handle.execute_update(Counter.last, id="a") == "goodbye"
    await run.ends_with("UpdateAccepted UpdateCompleted Completed")


@scenario
async def update_with_start(stage):
    total, run = await _add_with_start(stage, 1)
    assert total == 1
    assert await _add_with_start(stage, 2) == (3, run)
    await run.shows("Started" + " Task UpdateAccepted UpdateCompleted" * 2)


@scenario
async def update_with_start_conflicts(stage):
    _, first = await start_idle(stage, Counter)
    with pytest.raises(WorkflowAlreadyStartedError):
        await _add_with_start(stage, 1, WorkflowIDConflictPolicy.FAIL)
    total, second = await _add_with_start(stage, 2, WorkflowIDConflictPolicy.TERMINATE_EXISTING)
    assert total == 2
    assert second != first


@scenario
async def rejected_update_still_starts(stage):
    assert (await _update_failure(_add_with_start(stage, -1))).message == "negative"
    await stage.track(stage.run()).shows("Started Task")
