"""Adds a request to the outbox on an application's own connection, inside its transaction."""

import functools
import sys
from typing import TYPE_CHECKING, Any, TypeAlias

from sqlalchemy import Connection, Insert, LargeBinary, column, table
from sqlalchemy.ext import asyncio as sqlalchemy_asyncio
from sqlalchemy.orm import Session, scoped_session

from tt_persist.backends.sqlite.savepoints import keep_savepoint_from_committing

if TYPE_CHECKING:
    import asyncpg
    import asyncpg.pool

SyncConnection: TypeAlias = "Connection | Session | scoped_session[Any]"
AsyncConnection: TypeAlias = """(
    sqlalchemy_asyncio.AsyncConnection
    | sqlalchemy_asyncio.AsyncSession
    | sqlalchemy_asyncio.async_scoped_session[Any]
    | asyncpg.Connection[Any]
    | asyncpg.pool.PoolConnectionProxy[Any]
)"""


def add_request(
    connection: SyncConnection, schema: str | None, target: bytes, request: bytes
) -> None:
    # An engine or a pool would write outside the caller's transaction.
    if not isinstance(connection, Connection | Session | scoped_session):
        raise TypeError(
            f"Outbox needs a SQLAlchemy Connection or Session, not {type(connection).__name__}; "
            "for asyncio, use AsyncOutbox"
        )
    insert = _insert(schema)
    connection.execute(insert, {"target": target, "request": request})
    if not isinstance(connection, Connection):
        connection = connection.connection(bind_arguments={"clause": insert})
    if connection.dialect.name == "sqlite":
        keep_savepoint_from_committing(connection)


async def add_request_async(
    connection: AsyncConnection, schema: str | None, target: bytes, request: bytes
) -> None:
    if isinstance(connection, sqlalchemy_asyncio.async_scoped_session):
        connection = connection()
    if isinstance(connection, sqlalchemy_asyncio.AsyncConnection | sqlalchemy_asyncio.AsyncSession):
        await connection.run_sync(add_request, schema, target, request)
    elif (driver := sys.modules.get("asyncpg")) and isinstance(connection, driver.Connection):
        from tt_persist.backends.postgres.database import in_schema

        sql = in_schema("INSERT INTO tt_outbox (target, request) VALUES ($1, $2)", schema)
        await connection.execute(sql, target, request)
    else:
        raise TypeError(
            "AsyncOutbox needs a SQLAlchemy AsyncConnection or AsyncSession, or an asyncpg "
            f"Connection, not {type(connection).__name__}; for a blocking one, use Outbox"
        )


@functools.cache
def _insert(schema: str | None) -> Insert:
    """Build an insert that, unlike the declared table's, needs no right to read the ID back."""
    columns = (column("target", LargeBinary), column("request", LargeBinary))
    return table("tt_outbox", *columns, schema=schema).insert()
