"""Hosts that come and go, and whose a database is."""

import asyncio
import time
from collections import Counter

import pytest

from tests.history.rig import delayed, failing
from tests.ownership.rig import (
    RUN_ID,
    add_tasks,
    finish,
    in_virtual_time,
    key,
    key_in,
    queue_key,
    running,
)
from tt_persist import Server, StartupError, open_stores
from tt_persist.errors import CannotOpen, InvalidRequest, StoreUnavailable
from tt_persist.execution import Queue
from tt_persist.ownership import WrongOwner, join


async def collect(iterator, into):
    async for each in iterator:
        into.append(each)


async def owner_named_by(host, find, subject):
    try:
        await getattr(host.owner, find)(subject)
    except WrongOwner as wrong:
        return wrong.owner
    return host.owner.address


async def queue_of(address, host):
    for name in range(99):
        if await owner_named_by(host, "backlog", queue_key(name)) == address:
            return queue_key(name)
    raise AssertionError(f"{address} owns no task queue")


@in_virtual_time
async def test_hosts_share_the_work_and_name_each_other():
    async with running(shards=8) as engine:
        first, taken = await engine.start("first"), []
        following = asyncio.create_task(collect(first.owner.shards(), taken))
        await asyncio.sleep(0.1)
        second = await engine.start("second")
        await asyncio.sleep(1.1)
        assert Counter(await engine.shard_owners()) == {"first": 4, "second": 4}
        assert Counter(shard.is_owned for shard in taken) == {True: 4, False: 4}
        for find, subject in [("shard", key), ("backlog", queue_key)]:
            by_first = [await owner_named_by(first, find, subject(n)) for n in range(20)]
            assert by_first == [await owner_named_by(second, find, subject(n)) for n in range(20)]
            assert set(by_first) == {"first", "second"}

        await second.leave()
        await asyncio.sleep(1.1)
        assert sorted(shard.shard_id for shard in taken if shard.is_owned) == [*range(1, 9)]
        await first.leave()
        await following
        assert len(taken) == 12
        assert await owner_named_by(first, "shard", key("a")) == ""
        assert await owner_named_by(first, "backlog", queue_key()) == ""


@in_virtual_time
async def test_a_lost_lease_has_the_roster_read_at_once_and_a_stray_request_does_not():
    async with running(shards=2) as engine:
        first = await engine.start("first")
        await engine.start("second")
        moved = key_in((await engine.shard_owners()).index("second") + 1, 2)
        with pytest.raises(WrongOwner, match="second"):
            await add_tasks(await first.owner.shard(moved), b"", to=moved)
        await asyncio.sleep(0.1)
        first.roster.calls.clear()
        for _ in range(50):
            assert await owner_named_by(first, "shard", moved) == "second"
            await asyncio.sleep(0.01)
        assert first.roster.calls["heartbeat"] == 0


@in_virtual_time
async def test_a_frozen_host_is_replaced_cannot_write_and_gets_its_share_back():
    async with running(shards=2) as engine:
        first, second = await engine.start("first"), await engine.start("second")
        await asyncio.sleep(1.1)
        owners = await engine.shard_owners()
        its_key, its_queue = key_in(owners.index("first") + 1, 2), await queue_of("first", first)
        shard, backlog = await first.owner.shard(its_key), await first.owner.backlog(its_queue)

        first.thawed.clear()
        late = [add_tasks(shard, b"late", to=its_key), backlog.append(b"late")]
        refusals = asyncio.gather(*late, return_exceptions=True)
        await asyncio.sleep(4.1)
        assert await engine.shard_owners() == ["second", "second"]
        await (await second.owner.backlog(its_queue)).append(b"meanwhile")

        first.thawed.set()
        assert [type(error) for error in await refusals] == [WrongOwner, WrongOwner]
        await asyncio.sleep(2)
        assert await engine.shard_owners() == owners
        assert await engine.stored_tasks(shard.shard_id) == []
        assert (await finish((await first.owner.backlog(its_queue)).tasks())).data == b"meanwhile"


