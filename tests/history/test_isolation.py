"""One workflow's tasks, however many, slow or failing, do not hold up another's."""

import asyncio
import contextlib
from collections import Counter

import pytest
from temporalio.api.enums.v1 import EventType

from tests.history.rig import metric, running, send
from tests.history.stage import activities, staged
from tests.history.test_immediate_queue import refusing
from tests.matching.virtual_time import in_virtual_time
from tests.scenarios import commands
from tt_persist._api.errors import InvalidArgument, Unavailable
from tt_persist.ownership._shard_queues import immediate_queue


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(immediate_queue, "_MAX_HELD_TASKS", 50)
    monkeypatch.setattr(immediate_queue, "_PAGE_TASKS", 10)


@in_virtual_time
async def test_signals_that_wait_on_a_closing_workflow_do_not_stop_its_shard(little_memory):
    async with staged() as stage:
        task = await stage.begin("closing")
        await stage.signal("closing")
        with contextlib.suppress(InvalidArgument):
            await stage.answer(task, commands.complete())
        task = await stage.poll("closing")
        for sender in "abc":
            signals = [commands.signal_external("closing")] * 40
            await stage.answer(await stage.begin(sender), *signals)
        await asyncio.sleep(10)
        assert await stage.seconds_until_a_new_workflow_gets_its_task() < 0.1

        await stage.answer(task)
        await asyncio.sleep(30)
        types = [event.event_type for event in (await stage.read("closing")).history.events]
        assert types.count(EventType.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED) == 1 + 3 * 40


@pytest.mark.parametrize("workflows", [1, 100])
@in_virtual_time
async def test_activities_for_busy_queues_do_not_delay_another_workflow(workflows):
    async def work_slowly(queue):
        while True:
            await stage.poll_activity(queue)
            await asyncio.sleep(1)

    async with staged() as stage:
        workers = [asyncio.create_task(work_slowly(f"busy-{number}")) for number in range(20)]
        await asyncio.sleep(1)
        for name in range(workflows):
            scheduled = activities(2000 // workflows, lambda number: f"busy-{number % 20}")
            await stage.answer(await stage.begin(str(name)), *scheduled)
        assert await stage.seconds_until_a_new_workflow_gets_its_task() < 0.1
        for worker in workers:
            worker.cancel()


@in_virtual_time
async def test_slow_tasks_beyond_memory_do_not_delay_another_workflow(monkeypatch):
    monkeypatch.setattr(immediate_queue, "_MAX_HELD_TASKS", 5000)
    async with running() as rig:
        rig.before_delivery = lambda number: asyncio.sleep(10 if number else 0)
        await rig.apply("many", send, *range(1, 6000))
        await rig.apply("bystander", send, 0)
        await asyncio.sleep(0.1)
        assert rig.delivered == [0]
        await asyncio.sleep(600)
        assert (sorted(rig.delivered), await rig.stored_tasks()) == (list(range(6000)), [])


@in_virtual_time
async def test_a_burst_of_tasks_is_spread_over_iterations_of_the_loop():
    async with running() as rig:
        await rig.apply("many", send, *range(1000))
        most = 0
        while (before := len(rig.delivered)) < 1000:
            await asyncio.sleep(0)
            most = max(most, len(rig.delivered) - before)
        assert most <= 8


@in_virtual_time
async def test_a_flood_of_failing_tasks_leaves_the_loop_idle_between_bursts():
    async def refuse(number):
        attempts_at[asyncio.get_running_loop().time()] += 1
        raise Unavailable("away")

    attempts_at = Counter()
    async with running() as rig:
        rig.before_delivery = refuse
        await rig.apply("many", send, *range(1000))
        await asyncio.sleep(2)
    assert attempts_at.total() >= 1000
    assert max(attempts_at.values()) <= 40


@in_virtual_time
async def test_failing_tasks_beyond_memory_are_all_tried_again(little_memory):
    async with running() as rig:
        before = metric("queue_tasks", queue="transfer")
        rig.before_delivery = refusing(lambda number: number % 2)
        for number in range(400):
            await rig.apply(number, send, number)
        await asyncio.sleep(20)
        assert sorted(rig.delivered) == list(range(0, 400, 2))
        assert metric("queue_tasks", queue="transfer") - before == 50

        # Those that have filled memory go on failing.
        rig.before_delivery = refusing(lambda number: number < 300)
        await asyncio.sleep(20)
        assert sorted(rig.delivered[200:]) == list(range(301, 400, 2))
        rig.before_delivery = None
        await asyncio.sleep(20)
        assert (sorted(rig.delivered), await rig.stored_tasks()) == (list(range(400)), [])


@in_virtual_time
async def test_a_warning_names_the_workflow_and_is_not_repeated_for_each_task(caplog):
    async with running() as rig:
        rig.before_delivery = refusing(lambda number: True)
        await rig.apply("order-7", send, *range(100))
        await asyncio.sleep(5)
        warned = [getattr(record, "workflow_id", None) for record in caplog.records]
        assert warned == ["order-7"]


@in_virtual_time
async def test_a_burst_of_activities_reaches_an_unloaded_queue_in_order():
    async with staged() as stage:
        await stage.answer(await stage.begin("a"), *activities(300))
        await asyncio.sleep(1)
        started = [(await stage.poll_activity("idle")).activity_id for _ in range(300)]
        assert started == [str(number) for number in range(300)]
