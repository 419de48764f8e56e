"""Where tt-persist keeps a versioned run to its version, or to a request, and Temporal does not."""

from tests.scenarios import commands as c
from tests.scenarios.by_hand import WorkflowTask, played, raw_scenario, start, start_call, tracked
from tests.scenarios.stage import eventually
from tests.scenarios.versioned import (
    ACTIVITIES,
    AUTO_UPGRADE,
    PINNED,
    WORKFLOWS,
    Build,
    change_options,
    stands_on,
    two_builds,
    versioning_of,
)


@raw_scenario
async def pinning_ends_a_transition(stage):
    old, new = await two_builds(stage, AUTO_UPGRADE, (WORKFLOWS, ACTIVITIES))
    run = await start(stage)
    await old.step(run, c.activity())
    await new.make_current()
    await run.signal()
    await (await new.task(run)).fail()
    await change_options(run, versioning_override=old.pinning)
    assert not (await versioning_of(run)).HasField("version_transition")
    await old.activity(run)
    await old.step(run)


@raw_scenario
async def worker_that_a_run_has_left_gets_no_more_of_it(stage):
    old, new = await two_builds(stage, PINNED, (WORKFLOWS, ACTIVITIES))
    started = await start_call(
        stage,
        versioning_override=old.pinning,
        request_eager_execution=True,
        eager_worker_deployment_options=new.options,
    )
    assert not started.HasField("eager_workflow_task")
    run = tracked(stage, started.run_id)
    task = await old.task(run)
    await change_options(run, versioning_override=new.pinning)
    reply = await task.complete(
        c.activity(request_eager_execution=True), return_new_workflow_task=True, **old.says
    )
    assert (reply.HasField("workflow_task"), list(reply.activity_tasks)) == (False, [])
    await new.activity(run)
    await new.step(run)


@raw_scenario
async def inline_task_tells_of_another_target_only_if_there_is_one(stage):
    old, new = await two_builds(stage)
    run = await start(stage)
    for is_told in (False, True):
        reply = await old.step(
            run, force_create_new_workflow_task=True, return_new_workflow_task=True
        )
        started = reply.workflow_task.history.events[-1].workflow_task_started_event_attributes
        assert started.target_worker_deployment_version_changed == is_told
        await WorkflowTask(run, reply.workflow_task).complete(**old.says)
        await new.make_current()
        await run.signal()


@raw_scenario
async def run_that_inherited_its_pin_may_continue_on_the_ramping_version(stage):
    old, new = await two_builds(stage)
    await new.ramp(0)
    run = await start(stage)
    for how in ("UNSPECIFIED", "USE_RAMPING_VERSION"):
        behavior = f"CONTINUE_AS_NEW_VERSIONING_BEHAVIOR_{how}"
        await old.step(run, c.continue_as_new(initial_versioning_behavior=behavior))
        run = await run.successor("ContinuedAsNew")
    await new.step(run)


@raw_scenario
async def priority_may_be_unset_and_orders_the_waiting_task(stage):
    fields = {"task_queue": {"name": stage.name}}
    first = await start(stage, priority={"priority_key": 1})
    second = await start(
        stage, workflow_id=f"{stage.name}/2", priority={"priority_key": 2}, **fields
    )
    await change_options(first, "priority")
    assert not (await first.describe()).workflow_execution_info.priority.priority_key

    async def all_are_queued():
        described = await stage.call("DescribeTaskQueue", report_stats=True, **fields).unrecorded
        return described.stats.approximate_backlog_count == 3

    await eventually(all_are_queued)
    order = [(await first.poll()).workflow_execution.run_id for _ in range(2)]
    assert order == [second.run_id, first.run_id]


@raw_scenario
async def lists_show_the_versioning(stage):
    old, _ = await two_builds(stage)
    await old.step(await start(stage))

    async def is_listed():
        text = f"TemporalWorkerDeployment = '{old.deployment}'"
        listed = (await stage.call("ListWorkflowExecutions", query=text).unrecorded).executions
        shown = [(each.worker_deployment_name, each.versioning_info.behavior) for each in listed]
        return shown == [(old.deployment, PINNED)]

    await eventually(is_listed)


@raw_scenario
async def schedule_pins_what_it_starts(stage):
    _, new = await two_builds(stage, AUTO_UPGRADE)
    for build in (Build(stage, "absent"), new):
        action = {
            "workflow_id": stage.name,
            "workflow_type": {"name": "Raw"},
            "task_queue": {"name": stage.name},
            "versioning_override": {
                "behavior": PINNED,
                "pinned_version": f"{build.deployment}.{build.build_id}",
            },
        }
        await stage.call(
            "CreateSchedule",
            schedule_id=f"{stage.name}/{build.build_id}",
            request_id=stage.request_id(),
            schedule={"spec": {}, "action": {"start_workflow": action}},
            initial_patch={"trigger_immediately": {}},
        )
    execution = (await new.task(played(stage.run()))).polled.workflow_execution
    await stands_on(tracked(stage, execution.run_id, execution.workflow_id), new, PINNED)
    absent = await stage.call("DescribeSchedule", schedule_id=f"{stage.name}/absent")
    assert not absent.info.running_workflows