@in_virtual_time
async def test_a_backlog_follows_the_roster_and_is_taken_back_from_a_thief():
    async def work(host):
        async for backlog in host.owner.backlogs(queue):
            async for delivery in backlog.tasks():
                async with delivery as task:
                    done.append((host.owner.address, task.data))

    async def append(host, data):
        await (await host.owner.backlog(queue)).append(data)
        await asyncio.sleep(0.1)

    async with running() as engine:
        first, second, done = await engine.start("first"), await engine.start("second"), []
        await asyncio.sleep(1.1)
        queue = await queue_of("second", first)
        second.tasks.faults["take_queue"] += [failing(StoreUnavailable("away"))] * 3
        loops = asyncio.gather(work(first), work(second))
        await asyncio.sleep(1)
        await append(second, b"1")
        await second.leave()
        await asyncio.sleep(1.1)
        await append(first, b"2")
        await asyncio.sleep(2)  # Until it is acknowledged.
        await engine.stores.tasks.take_queue(queue, "thief")
        await asyncio.sleep(10)
        await append(first, b"3")
        await first.leave()
        await loops
        assert done == [("second", b"1"), ("first", b"2"), ("first", b"3")]


async def test_a_backlog_outlives_its_host(db_url):
    async with running(db_url) as engine:
        first = await engine.start("first")
        backlogs = await asyncio.gather(*(first.owner.backlog(queue_key()) for _ in range(3)))
        assert first.tasks.calls["take_queue"] == 1
        await backlogs[0].append(b"kept")
        with pytest.raises(InvalidRequest):
            await anext(first.owner.backlogs(queue_key("x" * 3000)))
        await first.leave()
        backlog = await (await engine.start("second")).owner.backlog(queue_key())
        assert (await finish(backlog.tasks())).data == b"kept"


@in_virtual_time
async def test_a_waiting_loop_ends_when_its_queue_is_taken():
    async with running() as engine:
        backlog = await (await engine.start()).owner.backlog(queue_key())
        await asyncio.sleep(20)
        await engine.stores.tasks.take_queue(queue_key(), "thief")
        async with asyncio.timeout(6):
            assert [delivery async for delivery in backlog.tasks()] == []


@in_virtual_time
async def test_backlogs_that_nothing_refers_to_make_room_for_others(monkeypatch):
    monkeypatch.setattr("tt_persist.ownership._task_queues.held.LOADED_QUEUES", 4)
    async with running() as engine:
        host = await engine.start()
        owner = host.owner
        for name in ("kept", "iterated", "at work", "idle"):
            await (await owner.backlog(queue_key(name))).append(b"task")
        kept = await owner.backlog(queue_key("kept"))
        tasks = (await owner.backlog(queue_key("iterated"))).tasks()
        with pytest.raises(StoreUnavailable, match="4 task queues in use"):
            await owner.backlog(queue_key("new"))
        async with await anext((await owner.backlog(queue_key("at work"))).tasks()):
            await asyncio.sleep(400)
            await owner.backlog(queue_key("new"))
        await kept.append(b"later")
        assert (await finish(tasks)).data == b"task"
        assert host.tasks.calls["take_queue"] == 5
        await asyncio.sleep(400)
        assert (await finish((await owner.backlog(queue_key("idle"))).tasks())).data == b"task"


@in_virtual_time
async def test_leaving_ends_every_loop_and_wait_and_leaves_no_task_behind():
    async def work(deliveries):
        async for delivery in deliveries:
            async with delivery:
                await asyncio.Event().wait()

    async with running() as engine:
        host = await engine.start()
        shard, backlog = await host.shard(), await host.owner.backlog(queue_key())
        await asyncio.gather(add_tasks(shard, b"1", b"2"), backlog.append(b"3"))
        host.tasks.faults["take_queue"].append(delayed(before_seconds=60))
        iterators = (shard.tasks(Queue.TRANSFER), shard.timers(), backlog.tasks())
        loops = asyncio.gather(*map(work, iterators), owner_named_by(host, "backlog", queue_key(2)))
        await asyncio.sleep(1)
        await host.leave()
        assert await asyncio.wait_for(loops, 0.1) == [None, None, None, ""]
        assert asyncio.all_tasks() == {asyncio.current_task()}
        assert await engine.stored_tasks() == [b"1", b"2"]


