"""An owned shard's transactions, on each backend."""

import asyncio
import uuid

import pytest

from tests.history.rig import delayed
from tests.ownership.rig import RUN_ID, add_tasks, finish, key, key_in, running
from tt_persist.errors import AlreadyRunning, InvalidRequest, OutcomeUnknown, VersionConflict
from tt_persist.execution import Queue, RecordBatch, StreamWrite
from tt_persist.ownership import WrongOwner

NEXT_RUN_ID = str(uuid.UUID(int=2))


@pytest.fixture
async def engine(db_url):
    async with running(db_url) as engine:
        yield engine


@pytest.fixture
async def host(engine):
    return await engine.start()


async def load(host, run_id=None):
    async with (await host.shard()).transaction(key("a")) as transaction:
        return await transaction.load(run_id)


async def count(shard):
    async with shard.transaction(key("a")) as transaction:
        if run := await transaction.load():
            transaction.update(run, b"%d" % (int(run.state) + 1))
        else:
            transaction.create(RUN_ID, b"1")


async def test_a_run_is_created_changed_replaced_and_deleted(engine, host):
    shard, store = await host.shard(), engine.stores.executions
    async with shard.transaction(key("a")) as transaction:
        transaction.create(RUN_ID, b"new", events=[b"1"], entries={b"x": b"1", b"y": b"2"})
    async with shard.transaction(key("a")) as transaction:
        transaction.update(await transaction.load(), events=[b"2", b"3"], entries={b"x": None})
        transaction.write_stream(StreamWrite(RUN_ID, RecordBatch(0, 1, b"record")))
    run = await load(host)
    assert (run.version, run.state, run.entries, run.is_open) == (2, b"new", {b"y": b"2"}, True)
    assert [each.data for each in await store.read_history(1, RUN_ID, 1, 9)] == [b"1", b"2", b"3"]
    assert await store.read_stream(1, RUN_ID, 0, 1, 99) == [(0, 1, b"record")]

    with pytest.raises(AlreadyRunning):
        async with shard.transaction(key("a")) as transaction:
            transaction.create(NEXT_RUN_ID, b"")
    async with shard.transaction(key("a")) as transaction:
        transaction.update(run, b"old", is_open=False)
        transaction.create(NEXT_RUN_ID, b"next")
    assert ((await load(host)).state, (await load(host, RUN_ID)).state) == (b"next", b"old")

    with pytest.raises(VersionConflict):
        async with shard.transaction(key("a")) as transaction:
            transaction.delete(run)
    async with shard.transaction(key("a")) as transaction:
        transaction.delete(await transaction.load())
    assert await load(host) is None
    assert shard.is_owned


async def test_transactions_on_one_key_take_turns(host):
    shard = await host.shard()
    await asyncio.gather(*(count(shard) for _ in range(10)))
    assert (await load(host)).state == b"10"


async def test_a_block_that_raises_or_changes_nothing_writes_nothing(host):
    with pytest.raises(ZeroDivisionError):
        async with (await host.shard()).transaction(key("a")) as transaction:
            transaction.create(RUN_ID, b"")
            raise ZeroDivisionError
    assert await load(host) is None
    assert host.executions.calls["commit"] == 0


async def test_a_cancelled_commit_ends_and_keeps_the_lease(host):
    shard = await host.shard()
    host.executions.faults["commit"].append(delayed(before_seconds=0.05))
    adding = asyncio.create_task(add_tasks(shard, b"kept"))
    await asyncio.sleep(0.01)
    adding.cancel()
    await asyncio.wait([adding])
    assert (await finish(shard.tasks(Queue.TRANSFER))).data == b"kept"
    assert shard.is_owned


@pytest.mark.parametrize("has_landed", [True, False])
async def test_after_an_unknown_outcome_a_new_lease_shows_what_happened(host, has_landed):
    async def lose_connection(call):
        late.append(call)
        if has_landed:
            await call()
        raise OutcomeUnknown("the connection was lost")

    shard, late = await host.shard(), []
    host.executions.faults["commit"].append(lose_connection)
    with pytest.raises(OutcomeUnknown):
        await count(shard)
    with pytest.raises(WrongOwner, match="first"):
        await count(shard)
    assert (await load(host) is not None) == has_landed
    with pytest.raises(Exception, match="now owned by 'first'"):
        await late[0]()


async def test_a_deposed_owner_writes_nothing_and_takes_its_shard_back(engine, host):
    shard = await host.shard()
    await shard.confirm()
    await engine.stores.executions.take_shard(1, "thief")
    with pytest.raises(WrongOwner, match="thief"):
        await count(shard)
    with pytest.raises(WrongOwner):
        await shard.confirm()
    await count(await host.shard())
    assert (await load(host)).state == b"1"


async def test_a_lease_whose_task_ids_are_spent_is_taken_again(engine, monkeypatch):
    monkeypatch.setattr("tt_persist.ownership._lease._TASK_IDS", 4)
    host = await engine.start()
    earlier_ids = await add_tasks(await host.shard(), b"1", b"2")
    with pytest.raises(WrongOwner, match="first"):
        await add_tasks(await host.shard(), b"3", b"4")
    assert min(await add_tasks(await host.shard(), b"3", b"4")) > max(earlier_ids)
    tasks = (await host.shard()).tasks(Queue.TRANSFER)
    assert {(await finish(tasks)).data for _ in range(4)} == {b"1", b"2", b"3", b"4"}


async def test_bad_values_are_refused_and_keep_the_lease(host):
    shard = await host.shard()
    for change in (
        lambda transaction: transaction.create("no UUID", b""),
        lambda transaction: transaction.create(RUN_ID, "text"),
        lambda transaction: transaction.add_task(7, RUN_ID),
        lambda transaction: transaction.add_task(Queue.TRANSFER, RUN_ID, "text"),
        lambda transaction: transaction.add_timer(1.5, RUN_ID),
    ):
        with pytest.raises(InvalidRequest):
            async with shard.transaction(key("a")) as transaction:
                change(transaction)
    assert shard.is_owned


async def test_misuse_is_named():
    async with running(shards=2) as engine:
        host = await engine.start()
        shard = await host.shard()
        await count(shard)
        async with shard.transaction(key("a")) as transaction:
            run = await transaction.load()
            with pytest.raises(RuntimeError, match="already in a transaction"):
                await count(shard)
            with pytest.raises(InvalidRequest, match="belongs to"):
                transaction.update(run._replace(key=key("b")))
        with pytest.raises(RuntimeError, match="has ended"):
            transaction.update(run)
        with pytest.raises(InvalidRequest, match="is not in shard"):
            await add_tasks(shard, b"", to=key_in(3 - shard.shard_id, 2))
