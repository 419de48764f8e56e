"""The builds that have worked on a run: `BuildIds`, reset points and resets by build ID."""

import json

from tests.scenarios import commands as c
from tests.scenarios.by_hand import raw_scenario, run_batch, start, tracked
from tests.scenarios.stage import eventually
from tests.scenarios.versioned import AUTO_UPGRADE, PINNED, UPGRADING, change_options, two_builds


def built(build_id):
    return {"worker_version_stamp": {"build_id": build_id}}


async def steps_by(run, *build_ids):
    for build_id in build_ids:
        await run.signal()
        await run.step(**built(build_id))


async def info_of(run):
    return (await run.describe()).workflow_execution_info


def keywords(info, name="BuildIds"):
    return json.loads(info.search_attributes.indexed_fields[name].data or "null")


def points(info):
    return [
        (point.build_id, point.run_id, point.first_workflow_task_completed_id)
        for point in info.auto_reset_points.points
    ]


async def found(stage, query, count):
    """Wait until the query matches so many of the scenario's runs, and return them."""
    query = f"WorkflowId STARTS_WITH '{stage.name}' AND {query}"
    listed = []

    async def check():
        listed[:] = (await stage.call("ListWorkflowExecutions", query=query).unrecorded).executions
        return len(listed) == count

    await eventually(check)
    return listed


async def reset_by_batch(stage, job, options, **targets):
    """Reset to the first task of the build "bad", and return how many succeeded and failed."""
    reset = {"options": {"build_id": "bad"} | options}
    closed = await run_batch(stage, f"{stage.name}/{job}", reset_operation=reset, **targets)
    return closed.complete_operation_count, closed.failure_operation_count


async def current(stage, workflow_id):
    info = (await stage.run(workflow_id).describe()).workflow_execution_info
    return tracked(stage, info.execution.run_id, workflow_id)


@raw_scenario
async def each_build_leaves_one_point_and_can_be_searched_for(stage):
    run = await start(stage)
    assert keywords(await info_of(run)) is None
    await found(stage, "BuildIds IS NULL", 1)
    await steps_by(run, "one", "one", "two", "one")
    info = await info_of(run)
    assert points(info) == [("one", run.run_id, 5), ("two", run.run_id, 13)]
    assert info.most_recent_worker_version_stamp.build_id == "one"
    [listed] = await found(stage, "BuildIds = 'unversioned:two'", 1)
    expected = ["unversioned", "unversioned:one", "unversioned:two"]
    assert keywords(listed) == keywords(info) == expected

    await run.signal()
    await (await run.task()).fail(binary_checksum="failing")
    await run.step()
    info = await info_of(run)
    assert not info.HasField("most_recent_worker_version_stamp")
    assert keywords(info) == expected


@raw_scenario
async def only_the_last_points_and_builds_are_kept(stage):
    run = await start(stage)
    build_ids = [f"{number:02}".ljust(100, "x") for number in range(22)]
    await steps_by(run, *build_ids)
    info = await info_of(run)
    assert [point[0] for point in points(info)] == build_ids[-20:]
    assert keywords(info) == ["unversioned", *(f"unversioned:{each}" for each in build_ids[-17:])]


@raw_scenario
async def checksums_are_recorded(stage):
    run = await start(stage)
    await run.step(binary_checksum="a")
    assert keywords(await info_of(run), "BinaryChecksums") == ["a"]
    for checksum in ("b", "c", "b"):
        await run.signal()
        await run.step(binary_checksum=checksum, **built("one"))
    [listed] = await found(stage, "BinaryChecksums = 'c'", 1)
    assert keywords(listed, "BinaryChecksums") == ["a", "b", "c"]
    assert keywords(await info_of(run)) == ["unversioned", "unversioned:one"]


@raw_scenario
async def build_ids_that_a_client_has_set_are_kept(stage):
    own = {"indexed_fields": {"BuildIds": c.payload(["mine", "unversioned"])}}
    run = await start(stage, search_attributes=own)
    await run.step(**built("one"))
    assert keywords(await info_of(run)) == ["unversioned", "mine", "unversioned:one"]
    await found(stage, "BuildIds = 'mine' AND BuildIds = 'unversioned:one'", 1)


@raw_scenario
async def a_point_is_not_resettable_while_a_child_runs(stage):
    run = await start(stage)
    await run.step(c.child(f"{stage.name}/child"), **built("one"))
    await run.until("ChildStarted")
    await run.step(**built("bad"))
    shown = (await info_of(run)).auto_reset_points.points
    assert [point.resettable for point in shown] == [True, False]
    assert await reset_by_batch(stage, "job", {}, executions=[run.execution]) == (0, 1)


