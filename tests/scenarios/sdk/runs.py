import asyncio

import pytest
from temporalio import exceptions, workflow
from temporalio.client import WorkflowExecutionStatus
from temporalio.common import (
    Priority,
    RetryPolicy,
    SearchAttributeKey,
    SearchAttributePair,
    TypedSearchAttributes,
    WorkflowIDConflictPolicy,
    WorkflowIDReusePolicy,
)
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError

from tests.scenarios.stock import (
    HOUR,
    MINUTE,
    MOMENT,
    SECOND,
    Echo,
    Gate,
    failure_of,
    forever,
    rpc_error,
    sdk_scenario,
    shout,
    start,
    start_idle,
)

COLOUR = SearchAttributeKey.for_keyword("Colour")
AMOUNT = SearchAttributeKey.for_int("Amount")
TAGS = SearchAttributeKey.for_keyword_list("Tags")
RED = TypedSearchAttributes([SearchAttributePair(COLOUR, "red"), SearchAttributePair(AMOUNT, 1)])


@workflow.defn
class Flaky:
    @workflow.run
    async def run(self, failures: int) -> int:
        attempt = workflow.info().attempt
        if attempt <= failures:
            raise ApplicationError(f"attempt {attempt}", type="Flaky")
        return attempt


@workflow.defn
class Countdown:
    @workflow.run
    async def run(self, left: int) -> str:
        if left:
            workflow.continue_as_new(left - 1)
        return workflow.memo_value("note", "no memo")


@workflow.defn
class Mover:
    @workflow.run
    async def run(self) -> str:
        workflow.continue_as_new(
            "moved",
            workflow=Echo.run,
            run_timeout=HOUR,
            task_timeout=2 * MINUTE,
            memo={"new": 1},
            retry_policy=RetryPolicy(maximum_attempts=2),
            search_attributes=RED,
        )


@workflow.defn
class Tally:
    """Each cron run adds one to the last result. The third waits."""

    @workflow.run
    async def run(self, fail_second: bool) -> int:
        count = workflow.get_last_completion_result(int) or 0
        if count == 2 or workflow.get_last_failure():
            await forever()
        if count == 1 and fail_second:
            raise ApplicationError("second run")
        return count + 1


@workflow.defn
class Upserter:
    @workflow.run
    async def run(self) -> None:
        workflow.upsert_search_attributes([COLOUR.value_set("blue"), TAGS.value_set(["a", "b"])])
        workflow.upsert_memo({"kept": 2, "added": True})
        await workflow.sleep(MOMENT)
        workflow.upsert_search_attributes([AMOUNT.value_unset()])
        workflow.upsert_memo({"dropped": None})


@workflow.defn
class Tidy:
    @workflow.run
    async def run(self) -> str:
        try:
            await workflow.sleep(HOUR)
        except asyncio.CancelledError:
            return await workflow.execute_activity(shout, "tidied", start_to_close_timeout=MINUTE)
        return "slept"


@workflow.defn
class Collector:
    def __init__(self):
        self.words = []

    @workflow.run
    async def run(self) -> list[str]:
        await workflow.wait_condition(lambda: "end" in self.words)
        return self.words

    @workflow.signal
    def add(self, word: str):
        self.words.append(word)


scenario = sdk_scenario(Flaky, Countdown, Mover, Tally, Upserter, Tidy, Collector)


@scenario
async def completes(stage):
    handle, run = await start(stage, Echo, "héllo\0")
    assert await handle.result() == "héllo\0"
    await run.shows("Started Task Completed")


@scenario
async def fails(stage):
    handle, _ = await start(stage, Flaky, 1)
    assert (await failure_of(handle)).type == "Flaky"
    assert (await handle.describe()).status == WorkflowExecutionStatus.FAILED


@scenario
async def eager_start(stage):
    handle, run = await start(stage, Echo, "at once", request_eager_start=True)
    assert await handle.result() == "at once"
    await run.shows("Started Task Completed")


@scenario
async def options_are_described(stage):
    handle, _ = await start_idle(
        stage,
        Gate,
        execution_timeout=2 * HOUR,
        run_timeout=HOUR,
        memo={"note": "kept"},
        search_attributes=RED,
        static_summary="short",
        static_details="long",
        priority=Priority(priority_key=1, fairness_key="tenant", fairness_weight=2),
    )
    found = await handle.describe()
    assert (await found.static_summary(), await found.static_details()) == ("short", "long")
    assert await found.memo() == {"note": "kept"}
    assert found.typed_search_attributes[COLOUR] == "red"


@scenario
async def start_delay(stage):
    handle, run = await start(stage, Echo, "late", start_delay=SECOND)
    assert await handle.result() == "late"
    started, scheduled, *_ = await run.events()
    assert scheduled.event_time.ToDatetime() - started.event_time.ToDatetime() > SECOND - MOMENT


@scenario
async def conflict_fails(stage):
    _, run = await start_idle(stage, Gate)
    with pytest.raises(WorkflowAlreadyStartedError) as caught:
        await start(stage, Gate)
    assert caught.value.run_id == run.run_id


@scenario
async def conflict_uses_existing(stage):
    _, first = await start_idle(stage, Gate)
    _, second = await start(stage, Gate, id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING)
    assert second == first


@scenario
async def conflict_terminates_existing(stage):
    first, _ = await start_idle(stage, Gate)
    second, _ = await start(
        stage, Echo, "new", id_conflict_policy=WorkflowIDConflictPolicy.TERMINATE_EXISTING
    )
    assert await second.result() == "new"
    assert isinstance(await failure_of(first), exceptions.TerminatedError)


