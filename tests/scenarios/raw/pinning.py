"""Pinned and auto-upgrade workflows, while the current version changes under them."""

import json

from tests.scenarios import commands as c
from tests.scenarios.by_hand import (
    WorkflowTask,
    raw_scenario,
    start,
    start_call,
    start_idle,
    tracked,
)
from tests.scenarios.stage import eventually
from tests.scenarios.versioned import (
    ACTIVITIES,
    AUTO_UPGRADE,
    PINNED,
    UNVERSIONED,
    WORKFLOWS,
    Build,
    stands_on,
    two_builds,
    versioning_of,
)

BOTH = (WORKFLOWS, ACTIVITIES)


async def _begins_to_move(run):
    await run.described(
        lambda it: it.workflow_execution_info.versioning_info.HasField("version_transition")
    )


@raw_scenario
async def pinned_run_stays_with_all_its_tasks(stage):
    old, new = await two_builds(stage, PINNED, BOTH)
    run = await start(stage)
    await old.step(run, c.activity())
    await new.make_current()
    activity = await old.activity(run)
    assert (await run.pending_activity()).last_deployment_version.build_id == "old"
    await activity.complete()
    await old.step(run)
    query = run.query()
    await (await old.task(run)).answer(1)
    await query
    update = await run.admit()
    task = await old.task(run)
    await task.complete(messages=[c.accept(task.polled.messages[0]), c.respond()], **old.says)
    await update
    await stands_on(run, old)

    async def is_listed():
        text = f"TemporalWorkerDeploymentVersion = '{old.deployment}:old'"
        text += " AND TemporalWorkflowVersioningBehavior = 'Pinned'"
        return (await stage.call("ListWorkflowExecutions", query=text).unrecorded).executions

    await eventually(is_listed)


@raw_scenario
async def workflow_task_moves_an_auto_upgrade_run(stage):
    old, new = await two_builds(stage, AUTO_UPGRADE, BOTH)
    run = await start(stage)
    await old.step(run, c.activity())
    await run.signal()
    await new.make_current()
    task = await new.task(run)
    moving = await versioning_of(run)
    assert moving.version_transition.deployment_version.build_id == "new"
    assert moving.deployment_version.build_id == "old"
    held = new.poll_activity(run)
    await task.fail()
    await new.step(run)
    await (await new.activity(run, poll=held)).complete()
    await stands_on(run, new)
    await new.step(run, c.complete())
    fields = (await run.describe()).workflow_execution_info.search_attributes.indexed_fields
    used = json.loads(fields["TemporalUsedWorkerDeploymentVersions"].data)
    assert used == [f"{old.deployment}:old", f"{new.deployment}:new"]


@raw_scenario
async def activity_moves_its_run_before_it_starts(stage):
    old, new = await two_builds(stage, AUTO_UPGRADE, BOTH)
    run = await start(stage)
    await old.step(run, c.activity())
    await new.make_current()
    held = new.poll_activity(run)
    await _begins_to_move(run)
    await run.shows("Started Task ActivityScheduled TaskScheduled")
    await new.step(run)
    await new.activity(run, poll=held)
    await stands_on(run, new)


@raw_scenario
async def rollback_replaces_a_transition(stage):
    old, new = await two_builds(stage, AUTO_UPGRADE, BOTH)
    run = await start(stage)
    await old.step(run, c.activity())
    await new.make_current()
    held = new.poll_activity(run).unrecorded
    await _begins_to_move(run)
    held.cancel()
    await old.make_current()
    task = await old.task(run)
    assert (await versioning_of(run)).version_transition.deployment_version.build_id == "old"
    await task.complete(**old.says)
    await old.activity(run)


@raw_scenario
async def activity_moves_a_run_whose_workflow_task_has_failed(stage):
    old, new = await two_builds(stage, AUTO_UPGRADE, BOTH)
    run = await start(stage)
    await old.step(run, c.activity())
    await run.signal()
    await (await old.task(run)).fail()
    await new.make_current()
    held = new.poll_activity(run)
    await _begins_to_move(run)
    await new.step(run)
    await new.activity(run, poll=held)


@raw_scenario
async def pinned_activity_waits_for_its_versions_first_poll(stage):
    build = Build(stage, "late")
    await build.join()
    run = await start(stage, versioning_override=build.pinning)
    await build.step(run, c.activity())
    await build.activity(run)


