"""A host's batches, bounds and background work do not depend on how many shards it has."""

import asyncio

import pytest

from tests.history.rig import NAMESPACE_ID, delayed, failing, metric, relist, running, send, sleep
from tests.history.test_immediate_queue import refusing
from tests.matching.virtual_time import in_virtual_time
from tt_persist.errors import StoreUnavailable
from tt_persist.execution import Queue
from tt_persist.ownership._shard_queues import immediate_queue, timer_queue
from tt_persist.testing.contract.samples import key_in
from tt_persist.visibility import Query

SHARDS = 256


@in_virtual_time
async def test_new_shards_are_taken_without_a_read_and_then_cost_nothing():
    async with running(SHARDS) as rig:
        await asyncio.sleep(3600)
        assert rig.store.calls == {"take_shard": SHARDS}
        assert asyncio.all_tasks() == {asyncio.current_task()}


@pytest.mark.parametrize("shards", [1, SHARDS])
@in_virtual_time
async def test_the_listings_of_all_shards_share_a_write(shards):
    async def note_size(changes):
        sizes.append(len(changes))
        await write(changes)

    async with running(shards) as rig:
        sizes, write = [], rig.stores.visibility.write
        rig.stores.visibility.write = note_size
        for number in range(150):
            await rig.apply(number, relist, 1)
        await asyncio.sleep(5)
        assert sizes == [150]


@in_virtual_time
async def test_a_shard_without_a_lease_keeps_no_other_from_being_listed():
    async with running(2) as rig:
        for number in range(20):
            await rig.apply(number, relist, 1)
        rig.store.faults["take_shard"] = [failing(StoreUnavailable("away"))] * 20
        rig.host.observe([await rig.steal()])
        await asyncio.sleep(1)
        listed = await rig.stores.visibility.count(Query(NAMESPACE_ID))
        assert 0 < listed == 20 - len(await rig.stored_tasks(Queue.VISIBILITY)) < 20
        await asyncio.sleep(60)
        assert await rig.stores.visibility.count(Query(NAMESPACE_ID)) == 20


@in_virtual_time
async def test_a_busy_host_acknowledges_once_for_several_tasks_and_leaves_few_to_repeat():
    async with running(SHARDS) as rig:
        await asyncio.sleep(60)
        for number in range(4000):
            await rig.apply(number % 1000, send, number)
            await asyncio.sleep(0.0025)
        assert rig.store.calls["acknowledge_tasks"] <= 4000 / 8
        assert len(await rig.stored_tasks()) <= 8 * SHARDS
        await asyncio.sleep(3)
        assert await rig.stored_tasks() == []


@in_virtual_time
async def test_the_shards_share_the_memory_for_tasks(monkeypatch):
    monkeypatch.setattr(immediate_queue, "_MAX_HELD_TASKS", 50)
    monkeypatch.setattr(immediate_queue, "_PAGE_TASKS", 10)
    async with running(SHARDS) as rig:
        before = metric("queue_tasks", queue="transfer")
        rig.before_delivery = refusing(lambda number: True)
        for number in range(600):
            await rig.apply(number, send, number)
        await asyncio.sleep(3)
        assert metric("queue_tasks", queue="transfer") - before == 50
        await rig.move_to("second")
        await asyncio.sleep(3)
        rig.before_delivery = None
        await asyncio.sleep(60)
        assert (sorted(rig.delivered), await rig.stored_tasks()) == (list(range(600)), [])


@in_virtual_time
async def test_the_shards_share_the_memory_for_timers(monkeypatch):
    monkeypatch.setattr(timer_queue, "_MAX_HELD_TIMERS", 2 * SHARDS)
    async with running(SHARDS) as rig:
        for number in range(1500):
            await rig.apply(number, sleep, 100 + number)
        shards = rig.host._queues.timers._shards.values()
        assert sum(len(shard.held) for shard in shards) <= 2 * SHARDS
        await asyncio.sleep(500)
        await rig.move_to("second")
        await asyncio.sleep(1200)
        assert [name for name, _ in rig.woken] == list(map(str, range(1500)))


@in_virtual_time
async def test_shards_that_cannot_be_taken_are_warned_of_together(caplog):
    async with running(SHARDS) as rig:
        rig.store.faults["take_shard"] = [failing(StoreUnavailable("away"))] * (5 * SHARDS)
        await rig.move_to("second")
        assert [record.message for record in caplog.records] == ["taking a shard keeps failing"]


@in_virtual_time
async def test_slow_tasks_of_workflows_in_many_shards_do_not_delay_another_workflow():
    async with running(SHARDS) as rig:
        rig.before_delivery = lambda number: asyncio.sleep(10 if number else 0)
        for name in range(24):
            await rig.apply(name, send, *range(1, 300))
        await asyncio.sleep(1)
        await rig.apply("bystander", send, 0)
        await asyncio.sleep(0.1)
        assert rig.delivered == [0]


@in_virtual_time
async def test_a_backlog_in_a_few_shards_does_not_send_all_later_tasks_through_the_table():
    async with running(SHARDS) as rig:
        for number in range(160):
            await rig.apply(key_in(1 + number % 8, number, NAMESPACE_ID).workflow_id, relist, 1)
        rig.store.faults["read_tasks"] = [delayed(before_seconds=0.02)] * 10_000
        await rig.move_to("second")
        for number in range(3000):
            if number == 1500:
                rig.store.calls.clear()
            await rig.apply(number, relist, 1)
            await asyncio.sleep(0.001)
        assert rig.store.calls["read_tasks"] == 0


@in_virtual_time
async def test_a_workflow_that_is_too_busy_keeps_no_other_from_being_listed():
    async with running(SHARDS, requests_per_workflow=1) as rig:
        for number in range(20):
            await rig.apply(number, relist, 1)
        async with rig.open(7):
            await asyncio.sleep(1)
            assert await rig.stores.visibility.count(Query(NAMESPACE_ID)) == 19
        await asyncio.sleep(10)
        assert await rig.stores.visibility.count(Query(NAMESPACE_ID)) == 20


@in_virtual_time
async def test_tasks_that_keep_timing_out_do_not_delay_the_retry_of_another_workflow():
    async def time_out_or_fail_twice(number):
        if number:
            await asyncio.sleep(20)
            raise TimeoutError
        if failures:
            raise failures.pop()

    failures = [StoreUnavailable("away"), StoreUnavailable("away")]
    async with running(SHARDS) as rig:
        rig.before_delivery = time_out_or_fail_twice
        await rig.apply("stuck", send, *range(1, 1000))
        await asyncio.sleep(600)
        await rig.apply("bystander", send, 0)
        await asyncio.sleep(1)
        assert rig.delivered == [0]
