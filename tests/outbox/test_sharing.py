"""Living in an application's database."""

import asyncio
from urllib.parse import quote

import asyncpg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy import Column, Integer, MetaData, Table, text

from chaos.pgbouncer import LocalPgBouncer
from tests.backends.own_postgres import create_role, installed
from tests.outbox.support import QUEUE, Application, View, closing
from tests.rpc.waiting import eventually
from tt_persist import AsyncOutbox, open_stores
from tt_persist.backends.sqlite import connections
from tt_persist.testing import Cluster
from tt_persist.testing.postgres import LocalPostgres, run_sql


def include_name(name, type_, parent_names):
    """The filter that the manual gives."""
    return not (type_ == "table" and name.startswith("tt_"))


async def test_an_applications_migrations_leave_our_tables_alone(app, sql_url):
    declared = MetaData()
    Table("outbox", declared, Column("id", Integer, primary_key=True))

    def context(connection, **options):
        if app.schema:
            connection.execute(text(f"CREATE SCHEMA IF NOT EXISTS {app.schema}"))
            connection.execute(text(f"SET LOCAL search_path = {app.schema}"))
            connection.dialect.default_schema_name = app.schema
        return MigrationContext.configure(connection, opts=options)

    def migrate(connection):
        operations = Operations(context(connection))
        operations.create_table("outbox", Column("id", Integer, primary_key=True))
        operations.execute("CREATE TABLE alembic_version (version_num varchar(32))")
        operations.execute("INSERT INTO alembic_version VALUES ('theirs')")

    def autogenerate(connection):
        assert context(connection).get_current_revision() == "theirs"
        assert compare_metadata(context(connection), declared)
        assert not compare_metadata(context(connection, include_name=include_name), declared)

    async with app.engine.begin() as connection:
        await connection.run_sync(migrate)
    async with open_stores(sql_url), app.engine.begin() as connection:
        await connection.run_sync(autogenerate)


@pytest.fixture
def pooler_url():
    """Logs in as `postgres` or as `shop`, by the database's name."""
    with (
        installed(LocalPostgres) as server,
        installed(lambda: LocalPgBouncer(server, roles=("postgres", "shop"))) as pooler,
    ):
        create_role(server, "shop", options="")
        yield pooler.url


async def test_a_named_schema_through_pgbouncer_with_only_the_right_to_insert(pooler_url):
    schema, quoted = 'Work "flows" %s $1', '"Work ""flows"" %s $1"'
    shop_url, outbox = pooler_url.removesuffix("postgres") + "shop", AsyncOutbox(schema=schema)
    async with Cluster(f"{pooler_url}?schema={quote(schema)}", worker=1, shards=2) as cluster:
        run_sql(
            pooler_url,
            f"GRANT USAGE ON SCHEMA {quoted} TO shop; GRANT INSERT ON {quoted}.tt_outbox TO shop",
        )
        connecting = asyncpg.connect(shop_url, statement_cache_size=0)
        async with closing(connecting) as connection, connection.transaction():
            await outbox.start_workflow(connection, "Any", id="a", task_queue=QUEUE)
        async with Application(f"{shop_url}?schema=any").engine.begin() as connection:
            await outbox.signal_workflow(connection, "note", 1, id="a")
        view = await View.of(cluster)
        await view.drained()
        assert await view.signals("a") == [1]


async def test_the_server_outlasts_an_application_that_holds_the_write_lock(
    sqlite_url, monkeypatch, caplog
):
    monkeypatch.setattr(connections, "BUSY_TIMEOUT_SECONDS", 0.05)
    app = Application(sqlite_url)
    await app.start("a")
    async with Cluster(sqlite_url, shards=1) as cluster:
        view = await View.of(cluster)
        earlier = await view.client.start_workflow("Any", id="earlier", task_queue=QUEUE)
        async with app.engine.begin() as connection:
            await app.outbox.signal_workflow(connection, "note", 1, id="a")
            await cluster.add("worker")
            signalling = asyncio.create_task(earlier.signal("note", 2))
            await eventually(lambda: "keeps being put off" in caplog.text)
            assert (await earlier.describe()).id == "earlier" and not signalling.done()
        await signalling
        await view.drained()
        assert await view.signals("a") == [1] and await view.signals("earlier") == [2]
        assert not await view.failures()
