"""Resets at the edges: a crash after the first commit, and a new run near its limits."""

import asyncio

import pytest

from tests.scenarios import commands as c
from tests.scenarios.by_hand import start_idle
from tests.scenarios.catalogue import connect
from tests.scenarios.server import own_server
from tests.scenarios.stage import Stage
from tt_persist._api.errors import Unavailable
from tt_persist._roles.history.shard import LoadedShard


@pytest.mark.parametrize("ending", ["completed", "continued"])
async def test_the_base_names_the_new_run_though_the_call_ends_at_its_first_commit(
    sqlite_url, monkeypatch, ending
):
    commit, committed = LoadedShard.commit, []

    async def commit_once(*arguments):
        if committed:
            raise Unavailable("the host has crashed")
        committed.append(await commit(*arguments))

    async with own_server(sqlite_url) as address, connect(address) as connection:
        later = c.continue_as_new(backoff_start_interval=c.HOUR)
        closing = c.complete() if ending == "completed" else later
        base = await start_idle(Stage("w", connection), closing)
        monkeypatch.setattr(LoadedShard, "commit", commit_once)
        await base.reset_call(4).outcome()
    monkeypatch.undo()

    async with own_server(sqlite_url) as address, connect(address) as connection:
        stage = Stage("w", connection)
        new_run_id = (await stage.run().describe()).workflow_execution_info.execution.run_id
        async with asyncio.timeout(20):
            await stage.run(run_id=base.run_id).described(
                lambda described: described.workflow_extended_info.reset_run_id == new_run_id
            )


async def test_a_reset_is_refused_unless_its_run_has_room_for_a_task():
    async with own_server(history_events=20) as address, connect(address) as connection:
        first = await start_idle(Stage("w", connection))
        for _ in range(8):
            await first.signal()
        await first.step(c.continue_as_new())
        second = await first.successor("ContinuedAsNew")
        for _ in range(5):
            await second.signal()
        fitting = await first.reset(4)
        await fitting.step()
        await fitting.ends_with("Signaled Task")

        await fitting.terminate()
        third = await start_idle(first.stage)
        for _ in range(14):
            await third.signal()
        await third.reset_call(4).refused("INVALID_ARGUMENT", "limit of 20 events")
        assert not await third.find("Terminated")
