"""The iterators of an owned shard: what they deliver, and what finishes it."""

import asyncio

import pytest

from tests.history.rig import delayed, failing
from tests.ownership.rig import (
    RUN_ID,
    add_tasks,
    finish,
    in_virtual_time,
    key,
    key_in,
    now_ns,
    running,
    until,
)
from tt_persist.errors import InvalidRequest, StoreUnavailable
from tt_persist.execution import Queue
from tt_persist.ownership._shard_queues import immediate_queue

SECOND = 10**9


async def add_timers(shard, *times_ns, to=key("a")):  # noqa: B008
    async with shard.transaction(to) as transaction:
        return [transaction.add_timer(at_ns, RUN_ID) for at_ns in times_ns]


async def spend(shard, timer):
    async with shard.transaction(key("a")) as transaction:
        transaction.spend_timer(timer)


async def is_silent(deliveries):
    try:
        await asyncio.wait_for(anext(deliveries), 100)
    except TimeoutError:
        return True
    return False


async def test_the_next_owner_gets_what_is_unfinished_and_the_tables_end_empty(db_url):
    async with running(db_url) as engine:
        first = await engine.start()
        shard = await first.shard()
        await add_tasks(shard, b"done", b"left")
        await add_timers(shard, 1, 2)
        await finish(shard.tasks(Queue.TRANSFER))
        await asyncio.sleep(0.01)
        await first.leave()
        assert await engine.stored_tasks() == [b"left"]

        shard = await (await engine.start("second")).shard()
        assert (await finish(shard.tasks(Queue.TRANSFER))).data == b"left"
        assert [(await finish(shard.timers())).fire_at_ns for _ in range(2)] == [1, 2]

        async def is_empty():
            return not (await engine.stored_tasks() or await engine.stored_timers())

        await until(is_empty)


@in_virtual_time
async def test_a_task_is_removed_only_with_all_before_it():
    async with running() as engine:
        shard = await (await engine.start()).shard()
        await add_tasks(shard, b"1", b"2", b"3")
        deliveries = [await anext(shard.tasks(Queue.TRANSFER)) for _ in range(3)]
        for number, left in [(2, [b"1", b"2", b"3"]), (0, [b"2", b"3"]), (1, [])]:
            async with deliveries[number]:
                pass
            await asyncio.sleep(5)
            assert await engine.stored_tasks() == left
        with pytest.raises(RuntimeError, match="only once"):
            await deliveries[0].__aenter__()


async def raises(deliveries):
    async with await anext(deliveries):
        raise ZeroDivisionError


async def is_cancelled(deliveries):
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(1), await anext(deliveries):
            await asyncio.sleep(2)


async def breaks_before_opening(deliveries):
    async for _ in deliveries:
        break


@pytest.mark.parametrize("is_timer", [False, True])
@pytest.mark.parametrize("leave_unfinished", [raises, is_cancelled, breaks_before_opening])
@in_virtual_time
async def test_what_is_left_unfinished_is_kept_and_comes_again(leave_unfinished, is_timer, caplog):
    async with running() as engine:
        shard = await (await engine.start()).shard()
        await (add_timers(shard, 1) if is_timer else add_tasks(shard, b"task"))
        deliveries = shard.timers() if is_timer else shard.tasks(Queue.TRANSFER)
        stored = engine.stored_timers if is_timer else engine.stored_tasks
        await leave_unfinished(deliveries)
        await asyncio.sleep(5)
        assert len(await stored()) == 1
        await finish(deliveries)
        assert await is_silent(deliveries)
        assert await stored() == []
    assert ("ZeroDivisionError" in caplog.text) == (leave_unfinished is raises)


@in_virtual_time
async def test_the_end_of_a_lease_cancels_its_blocks_and_ends_its_loops():
    async def work(shard):
        async for delivery in shard.tasks(Queue.TRANSFER):
            async with delivery as task:
                begun.append(task.data)
                await asyncio.Event().wait()

    async with running() as engine:
        host, begun = await engine.start(), []
        shard = await host.shard()
        await add_tasks(shard, b"1", b"2", b"3")
        unopened = await anext(shard.tasks(Queue.TRANSFER))
        loops = asyncio.gather(work(shard), work(shard), work(shard))
        await engine.stores.executions.take_shard(1, "thief")
        await asyncio.wait_for(loops, 2)
        assert begun == [b"2", b"3"]
        async with unopened:
            await asyncio.sleep(1)
            begun.append(b"too late")
        assert begun == [b"2", b"3"]

        tasks = (await host.shard()).tasks(Queue.TRANSFER)
        assert {(await finish(tasks)).data for _ in range(3)} == {b"1", b"2", b"3"}


@in_virtual_time
async def test_timers_come_in_order_and_never_early():
    async with running() as engine:
        shard, began_ns = await (await engine.start()).shard(), now_ns()
        await add_timers(shard, *(began_ns + seconds * SECOND for seconds in (30, 10, 20)))
        for seconds in (10, 20, 30):
            timer = await finish(shard.timers())
            assert timer.fire_at_ns == began_ns + seconds * SECOND
            assert 0 <= now_ns() - timer.fire_at_ns < SECOND // 100


