"""The SQL stores serve concurrent calls about many shards in a few round trips."""

import asyncio
from collections import Counter

import pytest

from tests.backends.raw import run_raw
from tt_persist import open_stores
from tt_persist.backends.postgres.database import PostgresDatabase
from tt_persist.backends.sql.group_read import GroupRead
from tt_persist.backends.sqlite.database import SqliteDatabase
from tt_persist.errors import StoreUnavailable
from tt_persist.execution import TASK_ID_RANGE_BITS, Commit, Queue, TimerTask
from tt_persist.testing.contract.samples import key_in, uuid_of

SHARD_IDS = range(1, 1025)
# Postgres raises this error for a page that fails its checksum.
DAMAGE_THE_TIMERS_OF_SHARD_3 = """
CREATE FUNCTION checked(shard_id int, run_id bytea) RETURNS bytea STABLE LANGUAGE plpgsql AS $$
BEGIN
    IF shard_id = 3 THEN RAISE data_corrupted; END IF;
    RETURN run_id;
END $$;
ALTER TABLE tt_timers RENAME TO stored_timers;
CREATE VIEW tt_timers AS
SELECT shard_id, fire_at_ns, task_id, checked(shard_id, run_id) AS run_id, namespace_id, kind,
    workflow_id
FROM stored_timers"""


@pytest.fixture
def round_trips(monkeypatch):
    def count(database, name):
        method = getattr(database, name)

        async def counted(*arguments):
            counts[name] += 1
            return await method(*arguments)

        monkeypatch.setattr(database, name, counted)

    counts = Counter()
    count(PostgresDatabase, "execute")
    count(PostgresDatabase, "query")
    count(SqliteDatabase, "_run_batch")
    count(SqliteDatabase, "read")
    return counts


async def test_all_shards_are_taken_and_read_in_a_few_round_trips(sql_url, round_trips):
    async with open_stores(sql_url, shard_count=len(SHARD_IDS)) as stores:
        store = stores.executions
        round_trips.clear()
        leases = await asyncio.gather(*(store.take_shard(n, f"host {n}") for n in SHARD_IDS))
        await asyncio.gather(
            *map(store.confirm_lease, leases),
            *(store.read_tasks(n, Queue.TRANSFER, 0, 10) for n in SHARD_IDS),
            *(store.read_timers(n, None, 10) for n in SHARD_IDS),
        )
        assert round_trips.total() <= 10
        assert leases == [(n, 1, f"host {n}") for n in SHARD_IDS]
        assert list((await stores.hosts.heartbeat((), 0)).leases) == leases


async def test_a_heartbeat_reads_no_lease_unless_one_has_changed(sql_url):
    async with open_stores(sql_url, shard_count=len(SHARD_IDS)) as stores:
        first, second = [await stores.hosts.heartbeat((), 0) for _ in range(2)]
        assert first.leases is second.leases


async def test_hosts_that_take_the_same_shards_together_never_share_a_range(postgres_url):
    async def take_all(stores, shard_ids):
        takes = (stores.executions.take_shard(n, "host") for n in shard_ids)
        return [lease[:2] for lease in await asyncio.gather(*takes)]

    shard_ids = range(1, 65)
    async with open_stores(postgres_url, shard_count=64) as a, open_stores(postgres_url) as b:
        for last in range(2, 21, 2):
            taken = await asyncio.gather(take_all(a, shard_ids), take_all(b, shard_ids[::-1]))
            expected = [(n, range_id) for n in shard_ids for range_id in (last - 1, last)]
            assert sorted(taken[0] + taken[1]) == expected


async def test_damage_in_one_shard_fails_no_read_of_another(postgres_url):
    async with open_stores(postgres_url, shard_count=8) as stores:
        store, timers = stores.executions, {}
        for n in range(1, 9):
            lease, key = await store.take_shard(n, "host"), key_in(n, "sleeper")
            timers[n] = [TimerTask(1, (lease.range_id << TASK_ID_RANGE_BITS) + n, key, uuid_of(n))]
            await store.commit(Commit(lease, key, timers=timers[n]))
        run_raw(postgres_url, DAMAGE_THE_TIMERS_OF_SHARD_3)
        reads = (store.read_timers(n, None, 10) for n in timers)
        pages = dict(zip(timers, await asyncio.gather(*reads, return_exceptions=True), strict=True))
        assert isinstance(pages.pop(3), StoreUnavailable)
        assert pages == {n: each for n, each in timers.items() if n != 3}


async def test_a_read_joins_no_batch_that_began_before_it_and_outlives_one_that_fails():
    batches, may_end = [], asyncio.Event()

    async def read_batch(rows):
        batches.append(rows)
        await may_end.wait()
        if len(batches) == 1:
            raise StoreUnavailable("away")
        return [2 * number for (number,) in rows]

    group = GroupRead(read_batch)
    first = group.read(1)
    await asyncio.sleep(0)
    given_up, second = group.read(2), group.read(3)
    given_up.cancel()
    may_end.set()
    with pytest.raises(StoreUnavailable):
        await first
    assert (await second, batches) == (6, [[(1,)], [(2,), (3,)]])


@pytest.mark.parametrize("has_begun", [False, True])
async def test_reads_still_go_after_their_task_is_cancelled(has_begun):
    async def read_batch(rows):
        await asyncio.sleep(0)
        return [2 * number for (number,) in rows]

    group, others = GroupRead(read_batch), asyncio.all_tasks()
    first = group.read(1)
    if has_begun:
        await asyncio.sleep(0)
    [task] = asyncio.all_tasks() - others
    task.cancel()
    assert await asyncio.wait_for(asyncio.gather(first, group.read(2)), 10) == [2, 4]
