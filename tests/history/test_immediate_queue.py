import asyncio

import pytest
from google.protobuf.wrappers_pb2 import Int64Value

from tests.history.rig import NAMESPACE_ID, delayed, failing, key, metric, relist, running, send
from tests.matching.virtual_time import in_virtual_time
from tt_persist._api.errors import Unavailable
from tt_persist.errors import StoreUnavailable
from tt_persist.execution import TASK_ID_RANGE_BITS, Commit, Queue, QueueTask, TimerTask
from tt_persist.ownership._shard_queues import immediate_queue
from tt_persist.visibility import Query


def refusing(is_refused):
    async def refuse(number):
        if is_refused(number):
            raise Unavailable("away")

    return refuse


@in_virtual_time
async def test_tasks_are_handed_on_in_memory_and_removed_in_ranges():
    async with running() as rig:
        await asyncio.sleep(60)
        rig.store.calls.clear()
        for number in range(100):
            await rig.apply("a", send, number)
        await asyncio.sleep(60)
        assert rig.delivered == list(range(100))
        assert await rig.stored_tasks() == []
        assert rig.store.calls == {"current_run": 1, "commit": 100, "acknowledge_tasks": 1}


@in_virtual_time
async def test_nothing_is_delivered_before_it_is_durable():
    async with running() as rig:
        rig.store.faults["commit"] = [delayed(5), failing(StoreUnavailable("away"))]
        slow = asyncio.create_task(rig.apply("a", send, 1))
        await asyncio.sleep(4)
        assert rig.delivered == []
        await slow
        with pytest.raises(StoreUnavailable):
            await rig.apply("a", send, 2)
        await asyncio.sleep(60)
        assert rig.delivered == [1]


@in_virtual_time
async def test_acknowledgement_waits_for_a_commit_in_flight():
    async with running() as rig:
        rig.store.faults["commit"] = [delayed(after_seconds=10)]
        slow = asyncio.create_task(rig.apply("a", send, 1))
        await asyncio.sleep(1)
        await rig.apply("b", send, 2)
        await asyncio.sleep(5)
        assert rig.delivered == [2]
        assert len(await rig.stored_tasks()) == 2
        await slow
        await asyncio.sleep(5)
        assert (rig.delivered, await rig.stored_tasks()) == ([2, 1], [])


@in_virtual_time
async def test_a_failing_task_holds_up_no_other_and_outlives_its_host():
    async with running() as rig:
        rig.before_delivery = refusing(lambda number: number == 2)
        await rig.apply("a", send, 1, 2, 3)
        await asyncio.sleep(60)
        assert rig.delivered == [1, 3]
        rig.before_delivery = None
        await rig.move_to("second")
        await asyncio.sleep(5)
        assert (rig.delivered, await rig.stored_tasks()) == ([1, 3, 2, 3], [])


@in_virtual_time
async def test_a_backlog_beyond_memory_waits_in_the_table(monkeypatch):
    monkeypatch.setattr(immediate_queue, "_MAX_HELD_TASKS", 50)
    monkeypatch.setattr(immediate_queue, "_PAGE_TASKS", 10)
    async with running() as rig:
        before = metric("queue_tasks", queue="transfer")
        rig.before_delivery = refusing(lambda number: True)
        for number in range(500):
            await rig.apply(number % 7, send, number)
        await asyncio.sleep(10)
        assert metric("queue_tasks", queue="transfer") - before == 50

        rig.before_delivery = lambda number: asyncio.sleep(0.1)
        for number in range(500, 1000):
            await rig.apply(number % 7, send, number)
            await asyncio.sleep(0.02)
        await asyncio.sleep(60)
        assert sorted(rig.delivered) == list(range(1000))
        assert await rig.stored_tasks() == []
        assert metric("queue_tasks", queue="transfer") == before


@pytest.mark.parametrize("held_seconds", [0.5, 2, 10])
@in_virtual_time
async def test_a_theft_repeats_a_small_share_of_the_work(held_seconds):
    async with running() as rig:
        for number in range(200):
            await rig.apply("a", send, number)
            await asyncio.sleep(held_seconds / 200)
        await rig.steal()
        await rig.move_to("second")
        await asyncio.sleep(5)
        assert set(rig.delivered) == set(range(200))
        assert len(rig.delivered) <= 250


