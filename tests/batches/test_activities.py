"""Batches that unpause, reset and change activities. `tests/scenarios/` has their usual course."""

import pytest
from temporalio.api.enums.v1 import BatchOperationType

from tests.scenarios import commands as c
from tests.scenarios.by_hand import run_batch, start_idle
from tests.scenarios.server import own_stage
from tt_persist._kinds.batch.effects.operations import Operation

ALL = "WorkflowType = 'Raw'"
ONE_ATTEMPT = {
    "activity_options": {"retry_policy": {"maximum_attempts": 1}},
    "update_mask": {"paths": ["retry_policy.maximum_attempts"]},
}


@pytest.fixture
async def stage():
    async with own_stage("job") as stage:
        yield stage


async def with_paused_activities(stage, workflow_id, *activity_types):
    commands = [c.activity(name, activity_type={"name": name}) for name in activity_types]
    run = await start_idle(stage, *commands, workflow_id=workflow_id)
    for name in activity_types:
        await run.call("PauseActivity", id=name)
    return run


async def paused_ids(run):
    return [each.activity_id for each in (await run.describe()).pending_activities if each.paused]


async def test_an_unpause_keeps_to_its_query_and_its_type(stage):
    chosen = await with_paused_activities(stage, "chosen", "Pay", "Ship")
    spared = await with_paused_activities(stage, "spared", "Pay")
    query = {"visibility_query": "WorkflowId = 'chosen'"}
    done = await run_batch(stage, "pay", unpause_activities_operation={"type": "Pay"}, **query)
    assert done.operation_type == BatchOperationType.BATCH_OPERATION_TYPE_UNPAUSE_ACTIVITY
    assert (await paused_ids(chosen), await paused_ids(spared)) == (["Ship"], ["Pay"])
    await run_batch(stage, "all", unpause_activities_operation={"match_all": True}, **query)
    assert (await paused_ids(chosen), await paused_ids(spared)) == ([], ["Pay"])


@pytest.mark.parametrize(
    "operation", ["unpause_activities_operation", "reset_activities_operation"]
)
async def test_a_repeated_page_does_not_undo_a_later_pause(stage, monkeypatch, operation):
    run = await with_paused_activities(stage, "job", "Pay")
    apply_to_all = Operation.apply_to_all

    async def apply_pause_and_repeat(self, targets):
        await apply_to_all(self, targets)
        await run.call("PauseActivity", id="Pay", reason="later")
        return await apply_to_all(self, targets)

    monkeypatch.setattr(Operation, "apply_to_all", apply_pause_and_repeat)
    await run_batch(stage, "b", visibility_query=ALL, **{operation: {"match_all": True}})
    assert (await run.pending_activity()).pause_info.manual.reason == "later"


async def test_a_workflow_that_refuses_the_options_counts_as_a_failure(stage):
    await start_idle(stage, c.activity(schedule_to_close_timeout=c.HOUR), workflow_id="two")
    await start_idle(stage, c.activity(), workflow_id="one timeout")
    await start_idle(stage, workflow_id="no activity")
    unset = {"activity_options": {}, "update_mask": {"paths": ["start_to_close_timeout"]}}
    operation = {"match_all": True} | unset
    done = await run_batch(
        stage, "b", visibility_query=ALL, update_activity_options_operation=operation
    )
    assert (done.complete_operation_count, done.failure_operation_count) == (2, 1)


async def test_what_no_workflow_could_accept_is_refused_at_the_start(stage):
    update = "update_activity_options_operation"
    for operation, fields, cause in [
        ("unpause_activities_operation", {}, "match_all must be true"),
        ("unpause_activities_operation", {"match_all": False}, "match_all must be true"),
        ("reset_activities_operation", {"type": ""}, "match_all must be true"),
        ("reset_activities_operation", {"type": "A", "jitter": {"seconds": -1}}, "negative"),
        (update, ONE_ATTEMPT, "match_all must be true"),
        (update, {"type": "A"}, "ActivityOptions are not provided"),
        (update, {"type": "A", "activity_options": {}}, "UpdateMask is not provided"),
        (update, ONE_ATTEMPT | {"type": "A", "restore_original": True}, "RestoreOriginal"),
        (update, ONE_ATTEMPT | {"type": "A", "update_mask": {"paths": ["colour"]}}, "'colour'"),
    ]:
        request = {"job_id": "b", "reason": "r", "visibility_query": ALL, operation: fields}
        await stage.call("StartBatchOperation", **request).refused("INVALID_ARGUMENT", cause)
