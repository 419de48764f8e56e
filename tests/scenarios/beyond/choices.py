"""Where tt-persist departs from Temporal 1.31 on purpose. These are played on tt-persist only."""

from tests.scenarios import commands as c
from tests.scenarios.by_hand import (
    raw_scenario,
    signal_with_start_call,
    start,
    start_call,
    start_idle,
    tracked,
)
from tests.scenarios.raw.activity_control import change
from tests.scenarios.raw.bad_commands import each_fails_the_task
from tt_persist._api.failures import chain_of


@raw_scenario
async def reset_is_deduplicated(stage):
    """Temporal 1.31 resets again."""
    run = await start_idle(stage)
    again = await run.reset(4, request_id="same")
    assert (await run.reset_call(4, request_id="same")).run_id == again.run_id


@raw_scenario
async def activity_defaults_to_the_workflows_queue(stage):
    """Temporal fails the workflow task."""
    run = await start_idle(stage, c.activity(task_queue=None))
    assert (await run.activity()).polled.activity_id == "a"


@raw_scenario
async def big_result_is_blamed_on_its_own_command(stage):
    """Temporal names BAD_SCHEDULE_ACTIVITY_ATTRIBUTES."""
    await each_fails_the_task(
        stage, "BAD_COMPLETE_WORKFLOW_EXECUTION_ATTRIBUTES", c.complete(c.blob(33))
    )


@raw_scenario
async def waiting_updates_outlive_a_refused_call(stage):
    """Temporal forgets them, and admits them again in any order."""
    run = await start(stage)
    updates = [await run.admit(update_id) for update_id in "abc"]
    await run.call("RespondActivityTaskCompletedById", activity_id="none").refused("NOT_FOUND")
    task = await run.task()
    assert [request.protocol_instance_id for request in task.polled.messages] == list("abc")
    await task.complete(messages=[c.reject(request) for request in task.polled.messages])
    for update in updates:
        await update


@raw_scenario
async def deep_chains_of_causes_are_cut(stage):
    """Temporal keeps them all, and some SDKs then cannot read the history."""
    deep = c.failure()
    for _ in range(95):
        deep = c.failure() | {"cause": deep}
    parent = await start_idle(stage, c.child(f"{stage.name}/child"))
    child = await parent.child()
    await child.until("TaskScheduled")
    accepted, rejected = await child.admit("a"), await child.admit("r")
    task = await child.task()
    first, second = task.polled.messages
    messages = [c.accept(first), c.respond("a", failure=deep), c.reject(second, deep)]
    await task.complete(
        *map(c.place, messages), c.marker(failure=deep), c.fail(deep), messages=messages
    )
    await parent.until("ChildFailed")
    await parent.step(c.continue_as_new(failure=deep, backoff_start_interval=c.HOUR))
    successor = await parent.successor("ContinuedAsNew")
    for failure in (
        (await accepted).outcome.failure,
        (await rejected).outcome.failure,
        (await child.until("MarkerRecorded")).failure,
        (await parent.until("ChildFailed")).failure,
        (await successor.until("Started")).continued_failure,
    ):
        assert chain_of(failure)[-1].message == "32 more causes are left out."


@raw_scenario
async def reset_parent_applies_its_close_policy(stage):
    """Temporal leaves the child running, as it belongs to the run that was reset."""
    parent = await start_idle(stage, c.child(f"{stage.name}/child"))
    child = await parent.child()
    await child.step()
    await parent.step()
    await (await parent.reset(9)).step(c.complete())
    await child.until("Terminated")


@raw_scenario
async def signal_with_start_is_repeated_after_the_close(stage):
    """Temporal starts another run."""
    run = tracked(stage, (await signal_with_start_call(stage, request_id="same")).run_id)
    await run.step(c.complete())
    assert (await signal_with_start_call(stage, request_id="same")).run_id == run.run_id


@raw_scenario
async def cron_accepts_more(stage):
    """Temporal refuses Sunday as 7, the last day, and the nth weekday."""
    for spec in ("0 0 * * 7", "0 0 L * *", "0 0 * * 1#2"):
        assert (
            await start_call(stage, workflow_id=f"{stage.name}/{spec}", cron_schedule=spec)
        ).started


@raw_scenario
async def every_activity_is_chosen_at_once(stage):
    """Temporal finds none."""
    run = await start_idle(stage, c.activity("a"), c.activity("b"))
    for method, every in (("UnpauseActivity", "unpause_all"), ("ResetActivity", "match_all")):
        await run.call("PauseActivity", type="Act")
        await run.call(method, **{every: False}).refused("INVALID_ARGUMENT")
        await run.call(method, **{every: True})
        assert [each.paused for each in (await run.describe()).pending_activities] == [False] * 2


@raw_scenario
async def changed_timeouts_reach_the_worker(stage):
    """Temporal tells the worker those that the workflow asked for."""
    run = await start_idle(stage, c.activity())
    await change(run, "start_to_close_timeout", start_to_close_timeout=c.HOUR)
    assert (await run.activity()).polled.start_to_close_timeout.seconds == 3600


@raw_scenario
async def bad_activity_options_are_refused(stage):
    """Temporal ignores an unknown path, and keeps a bad retry policy."""
    run = await start_idle(stage, c.activity())
    for path in ("start_delay", "retry_policy.none"):
        await change(run, path).refused("INVALID_ARGUMENT", path)
    call = change(run, "retry_policy", retry_policy={"backoff_coefficient": 0.5})
    await call.refused("INVALID_ARGUMENT", "BackoffCoefficient")
    await run.call("ResetActivity", id="a", jitter=c.duration(-1)).refused("INVALID_ARGUMENT")


@raw_scenario
async def jitter_spreads_activities_out(stage):
    """As in Temporal, but no two servers would draw the same times."""
    run = await start_idle(stage, *(c.activity(name) for name in "abcd"))
    await run.call("ResetActivity", type="Act", jitter=c.duration(10**9))
    waits = {a.current_retry_interval.seconds for a in (await run.describe()).pending_activities}
    assert len(waits) == 4
    assert max(waits) < 10**9


@raw_scenario
async def follower_sees_only_written_events(stage):
    """Temporal also shows a transient task's events, whose IDs other events may then take."""
    run = await start(stage)
    await (await run.task()).fail()
    page = await run.call("GetWorkflowExecutionHistory", wait_new_event=True)
    await run.terminate()
    rest = await run.events(token=page.next_page_token, wait_new_event=True)
    assert [*page.history.events, *rest] == await run.events()
