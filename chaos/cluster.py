"""Six processes on a Postgres primary with a synchronous standby, half of them behind PgBouncer."""

import asyncio
import contextlib
from collections.abc import Callable

from chaos.customer import TASK_QUEUE
from chaos.deployment import Deployment, off_loop
from chaos.hosts import Host
from chaos.pgbouncer import LocalPgBouncer
from tests.rpc.waiting import eventually
from tt_persist import open_stores
from tt_persist._cluster.calls import Target
from tt_persist._cluster.placement import Placement
from tt_persist.errors import StoreError
from tt_persist.hosts import Roster
from tt_persist.testing.postgres import LocalPostgres, run_sql

# These bound the wait for a primary that has gone silent.
_TIMEOUTS = "?connect_timeout=2&command_timeout=5"
_AWAIT_STANDBY = """
SET statement_timeout = '60s';
DO $$ BEGIN
    WHILE NOT EXISTS (SELECT FROM pg_stat_replication WHERE sync_state = 'sync') LOOP
        PERFORM pg_sleep(0.05), pg_stat_clear_snapshot();
    END LOOP;
END $$"""


class PostgresCluster(Deployment):
    title = "Postgres: 2 History, 2 Matching, a frontend and a worker"

    async def start(self) -> None:
        self.primary = await self._create(LocalPostgres(wal_retrieve_retry_interval="200ms"))
        await self.add_standby()
        self.pooler = self.cleanup.enter_context(LocalPgBouncer(self.primary, pool_size=10))
        both = f"127.0.0.1:{self.primary.port},127.0.0.1:{self.standby.port}"
        self.url = f"postgresql://postgres:{self.primary.password}@{both}/postgres{_TIMEOUTS}"
        pooled = self.pooler.url + _TIMEOUTS
        self._stores = await self.cleanup.enter_async_context(open_stores(self.url))

        def add(name: str, url: str) -> Host:
            role = name.partition("-")[0]
            flags = (f"--db={url}", f"--service={role}", "--partitions=2")
            return self.add_host(name, *flags, listens=role != "worker")

        self.history = [add("history-direct", self.url), add("history-pooled", pooled)]
        self.matching = [add("matching-direct", self.url), add("matching-pooled", pooled)]
        self.frontend = add("frontend", self.url)
        self.worker = add("worker", pooled)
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
        members = {host.address for host in (*self.history, *self.matching)}

        def is_settled(roster: Roster) -> bool:
            placement = Placement(roster.hosts, len(roster.leases))
            return placement.addresses == members and all(
                lease.owner == placement.shard_owner(lease.shard_id) for lease in roster.leases
            )

        await self.roster(is_settled)

    async def queue_owner(self) -> Host:
        """The Matching host with the root partition of the workflows' task queue."""
        namespace = await self._stores.namespaces.get("default")
        assert namespace is not None
        roster = await self.roster(lambda roster: len(roster.hosts) == 4)
        placement = Placement(roster.hosts, len(roster.leases))
        owner = placement.partition_owner(Target(namespace.id, TASK_QUEUE))
        return next(host for host in self.matching if host.address == owner)

    async def _create(self, server: LocalPostgres) -> LocalPostgres:
        return await off_loop(self.cleanup.enter_context, server)
