"""Requests that come again after another run has become current. Temporal applies them again."""

from tests.scenarios import commands as c
from tests.scenarios.by_hand import (
    raw_scenario,
    signal_with_start_call,
    start,
    start_call,
    start_idle,
    start_request,
    tracked,
    update_request,
)
from tests.scenarios.stage import NAMESPACE

_USE_EXISTING = {"workflow_id_conflict_policy": "WORKFLOW_ID_CONFLICT_POLICY_USE_EXISTING"}
_GENERATED_ID = "5b0c6c1e-8f0d-4d55-9a44-0c1f0f6b7a21"


async def _continued(run):
    await run.step(c.continue_as_new())
    return await run.successor("ContinuedAsNew")


async def _complete_update(run, call, *commands):
    task = await run.task()
    (request,) = task.polled.messages
    messages = [c.accept(request), c.respond(request.protocol_instance_id)]
    await task.complete(*map(c.place, messages), *commands, messages=messages)
    return await call


@raw_scenario
async def signal_is_repeated_after_continue_as_new(stage):
    run = await start(stage)
    await run.signal(request_id="same")
    for _ in range(2):
        run = await _continued(run)
        await stage.run().call("SignalWorkflowExecution", signal_name="s", request_id="same")
        assert not await run.find("Signaled")
    await run.signal(request_id="other")
    assert len(await run.find("Signaled")) == 1


@raw_scenario
async def signal_is_repeated_after_a_retry(stage):
    run = await start(stage, retry_policy={"initial_interval": c.HOUR})
    await run.signal(request_id="same")
    await run.step(c.fail())
    retry = await run.successor("Failed")
    await retry.signal(request_id="same")
    await retry.shows("Started")


@raw_scenario
async def signal_is_repeated_in_the_next_cron_run(stage):
    started = await signal_with_start_call(stage, cron_schedule="@every 1s", request_id="same")
    run = tracked(stage, started.run_id)
    await run.step(c.complete())
    following = await run.successor("Completed")
    await following.signal(request_id="same")
    assert not await following.find("Signaled")
    await following.terminate()


@raw_scenario
async def signal_is_repeated_after_a_reset(stage):
    """A signal that the reset has dropped has had no effect on the new run, and is delivered."""
    first = await start(stage)
    await first.signal("earlier", request_id="earlier")
    second = await _continued(first)
    await second.step()
    await second.signal("later", request_id="later")
    for reapply in ("ALL_ELIGIBLE", "NONE"):
        again = await second.reset(4, reset_reapply_type=f"RESET_REAPPLY_TYPE_{reapply}")
        for name in ("earlier", "later"):
            await again.signal(name, request_id=name)
        assert [signal.signal_name for signal in await again.find("Signaled")] == ["later"]


@raw_scenario
async def signal_with_start_is_repeated_after_continue_as_new(stage):
    run = tracked(stage, (await signal_with_start_call(stage, request_id="same")).run_id)
    following = await _continued(run)
    assert (await signal_with_start_call(stage, request_id="same")).run_id == run.run_id
    assert not await following.find("Signaled")
    await following.step(c.complete())
    assert not (await signal_with_start_call(stage, request_id="same")).started


@raw_scenario
async def signal_with_start_is_repeated_after_the_id_is_used_again(stage):
    run = tracked(stage, (await signal_with_start_call(stage, request_id="same")).run_id)
    await run.step(c.complete())
    stranger = await start(stage)
    assert (await signal_with_start_call(stage, request_id="same")).run_id == run.run_id
    assert not await stranger.find("Signaled")


@raw_scenario
async def start_is_repeated_after_continue_as_new(stage):
    fields = {
        "request_id": "same",
        "workflow_id_conflict_policy": "WORKFLOW_ID_CONFLICT_POLICY_TERMINATE_EXISTING",
    }
    run = await start(stage, **fields)
    following = await _continued(run)
    assert (await start_call(stage, **fields)).run_id == run.run_id
    await following.step(c.complete())
    assert (await start_call(stage, **fields)).run_id == run.run_id


@raw_scenario
async def update_is_repeated_after_continue_as_new(stage):
    """The same update ID with another input is another update."""
    run, current = await start(stage), tracked(stage, "")
    await _complete_update(run, await run.admit(_GENERATED_ID), c.continue_as_new())
    following = await run.successor("ContinuedAsNew")
    repeated = await current.update(_GENERATED_ID, timeout=10)
    assert c.values(repeated.outcome.success) == ["done"]
    assert repeated.update_ref.workflow_execution.run_id == run.run_id
    await following.step()
    changed = update_request(_GENERATED_ID, args=c.blob(1))
    other = await _complete_update(following, current.update(**changed))
    assert other.update_ref.workflow_execution.run_id == following.run_id


@raw_scenario
async def update_that_a_program_names_is_run_again_by_each_run(stage):
    run = await start(stage)
    await _complete_update(run, await run.admit("approve"), c.continue_as_new())
    following = await run.successor("ContinuedAsNew")
    await following.step()
    again = await _complete_update(following, tracked(stage, "").update("approve"))
    assert again.update_ref.workflow_execution.run_id == following.run_id


@raw_scenario
async def update_that_names_a_later_run_is_no_repeat(stage):
    run = await start(stage)
    await _complete_update(run, await run.admit(_GENERATED_ID), c.continue_as_new())
    following = await run.successor("ContinuedAsNew")
    await following.step()
    again = await _complete_update(following, following.update(_GENERATED_ID))
    assert again.update_ref.workflow_execution.run_id == following.run_id


@raw_scenario
async def update_with_start_is_repeated_until_a_run_completes_it(stage):
    starting = start_request(stage, **_USE_EXISTING)
    updating = {"namespace": NAMESPACE, "workflow_execution": {"workflow_id": stage.name}}
    operations = [
        {"start_workflow": starting},
        {"update_workflow": updating | update_request(_GENERATED_ID)},
    ]

    def send():
        return stage.call("ExecuteMultiOperation", operations=operations, timeout=20)

    current = tracked(stage, "")
    missed = send()
    await current.step(c.continue_as_new())
    await missed.refused("RESOURCE_EXHAUSTED")
    await current.step()
    done = await _complete_update(current, send(), c.continue_as_new())
    assert (await send()).responses[1] == done.responses[1]


@raw_scenario
async def cancellation_is_repeated_after_continue_as_new(stage):
    run = await start(stage)
    await run.cancel(request_id="same")
    following = await _continued(run)
    await following.cancel(request_id="same")
    assert not await following.find("CancelRequested")
    await following.cancel(request_id="other")
    assert await following.find("CancelRequested")


@raw_scenario
async def reset_is_repeated_after_continue_as_new_and_another_reset(stage):
    run = await start_idle(stage)
    again = await run.reset(4, request_id="same")
    await _continued(again)
    assert (await run.reset_call(4, request_id="same")).run_id == again.run_id
    await run.reset(4)
    assert (await run.reset_call(4, request_id="same")).run_id == again.run_id


@raw_scenario
async def pause_is_repeated_after_an_unpause(stage):
    run = await start_idle(stage, c.activity())
    for request_id, is_paused in (("same", True), ("same", False), ("other", True)):
        await run.call("PauseActivity", id="a", request_id=request_id)
        assert (await run.pending_activity()).paused == is_paused
        await run.call("UnpauseActivity", id="a")
