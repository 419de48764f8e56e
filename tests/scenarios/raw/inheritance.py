"""What children and later runs inherit of a run's versioning, and upgrades on continue-as-new."""

from tests.scenarios import commands as c
from tests.scenarios.by_hand import raw_scenario, start
from tests.scenarios.stage import OTHER_NAMESPACE
from tests.scenarios.versioned import AUTO_UPGRADE, PINNED, change_options, stands_on, two_builds

RETRIED = {"initial_interval": c.MOMENT, "maximum_attempts": 2}


async def _inherited(run):
    """The builds in the run's override, pinned version and auto-upgrade source."""
    started = await run.until("Started")
    versions = (
        started.versioning_override.pinned.version,
        started.inherited_pinned_version,
        started.inherited_auto_upgrade_info.source_deployment_version,
    )
    return tuple(version.build_id for version in versions)


async def _children_inherit(stage, behavior, overridden, expected):
    old, _ = await two_builds(stage, behavior)
    inside, outside = f"{stage.name}/inside", f"{stage.name}/outside"
    await old.join(inside)
    run = await start(stage, versioning_override=old.pinning if overridden else None)
    cases = [
        ({"task_queue": {"name": inside}}, expected),
        ({"task_queue": {"name": outside}}, ("", "", "")),
        ({"task_queue": {"name": stage.name}, "namespace": OTHER_NAMESPACE}, ("", "", "")),
        ({"task_queue": {"name": stage.name}}, expected),
    ]
    for number, (fields, inherited) in enumerate(cases, 1):
        await old.step(run, c.child(f"{stage.name}/{number}", **fields))
        child = await run.child("ChildStarted " * number)
        await child.until("TaskScheduled")
        assert await _inherited(child) == inherited


@raw_scenario
async def children_of_a_pinned_run(stage):
    await _children_inherit(stage, PINNED, False, ("", "old", ""))


@raw_scenario
async def children_of_an_overridden_run(stage):
    await _children_inherit(stage, AUTO_UPGRADE, True, ("old", "old", ""))


@raw_scenario
async def children_of_an_auto_upgrade_run(stage):
    await _children_inherit(stage, AUTO_UPGRADE, False, ("", "", "old"))


async def _continues(stage, behavior, overridden, expected):
    old, _ = await two_builds(stage, behavior)
    inside, outside = f"{stage.name}/inside", f"{stage.name}/outside"
    await old.join(inside)
    await old.make_current()
    run = await start(stage, versioning_override=old.pinning if overridden else None)
    for here, there, inherited in (
        (stage.name, stage.name, expected),
        (stage.name, inside, expected),
        (inside, outside, ("", "", "")),
    ):
        await old.step(run, c.continue_as_new(task_queue={"name": there}), queue=here)
        run = await run.successor("ContinuedAsNew")
        assert await _inherited(run) == inherited
    await run.until("TaskScheduled")


@raw_scenario
async def pinned_run_continues_as_new(stage):
    await _continues(stage, PINNED, False, ("", "old", ""))


@raw_scenario
async def overridden_run_continues_as_new(stage):
    await _continues(stage, AUTO_UPGRADE, True, ("old", "old", ""))


@raw_scenario
async def auto_upgrade_run_continues_as_new(stage):
    await _continues(stage, AUTO_UPGRADE, False, ("", "", "old"))


@raw_scenario
async def retry_is_pinned_only_if_its_run_began_so(stage):
    old, new = await two_builds(stage)
    run = await start(stage, retry_policy=RETRIED)
    await old.step(run, c.fail())
    run = await run.successor("Failed")
    assert await _inherited(run) == ("", "", "")
    await old.step(run, c.continue_as_new(retry_policy=RETRIED))
    run = await run.successor("ContinuedAsNew")
    await new.make_current()
    await old.step(run, c.fail())
    run = await run.successor("Failed")
    assert await _inherited(run) == ("", "old", "")
    await old.step(run, c.complete())


@raw_scenario
async def retry_of_an_auto_upgrade_run_keeps_its_place(stage):
    old, _ = await two_builds(stage, AUTO_UPGRADE)
    run = await start(stage, retry_policy=RETRIED)
    await old.step(run, c.fail())
    run = await run.successor("Failed")
    assert await _inherited(run) == ("", "", "old")
    await old.step(run, c.complete())


@raw_scenario
async def cron_run_inherits_only_an_override(stage):
    old, _ = await two_builds(stage)
    run = await start(stage, versioning_override=old.pinning)
    await old.step(run, c.continue_as_new(cron_schedule="0 0 1 1 *"))
    run = await run.successor("ContinuedAsNew")
    await old.step(run, c.complete())
    assert await _inherited(await run.successor("Completed")) == ("old", "", "")


async def _is_told(build, run, *commands):
    """Completes the run's task, and says whether that told of another target version."""
    task = await build.task(run)
    await task.complete(*commands, **build.says)
    started = task.polled.history.events[-1].workflow_task_started_event_attributes
    return started.target_worker_deployment_version_changed


def _upgrade(how):
    return c.continue_as_new(
        initial_versioning_behavior=f"CONTINUE_AS_NEW_VERSIONING_BEHAVIOR_{how}"
    )


@raw_scenario
async def pinned_run_upgrades_as_it_continues(stage):
    old, new = await two_builds(stage)
    run = await start(stage)
    assert not await _is_told(old, run)
    await new.make_current()
    await run.signal()
    assert await _is_told(old, run, c.continue_as_new())
    declining = await run.successor("ContinuedAsNew")
    assert not await _is_told(old, declining, _upgrade("AUTO_UPGRADE"))
    upgraded = await declining.successor("ContinuedAsNew")
    assert not await _is_told(new, upgraded)
    await stands_on(upgraded, new)


async def _declining(stage, **fields):
    """Returns two builds, and a run that has stayed on the old one although it was told."""
    old, new = await two_builds(stage)
    run = await start(stage)
    await old.step(run)
    await new.make_current()
    await run.signal()
    assert await _is_told(old, run, c.continue_as_new(**fields))
    return old, new, await run.successor("ContinuedAsNew")


@raw_scenario
async def retry_of_a_run_that_declined_is_told_only_after_a_rollback(stage):
    old, new, run = await _declining(stage, retry_policy=RETRIED)
    assert not await _is_told(old, run, c.fail())
    run = await run.successor("Failed")
    assert not await _is_told(old, run)
    for current in (old, new):
        await current.make_current()
        await run.signal()
        assert await _is_told(old, run) == (current is new)


@raw_scenario
async def run_that_declined_is_told_again_after_an_override(stage):
    old, _, run = await _declining(stage)
    assert not await _is_told(old, run)
    for override in (old.pinning, None):
        await change_options(run, versioning_override=override)
        await run.signal()
        assert await _is_told(old, run) == (override is None)


@raw_scenario
async def run_may_continue_on_the_ramping_version(stage):
    old, new = await two_builds(stage)
    await new.ramp(0)
    run = await start(stage)
    await old.step(run, _upgrade("USE_RAMPING_VERSION"))
    run = await run.successor("ContinuedAsNew")
    await new.step(run)
    await stands_on(run, new)