@pytest.mark.parametrize("when", ["early", "due", "in its block", "in its backoff"])
@in_virtual_time
async def test_a_spent_timer_is_not_delivered(when):
    async with running() as engine:
        host = await engine.start()
        shard = await host.shard()
        (timer,) = await add_timers(shard, now_ns() + SECOND)
        await asyncio.sleep(0 if when == "early" else 2)
        if when == "in its backoff":
            await raises(shard.timers())
            await asyncio.sleep(0.01)
        if when == "in its block":
            async with await anext(shard.timers()) as delivered:
                await spend(shard, delivered)
                raise ZeroDivisionError
        else:
            await spend(shard, timer)
        assert await is_silent(shard.timers())
        assert host.executions.calls["commit"] == 2


@in_virtual_time
async def test_a_timer_that_is_spent_while_its_page_is_read_is_not_delivered():
    async with running() as engine:
        host = await engine.start()
        (timer,) = await add_timers(await host.shard(), now_ns() + 10 * SECOND)
        host.executions.faults["read_timers"].append(delayed(after_seconds=5))
        await engine.stores.executions.take_shard(1, "thief")
        await asyncio.sleep(2)
        shard = await host.shard()
        await spend(shard, timer)
        assert await is_silent(shard.timers())


@in_virtual_time
async def test_a_shard_that_is_not_read_holds_up_no_other_and_loses_nothing():
    async with running(shards=2) as engine:
        owner = (await engine.start()).owner
        slow_key, quick_key = key_in(1, 2), key_in(2, 2)
        slow, quick = await owner.shard(slow_key), await owner.shard(quick_key)
        task_ids = await add_tasks(slow, *[b""] * 600, to=slow_key)
        timers = await add_timers(slow, *range(1, 601), to=slow_key)
        await asyncio.sleep(1)
        await add_tasks(quick, b"quick", to=quick_key)
        await add_timers(quick, now_ns(), to=quick_key)
        async with asyncio.timeout(0.1):
            await finish(quick.tasks(Queue.TRANSFER))
            await finish(quick.timers())

        async with slow.transaction(slow_key) as transaction:
            for timer in timers[250:300]:
                transaction.spend_timer(timer)
        del timers[250:300]
        assert [(await finish(slow.tasks(Queue.TRANSFER))).task_id for _ in task_ids] == task_ids
        assert [(await finish(slow.timers()))[:2] for _ in timers] == timers


@pytest.mark.parametrize("size", [0, 5000])
@in_virtual_time
async def test_a_shard_that_fills_the_hosts_memory_starves_no_other(monkeypatch, size):
    monkeypatch.setattr(immediate_queue, "_MAX_HELD_TASKS", 600)
    monkeypatch.setattr(immediate_queue, "_MAX_HELD_BYTES", 50_000)
    async with running(shards=2) as engine:
        owner = (await engine.start()).owner
        stuck_key, busy_key = key_in(1, 2), key_in(2, 2)
        stuck, busy = await owner.shard(stuck_key), await owner.shard(busy_key)
        await add_tasks(stuck, *[bytes(size)] * 700, to=stuck_key)
        task_ids = await add_tasks(busy, *[bytes(size)] * 100, to=busy_key)
        await asyncio.sleep(1)
        assert owner._shards._queues.tasks[Queue.TRANSFER]._fresh.count <= 620
        async with asyncio.timeout(1):
            delivered = [(await finish(busy.tasks(Queue.TRANSFER))).task_id for _ in task_ids]
        assert delivered == task_ids


@in_virtual_time
async def test_the_effect_of_a_timer_that_was_spent_meanwhile_does_not_commit(caplog):
    async with running() as engine:
        shard = await (await engine.start()).shard()
        (timer_key,) = await add_timers(shard, 1)
        async with await anext(shard.timers()) as timer:
            await spend(shard, timer_key)
            async with shard.transaction(timer.key) as transaction:
                transaction.add_task(Queue.TRANSFER, RUN_ID, b"effect")
                transaction.spend_timer(timer)
        assert await is_silent(shard.timers())
        assert (await engine.stored_tasks(), caplog.text) == ([], "")
        with pytest.raises(InvalidRequest, match="the timer belongs to"):
            await spend(shard, timer._replace(key=key("b")))


@in_virtual_time
async def test_a_finished_timer_is_not_repeated_while_the_database_is_away():
    async with running() as engine:
        host = await engine.start()
        shard = await host.shard()
        await add_timers(shard, 1)
        host.executions.faults["commit"] += [failing(StoreUnavailable("away"))] * 12
        await finish(shard.timers())
        assert await is_silent(shard.timers())
        assert await engine.stored_timers() == []


@in_virtual_time
async def test_a_delivery_cannot_be_finished_before_the_transaction_around_it():
    async with running() as engine:
        shard = await (await engine.start()).shard()
        await add_tasks(shard, b"task")
        delivery = await anext(shard.tasks(Queue.TRANSFER))
        with pytest.raises(RuntimeError, match="open the transaction inside the delivery's block"):
            async with shard.transaction(key("a")), delivery:
                pass
        async with delivery as task, shard.transaction(key("a")):
            pass
        assert task.data == b"task"


@in_virtual_time
async def test_an_exception_is_logged_even_if_the_lease_has_ended(caplog):
    async with running() as engine:
        host = await engine.start()
        shard = await host.shard()
        await add_tasks(shard, b"task")
        async with await anext(shard.tasks(Queue.TRANSFER)):
            leaving = asyncio.create_task(host.leave())
            try:
                await asyncio.Event().wait()
            finally:
                raise ZeroDivisionError
        await leaving
    assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError]
