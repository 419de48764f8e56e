"""Opens the stores in a Postgres database."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from tt_persist.backends import revisions
from tt_persist.backends.moved import check_not_moved
from tt_persist.backends.postgres import cluster, commits, queues, shards, visibility
from tt_persist.backends.postgres.connections import DRIVER_ERRORS, Connector
from tt_persist.backends.postgres.database import PostgresDatabase
from tt_persist.backends.revisions import as_cannot_open, check_current
from tt_persist.backends.sql.assembly import assemble, load_cluster
from tt_persist.backends.sql.database import Database, SqlDialect
from tt_persist.backends.sql.presence import PROGRAM, SERVER, announcing
from tt_persist.backends.urls import PostgresUrl
from tt_persist.stores import Stores

DEFAULT_SHARD_COUNT = 1024
"""Enough for hundreds of History hosts, so that a cluster grows without a reshard."""

DIALECT = SqlDialect(
    sqlalchemy_url="postgresql+asyncpg://",
    now_ns=cluster.NOW_NS,
    create_cluster=cluster.create_cluster,
    heartbeat=cluster.heartbeat,
    take_shards=shards.take_shards,
    commit=commits.commit,
    acknowledge_tasks=commits.acknowledge_tasks,
    take_queue=queues.take_queue,
    append_backlog=queues.append_backlog,
    acknowledge_backlog=queues.acknowledge_backlog,
    delete_queue=queues.delete_queue,
    write_visibility=visibility.write,
    purge_tombstones=visibility.purge,
    read_successors=shards.read_successors,
    query_each=shards.query_each,
)

_TABLES = """
SELECT relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE relkind IN ('r', 'p', 'v') AND (starts_with(relname, 'tt_') OR relname = ANY ($2::text[]))
    AND CASE WHEN $1::text IS NULL THEN pg_table_is_visible(c.oid) ELSE nspname = $1 END"""


@contextlib.asynccontextmanager
async def open_postgres(
    url: PostgresUrl, shard_count: int | None, *, serving: bool, create: bool
) -> AsyncIterator[Stores]:
    connector = Connector(url)
    async with contextlib.AsyncExitStack() as stack:
        db = PostgresDatabase(connector, DIALECT)
        stack.push_async_callback(db.aclose)
        with as_cannot_open(url, *DRIVER_ERRORS):
            await connector.probe()
            revision = await read_revision(db, url)
            if revision is None and create:
                await asyncio.to_thread(_create_schema, url)
                revision = await read_revision(db, url)
            check_current(revision)
            if serving or create:
                await check_not_moved(db, url)
                # This comes before the shard count is read, so that no reshard can intervene.
                await stack.enter_async_context(announcing(db, SERVER if serving else PROGRAM))
            create_with = DEFAULT_SHARD_COUNT if create else None
            row = await load_cluster(db, shard_count, create_with=create_with)
        yield assemble(db, row)


async def read_revision(db: Database, url: PostgresUrl) -> str | None:
    names = [row[0] for row in await db.query(_TABLES, url.schema, revisions.TEMPORAL_TABLES)]
    stamps = await db.query(revisions.READ_REVISIONS) if revisions.VERSION_TABLE in names else []
    return revisions.stored_revision(names, [str(row[0]) for row in stamps])


def _create_schema(url: PostgresUrl) -> None:
    from tt_persist.backends.migrations.running import create_schema
    from tt_persist.backends.postgres.migrating import change_postgres_schema

    change_postgres_schema(url, create_schema)
