"""The stores as one maintenance transaction sees them."""

import contextlib
from collections.abc import AsyncIterator

from tt_persist.backends.maintenance.opening import begin, parse_sql_url, read_cluster
from tt_persist.backends.sql.assembly import assemble
from tt_persist.backends.sql.outbox import SqlOutboxStore
from tt_persist.backends.sql.transaction import Transaction
from tt_persist.outbox import OutboxStore
from tt_persist.stores import Stores


async def stores_in(transaction: Transaction) -> Stores:
    """Return stores that read by key in this transaction. They can neither commit nor search."""
    return assemble(transaction, await read_cluster(transaction))


@contextlib.asynccontextmanager
async def open_outbox(url: str, *, writing: bool) -> AsyncIterator[OutboxStore]:
    """Open the outbox alone, for one transaction. It needs no server to have run."""
    async with begin(parse_sql_url(url), writing=writing) as transaction:
        yield SqlOutboxStore(transaction)
