"""The host store's part of the contract suite."""

import asyncio
import uuid

from tt_persist.execution import ShardLease
from tt_persist.hosts import Host
from tt_persist.stores import Stores
from tt_persist.testing.contract.base import StoreContract, refuses_wrong_types

HOSTS = [Host("history", "B:1"), Host("history", "a:1"), Host("matching", "B:1")]
HOUR_SECONDS = 3600


class HostStoreContract(StoreContract):
    """The tests of heartbeats, rosters and the cluster's identity."""

    async def test_hosts_join_and_leave(self, stores: Stores) -> None:
        store = stores.hosts
        assert not (await store.heartbeat([], HOUR_SECONDS)).hosts
        await asyncio.gather(*(store.heartbeat(HOSTS[1:] * 2, HOUR_SECONDS) for _ in range(2)))
        assert list((await store.heartbeat(HOSTS[:1], HOUR_SECONDS)).hosts) == HOSTS
        await store.leave([HOSTS[0], Host("worker", "never joined")])
        assert list((await store.heartbeat([], HOUR_SECONDS)).hosts) == HOSTS[1:]

    async def test_a_silent_host_expires_and_can_return(self, stores: Stores) -> None:
        store = stores.hosts
        await store.heartbeat(HOSTS, HOUR_SECONDS)
        await store.heartbeat(HOSTS[:2], 0.01)
        await asyncio.sleep(0.05)
        assert list((await store.heartbeat([], HOUR_SECONDS)).hosts) == HOSTS[2:]
        assert list((await store.heartbeat(HOSTS[1:2], HOUR_SECONDS)).hosts) == HOSTS[1:]

    async def test_the_roster_shows_every_shard(self, stores: Stores) -> None:
        leases = [ShardLease(n + 1, 0, "") for n in range(stores.executions.shard_count)]
        leases[1] = await stores.executions.take_shard(2, "a:1")
        assert list((await stores.hosts.heartbeat(HOSTS, HOUR_SECONDS)).leases) == leases
        for owner in ("a:1", "b:1"):
            assert list((await stores.hosts.heartbeat([], 0)).leases) == leases
            leases[0] = await stores.executions.take_shard(1, owner)
            assert list((await stores.hosts.heartbeat([], 0)).leases) == leases

    async def test_the_cluster_has_a_steady_id_and_secret(self, stores: Stores) -> None:
        store = stores.hosts
        assert str(uuid.UUID(await store.cluster_id())) == await store.cluster_id()
        secret = await store.peer_secret()
        assert len(secret) >= 16 and secret == await store.peer_secret()

    async def test_host_methods_refuse_values_of_the_wrong_type(self, stores: Stores) -> None:
        await refuses_wrong_types(stores.hosts.heartbeat, HOSTS[:1], 60.0)
        await refuses_wrong_types(stores.hosts.heartbeat, [], 60.0)
        await refuses_wrong_types(stores.hosts.leave, HOSTS[:1])
