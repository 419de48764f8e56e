"""Workflow rules. Each names its scenario's task queue, since the namespace is shared."""

import asyncio
import contextlib

from tests.scenarios import commands as c
from tests.scenarios.by_hand import EMPTY_POLL_SECONDS, raw_scenario, rule_spec, start_idle

# Temporal's History reads a namespace again this soon, with the settings in `differential/`.
_REFRESH_SECONDS = 1.5


@contextlib.asynccontextmanager
async def _rule(stage, predicate, **fields):
    spec = rule_spec(stage.name, f"TaskQueue STARTS_WITH '{stage.name}' AND {predicate}", **fields)
    await stage.call("CreateWorkflowRule", spec=spec, description="the bank is down")
    await asyncio.sleep(_REFRESH_SECONDS)
    yield
    await stage.call("DeleteWorkflowRule", rule_id=stage.name)
    await asyncio.sleep(_REFRESH_SECONDS)


async def _is_paused(run):
    await run.described(lambda described: described.pending_activities[0].paused)
    return await run.pending_activity()


@raw_scenario
async def rule_is_created_described_listed_and_deleted(stage):
    spec = rule_spec(stage.name, "ActivityType = 'None'", expiration_time={"seconds": 2**32})
    created = await stage.call("CreateWorkflowRule", spec=spec, description="why")
    assert (await stage.call("DescribeWorkflowRule", rule_id=stage.name)).rule == created.rule
    assert created.rule in (await stage.call("ListWorkflowRules").unrecorded).rules
    await stage.call("CreateWorkflowRule", spec=spec).refused("INVALID_ARGUMENT", "already exists")
    await stage.call("DeleteWorkflowRule", rule_id=stage.name)
    for method in ("DescribeWorkflowRule", "DeleteWorkflowRule"):
        await stage.call(method, rule_id=stage.name).refused("INVALID_ARGUMENT", "not Found")
        await stage.call(method).refused("INVALID_ARGUMENT", "not set")
    for fields in ({}, {"spec": {}}, {"spec": {"id": "x" * 1001}}):
        await stage.call("CreateWorkflowRule", **fields).refused("INVALID_ARGUMENT")


@raw_scenario
async def rule_pauses_an_activity_as_it_would_start(stage):
    query = f"WorkflowId = '{stage.name}' AND ExecutionStatus = 'Running'"
    async with _rule(stage, 'ActivityType = "Act"', visibility_query=query):
        run = await start_idle(stage, c.activity())
        assert not (await run.poll_activity(timeout=EMPTY_POLL_SECONDS)).task_token
        assert (await _is_paused(run)).pause_info.rule.reason == "the bank is down"
        spared = await start_idle(stage, c.activity(), workflow_id=f"{stage.name}/spared")
        await (await spared.activity()).complete()
    assert (await run.pending_activity()).pause_info.rule.rule_id == stage.name
    await run.call("UnpauseActivity", id="a")
    await (await run.activity()).complete()


@raw_scenario
async def rule_pauses_a_last_attempt_that_fails_or_times_out(stage):
    once = {"retry_policy": {"maximum_attempts": 1}}
    async with _rule(stage, "ActivityState = 'Started'"):
        failing = await start_idle(stage, c.activity(**once))
        await (await failing.activity()).fail()
        assert (await _is_paused(failing)).attempt == 2

        silent = c.activity(start_to_close_timeout=c.MOMENT, **once)
        timing_out = await start_idle(stage, silent, workflow_id=f"{stage.name}/silent")
        await timing_out.activity()
        # Not compared, since Temporal does not note when such an attempt ended.
        stage.forget(stage.run(timing_out.workflow_id, timing_out.run_id))
        await timing_out.described(lambda described: described.pending_activities[0].paused)

        hopeless = await start_idle(stage, c.activity(), workflow_id=f"{stage.name}/hopeless")
        await (await hopeless.activity()).fail(c.failure(non_retryable=True))
        await hopeless.until("ActivityFailed")


@raw_scenario
async def rule_pauses_a_retry_at_the_end_of_its_backoff(stage):
    async with _rule(stage, "Attempts > 1"):
        run = await start_idle(stage, c.activity(retry_policy={"initial_interval": c.MOMENT}))
        await (await run.activity()).fail()
        assert (await _is_paused(run)).attempt == 2


@raw_scenario
async def expired_rule_is_kept_and_pauses_nothing(stage):
    async with _rule(stage, "Attempts = 1", expiration_time={"seconds": 1}):
        run = await start_idle(stage, c.activity())
        await (await run.activity()).complete()
