"""Opening the stores in a Postgres database."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from tt_persist.backends.moved import check_not_moved
from tt_persist.backends.postgres import cluster, commits, queues
from tt_persist.backends.postgres.connections import DRIVER_ERRORS, Connector
from tt_persist.backends.postgres.database import PostgresDatabase
from tt_persist.backends.postgres.visibility import PostgresVisibilityStore
from tt_persist.backends.revisions import (
    READ_REVISIONS,
    TEMPORAL_TABLES,
    VERSION_TABLE,
    check_current,
    opening,
    stored_revision,
)
from tt_persist.backends.sql.assembly import assemble, settle_cluster
from tt_persist.backends.sql.database import Database, Writes
from tt_persist.backends.sql.presence import PROGRAM, SERVER, announcing
from tt_persist.backends.urls import PostgresUrl
from tt_persist.stores import Stores

DEFAULT_SHARD_COUNT = 16

_WRITES = Writes(
    commit=commits.commit,
    acknowledge_tasks=commits.acknowledge_tasks,
    take_queue=queues.take_queue,
    append_backlog=queues.append_backlog,
    acknowledge_backlog=queues.acknowledge_backlog,
    delete_queue=queues.delete_queue,
    heartbeat=cluster.heartbeat,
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
        db = await stack.enter_async_context(contextlib.aclosing(PostgresDatabase(connector)))
        with opening(url, *DRIVER_ERRORS):
            await (await connector.probe()).connection.close()
            revision = await read_revision(db, url)
            if revision is None and create:
                await asyncio.to_thread(_create_schema, url)
                revision = await read_revision(db, url)
            check_current(revision)
            if serving or create:
                await check_not_moved(db, url)
                # Before the shard count is read, so that no reshard can come between the two.
                await stack.enter_async_context(
                    announcing(db, _WRITES, SERVER if serving else PROGRAM)
                )
            found = cluster.found_cluster if create else None
            row = await settle_cluster(db, found, shard_count, DEFAULT_SHARD_COUNT)
        yield assemble(db, _WRITES, row, cluster.NOW_NS, PostgresVisibilityStore(db))


async def read_revision(db: Database, url: PostgresUrl) -> str | None:
    names = [row[0] for row in await db.query(_TABLES, url.schema, TEMPORAL_TABLES)]
    stamps = await db.query(READ_REVISIONS) if VERSION_TABLE in names else []
    return stored_revision(names, [str(row[0]) for row in stamps])


def _create_schema(url: PostgresUrl) -> None:
    from tt_persist.backends.migrations.running import create_schema
    from tt_persist.backends.postgres.migrating import change_postgres_schema

    change_postgres_schema(url, create_schema)
