"""Which runs resume from a checkpoint: not a retry, a cron run or one that a caller starts."""

import asyncio
from datetime import timedelta

import pytest
from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.worker import Worker

from tests.grove.support import PROBE, Probe, events, failure_of, load, serving, until

SAGA = """
workflow main v1 {
  input: { undo_failures: Int? }
  max_history: 1
  step pay = call act::v1 { name: "charge" }
    compensate call act::v1 { name: "refund", failures: input.undo_failures }
  step ship = call act::v1 { name: "ship", failures: 1 } after pay
}
"""
GUARDED = """
signal approval { payload: Bool }
workflow main v1 {
  input: { id: String? }
  output: Bool?
  max_history: 1
  step nap = sleep 1ms
  step ok = wait approval timeout 1ms after nap
  step refusal = fail "not approved" when ok == null
  return ok
}
"""
CHECKPOINT = {"input": {}, "results": {"ok": True}, "inbox": {"approval": ["true"]}}


def retries(count):
    return RetryPolicy(maximum_attempts=count, initial_interval=timedelta(milliseconds=10))


def start(client, input, **options):
    return client.start_workflow(
        "app.main.main.v1", input, id="w", task_queue="app.main", **options
    )


def saga(folder):
    return load(folder, PROBE.replace("max_attempts: 3", "max_attempts: 1") + SAGA), Probe()


async def test_a_retry_starts_over_and_counts_its_attempts_across_runs(client, tmp_path):
    registry, probe = saga(tmp_path)
    async with serving(client, registry), asyncio.timeout(60):
        handle = await start(client, {}, retry_policy=retries(3))
        assert (await failure_of(handle)).type == "StepFailed"
    assert probe.calls == ["charge", "ship", "refund"] * 3
    (started,) = await events(client.get_workflow_handle("w"), "workflow_execution_started")
    policy = started.workflow_execution_started_event_attributes.retry_policy
    assert (policy.maximum_attempts, policy.initial_interval.ToMilliseconds()) == (1, 40)


async def test_what_could_not_be_undone_is_not_retried(client, tmp_path):
    registry, probe = saga(tmp_path)
    async with serving(client, registry):
        handle = await start(client, {"undo_failures": 1}, retry_policy=retries(2))
        assert (await failure_of(handle)).type == "CompensationFailed"
    assert probe.calls == ["charge", "ship", "refund"]


@pytest.mark.parametrize(
    "input",
    [{"id": "x", "$checkpoint": CHECKPOINT}, {"$checkpoint": CHECKPOINT}, {"$checkpoint": 1}],
    ids=["with fields", "alone", "malformed"],
)
async def test_a_checkpoint_in_the_input_skips_nothing_even_on_a_retry(client, tmp_path, input):
    registry = load(tmp_path, GUARDED.replace("max_history: 1", ""))
    async with serving(client, registry), asyncio.timeout(30):
        handle = await start(client, input, retry_policy=retries(2))
        assert "not approved" in (await failure_of(handle)).message


@workflow.defn(sandboxed=False)
class Dispatcher:
    @workflow.run
    async def run(self, input: dict) -> None:
        workflow.continue_as_new(input, workflow="app.main.main.v1", task_queue="app.main")


@pytest.mark.parametrize(
    ("input", "message"),
    [
        ({"$checkpoint": CHECKPOINT}, "from another workflow"),
        ({"$checkpoint": {"input": {}, "inbox": CHECKPOINT["inbox"]}}, "from another workflow"),
        ({"id": "x"}, "not approved"),
    ],
    ids=["results", "signals", "none"],
)
async def test_another_workflow_can_pass_on_an_input_but_no_checkpoint(
    client, tmp_path, input, message
):
    dispatcher = Worker(client, task_queue="front", workflows=[Dispatcher])
    async with serving(client, load(tmp_path, GUARDED), dispatcher), asyncio.timeout(30):
        handle = await client.start_workflow(Dispatcher.run, input, id="w", task_queue="front")
        assert message in (await failure_of(handle)).message


async def test_cron_runs_take_no_checkpoint_and_keep_their_schedule(client, tmp_path):
    async with serving(client, load(tmp_path, GUARDED)):
        handle = await start(client, {"$checkpoint": CHECKPOINT}, cron_schedule="@every 1s")
        run_id = handle.first_execution_run_id
        for _ in range(2):
            run = client.get_workflow_handle("w", run_id=run_id)
            await until(lambda run=run: has_closed(run))
            (failed,) = await events(run, "workflow_execution_failed")
            run_id = failed.workflow_execution_failed_event_attributes.new_execution_run_id
            assert run_id
        await client.get_workflow_handle("w").terminate()


async def has_closed(run):
    return (await run.describe()).close_time
