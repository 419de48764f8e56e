"""The outbox on its own, which applications can fill before any server has run."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Sequence
from typing import Any

from tt_persist.backends.maintenance.opening import changing, parse_sql_url, reading
from tt_persist.backends.sql.outbox import SqlOutboxStore
from tt_persist.backends.sql.transaction import Transaction
from tt_persist.outbox import OutboxStore


@contextlib.asynccontextmanager
async def open_outbox(url: str, *, writing: bool) -> AsyncIterator[OutboxStore]:
    """All of its work is one transaction. Servers may go on meanwhile."""
    async with (changing if writing else reading)(parse_sql_url(url)) as transaction:
        yield SqlOutboxStore(_Writable(transaction) if writing else transaction)


class _Writable:
    """A `Database` whose single statements are part of a transaction."""

    def __init__(self, transaction: Transaction) -> None:
        self.query = transaction.query
        self.write = transaction.write

    def change(self, sql: str, *arguments: Any) -> Awaitable[Sequence[Any]]:
        return self.query(sql, *arguments)
