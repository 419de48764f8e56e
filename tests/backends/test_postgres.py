"""Postgres as it is run: restarted, failed over, pooled, hung and misconfigured."""

import asyncio
import contextlib
from urllib.parse import quote

import asyncpg
import pytest

from chaos.pgbouncer import LocalPgBouncer
from tests.backends.own_postgres import as_role, create_role, installed, with_login
from tests.visibility.seeding import NAMESPACE
from tt_persist.backends.opening import open_stores
from tt_persist.errors import CannotOpen, OutcomeUnknown, OwnershipLost, StoreUnavailable
from tt_persist.testing.contract import ConcurrencyContract
from tt_persist.testing.contract.samples import KEY, RUN_A, outcome_of, start, step
from tt_persist.testing.postgres import LocalPostgres, fresh_schema, run_sql
from tt_persist.visibility import parse_query, read_page


@pytest.fixture(scope="module")
def cluster():
    """A server of this module's own, since it is stopped and reconfigured."""
    with installed(LocalPostgres) as cluster:
        create_role(cluster, "hasty")
        run_sql(cluster.url, "ALTER ROLE hasty SET synchronous_commit = off")
        yield cluster


@pytest.fixture(scope="module")
def pooler_url(cluster):
    with installed(lambda: LocalPgBouncer(cluster, roles=("postgres", "hasty"))) as pooler:
        yield pooler.url


class TestBehindPgBouncer(ConcurrencyContract):
    """The pooler discards all session state after every transaction."""

    @pytest.fixture
    async def stores(self, cluster, pooler_url):
        with fresh_schema(cluster.url) as url:
            async with open_stores(url.replace(cluster.url, pooler_url)) as stores:
                yield stores


async def test_asynchronous_commit_is_overridden(cluster):
    async with open_stores(as_role(cluster.url, "hasty")) as stores:
        rows = await stores.executions._db.execute("SHOW synchronous_commit")
    assert rows[0][0] == "on"


async def test_asynchronous_commit_is_refused_behind_a_pooler(pooler_url):
    with pytest.raises(CannotOpen, match="synchronous_commit is off"):
        async with open_stores(pooler_url.removesuffix("postgres") + "hasty"):
            pass


async def test_a_password_may_hold_anything(cluster):
    password = "p@ss:/?#%+ é"
    run_sql(cluster.url, f"CREATE ROLE careful SUPERUSER LOGIN PASSWORD '{password}'")
    with fresh_schema(cluster.url) as url:
        async with open_stores(with_login(url, f"careful:{quote(password, safe='')}")):
            pass
        with pytest.raises(CannotOpen, match="password authentication failed") as refused:
            async with open_stores(with_login(url, "careful:hunter2")):
                pass
    assert "hunter2" not in str(refused.value)


async def test_a_list_on_postgres_12_uses_no_setting_from_13(cluster, monkeypatch):
    sent, execute = [], asyncpg.Connection.execute
    twelve = asyncpg.types.ServerVersion(12, 0, 22, "final", 0)
    monkeypatch.setattr(asyncpg.Connection, "get_server_version", lambda _: twelve)
    monkeypatch.setattr(
        asyncpg.Connection, "execute", lambda self, sql: sent.append(sql) or execute(self, sql)
    )
    with fresh_schema(cluster.url) as url:
        async with open_stores(url) as stores:
            await read_page(stores.visibility, parse_query("", NAMESPACE), 10, b"")
    assert "enable_sort" in "".join(sent)
    assert "enable_incremental_sort" not in "".join(sent)


async def version_of(store):
    return (await store.load_run(1, KEY, RUN_A)).version


async def test_the_stores_outlive_a_crash_of_the_server(cluster):
    with fresh_schema(cluster.url) as url:
        async with open_stores(url) as stores:
            store = stores.executions
            lease = await store.take_shard(1, "a")
            await store.commit(start(lease))
            await asyncio.to_thread(cluster.stop, "immediate")
            try:
                outcome = await outcome_of(store.commit(step(lease, 2)))
                assert isinstance(outcome, StoreUnavailable | OutcomeUnknown)
                with pytest.raises(StoreUnavailable, match="connection refused"):
                    await version_of(store)
            finally:
                await asyncio.to_thread(cluster.start)
            assert await version_of(store) == 1
            await store.commit(step(lease, 2))


async def test_writes_follow_a_promoted_standby(cluster):
    with fresh_schema(cluster.url) as url:
        async with open_stores(url) as stores:
            lease = await stores.executions.take_shard(1, "a")
        with LocalPostgres(standby_of=cluster) as standby:
            with pytest.raises(CannotOpen, match="read-only"):
                async with open_stores(standby.url):
                    pass
            async with open_stores(url.replace("@", f"@127.0.0.1:{standby.port},")) as stores:
                await stores.executions.commit(start(lease))
                # A fast stop sends the standby all of the log first.
                await asyncio.to_thread(cluster.stop)
                try:
                    await asyncio.to_thread(standby.promote)
                    await stores.executions.commit(step(lease, 2))
                    assert await version_of(stores.executions) == 2
                finally:
                    await asyncio.to_thread(cluster.start)


@contextlib.asynccontextmanager
async def proxy_to(port, flowing):
    """Passes bytes to the server only while `flowing` is set."""
    pumps = []

    async def pump(reader, writer, gate):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(1 << 16):
                if gate is not None:
                    await gate.wait()
                writer.write(data)

    async def accept(reader, writer):
        answers, requests = await asyncio.open_connection("127.0.0.1", port)
        pumps.append(asyncio.gather(pump(reader, requests, flowing), pump(answers, writer, None)))

    async with await asyncio.start_server(accept, "127.0.0.1", 0) as server:
        yield server.sockets[0].getsockname()[1]
        await asyncio.gather(*pumps)


async def test_a_hung_write_is_unknown_and_a_new_lease_fences_it(cluster):
    flowing = asyncio.Event()
    flowing.set()
    with fresh_schema(cluster.url) as url:
        async with open_stores(url) as direct, proxy_to(cluster.port, flowing) as port:
            proxied = url.replace(f":{cluster.port}/", f":{port}/")
            async with open_stores(f"{proxied}&command_timeout=2") as stores:
                store = stores.executions
                lease = await store.take_shard(1, "a")
                await store.commit(start(lease))
                await store.commit(step(lease, 2))
                flowing.clear()
                with pytest.raises(OutcomeUnknown, match="no answer in 2 s"):
                    await store.commit(step(lease, 3))
                await direct.executions.take_shard(1, "b")
                flowing.set()
                with pytest.raises(OwnershipLost):
                    await store.commit(step(lease, 3))
                assert await version_of(store) == 2
