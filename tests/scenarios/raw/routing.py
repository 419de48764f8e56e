"""How a task queue divides its tasks among the versions of a Worker Deployment."""

import asyncio

from tests.scenarios import commands as c
from tests.scenarios.by_hand import EMPTY_POLL_SECONDS, played, raw_scenario, start, start_call
from tests.scenarios.stage import eventually
from tests.scenarios.versioned import (
    ACTIVITIES,
    AUTO_UPGRADE,
    WORKFLOWS,
    Build,
    two_builds,
)


def _describe(stage, **fields):
    return stage.call("DescribeTaskQueue", task_queue={"name": stage.name}, **fields)


async def _routing(stage):
    return stage.note("routing", (await _describe(stage).unrecorded).versioning_info)


async def _backlog_reaches(stage, count):
    async def check():
        found = await _describe(stage, report_stats=True).unrecorded
        return found.stats.approximate_backlog_count == count

    await eventually(check)


async def _start_many(stage, count, prefix="", **fields):
    """Returns the IDs of workflows whose first tasks wait in the scenario's queue."""
    ids = [f"{stage.name}-{prefix}{number}" for number in range(count)]
    for each in ids:
        await start_call(stage, workflow_id=each, task_queue={"name": stage.name}, **fields)
    return ids


async def _take(stage, build, count):
    """Returns the workflow IDs of the tasks that a build, or an unversioned worker, is given."""
    run = played(stage.run())
    tasks = [await (build.poll(run) if build else run.poll()).unrecorded for _ in range(count)]
    return stage.note("taken", sorted(task.workflow_execution.workflow_id for task in tasks))


async def _take_all(stage, build):
    """Returns the workflow IDs of the tasks that a build is given, until a poll finds none."""
    run, ids = played(stage.run()), []
    while (task := await build.poll(run, timeout=EMPTY_POLL_SECONDS).unrecorded).task_token:
        ids.append(task.workflow_execution.workflow_id)
    return ids


@raw_scenario
async def backlog_follows_the_current_version(stage):
    old, new = await two_builds(stage)
    free = await _start_many(stage, 3)
    pinned = await _start_many(stage, 2, "pinned-", versioning_override=old.pinning)
    await _backlog_reaches(stage, 5)
    await new.make_current()
    assert (await _routing(stage)).current_deployment_version.build_id == "new"
    assert await _take(stage, old, 2) == pinned
    first = await _take(stage, new, 1)
    await new.give_way_to_unversioned()
    assert (await _routing(stage)).current_version == "__unversioned__"
    assert sorted(first + await _take(stage, None, 2)) == free


@raw_scenario
async def ramp_divides_a_backlog_by_workflow_id(stage):
    old, new = await two_builds(stage)
    ids = await _start_many(stage, 20)
    await _backlog_reaches(stage, 20)
    await new.ramp(50)
    assert (await _routing(stage)).ramping_version_percentage == 50
    # The two servers hash differently, so which workflows a build gets is not compared.
    kept, ramped = await asyncio.gather(_take_all(stage, old), _take_all(stage, new))
    assert kept and ramped and sorted(kept + ramped) == sorted(ids)


@raw_scenario
async def ramp_of_none_or_all(stage):
    old, new = await two_builds(stage)
    unversioned = Build(stage, "")
    for ramping, percentage, taker in ((new, 0, old), (new, 100, new), (unversioned, 100, None)):
        await ramping.ramp(percentage)
        await _routing(stage)
        ids = await _start_many(stage, 3, f"{ramping.build_id}-{percentage}-")
        assert await _take(stage, taker, 3) == ids


@raw_scenario
async def version_that_is_not_current_gets_nothing(stage):
    build = Build(stage, "new")
    await build.join()
    await _routing(stage)
    run = await start(stage)
    assert not (await build.poll(run, timeout=EMPTY_POLL_SECONDS)).task_token
    await run.step(c.complete())


