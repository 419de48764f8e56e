"""Adds a request to the outbox on an application's own connection, inside its transaction."""

import functools
import sys
import weakref
from typing import TYPE_CHECKING, Any, TypeAlias

from sqlalchemy import Connection, Insert, LargeBinary, RootTransaction, column, event, table
from sqlalchemy.ext import asyncio as sqlalchemy_asyncio
from sqlalchemy.orm import Session, scoped_session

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

_OUTERMOST = weakref.WeakKeyDictionary[RootTransaction, str | None]()
"""The savepoint that may have begun each SQLite transaction that holds a request."""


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
        _keep_savepoint_from_committing(connection)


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


def _keep_savepoint_from_committing(connection: Connection) -> None:
    """Have what was just written to SQLite wait for the commit of the connection's transaction.

    By default Python's `sqlite3` sends BEGIN only before a write. A savepoint that comes first
    begins the transaction itself, and releasing it commits, whatever the application does next.
    """
    transaction = connection.get_transaction()
    if transaction is None or transaction in _OUTERMOST:
        return
    _OUTERMOST[transaction] = None
    savepoint = connection.get_nested_transaction()
    if savepoint is not None and _begins_lazily(connection):
        # SQLAlchemy has no public way to the outer savepoints, or to their names.
        while savepoint._previous_nested is not None:
            savepoint = savepoint._previous_nested
        _OUTERMOST[transaction] = savepoint._savepoint
        event.listen(connection, "release_savepoint", _release_a_twin)


def _begins_lazily(connection: Connection) -> bool:
    """Say whether `sqlite3` sends BEGIN itself, as opposed to the application or to nobody."""
    driver = connection.connection.driver_connection
    native = getattr(driver, "_conn", driver)  # aiosqlite does not pass `autocommit` on.
    assert native is not None
    return native.isolation_level is not None and getattr(native, "autocommit", None) is not True


def _release_a_twin(connection: Connection, name: str, _: object) -> None:
    """Give RELEASE a second savepoint of the name to end, so the real one lasts to the commit."""
    transaction = connection.get_transaction()
    if transaction is not None and _OUTERMOST.get(transaction) == name:
        connection.dialect.do_savepoint(connection, name)
