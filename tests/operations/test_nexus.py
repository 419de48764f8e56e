"""Endpoints, and operations in flight, come through a copy, a reshard and a check."""

import contextlib
import dataclasses
import sqlite3

from tests.operations.support import KEPT_FILES, move, open_kept, reports, run_of
from tests.scenarios import commands as c
from tests.scenarios.by_hand import start_idle
from tests.scenarios.operations import calling, operate, results_of, waiting
from tests.scenarios.server import own_stage
from tt_persist._kinds.workflow.components.nexus import operations
from tt_persist._runtime.backoff import Backoff


async def test_operations_on_a_released_database_are_moved_whole(sql_url, tmp_path, monkeypatch):
    monkeypatch.setattr(operations, "_OUTCOME_WAITS", Backoff(2, 2))
    source = await open_kept(KEPT_FILES[0], tmp_path)
    async with own_stage("caller", source) as stage:
        shop, _, started = await waiting(stage)
        endpoints = await operate(stage, "list")
        await start_idle(stage, shop.operation(), workflow_id="under way")
        unanswered = await shop.task()

    await move(source, sql_url, shards=3)
    registry = await run_of(sql_url, "nexus-endpoints")
    assert list(registry["entries"]) == ["endpoints", "names"]

    async with own_stage("caller", sql_url) as stage:
        assert await operate(stage, "list") == endpoints
        shop = dataclasses.replace(shop, stage=stage)
        again = await shop.task()
        assert again.start.request_id == unanswered.start.request_id
        await again.succeed(c.payload("sent again"))
        await stage.run("under way").until("NexusOperationCompleted")
        # Its token was signed before the move.
        await dataclasses.replace(started, handler=shop).complete_by(c.complete(c.payloads("done")))
        assert await results_of(stage.run()) == ["done"]
    assert await reports(sql_url) == []


async def test_a_repair_restores_the_timer_on_which_an_attempt_depends(sqlite_url, monkeypatch):
    monkeypatch.setattr(operations, "_OUTCOME_WAITS", Backoff(1, 1))
    async with own_stage("caller", sqlite_url) as stage:
        shop, _, _ = await calling(stage)
    with contextlib.closing(sqlite3.connect(sqlite_url.removeprefix("sqlite:///"))) as database:
        database.executescript("DELETE FROM tt_timers; DELETE FROM tt_queue_tasks WHERE queue = 0")
    found = await reports(sqlite_url, repair=True)
    assert [(each.damage.problem, each.outcome) for each in found] == [
        ("missing_timer", "repaired")
    ]
    async with own_stage("caller", sqlite_url) as stage:
        await (await dataclasses.replace(shop, stage=stage).task()).succeed(c.payload("done"))
        await stage.run().until("NexusOperationCompleted")