@raw_scenario
async def statistics_and_pollers_are_given_by_version(stage):
    old, new = await two_builds(stage)
    polls = [build.poll(played(stage.run())) for build in (old, new)]

    async def both_are_listed():
        pollers = (await _describe(stage).unrecorded).pollers
        return sorted(each.deployment_options.build_id for each in pollers) == ["new", "old"]

    await eventually(both_are_listed)
    for poll in polls:
        poll.unrecorded.cancel()
    await new.ramp(25)
    await _start_many(stage, 8)
    await _start_many(stage, 3, "pinned-", versioning_override=new.pinning)
    await _backlog_reaches(stage, 11)

    async def count_of(build):
        fields = {"deployment_version": build.version, "report_task_queue_stats": True}
        described = await stage.call("DescribeWorkerDeploymentVersion", **fields).unrecorded
        return described.version_task_queues[0].stats.approximate_backlog_count

    async def is_divided():
        return [await count_of(old), await count_of(new)] == [6, 5]

    await eventually(is_divided)
    version_id = f"{new.deployment}:new"
    enhanced = await _describe(
        stage,
        api_mode="DESCRIBE_TASK_QUEUE_MODE_ENHANCED",
        versions={"build_ids": [version_id], "unversioned": True},
        task_queue_types=[WORKFLOWS],
        report_stats=True,
        report_pollers=True,
    ).unrecorded
    infos = {key: each.types_info[WORKFLOWS] for key, each in enhanced.versions_info.items()}
    counts = {key: info.stats.approximate_backlog_count for key, info in infos.items()}
    assert counts == {version_id: 5, "": 0}
    stage.note("pollers", list(infos[version_id].pollers))


@raw_scenario
async def each_type_of_queue_has_its_own_versions(stage):
    old, new = Build(stage, "old"), Build(stage, "new")
    await old.join(types=(WORKFLOWS, ACTIVITIES))
    await new.join()
    await old.make_current()
    await new.make_current()
    described = await _describe(stage, task_queue_type=ACTIVITIES).unrecorded
    assert described.versioning_info.current_version == "__unversioned__"
    run = await start(stage)
    await new.step(run, c.activity())
    await (await run.activity()).complete()


@raw_scenario
async def query_goes_to_the_version_that_a_task_would(stage):
    old, new = await two_builds(stage)
    runs = {}
    for name, build in (("pinned", old), ("upgrading", old.declaring(AUTO_UPGRADE))):
        fields = {"workflow_id": f"{stage.name}-{name}", "task_queue": {"name": stage.name}}
        runs[name] = await start(stage, **fields)
        await build.step(runs[name], queue=stage.name)
    await new.make_current()
    for run, build in ((runs["pinned"], old), (runs["upgrading"], new)):
        query = run.query()
        await (await build.task(run, stage.name)).answer(build.build_id)
        assert c.values((await query).query_result) == [build.build_id]


@raw_scenario
async def sticky_queue_answers_queries_until_the_target_changes(stage):
    old, new = await two_builds(stage, AUTO_UPGRADE)
    run = await start(stage)
    await old.step(run, sticky_attributes=run.sticky())
    poll = await old.sticky_poll(run)
    query = run.query()
    await (await run.task(poll)).answer("sticky")
    assert c.values((await query).query_result) == ["sticky"]
    poll = await old.sticky_poll(run)
    await new.make_current()
    query = run.query()
    await (await new.task(run)).answer("normal")
    assert c.values((await query).query_result) == ["normal"]
    poll.unrecorded.cancel()


@raw_scenario
async def bad_versioned_polls(stage):
    run, options = played(stage.run()), Build(stage, "1").options
    for poll in (run.poll, run.poll_activity):
        for change in (
            {"deployment_name": ""},
            {"build_id": ""},
            {"deployment_name": "a.b"},
            {"deployment_name": "a:b"},
            {"deployment_name": "__a"},
            {"build_id": "__1"},
            {"build_id": "x" * 481},
        ):
            await poll(deployment_options=options | change).refused("INVALID_ARGUMENT")
    nameless = c.sticky_queue(stage.name) | {"normal_name": ""}
    await run.poll(nameless, deployment_options=options).refused("INVALID_ARGUMENT")