@scenario
async def reuse_policies(stage):
    failed_only = WorkflowIDReusePolicy.ALLOW_DUPLICATE_FAILED_ONLY
    await failure_of((await start(stage, Flaky, 1))[0])
    await (await start(stage, Echo, "second", id_reuse_policy=failed_only))[0].result()
    for policy in (failed_only, WorkflowIDReusePolicy.REJECT_DUPLICATE):
        with pytest.raises(WorkflowAlreadyStartedError):
            await start(stage, Echo, "refused", id_reuse_policy=policy)
    assert await (await start(stage, Echo, "third"))[0].result() == "third"


@scenario
async def run_timeout(stage):
    handle, run = await start(stage, Gate, run_timeout=4 * SECOND)
    assert isinstance(await failure_of(handle), exceptions.TimeoutError)
    await run.shows("Started Task TimedOut")


@scenario
async def execution_timeout_ends_retries(stage):
    handle, run = await start(
        stage, Gate, execution_timeout=4 * SECOND, retry_policy=RetryPolicy(MOMENT)
    )
    assert isinstance(await failure_of(handle), exceptions.TimeoutError)
    assert not (await run.until("TimedOut")).new_execution_run_id


@scenario
async def retried_until_it_succeeds(stage):
    handle, run = await start(
        stage, Flaky, 2, retry_policy=RetryPolicy(SECOND, 1), memo={"a": 1}, search_attributes=RED
    )
    assert await handle.result() == 3
    second = await run.successor("Failed")
    assert (await second.until("Started")).continued_failure.message == "attempt 1"


@scenario
async def retries_run_out(stage):
    handle, _ = await start(stage, Flaky, 9, retry_policy=RetryPolicy(maximum_attempts=2))
    assert (await failure_of(handle)).message == "attempt 2"


@scenario
async def non_retryable_type(stage):
    policy = RetryPolicy(non_retryable_error_types=["Flaky"])
    handle, _ = await start(stage, Flaky, 9, retry_policy=policy)
    assert (await failure_of(handle)).message == "attempt 1"


@scenario
async def cron_passes_on_results(stage):
    _, run = await start(stage, Tally, False, cron_schedule="@every 1s")
    third = await (await run.successor("Completed")).successor("Completed")
    await third.handled()
    assert (await third.until("Started")).last_completion_result.payloads[0].data == b"2"
    await third.terminate()


@scenario
async def cron_outlives_a_failure_but_not_a_cancel(stage):
    handle, run = await start(stage, Tally, True, cron_schedule="@every 1s")
    third = await (await run.successor("Completed")).successor("Failed")
    await third.handled()
    await handle.cancel()
    await third.until("Canceled")
    assert (await handle.describe()).run_id == third.run_id


@scenario
async def continue_as_new(stage):
    handle, run = await start(
        stage, Countdown, 2, memo={"note": "kept"}, execution_timeout=HOUR, search_attributes=RED
    )
    assert await handle.result() == "kept"
    await run.shows("Started Task ContinuedAsNew")
    assert (await handle.describe()).raw_info.first_run_id == run.run_id


@scenario
async def continue_as_new_with_other_options(stage):
    handle, _ = await start(stage, Mover)
    assert await handle.result() == "moved"
    assert (await handle.describe()).workflow_type == "Echo"


@scenario
async def cancel(stage):
    handle, run = await start_idle(stage, Gate)
    await handle.cancel()
    assert isinstance(await failure_of(handle), exceptions.CancelledError)
    await handle.cancel()
    await run.shows("Started Task CancelRequested Task Canceled")


@scenario
async def cancel_is_caught(stage):
    handle, run = await start_idle(stage, Tidy)
    await handle.cancel()
    assert await handle.result() == "TIDIED"
    assert len(await run.find("TimerCanceled")) == 1


@scenario
async def terminate(stage):
    handle, _ = await start_idle(stage, Gate)
    await handle.terminate("why", 2, reason="enough")
    error = await failure_of(handle)
    assert (error.message, error.details) == ("enough", ("why", 2))
    with rpc_error(stage, "NOT_FOUND"):
        await handle.terminate()
    with rpc_error(stage, "NOT_FOUND"):
        await handle.signal(Gate.open, "late")


@scenario
async def signals_arrive_in_order(stage):
    handle, run = await start_idle(stage, Collector)
    for count, word in enumerate(["a", "b", "end"], 1):
        await handle.signal(Collector.add, word)
        await run.handled("Signaled " * count)
    assert await handle.result() == ["a", "b", "end"]


@scenario
async def signal_with_start(stage):
    _, run = await start_idle(stage, Collector, start_signal="add", start_signal_args=["a"])
    handle, same = await start(stage, Collector, start_signal="add", start_signal_args=["end"])
    assert same == run
    assert await handle.result() == ["a", "end"]
    await run.shows("Started Signaled Task Signaled Task Completed")


@scenario
async def upserts(stage):
    handle, _ = await start(stage, Upserter, memo={"kept": 1, "dropped": 1}, search_attributes=RED)
    await handle.result()
    found = await handle.describe()
    assert await found.memo() == {"kept": 2, "added": True}
    assert found.typed_search_attributes[TAGS] == ["a", "b"]
    assert AMOUNT not in found.typed_search_attributes


@scenario
async def reset_replays_signals(stage):
    handle, run = await start_idle(stage, Collector)
    await handle.signal(Collector.add, "a")
    await run.handled("Signaled")
    reset = await run.call(
        "ResetWorkflowExecution",
        workflow_task_finish_event_id=4,
        reason="again",
        request_id="r",
        identity="",
    )
    again = stage.track(stage.run(run_id=reset.run_id))
    await again.handled("TaskFailed")
    current = stage.client.get_workflow_handle(stage.name)
    await current.signal(Collector.add, "end")
    assert await current.result() == ["a", "end"]
    await run.ends_with("Terminated")