@raw_scenario
async def a_child_that_ends_during_the_task_leaves_its_point_resettable(stage):
    run = await start(stage)
    await run.step(c.child(f"{stage.name}/child"), **built("one"))
    child = await run.child()
    task = await run.task()
    await child.step(c.complete())
    await run.described(lambda described: not described.pending_children)
    await task.complete(**built("two"))
    await run.step(**built("three"))
    assert [point.resettable for point in (await info_of(run)).auto_reset_points.points] == [
        True
    ] * 3


@raw_scenario
async def points_follow_the_chain(stage):
    first = await start(stage)
    retries = {"initial_interval": c.MOMENT}
    await first.step(c.continue_as_new(retry_policy=retries), **built("one"))
    second = await first.successor("ContinuedAsNew")
    await second.until("TaskScheduled")
    assert keywords(await info_of(second)) is None
    await steps_by(second, "one")
    await second.signal()
    await second.step(c.fail(), **built("two"))
    third = await second.successor("Failed")
    await third.step(**built("three"))
    info = await info_of(third)
    assert points(info) == [
        ("one", first.run_id, 4),
        ("two", second.run_id, 9),
        ("three", third.run_id, 4),
    ]
    expiring = [point.HasField("expire_time") for point in info.auto_reset_points.points]
    assert expiring == [True, True, False]
    assert keywords(info) == ["unversioned", "unversioned:three"]


@raw_scenario
async def points_follow_a_cron_schedule(stage):
    run = await start(stage, cron_schedule="@every 1s")
    await run.step(c.complete(), **built("one"))
    following = await run.successor("Completed")
    await following.until("TaskScheduled")
    assert points(await info_of(following)) == [("one", run.run_id, 4)]
    await following.terminate()


@raw_scenario
async def a_reset_keeps_the_builds_before_its_point(stage):
    run = await start(stage)
    await steps_by(run, "good", "bad")
    again = await run.reset(9)
    info = await info_of(again)
    assert points(info) == [("good", again.run_id, 5)]
    assert keywords(info) == ["unversioned", "unversioned:good"]


@raw_scenario
async def a_batch_undoes_what_a_build_has_done(stage):
    touched, spared = await start(stage), await start(stage, workflow_id=f"{stage.name}/spared")
    await steps_by(touched, "good", "bad", "bad", "fixed")
    await steps_by(spared, "good")
    await found(stage, "BuildIds = 'unversioned:bad'", 1)
    query = f"WorkflowId STARTS_WITH '{stage.name}' AND BuildIds = 'unversioned:bad'"
    assert await reset_by_batch(stage, "query", {}, visibility_query=query) == (1, 0)
    again = await current(stage, stage.name)
    await again.ends_with("TaskFailed Signaled Signaled TaskScheduled")
    assert points(await info_of(again)) == [("good", again.run_id, 5)]
    assert await reset_by_batch(stage, "list", {}, executions=[spared.execution]) == (0, 1)


@raw_scenario
async def a_batch_goes_back_to_an_earlier_run_unless_told_not_to(stage):
    first = await start(stage)
    await first.step(c.continue_as_new(), **built("bad"))
    second = await first.successor("ContinuedAsNew")
    await second.step(**built("bad"))
    targets = {"executions": [second.execution]}
    assert await reset_by_batch(stage, "own", {"current_run_only": True}, **targets) == (0, 1)
    assert await reset_by_batch(stage, "any", {}, **targets) == (1, 0)
    again = await current(stage, stage.name)
    assert (await again.until("TaskFailed")).base_run_id == first.run_id
    await second.ends_with("Terminated")


@raw_scenario
async def versioned_runs_are_found_and_reset(stage):
    old, new = await two_builds(stage, AUTO_UPGRADE)
    run = await start(stage)
    await old.step(run, **built("old"))
    assert keywords(await info_of(run)) == ["unversioned:old"]
    await new.make_current()
    await run.signal()
    stamp = {"build_id": "new", "use_versioning": True}
    await new.declaring(PINNED).step(run, worker_version_stamp=stamp)
    pinned = f"pinned:{new.deployment}:new"
    [listed] = await found(stage, f"BuildIds = '{pinned}'", 1)
    assert keywords(listed) == [pinned, "unversioned:old", "versioned:new"]
    await change_options(run, versioning_override=UPGRADING)
    await found(stage, f"BuildIds = '{pinned}'", 0)
    options = {"build_id": "new"}
    assert await reset_by_batch(stage, "job", options, executions=[run.execution]) == (1, 0)
    again = await current(stage, stage.name)
    assert points(await info_of(again)) == [("old", again.run_id, 4)]
