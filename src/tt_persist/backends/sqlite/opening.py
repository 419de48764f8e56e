"""Opens the stores in a SQLite file."""

import asyncio
import contextlib
import dataclasses
import functools
import sqlite3
from collections.abc import AsyncIterator

import filelock

from tt_persist.backends.moved import check_not_moved
from tt_persist.backends.revisions import as_cannot_open, check_current
from tt_persist.backends.sql.assembly import assemble, load_cluster
from tt_persist.backends.sql.database import SqlDialect
from tt_persist.backends.sqlite import cluster, commits, connections, queues, shards, visibility
from tt_persist.backends.sqlite.database import SqliteDatabase
from tt_persist.backends.sqlite.permissions import create_private, mode_of, withdraw_public_access
from tt_persist.backends.urls import SqliteUrl
from tt_persist.errors import CannotOpen
from tt_persist.stores import Stores

DEFAULT_SHARD_COUNT = 4
"""Few, because the log holds whole pages, and commits to different shards share none."""

DIALECT = SqlDialect(
    sqlalchemy_url="sqlite://",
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


@contextlib.asynccontextmanager
async def open_sqlite(
    url: SqliteUrl, shard_count: int | None, *, serving: bool, create: bool
) -> AsyncIterator[Stores]:
    async with contextlib.AsyncExitStack() as stack:
        with as_cannot_open(url, sqlite3.Error):
            connections.check_path(url.path)
            if not (create or url.path.exists()):
                raise CannotOpen("there is no such file")
            if serving:
                stack.enter_context(serving_lock(url))
            create_private(url.path)
            writer = connections.ConnectionThread(functools.partial(connections.connect, url.path))
            await writer
            db = SqliteDatabase(url.path, writer, DIALECT)
            stack.push_async_callback(db.close)
            revision = await writer.call(connections.read_revision)
            if revision is None and create:
                await asyncio.to_thread(_create_schema, url)
                revision = await writer.call(connections.read_revision)
            check_current(revision)
            if serving or create:
                await check_not_moved(db, url)
            withdraw_public_access(url.path)
            await writer.call(connections.prepare_writer)
            if serving:
                await db.take_over_checkpoints()
            create_with = DEFAULT_SHARD_COUNT if create else None
            row = await load_cluster(db, shard_count, create_with=create_with)
        yield dataclasses.replace(assemble(db, row), may_be_served=serving)


def serving_lock(url: SqliteUrl) -> contextlib.AbstractContextManager[object]:
    """Take the lock that a server holds on its file. The system frees it if the process dies."""
    lock = filelock.FileLock(f"{url.path}-lock", mode=mode_of(url.path), thread_local=False)
    try:
        return lock.acquire(blocking=False)
    except filelock.Timeout:
        raise CannotOpen("another tt-persist server is already using this file") from None


def _create_schema(url: SqliteUrl) -> None:
    # Alembic and SQLAlchemy are slow to import, and only a new database needs them.
    from tt_persist.backends.migrations.running import create_schema
    from tt_persist.backends.sqlite.migrating import change_sqlite_schema

    change_sqlite_schema(url, create_schema)