@in_virtual_time
async def test_hosts_with_one_address_are_warned_of_it(caplog):
    async with running() as engine:
        await engine.start("twin")
        await engine.start("twin")
        await asyncio.sleep(30)
    assert caplog.text.count("two hosts have one address") == 2


async def test_timers_follow_the_databases_clock(sql_url, monkeypatch):
    real_ns = time.time_ns
    async with running(sql_url) as engine:
        monkeypatch.setattr(time, "time_ns", lambda: real_ns() + 7200 * 10**9)
        host = await engine.start()
        assert abs(host.owner.now_ns() - real_ns()) < 60 * 10**9
        shard = await host.shard()
        async with shard.transaction(key("a")) as transaction:
            transaction.add_timer(real_ns() + 3600 * 10**9, RUN_ID)
            transaction.add_timer(real_ns(), RUN_ID)
        await finish(shard.timers())
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(shard.timers()), 0.05)


@in_virtual_time
async def test_a_shard_that_cannot_be_taken_is_unavailable_until_it_can():
    async with running() as engine:
        host = await engine.start()
        host.executions.faults["take_shard"] += [failing(StoreUnavailable("away"))] * 12
        await engine.stores.executions.take_shard(1, "thief")
        await asyncio.sleep(1.1)
        with pytest.raises(StoreUnavailable, match="shard 1 cannot be taken"):
            await host.shard()
        assert (await host.shard()).is_owned


async def enter(stores, **options):
    async with join(stores, **{"engine": "mine", "address": "host"} | options) as owner:
        return owner.namespace


async def test_an_engines_database_is_refused_to_servers_and_other_engines(db_url):
    async with open_stores(db_url, shard_count=2, serving=True) as stores:
        namespaces = await asyncio.gather(enter(stores), enter(stores, address="other"))
        with pytest.raises(CannotOpen, match="belongs to the engine 'mine', not 'yours'"):
            await enter(stores, engine="yours", adopt=True)
        with pytest.raises(StartupError, match="belongs to the engine 'mine'"):
            await Server(stores, port=0, clustered=False).__aenter__()
        assert (await stores.namespaces.list_after(None, 9)) * 2 == namespaces


@pytest.mark.parametrize("clustered", [True, False])
async def test_a_servers_database_is_refused_to_engines(clustered):
    async with open_stores("memory://") as stores:
        async with Server(stores, port=0, clustered=clustered):
            with pytest.raises(CannotOpen, match="a server"):
                await enter(stores, adopt=True)
        for adopt in (False, True):
            with pytest.raises(CannotOpen, match="seems to be a server's"):
                await enter(stores, adopt=adopt)
        async with Server(stores, port=0, clustered=clustered):
            pass


async def test_an_engine_adopts_the_shards_that_it_used_by_hand():
    async with open_stores("memory://") as stores:
        await stores.executions.take_shard(1, "by hand")
        with pytest.raises(CannotOpen, match="or adopt=True"):
            await enter(stores)
        assert await enter(stores, adopt=True) == await enter(stores)


@pytest.mark.parametrize(
    "options", [{"engine": ""}, {"address": ""}, {"ttl_seconds": 0}, {"ttl_seconds": float("nan")}]
)
async def test_bad_options_are_refused_before_anything_is_written(options):
    async with open_stores("memory://") as stores:
        with pytest.raises(ValueError, match="must"):
            await enter(stores, **options)
        assert await stores.namespaces.list_after(None, 9) == []