@raw_scenario
async def task_from_before_a_transition_does_not_end_it(stage):
    old, new = await two_builds(stage, AUTO_UPGRADE, BOTH)
    run = await start(stage)
    await old.step(run, c.activity())
    await run.signal()
    task = await old.task(run)
    await new.make_current()
    held = new.poll_activity(run)
    await _begins_to_move(run)
    reply = await task.complete(
        return_new_workflow_task=True, sticky_attributes=run.sticky(), **old.says
    )
    assert not reply.HasField("workflow_task")
    await new.step(run)
    await new.activity(run, poll=held)


@raw_scenario
async def run_moves_from_unversioned_workers_and_back(stage):
    build = Build(stage, "only", AUTO_UPGRADE)
    await build.join()
    run = await start_idle(stage)
    await build.make_current()
    await run.signal()
    await build.step(run)
    await stands_on(run, build)
    await build.give_way_to_unversioned()
    await run.signal()
    task = await run.task()
    assert (await versioning_of(run)).version_transition.version == "__unversioned__"
    await task.complete()
    assert (await versioning_of(run)).behavior == UNVERSIONED


@raw_scenario
async def activities_on_another_deployments_queue_are_independent(stage):
    old, _ = await two_builds(stage)
    other = f"{stage.name}/other"
    run = await start(stage)
    elsewhere = {"task_queue": {"name": other}}
    for build in (old.declaring(AUTO_UPGRADE), old):
        await build.step(run, c.activity(**elsewhere))
        await (await run.activity(other)).complete()
        assert not (await versioning_of(run)).HasField("version_transition")
    await old.step(run, c.complete())


@raw_scenario
async def sticky_queue_serves_until_the_run_must_move(stage):
    old, new = await two_builds(stage, AUTO_UPGRADE)
    run = await start(stage)
    await old.step(run, sticky_attributes=run.sticky())
    poll = await old.sticky_poll(run)
    await run.signal()
    await (await run.task(poll)).complete(sticky_attributes=run.sticky(), **old.says)
    await new.make_current()
    query = run.query()
    await (await new.task(run)).answer(1)
    await query
    await run.signal()
    await new.step(run)
    await stands_on(run, new)


@raw_scenario
async def update_moves_a_run_only_if_it_is_accepted(stage):
    old, new = await two_builds(stage, AUTO_UPGRADE)
    run = await start(stage)
    await old.step(run)
    await new.make_current()
    for build, answer in (
        (old, lambda m: [c.reject(m)]),
        (new, lambda m: [c.accept(m), c.respond()]),
    ):
        update = await run.admit()
        task = await new.task(run)
        await task.complete(messages=answer(task.polled.messages[0]), **new.says)
        await update
        await stands_on(run, build)


@raw_scenario
async def eager_and_inline_tasks_go_to_the_same_worker(stage):
    old, _ = await two_builds(stage, AUTO_UPGRADE)
    started = await start_call(
        stage, request_eager_execution=True, eager_worker_deployment_options=old.options
    )
    run = tracked(stage, started.run_id)
    reply = await WorkflowTask(run, started.eager_workflow_task).complete(
        c.activity(request_eager_execution=True),
        force_create_new_workflow_task=True,
        return_new_workflow_task=True,
        **old.says,
    )
    assert len(reply.activity_tasks) == 1
    await WorkflowTask(run, reply.workflow_task).complete(**old.says)
    await stands_on(run, old)


@raw_scenario
async def deployment_options_outrank_a_versioned_stamp(stage):
    old, _ = await two_builds(stage)
    run = await start(stage)
    await old.step(run, worker_version_stamp={"build_id": "old", "use_versioning": True})
    await stands_on(run, old)


@raw_scenario
async def unversioned_worker_may_name_its_deployment(stage):
    run = await start(stage)
    task, named = await run.task(), {"deployment_name": "shop"}
    await task.complete(deployment_options=named, versioning_behavior=PINNED).refused(
        "INVALID_ARGUMENT", "versioned mode"
    )
    await task.complete(deployment_options=named)
    info = (await run.describe()).workflow_execution_info
    assert (info.worker_deployment_name, info.HasField("versioning_info")) == ("shop", False)
