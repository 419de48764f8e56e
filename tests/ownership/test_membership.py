import asyncio

import pytest

from tests.rpc.waiting import eventually
from tt_persist import open_stores
from tt_persist.errors import StoreUnavailable
from tt_persist.hosts import Host
from tt_persist.ownership._membership import HeartbeatMembership

A, B = Host("history", "a"), Host("history", "b")


class Process:
    """A membership, what it was told, and its own way to the database."""

    def __init__(self, store, **pace):
        self._store = store
        self.reaches_database = True
        self.rosters, self.leases, self.lapses = [], [], 0
        self.membership = HeartbeatMembership(self, 4, **pace)
        self.membership.watchers.append(self)

    async def heartbeat(self, hosts, ttl_seconds):
        if not self.reaches_database:
            raise StoreUnavailable("no connection")
        return await self._store.heartbeat(hosts, ttl_seconds)

    async def leave(self, hosts):
        if not self.reaches_database:
            raise StoreUnavailable("no connection")
        await self._store.leave(hosts)

    def hosts_changed(self, placement):
        self.rosters.append(placement.hosts)

    def leases_seen(self, leases):
        self.leases = leases

    def lapsed(self):
        self.lapses += 1

    async def sees(self, *hosts):
        await eventually(lambda: self.membership.placement.hosts == hosts)


@pytest.fixture
async def stores():
    async with open_stores("memory://", shard_count=4) as stores:
        yield stores


@pytest.fixture
async def join(stores):
    processes = []

    async def join(host, heartbeat_seconds=0.06, ttl_seconds=0.2):
        process = Process(
            stores.hosts, heartbeat_seconds=heartbeat_seconds, ttl_seconds=ttl_seconds
        )
        processes.append(process)
        await process.membership.join([host])
        return process

    yield join
    for process in processes:
        await process.membership.stop()


async def test_a_host_that_leaves_is_gone_long_before_its_entry_would_expire(join):
    a, b = await join(A, ttl_seconds=1000), await join(B, ttl_seconds=1000)
    await a.sees(A, B)
    await b.membership.leave([B])
    await a.sees(A)


async def test_a_host_that_falls_silent_expires(join):
    a, b = await join(A, ttl_seconds=1000), await join(B)
    await a.sees(A, B)
    await b.membership.stop()
    await a.sees(A)


async def test_a_stray_call_brings_the_next_heartbeat_forward(join):
    a = await join(A, heartbeat_seconds=1000, ttl_seconds=3000)
    await join(B)
    a.membership.refresh_soon()
    await a.sees(A, B)


async def test_an_owner_that_is_not_in_the_roster_is_looked_for_only_once(join, stores):
    a = await join(A, heartbeat_seconds=1000, ttl_seconds=3000)
    first = await stores.executions.take_shard(1, "thief")
    a.membership.refresh_soon("thief")
    await eventually(lambda: first in a.leases)
    await stores.executions.take_shard(1, "thief")
    a.membership.refresh_soon("thief")
    await asyncio.sleep(0.2)
    assert first in a.leases

    await join(B)
    a.membership.refresh_soon(B.address)
    await a.sees(A, B)


async def test_an_idle_host_hears_of_a_theft(join, stores):
    a = await join(A)
    stolen = await stores.executions.take_shard(2, "thief")
    await eventually(lambda: stolen in a.leases)


async def test_a_host_back_from_beyond_its_ttl_is_told_to_check_again(join):
    a, b = await join(A), await join(B, ttl_seconds=1000)
    a.reaches_database = False
    await b.sees(B)
    lapses = a.lapses
    a.reaches_database = True
    await eventually(lambda: a.lapses > lapses)
    await b.sees(A, B)


async def test_the_first_host_back_after_an_outage_gives_the_others_time(join, stores):
    await stores.hosts.heartbeat([B], 1000)
    a = await join(A, heartbeat_seconds=1000, ttl_seconds=0.05)
    await stores.hosts.leave([B])
    await asyncio.sleep(0.06)
    a.membership.refresh_soon()
    await eventually(lambda: a.lapses)
    assert a.rosters == [(A, B)]


async def test_stopping_does_not_need_the_database(join, caplog):
    a = await join(A)
    a.reaches_database = False
    await a.membership.leave([A])
    assert "the entry will expire" in caplog.text