@in_virtual_time
async def test_a_shard_that_comes_back_repeats_no_finished_task():
    async with running() as rig:
        await asyncio.sleep(60)
        rig.before_delivery = refusing(lambda number: number == 3)
        await rig.apply("a", send, 1, 2, 3, 4)
        await asyncio.sleep(0.01)
        rig.host.observe([await rig.steal()])
        rig.before_delivery = None
        await asyncio.sleep(5)
        assert (rig.delivered, await rig.stored_tasks()) == ([1, 2, 4, 3], [])

        await rig.apply("a", send, 5)
        await asyncio.sleep(0.01)
        rig.host.observe([await rig.steal()])
        await asyncio.sleep(5)
        assert (rig.delivered[4:], await rig.stored_tasks()) == ([5], [])


@in_virtual_time
async def test_a_shard_that_comes_back_finds_the_tasks_and_timers_of_the_owner_between():
    async with running() as rig:
        await rig.apply("a", send, 1)
        await asyncio.sleep(0.001)
        lease = await rig.steal()
        task_id, run_id = lease.range_id << TASK_ID_RANGE_BITS, NAMESPACE_ID
        data = Int64Value(value=2).SerializeToString()
        task = QueueTask(Queue.TRANSFER, task_id, key("b"), run_id, data)
        timer = TimerTask(1, task_id + 1, key("b"), run_id)
        await rig.stores.executions.commit(Commit(lease, key("b"), tasks=[task], timers=[timer]))
        rig.host.observe([lease])
        await asyncio.sleep(5)
        assert rig.delivered == [1, 2]
        assert (await rig.stored_tasks(), await rig.stored_timers()) == ([], [])


@in_virtual_time
async def test_a_host_starts_no_task_while_it_has_no_lease():
    async with running() as rig:
        rig.before_delivery = refusing(lambda number: True)
        await rig.apply("a", send, 1)
        await asyncio.sleep(0.01)
        rig.store.faults["take_shard"] = [delayed(10)]
        rig.host.observe([await rig.steal()])
        rig.before_delivery = None
        await asyncio.sleep(9)
        assert rig.delivered == []
        await asyncio.sleep(5)
        assert (rig.delivered, await rig.stored_tasks()) == ([1], [])


@in_virtual_time
async def test_failed_reads_and_acknowledgements_are_tried_again():
    async with running() as rig:
        rig.before_delivery = refusing(lambda number: True)
        await rig.apply("a", send, 1)
        for method in ("read_tasks", "acknowledge_tasks"):
            rig.store.faults[method] = [failing(StoreUnavailable("away"))] * 5
        await rig.move_to("second")
        rig.before_delivery = None
        await asyncio.sleep(60)
        assert (rig.delivered, await rig.stored_tasks()) == ([1], [])


@in_virtual_time
async def test_a_record_that_the_store_refuses_keeps_no_other_from_being_listed():
    async with running() as rig:
        for number in range(20):
            await rig.apply(number, relist, -1 if number == 7 else 1)
        await asyncio.sleep(5)
        assert await rig.stores.visibility.count(Query(NAMESPACE_ID)) == 19
        await rig.apply(7, relist, 1)
        await asyncio.sleep(60)
        assert await rig.stores.visibility.count(Query(NAMESPACE_ID)) == 20
        assert await rig.stored_tasks(Queue.VISIBILITY) == []


@in_virtual_time
async def test_a_host_that_hands_a_shard_over_cancels_its_deliveries():
    async with running() as rig:
        held_before = metric("queue_tasks", queue="transfer")
        rig.before_delivery = lambda number: asyncio.sleep(5)
        await rig.apply("a", send, 1, 2)
        await asyncio.sleep(1)
        rig.host.assign(lambda _: "second")
        await asyncio.sleep(10)
        assert rig.delivered == []
        assert metric("queue_tasks", queue="transfer") == held_before
        rig.host.assign(lambda _: "first")
        await asyncio.sleep(10)
        assert (rig.delivered, await rig.stored_tasks()) == ([1, 2], [])
