"""The limits of time and connections: ours on Postgres, and those of Postgres on us."""

import asyncio
import socket

import asyncpg
import pytest
from sqlalchemy import text

from chaos.pgbouncer import LocalPgBouncer
from tests.backends.own_postgres import as_role, ask, count_backends, create_role, installed
from tests.rpc.waiting import eventually
from tt_persist.backends.maintenance.opening import parse_sql_url, reading
from tt_persist.backends.opening import open_stores, with_schema_lock
from tt_persist.errors import OutcomeUnknown, StoreUnavailable
from tt_persist.tasks import TaskQueueKey, TaskType
from tt_persist.testing.contract.samples import KEY, RUN_A, outcome_of
from tt_persist.testing.postgres import LocalPostgres, run_sql


@pytest.fixture(scope="module")
def cluster():
    with installed(LocalPostgres) as cluster:
        create_role(cluster, "rationed", "CONNECTION LIMIT 3")
        run_sql(cluster.url, "GRANT CREATE ON DATABASE postgres TO rationed")
        create_role(cluster, "hurried")
        yield cluster


@pytest.fixture(scope="module")
def pooler(cluster):
    with installed(lambda: LocalPgBouncer(cluster, pool_size=20)) as pooler:
        yield pooler


async def until_none(cluster, condition="true"):
    async def is_none():
        return not await count_backends(cluster, condition)

    await eventually(is_none, 10)


@pytest.mark.parametrize("kind", ["search", "read", "write"])
async def test_a_statement_that_times_out_stops_running(cluster, url, kind):
    sleep = "SELECT pg_sleep(20)"
    async with open_stores(f"{url}&command_timeout=1.5") as stores:
        db = stores.executions._db
        run = {
            "search": lambda: db.search(sleep, (), walks=False),
            "read": lambda: db.query(sleep),
            "write": lambda: db.execute(sleep),
        }[kind]
        for outcome in await asyncio.gather(*(outcome_of(run()) for _ in range(4))):
            assert isinstance(outcome, StoreUnavailable | OutcomeUnknown)
        await until_none(cluster, "wait_event = 'PgSleep'")
        await stores.executions.take_shard(1, "a")


async def test_a_write_that_cannot_get_its_lock_is_known_not_to_be_written(cluster, direct_url):
    async with open_stores(f"{direct_url}&command_timeout=3&lock_timeout=100") as stores:
        db = stores.executions._db
        settings = "SELECT current_setting('lock_timeout'), current_setting('statement_timeout')"
        assert tuple((await db.execute(settings))[0]) == ("100ms", "2700ms")
        holder = await asyncpg.connect(cluster.url)
        await holder.execute(f"BEGIN; LOCK {parse_sql_url(direct_url).schema}.tt_shards")
        with pytest.raises(StoreUnavailable, match="lock"):
            await stores.executions.take_shard(1, "a")
        await holder.close()


def take_queues(stores):
    """Return writes that each take a connection."""
    keys = (TaskQueueKey(KEY.namespace_id, str(n), TaskType.ACTIVITY) for n in range(16))
    return [stores.tasks.take_queue(key, "a") for key in keys]


async def work_on_every_pool(stores):
    store, db = stores.executions, stores.executions._db
    await asyncio.gather(
        *take_queues(stores),
        *(store.load_run(n, KEY, RUN_A) for n in range(1, 17)),
        *(db.search("SELECT pg_sleep(0.01)", (), walks=False) for _ in range(8)),
    )


async def test_callers_wait_when_the_role_has_no_more_connections(direct_url):
    async with open_stores(as_role(direct_url, "rationed")) as stores:
        # The writers take all that is left, and must give one back for the searches.
        await asyncio.gather(*take_queues(stores))
        await work_on_every_pool(stores)


async def test_a_connection_that_never_comes_names_the_limit(cluster, direct_url):
    url = as_role(direct_url, "rationed")
    async with open_stores(f"{url}&command_timeout=1.5") as stores:
        await ask(cluster, "ALTER ROLE rationed CONNECTION LIMIT 0")
        try:
            with pytest.raises(StoreUnavailable, match="rationed"):
                await stores.executions._db.search("SELECT 1", (), walks=False)
        finally:
            await ask(cluster, "ALTER ROLE rationed CONNECTION LIMIT 3")


async def test_the_pool_has_the_size_that_is_asked_for(cluster, direct_url):
    async with open_stores(f"{direct_url}&pool_size=5") as stores:
        await work_on_every_pool(stores)
        assert await count_backends(cluster, "query NOT LIKE 'DISCARD%'") == 5


async def test_idle_connections_are_closed(cluster, direct_url, monkeypatch):
    monkeypatch.setattr("tt_persist.backends.postgres.pools._IDLE_SECONDS", 0.2)
    async with open_stores(direct_url) as stores:
        await work_on_every_pool(stores)
        await until_none(cluster, "query NOT LIKE 'DISCARD%'")
        await work_on_every_pool(stores)


@pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="Linux's socket options")
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", {"SO_KEEPALIVE": 1, "TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}),
        ("&keepalives=0", {"SO_KEEPALIVE": 0}),
        (
            "&keepalives=1&keepalives_idle=7&keepalives_interval=8&keepalives_count=9",
            {"SO_KEEPALIVE": 1, "TCP_KEEPIDLE": 7, "TCP_KEEPINTVL": 8, "TCP_KEEPCNT": 9},
        ),
        ("&tcp_user_timeout=9000", {"TCP_USER_TIMEOUT": 9000}),
    ],
)
async def test_silent_connections_are_probed(direct_url, options, expected):
    async with open_stores(direct_url + options) as stores:
        pool = stores.executions._db._readers
        connection = await pool.acquire()
        connected = connection._transport.get_extra_info("socket")
        for name, value in expected.items():
            level = socket.SOL_SOCKET if name.startswith("SO_") else socket.IPPROTO_TCP
            assert connected.getsockopt(level, getattr(socket, name)) == value
        pool.release(connection)


@pytest.mark.parametrize("limit", ["statement_timeout", "transaction_timeout"])
async def test_migrations_and_maintenance_outlast_the_roles_time_limits(cluster, direct_url, limit):
    if not await ask(cluster, f"SELECT current_setting('{limit}', true)"):
        pytest.skip(f"this Postgres has no {limit}")
    async with open_stores(direct_url):
        pass
    await ask(cluster, "ALTER ROLE hurried RESET ALL")
    await ask(cluster, f"ALTER ROLE hurried SET {limit} = '500ms'")
    url, sleep = as_role(direct_url, "hurried"), "SELECT 1 FROM pg_sleep(0.7)"
    slept = []
    await asyncio.to_thread(with_schema_lock, url, lambda db: slept.append(db.scalar(text(sleep))))
    async with reading(parse_sql_url(url)) as transaction:
        slept.append((await transaction.query(sleep))[0][0])
    assert slept == [1, 1]
