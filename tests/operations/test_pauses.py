"""Paused workflows and workflow rules come through a copy, a reshard and a check."""

import dataclasses

from tests.operations.support import move, reports
from tests.scenarios import commands as c
from tests.scenarios.by_hand import played, rule_spec, start, start_idle
from tests.scenarios.server import own_stage
from tt_persist import open_stores, snapshot


async def test_pauses_and_rules_are_moved_whole(sql_url, tmp_path):
    source = f"sqlite:///{tmp_path}/source.db"
    held = c.activity("held", request_eager_execution=True)
    async with own_stage("paused", source) as stage:
        created = await stage.call("CreateWorkflowRule", spec=rule_spec("r", "ActivityId = 'held'"))
        run = await start(stage)
        task = await run.task()
        await run.pause(reason="moving")
        await task.complete(c.activity())
        unstarted = await start(stage, workflow_id="unstarted")
        await unstarted.pause()

    # The activity has no task, and the check must not count that as damage.
    await move(source, sql_url, shards=3)
    assert list(
        (await snapshot(sql_url, namespace="default"))["namespaces"][0]["workflow_rules"]
    ) == ["r"]

    async with own_stage("paused", sql_url) as stage:
        assert list((await stage.call("ListWorkflowRules")).rules) == [created.rule]
        assert (await (await start_idle(stage, held, workflow_id="new")).pending_activity()).paused
        run, unstarted = played(stage.run()), played(stage.run("unstarted"))
        assert (await run.describe()).workflow_extended_info.pause_info.reason == "moving"
        for each in (run, unstarted):
            await each.unpause(request_id="go on")
        await (await run.activity()).complete()
        for each in (run, unstarted):
            await each.step(c.complete())
    assert await reports(sql_url) == []


async def test_a_damaged_rule_is_reported_and_stops_no_activity(sqlite_url):
    async with own_stage("paused", sqlite_url):
        pass
    async with open_stores(sqlite_url) as stores:
        stored = await stores.namespaces.get("default")
        changes = {"workflow_rules": {"torn": '{"rule": '}, "version": stored.version + 1}
        await stores.namespaces.update(dataclasses.replace(stored, **changes))
    (report,) = await reports(sqlite_url)
    assert "rule 'torn' of default cannot be read" in report.damage.detail

    async with own_stage("paused", sqlite_url) as stage:
        await (await (await start_idle(stage, c.activity())).activity()).complete()
        await stage.call("DeleteWorkflowRule", rule_id="torn")
    assert await reports(sqlite_url) == []
