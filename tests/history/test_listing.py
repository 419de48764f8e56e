"""What lists show between one write of the visibility queue and the next."""

import asyncio

import pytest

from tests.history.stage import staged
from tests.matching.virtual_time import in_virtual_time
from tests.scenarios import commands as c
from tests.scenarios.by_hand import start_idle
from tests.scenarios.catalogue import connect
from tests.scenarios.server import own_server
from tests.scenarios.stage import Stage, eventually
from tt_persist._roles.history.processors import TaskProcessors
from tt_persist.errors import StoreUnavailable
from tt_persist.visibility import parse_query


async def test_a_run_that_has_continued_is_never_listed_without_its_successor(monkeypatch):
    update_visibility, held = TaskProcessors.update_visibility, []

    async def hold(processors, items):
        held.extend((processors, item) for item in items)

    async def is_held():
        return len(held) == 2

    monkeypatch.setattr(TaskProcessors, "update_visibility", hold)
    async with own_server() as address, connect(address) as connection:
        await start_idle(Stage("w", connection), c.continue_as_new(backoff_start_interval=c.HOUR))
        await eventually(is_held)
        for processors, item in held:
            await update_visibility(processors, [item])
            counted = await connection.client.count_workflows("ExecutionStatus = 'Running'")
            assert counted.count == 1


@pytest.mark.parametrize(("seconds_open", "task_count"), [(0, 1), (5, 2)])
@in_virtual_time
async def test_a_close_needs_a_task_only_if_the_last_has_read_the_run(
    seconds_open, task_count, monkeypatch
):
    update_visibility, tasks = TaskProcessors.update_visibility, []

    def note(processors, items):
        tasks.extend(items)
        return update_visibility(processors, items)

    monkeypatch.setattr(TaskProcessors, "update_visibility", note)
    async with staged() as stage:
        task = await stage.begin("a")
        await asyncio.sleep(seconds_open)
        await stage.answer(task, c.complete())
        await asyncio.sleep(5)
        completed = parse_query("ExecutionStatus = 'Completed'", stage.cluster.namespace)
        assert await stage.cluster.stores.visibility.count(completed) == 1
    assert len(tasks) == task_count


@pytest.mark.parametrize("crashes", [False, True])
@pytest.mark.parametrize("failing_step", ["_record_runs", "_write_visibility"])
@in_virtual_time
async def test_a_close_is_listed_though_the_task_before_it_has_failed(
    failing_step, crashes, monkeypatch
):
    """That task fails before it has read the run, and so stands for the close, or after."""

    async def fail(*_):
        raise StoreUnavailable("away")

    monkeypatch.setattr(TaskProcessors, failing_step, fail)
    async with staged() as stage:
        cluster, task = stage.cluster, await stage.begin("a")
        await asyncio.sleep(5)
        await stage.answer(task, c.complete())
        if crashes:
            await cluster.crash(cluster.hosts("history")[0])
            await cluster.add("history")
        monkeypatch.undo()
        await asyncio.sleep(60)
        completed = parse_query("ExecutionStatus = 'Completed'", cluster.namespace)
        assert await cluster.stores.visibility.count(completed) == 1
