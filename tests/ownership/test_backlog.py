"""A task queue's owner, as an engine uses it."""

import asyncio
import gc
from contextlib import asynccontextmanager

import pytest

from tests.matching.rig import KEY, WatchedStore
from tests.matching.virtual_time import in_virtual_time
from tt_persist.backends.opening import open_stores
from tt_persist.errors import InvalidRequest, OutcomeUnknown, StoreUnavailable
from tt_persist.ownership import OwnedBacklog, WrongOwner
from tt_persist.ownership._task_queues import deliverer, keeper


async def take_backlog(store, key, address, on_lost=lambda: None):
    taken = await store.take_queue(key, address)
    held = deliverer.BacklogDeliverer(store, taken, on_lost, keeper.ReadAhead())
    return OwnedBacklog(held)


async def hand_over(backlog):
    backlog._deliverer.hand_over("next")
    await backlog._deliverer.wait_closed()


@asynccontextmanager
async def owning(store, address="a", **options):
    backlog = await take_backlog(store, KEY, address, **options)
    try:
        yield backlog
    finally:
        await hand_over(backlog)


@asynccontextmanager
async def watched(**options):
    async with open_stores("memory://") as stores:
        store = WatchedStore(stores.tasks)
        async with owning(store, **options) as backlog:
            yield backlog, store


def numbers(*bounds):
    return [b"%d" % number for number in range(*bounds)]


async def fill(backlog, tasks, priority=0):
    await asyncio.gather(*(backlog.append(data, priority=priority) for data in tasks))


async def take(backlog, count):
    taken = []
    for _ in range(count):
        async with await anext(backlog.tasks()) as task:
            taken.append(task.data)
    return taken


async def stored(store, priority=0):
    return [row.data for row in await store.read(KEY, priority, 0, 10_000)]


async def test_tasks_and_settings_pass_to_the_next_owner(db_url):
    async with open_stores(db_url) as stores:
        async with owning(stores.tasks) as backlog:
            await fill(backlog, numbers(700), priority=255)
            await backlog.append(b"urgent")
            await asyncio.gather(*(backlog.change_settings(lambda old: old + b"x") for _ in "123"))
            assert await take(backlog, 101) == [b"urgent", *numbers(100)]
        async with owning(stores.tasks, "b") as backlog:
            assert (backlog.key, backlog.count, backlog.settings) == (KEY, 600, b"xxx")
            assert await take(backlog, 600) == numbers(100, 700)
        assert (await stores.tasks.take_queue(KEY, "c")).backlog == {}


async def test_a_deposed_owner_changes_nothing(db_url):
    losses = []
    async with open_stores(db_url) as stores:
        async with owning(stores.tasks, on_lost=lambda: losses.append("a")) as old:
            await old.append(b"kept")
            await stores.tasks.take_queue(KEY, "b")
            await take(old, 1)
            for call in (old.append(b"late"), old.change_settings(lambda _: b"late")):
                with pytest.raises(WrongOwner) as raised:
                    await call
                assert raised.value.owner == "b"
            assert [delivery async for delivery in old.tasks()] == []
        assert (losses, await stored(stores.tasks)) == (["a"], [b"kept"])
        assert (await stores.tasks.take_queue(KEY, "b")).settings == b""


@in_virtual_time
async def test_appends_share_writes_and_a_long_backlog_stays_in_the_store():
    async with watched() as (backlog, store):
        await fill(backlog, numbers(3000))
        assert await take(backlog, 1500) == numbers(1500)
        gc.collect()
        in_memory = sum(type(each) is deliverer._Entry for each in gc.get_objects())
        assert in_memory <= 2 * keeper.PAGE_TASKS
        await asyncio.sleep(2)
        assert (backlog.count, await stored(store.real)) == (1500, numbers(1500, 3000))
        assert (store.calls["append"], store.calls["acknowledge"]) == (6, 1)


