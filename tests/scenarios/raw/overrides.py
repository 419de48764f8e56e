"""Versioning overrides and other changes to a run's options, by each way of making them."""

from temporalio.api.enums.v1 import BatchOperationState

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
from tests.scenarios.stage import NAMESPACE, eventually
from tests.scenarios.versioned import (
    ACTIVITIES,
    AUTO_UPGRADE,
    PINNED,
    UPGRADING,
    WORKFLOWS,
    Build,
    change_options,
    stands_on,
    two_builds,
    versioning_of,
)

ABSENT = "is not present in task queue"
OVERRIDE = "versioning_override"


def _pinning_to(build):
    options = {OVERRIDE: build.pinning}
    return {"workflow_execution_options": options, "update_mask": {"paths": [OVERRIDE]}}


def _update_with_start(stage, **fields):
    update = update_request(wait_for="ACCEPTED") | {"namespace": NAMESPACE}
    update["workflow_execution"] = {"workflow_id": stage.name}
    operations = [{"start_workflow": start_request(stage, **fields)}, {"update_workflow": update}]
    return stage.call("ExecuteMultiOperation", operations=operations)


@raw_scenario
async def every_start_may_pin(stage):
    _, new = await two_builds(stage, AUTO_UPGRADE)
    deprecated = {"behavior": PINNED, "pinned_version": f"{new.deployment}.new"}
    for begin, override in ((start_call, new.pinning), (signal_with_start_call, deprecated)):
        run = tracked(stage, (await begin(stage, versioning_override=override)).run_id)
        await stands_on(run, new, PINNED)
        await new.step(run, c.complete())
    call = _update_with_start(stage, versioning_override=new.pinning)
    task = await new.task(tracked(stage, ""))
    await task.complete(messages=[c.accept(task.polled.messages[0])], **new.says)
    await call


@raw_scenario
async def version_must_have_the_task_queue(stage):
    absent = Build(stage, "absent")
    for begin in (start_call, signal_with_start_call, _update_with_start):
        await begin(stage, versioning_override=absent.pinning).refused("FAILED_PRECONDITION")
    run = await start_idle(stage)
    await change_options(run, versioning_override=absent.pinning).refused(
        "FAILED_PRECONDITION", ABSENT
    )
    operations = [{"update_workflow_options": _pinning_to(absent)}]
    await run.reset_call(4, post_reset_operations=operations).refused("FAILED_PRECONDITION", ABSENT)
    await run.shows("Started Task")


@raw_scenario
async def override_moves_the_waiting_tasks(stage):
    old, new = await two_builds(stage, PINNED, (WORKFLOWS, ACTIVITIES))
    run = await start(stage)
    await old.step(run, c.activity(), sticky_attributes=run.sticky())
    await run.signal()
    await change_options(run, versioning_override=new.pinning)
    await change_options(run, versioning_override=new.pinning)
    await run.ends_with("Signaled TaskScheduled OptionsUpdated")
    await stands_on(run, new)
    await new.step(run)
    await (await new.activity(run)).complete()
    await change_options(run, versioning_override=UPGRADING)
    await old.step(run)
    await stands_on(run, old, AUTO_UPGRADE)
    await change_options(run, OVERRIDE)
    await stands_on(run, old, PINNED)


@raw_scenario
async def task_that_a_worker_has_finishes_there(stage):
    old, new = await two_builds(stage)
    run = await start(stage)
    await old.step(run)
    await run.signal()
    task = await old.task(run)
    await change_options(run, versioning_override=new.pinning)
    await task.complete(**old.says)
    await run.ends_with("Task OptionsUpdated TaskScheduled")
    await new.step(run, c.complete())
    await change_options(run, OVERRIDE).refused("NOT_FOUND")


@raw_scenario
async def override_without_a_version_pins_where_the_run_is(stage):
    old, _ = await two_builds(stage)
    run = await start(stage)
    here = {"pinned": {"behavior": "PINNED_OVERRIDE_BEHAVIOR_PINNED"}}
    await change_options(run, versioning_override=here).refused("FAILED_PRECONDITION")
    await old.step(run)
    await change_options(run, versioning_override=here)
    assert (await versioning_of(run)).versioning_override.pinned.version.build_id == "old"


@raw_scenario
async def priority_changes_by_its_fields(stage):
    queue = {"name": stage.name}
    first = await start(stage, priority={"priority_key": 2})
    fields = {"workflow_id": f"{stage.name}/2", "task_queue": queue}
    second = await start(stage, priority={"priority_key": 4, "fairness_key": "k"}, **fields)
    changed = await change_options(second, "priority.priority_key", priority={"priority_key": 1})
    priority = changed.workflow_execution_options.priority
    assert (priority.priority_key, priority.fairness_key) == (1, "k")
    await change_options(first, priority={"priority_key": 5})
    # Each task is handed out once, although it has been queued twice.
    tasks = [await first.poll().unrecorded for _ in range(2)]
    assert {task.workflow_execution.run_id for task in tasks} == {first.run_id, second.run_id}


@raw_scenario
async def reset_reapplies_an_override_and_may_set_another(stage):
    old, new = await two_builds(stage)
    run = await start(stage)
    await old.step(run)
    await change_options(run, versioning_override=UPGRADING)
    again = await run.reset(4)
    await again.ends_with("TaskFailed OptionsUpdated TaskScheduled")
    assert (await versioning_of(again)).versioning_override.auto_upgrade
    operations = [{"update_workflow_options": _pinning_to(new)}]
    again = await run.reset(4, post_reset_operations=operations)
    await again.ends_with("TaskFailed OptionsUpdated OptionsUpdated TaskScheduled")
    await new.step(again)
    await stands_on(again, new)


async def _batch(run, name, **operation):
    job = {"job_id": f"{run.workflow_id}/{name}"}
    call = run.stage.call
    await call(
        "StartBatchOperation", executions=[run.execution], reason="again", **job, **operation
    )

    async def has_finished():
        described = await call("DescribeBatchOperation", **job).unrecorded
        return described.state == BatchOperationState.BATCH_OPERATION_STATE_COMPLETED

    await eventually(has_finished)


@raw_scenario
async def batch_may_pin_and_may_reset_and_pin(stage):
    old, new = await two_builds(stage)
    run = await start(stage)
    await old.step(run)
    await _batch(run, "pin", update_workflow_options_operation=_pinning_to(new))
    await stands_on(run, new)
    reset = {
        "options": {"first_workflow_task": {}},
        "post_reset_operations": [{"update_workflow_options": _pinning_to(old)}],
    }
    await _batch(run, "reset", reset_operation=reset)
    await stands_on(tracked(stage, ""), old)
