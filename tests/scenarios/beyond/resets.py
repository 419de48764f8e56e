"""Resets that tt-persist sees through, or refuses, where Temporal 1.31 does not."""

from tests.scenarios import commands as c
from tests.scenarios.by_hand import raw_scenario, start, start_idle

_ABANDON = {"parent_close_policy": "PARENT_CLOSE_POLICY_ABANDON"}


async def _closed_parent(stage, **child_options):
    parent = await start_idle(stage, c.child(f"{stage.name}/child", **child_options))
    child = await parent.child()
    await child.until("TaskScheduled")
    await parent.step()
    await parent.terminate()
    return parent, child


@raw_scenario
async def reset_parent_hears_of_a_child_that_finished_meanwhile(stage):
    """Even if the child has continued as new, and its ID has been used again."""
    parent, child = await _closed_parent(stage, **_ABANDON)
    await child.step(c.continue_as_new())
    last = await child.successor("ContinuedAsNew")
    await last.step(c.complete(c.payloads("late")))
    for _ in range(2):
        completed = await (await parent.reset(9)).until("ChildCompleted")
        assert c.values(completed.result) == ["late"]
        assert completed.workflow_execution.run_id == last.run_id
        await start_idle(stage, c.complete(), workflow_id=child.workflow_id)


@raw_scenario
async def reset_parent_hears_of_a_child_that_its_close_terminated(stage):
    parent, child = await _closed_parent(stage)
    await child.until("Terminated")
    await (await parent.reset(9)).until("ChildTerminated")


@raw_scenario
async def reset_parent_hears_of_a_child_that_was_deleted_meanwhile(stage):
    parent, child = await _closed_parent(stage, **_ABANDON)
    await child.call("DeleteWorkflowExecution")
    again = await parent.reset(9)
    await again.until("ChildTerminated")
    for run in (parent, again):
        stage.forget(stage.run(run_id=run.run_id))  # Its record would lead to the child.


@raw_scenario
async def parent_hears_of_a_child_that_a_reset_of_a_stranger_replaced(stage):
    stranger = await start_idle(stage, c.complete(), workflow_id=f"{stage.name}/child")
    parent = await start_idle(stage, c.child(stranger.workflow_id))
    await parent.child()
    await stranger.reset(4)
    await parent.until("ChildTerminated")


@raw_scenario
async def reset_that_would_outgrow_the_history_is_refused(stage):
    first = current = await start(stage)
    for _ in range(2):
        await current.step()
        for _ in range(18):
            await current.signal(input=c.blob(30))
        await current.step(c.continue_as_new())
        current = await current.successor("ContinuedAsNew")
    await first.reset_call(4).refused("INVALID_ARGUMENT", "limit of 1048576 bytes of history")
    await current.step()
    await (await first.reset(4, reset_reapply_type="RESET_REAPPLY_TYPE_NONE")).step(c.complete())


@raw_scenario
async def reset_records_who_asked(stage):
    run = await start_idle(stage)
    again = await run.reset(4, identity="operator")
    assert (await run.until("Terminated")).identity == "operator"
    assert (await again.until("TaskFailed")).identity == "operator"
