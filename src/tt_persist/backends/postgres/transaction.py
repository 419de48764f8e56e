"""One long transaction on Postgres. Its settings and locks end with it, as a pooler needs."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Sequence
from typing import Any, TypeVar

import asyncpg
from sqlalchemy import Table

from tt_persist.backends.postgres import connections
from tt_persist.backends.postgres.database import in_schema
from tt_persist.backends.postgres.opening import DIALECT, read_revision
from tt_persist.backends.revisions import as_cannot_open
from tt_persist.backends.rules import KeyTaken
from tt_persist.backends.sql.database import Row
from tt_persist.backends.sql.transaction import Transaction
from tt_persist.backends.urls import PostgresUrl
from tt_persist.errors import CannotOpen, OutcomeUnknown, StoreUnavailable

_Result = TypeVar("_Result")
_SETTINGS = {**connections.BY_KEY, "idle_in_transaction_session_timeout": "0", "jit": "off"}


class PostgresTransaction(Transaction):
    """A `Transaction` on a connection of its own."""

    dialect = DIALECT

    def __init__(self, url: PostgresUrl, connection: connections.Connection) -> None:
        super().__init__(str(url), "")
        self._schema = url.schema
        self._connection = connection

    async def query(self, sql: str, *arguments: Any) -> Sequence[Any]:
        return await self._run(self._connection.fetch(in_schema(sql, self._schema), *arguments))

    async def execute_many(self, sql: str, rows: Sequence[Row]) -> None:
        await self._run(self._connection.executemany(in_schema(sql, self._schema), rows))

    async def continue_serial(self, table: Table) -> None:
        if (column := table.autoincrement_column) is not None:
            await self.query(
                f"SELECT setval(pg_get_serial_sequence($1, $2), max({column.name})) "
                f"FROM {table.name}",
                in_schema(table.name, self._schema),
                column.name,
            )

    async def _run(self, statement: Awaitable[_Result]) -> _Result:
        try:
            return await statement
        except asyncpg.UniqueViolationError as error:
            raise KeyTaken(
                f"a key is taken in {self.label}: {connections.describe(error)}"
            ) from error
        except connections.DRIVER_ERRORS as error:
            raise StoreUnavailable(
                f"Postgres failed on {self.label}: {connections.describe(error)}"
            ) from error


@contextlib.asynccontextmanager
async def postgres_transaction(url: PostgresUrl, *, writing: bool) -> AsyncIterator[Transaction]:
    """Run a transaction. One that writes must itself lock the tables that are to stand still."""
    connector = connections.Connector(url)
    with contextlib.ExitStack() as stack:
        with as_cannot_open(url, *connections.DRIVER_ERRORS):
            await connector.probe()
            connection = await connector.connect({})
            stack.callback(connection.terminate)
            mode = "READ COMMITTED" if writing else "REPEATABLE READ, READ ONLY"
            settings = {
                **connector.without_time_limits(),
                **_SETTINGS,
                "lock_timeout": f"'{url.command_timeout_seconds:f}s'",
            }
            await connection.execute(
                f"BEGIN ISOLATION LEVEL {mode};"
                + "".join(f"SET LOCAL {name} = {value};" for name, value in settings.items())
            )
            transaction = PostgresTransaction(url, connection)
            revision = await read_revision(transaction, url)
            if revision is None:
                raise CannotOpen("it has no tt-persist tables")
            transaction.revision = revision
        yield transaction
        try:
            await connection.execute("COMMIT")
            connection.require_replicated()
        except (OutcomeUnknown, *connections.DRIVER_ERRORS) as error:
            if writing:
                raise OutcomeUnknown(
                    f"{url} did not confirm the commit ({connections.describe(error)}); "
                    "`tt-persist db check` shows whether it was made"
                ) from error
        else:
            await connection.close()