@in_virtual_time
async def test_few_large_tasks_are_in_memory_at_once():
    def in_memory():
        return len(backlog._deliverer.lanes[0].buffer)

    async with open_stores("memory://") as stores:
        async with owning(stores.tasks) as backlog:
            await fill(backlog, [bytes(256 * 1024)] * 300)
            assert in_memory() <= 32
        async with owning(stores.tasks) as backlog:
            for _ in range(300):
                await take(backlog, 1)
                assert in_memory() <= 32


async def leave_by_break(backlog):
    async for _ in backlog.tasks():
        break


async def leave_by_exception(backlog):
    async with await anext(backlog.tasks()):
        raise ValueError("not now")


async def leave_by_cancellation(backlog):
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.01), await anext(backlog.tasks()):
            await asyncio.sleep(1)


@pytest.mark.parametrize("leave", [leave_by_break, leave_by_exception, leave_by_cancellation])
@in_virtual_time
async def test_an_unfinished_task_stays_stored_and_comes_again(leave):
    async with watched() as (backlog, store):
        await fill(backlog, numbers(3))
        await leave(backlog)
        assert await take(backlog, 2) == numbers(1, 3)
        await asyncio.sleep(2)
        assert await stored(store.real) == numbers(3)
        assert await take(backlog, 1) == numbers(1)
        await asyncio.sleep(2)
        assert await stored(store.real) == []


@in_virtual_time
async def test_a_loop_that_is_cancelled_at_any_moment_loses_no_task():
    async with watched() as (backlog, _):
        for steps in range(5):
            await backlog.append(b"one")
            loop = asyncio.ensure_future(anext(backlog.tasks()))
            for _ in range(steps):
                await asyncio.sleep(0)
            loop.cancel()
            del loop
            assert await take(backlog, 1) == [b"one"]


@in_virtual_time
async def test_tasks_that_keep_failing_are_bounded_and_make_way(monkeypatch):
    monkeypatch.setattr(deliverer, "MAX_OUTSTANDING_TASKS", 3)
    async with watched() as (backlog, store):
        await fill(backlog, numbers(5))
        seen = []
        async for delivery in backlog.tasks():
            async with delivery as task:
                seen.append(task.data)
                if task.data < b"3":
                    raise TimeoutError
            if task.data == b"4":
                break
        assert seen.index(b"3") > 3 * (deliverer.ATTEMPTS_IN_PLACE - 1)
        await asyncio.sleep(2)
        assert set(await stored(store.real)) >= set(numbers(3))


@pytest.mark.parametrize("committed", [False, True])
@in_virtual_time
async def test_the_lease_is_taken_again_after_an_unknown_outcome(committed):
    async def unknown(write):
        if committed:
            await write()
        raise OutcomeUnknown("connection lost")

    async def unavailable(write):
        raise StoreUnavailable("no connection")

    async with watched() as (backlog, store):
        store.faults["append"] = [unknown, unavailable]
        for error in (OutcomeUnknown, StoreUnavailable):
            with pytest.raises(error):
                await backlog.append(error.__name__.encode())
        await backlog.append(b"last")
        expected = [b"OutcomeUnknown", b"last"] if committed else [b"last"]
        assert await take(backlog, len(expected)) == expected
        assert store.calls["take_queue"] == 2


@pytest.mark.parametrize(
    ("data", "priority", "cause"),
    [
        ("text", 0, "must be bytes, not str"),
        (bytes(256 * 1024 + 1), 0, "at most 262,144 bytes"),
        (b"", -1, "from 0 to 255"),
        (b"", 256, "from 0 to 255"),
        (b"", 1.0, "from 0 to 255"),
    ],
    ids=["text", "large", "negative", "high", "float"],
)
@in_virtual_time
async def test_a_bad_task_is_refused_alone(data, priority, cause):
    async with watched() as (backlog, store):
        good = asyncio.create_task(backlog.append(bytes(256 * 1024)))
        with pytest.raises(InvalidRequest, match=cause):
            await backlog.append(data, priority=priority)
        await good
        assert len(await stored(store.real)) == 1
