"""Six processes on a Postgres primary with a synchronous standby, half of them behind PgBouncer."""

import asyncio
import contextlib
from collections.abc import Callable

from chaos.customer import TASK_QUEUE
from chaos.deployment import Deployment, off_loop
from chaos.hosts import Host
from chaos.pgbouncer import LocalPgBouncer
from tests.rpc.proxy import Proxy
from tests.rpc.waiting import eventually
from tt_persist import open_stores
from tt_persist._cluster.calls import Target
from tt_persist._server.topology import MEMBER_ROLES
from tt_persist.errors import StoreError
from tt_persist.hosts import Roster
from tt_persist.ownership._placement import Placement
from tt_persist.testing.postgres import LocalPostgres, free_port, run_sql

# These bound the wait for a primary that has gone silent.
_TIMEOUTS = "?connect_timeout=2&command_timeout=5"
# A process with two roles advertises the ports that it binds, so its proxies need another address.
_PROXY_IP = "127.0.0.2"
_AWAIT_STANDBY = """
SET statement_timeout = '60s';
DO $$ BEGIN
    WHILE NOT EXISTS (SELECT FROM pg_stat_replication WHERE sync_state = 'sync') LOOP
        PERFORM pg_sleep(0.05), pg_stat_clear_snapshot();
    END LOOP;
END $$"""


class PostgresCluster(Deployment):
    title = "Postgres: History, Matching, 2 that combine them, a frontend and a worker"

    async def start(self) -> None:
        self.primary = await self._create(LocalPostgres(wal_retrieve_retry_interval="200ms"))
        await self.add_standby()
        self.pooler = self.cleanup.enter_context(LocalPgBouncer(self.primary, pool_size=10))
        both = f"127.0.0.1:{self.primary.port},127.0.0.1:{self.standby.port}"
        self.url = f"postgresql://postgres:{self.primary.password}@{both}/postgres{_TIMEOUTS}"
        pooled = self.pooler.url + _TIMEOUTS
        self._stores = await self.cleanup.enter_async_context(open_stores(self.url))

        self.wires: dict[Host, list[Proxy]] = {}
        self.history = await self._add_member("history-pooled", pooled, "history")
        self.matching = await self._add_member("matching-direct", self.url, "matching")
        self.combined = [
            await self._add_member("combined-direct", self.url, *MEMBER_ROLES),
            await self._add_member("combined-pooled", pooled, *MEMBER_ROLES),
        ]
        self.members = [self.history, self.matching, *self.combined]
        self.frontend = self.add_host("frontend", *_flags(self.url, "frontend"))
        self.worker = self.add_host("worker", *_flags(pooled, "worker"), listens=False)
        await self.start_hosts()

    async def start_hosts(self) -> None:
        await asyncio.gather(*(host.start() for host in self.hosts))

    async def add_standby(self, port: int | None = None) -> None:
        """Return once the primary acknowledges no commit that the new standby lacks."""
        self.standby = await self._create(LocalPostgres(standby_of=self.primary, port=port))
        # The standby is a copy, and must not wait for a standby of its own once it is promoted.
        for server, names in ((self.standby, ""), (self.primary, "*")):
            setting = f"ALTER SYSTEM SET synchronous_standby_names = '{names}'"
            for sql in (setting, "SELECT pg_reload_conf()"):
                await off_loop(run_sql, server.url, sql)
        await off_loop(run_sql, self.primary.url, _AWAIT_STANDBY)

    async def roster(self, condition: Callable[[Roster], bool] = lambda _: True) -> Roster:
        """The hosts and leases in the database, once they meet the condition."""

        async def read() -> Roster | None:
            with contextlib.suppress(StoreError):
                if condition(roster := await self._stores.hosts.heartbeat((), 1)):
                    return roster
            await asyncio.sleep(0.1)
            return None

        return await eventually(read)

    async def settled(self) -> None:
        members = {address for host in self.members for address in host.members.values()}

        def is_settled(roster: Roster) -> bool:
            placement = Placement(roster.hosts, len(roster.leases))
            return placement.addresses == members and all(
                lease.owner == placement.shard_owner(lease.shard_id) for lease in roster.leases
            )

        await self.roster(is_settled)

    async def queue_owner(self) -> Host:
        """The process with the root partition of the workflows' task queue."""
        namespace = await self._stores.namespaces.get("default")
        assert namespace is not None
        count = sum(len(host.members) for host in self.members)
        roster = await self.roster(lambda roster: len(roster.hosts) == count)
        placement = Placement(roster.hosts, len(roster.leases))
        owner = placement.partition_owner(Target(namespace.id, TASK_QUEUE))
        return next(host for host in self.members if host.members.get("matching") == owner)

    async def _create(self, server: LocalPostgres) -> LocalPostgres:
        return await off_loop(self.cleanup.enter_context, server)

    async def _add_member(self, name: str, url: str, *roles: str) -> Host:
        """Add a process whose peers reach each of its roles through a proxy."""
        ports = {role: free_port() for role in roles}
        flags = [*_flags(url, *roles), f"--advertise-address={_PROXY_IP}"]
        flags += [f"--{role}-port={port}" for role, port in ports.items()]
        host = self.add_host(name, *flags, listens=False)
        host.members = {role: f"{_PROXY_IP}:{port}" for role, port in ports.items()}
        self.wires[host] = [
            await self.cleanup.enter_async_context(
                Proxy(at=(_PROXY_IP, port), to=("127.0.0.1", port))
            )
            for port in ports.values()
        ]
        return host


def _flags(url: str, *roles: str) -> list[str]:
    return [f"--db={url}", "--partitions=2", *(f"--service={role}" for role in roles)]
