"""Opens a database by its URL. A backend and its driver are imported only when chosen."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING

from tt_persist.backends.urls import MemoryUrl, PostgresUrl, SqliteUrl, parse_url
from tt_persist.errors import CannotOpen
from tt_persist.stores import Stores

if TYPE_CHECKING:
    from sqlalchemy import Connection

__all__ = ["open_stores", "upgrade"]

MAX_SHARD_COUNT = 4096


@contextlib.asynccontextmanager
async def open_stores(
    url: str, *, shard_count: int | None = None, serving: bool = False, create: bool = True
) -> AsyncIterator[Stores]:
    """Open a database's `Stores` for an `async with` block, or raise `CannotOpen`.

    `shard_count` is stored at the first open, and must match afterwards if it is given.
    `serving` marks the database as served, for `tt-persist db`, and refuses a SQLite file that
    already is. A new database gets its tables, or without `create` is refused. On exit, writes
    that were begun are finished.
    """
    if shard_count is not None:
        check_shard_count(shard_count)
    match parse_url(url):
        case MemoryUrl() if not create:
            raise CannotOpen("memory:// holds nothing: its data lives only inside one process")
        case MemoryUrl():
            from tt_persist.backends.memory.opening import open_memory

            opened = open_memory(shard_count)
        case SqliteUrl() as file:
            from tt_persist.backends.sqlite.opening import open_sqlite

            opened = open_sqlite(file, shard_count, serving=serving, create=create)
        case PostgresUrl() as server:
            from tt_persist.backends.postgres.opening import open_postgres

            opened = open_postgres(server, shard_count, serving=serving, create=create)
    async with opened as stores:
        yield stores


def check_shard_count(shard_count: int) -> None:
    if not 1 <= shard_count <= MAX_SHARD_COUNT:
        raise CannotOpen(f"the shard count must be from 1 to {MAX_SHARD_COUNT}, not {shard_count}")


async def upgrade(url: str) -> tuple[str | None, str]:
    """Bring the schema up to date, all or nothing. Raises `CannotOpen`.

    Returns the revision before, which is None for an empty database, and the revision now.
    """
    from tt_persist.backends.migrations.running import upgrade_schema
    from tt_persist.backends.revisions import known_revisions

    before: list[str | None] = []
    await asyncio.to_thread(with_schema_lock, url, lambda c: before.append(upgrade_schema(c)))
    return before[0], known_revisions()[-1]


def with_schema_lock(url: str, work: "Callable[[Connection], object]") -> None:
    """Run `work` in one transaction, while no other process changes the schema. This blocks."""
    match parse_url(url):
        case MemoryUrl():
            raise CannotOpen("memory:// has no schema to upgrade")
        case SqliteUrl() as file:
            from tt_persist.backends.sqlite.migrating import change_sqlite_schema

            change_sqlite_schema(file, work)
        case PostgresUrl() as server:
            from tt_persist.backends.postgres.migrating import change_postgres_schema

            change_postgres_schema(server, work)
