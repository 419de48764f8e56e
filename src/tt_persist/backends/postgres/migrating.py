"""Changes a Postgres database's schema, in one transaction and under an advisory lock."""

import asyncio
import uuid
import zlib
from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection, NullPool, text
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.ext.asyncio import create_async_engine

from tt_persist.backends.migrations.running import revision_of
from tt_persist.backends.postgres.cluster import NOW_NS
from tt_persist.backends.postgres.connections import DRIVER_ERRORS, Connector
from tt_persist.backends.postgres.database import quoted
from tt_persist.backends.revisions import as_cannot_open, is_outdated
from tt_persist.backends.sql.presence import LIVE_HOSTS
from tt_persist.backends.urls import PostgresUrl
from tt_persist.errors import CannotOpen


def change_postgres_schema(url: PostgresUrl, work: Callable[[Connection], object]) -> None:
    with as_cannot_open(url, SQLAlchemyError, *DRIVER_ERRORS):
        asyncio.run(_change(url, work))


async def _change(url: PostgresUrl, work: Callable[[Connection], object]) -> None:
    connector = Connector(url)
    dsn = await connector.probe()
    engine = create_async_engine(
        "postgresql+asyncpg://",
        poolclass=NullPool,
        isolation_level="READ COMMITTED",
        connect_args={
            **connector.arguments(dsn),
            "server_settings": connector.safeguards(),
            # Behind a pooler, a statement's name may be in use by another client.
            "statement_cache_size": 0,
            "prepared_statement_cache_size": 0,
            "prepared_statement_name_func": lambda: f"tt_{uuid.uuid4().hex}",
        },
    )
    async with engine.connect() as connection:
        driver_connection: Any = (await connection.get_raw_connection()).driver_connection
        driver_connection.prepare_for_use(url.keepalives)
        async with connection.begin():
            for name, value in connector.without_time_limits().items():
                await connection.exec_driver_sql(f"SET LOCAL {name} = {value}")
            await connection.run_sync(_enter_schema, url.schema)
            await connection.run_sync(_refuse_earlier_servers)
            await connection.run_sync(work)
        driver_connection.require_replicated()


def _refuse_earlier_servers(connection: Connection) -> None:
    """Refuse to upgrade under servers of an earlier release, which would write the old format."""
    try:
        revision = revision_of(connection)
    except CannotOpen:
        return  # No release serves it, and a migration refuses it by itself.
    if is_outdated(revision):
        for role, address in connection.exec_driver_sql(LIVE_HOSTS.format(now_ns=NOW_NS)):
            raise CannotOpen(
                f"it is in use, by {role.decode()} at {address.decode()}; stop every server first"
            )


def _enter_schema(connection: Connection, schema: str | None) -> None:
    # The lock and the settings all end with the transaction.
    connection.execute(text("SET LOCAL idle_in_transaction_session_timeout = '60s'"))
    key = zlib.crc32(f"tt-persist {schema or 'public'}".encode())
    connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": key})
    if schema is None:
        return
    # CREATE SCHEMA IF NOT EXISTS needs the right to create one even when it exists.
    exists = text("SELECT count(*) FROM pg_namespace WHERE nspname = :name")
    if not connection.scalar(exists, {"name": schema}):
        connection.exec_driver_sql(f"CREATE SCHEMA {quoted(schema)}")
    connection.exec_driver_sql(f"SET LOCAL search_path = {quoted(schema)}")
    connection.dialect.default_schema_name = schema
