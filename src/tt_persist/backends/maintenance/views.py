"""The stores, for reading, as one transaction sees them."""

from collections.abc import Sequence
from typing import Any

from tt_persist.backends.maintenance.opening import read_cluster
from tt_persist.backends.sql.assembly import assemble
from tt_persist.backends.sql.database import Writes
from tt_persist.backends.sql.transaction import Transaction
from tt_persist.backends.sql.visibility.reader import Rows, SqlVisibilityReader
from tt_persist.backends.sql.visibility.rows import RUN_COLUMNS, TOMBSTONE
from tt_persist.errors import InvalidRequest
from tt_persist.stores import Stores
from tt_persist.visibility import VisibilityDelete, VisibilityRecord

_GET = f"""
SELECT {RUN_COLUMNS} FROM tt_visibility
WHERE run_id = $1 AND namespace_id = $2 AND kind <> {TOMBSTONE}"""


async def stores_in(transaction: Transaction) -> Stores:
    writes = Writes._make(transaction.write for _ in Writes._fields)
    cluster = await read_cluster(transaction)
    return assemble(transaction, writes, cluster, transaction.now_ns_sql, _Listings(transaction))


class _Listings(SqlVisibilityReader):
    """Finds a run's record, and does nothing else."""

    def __init__(self, transaction: Transaction) -> None:
        super().__init__()
        self._transaction = transaction

    async def _fetch_run(self, run_id: bytes, namespace_id: bytes) -> Rows:
        return await self._transaction.query(_GET, run_id, namespace_id)

    async def _fetch_search(self, sql: str, parameters: Sequence[Any], *, walks: bool) -> Rows:
        raise InvalidRequest("these stores cannot be searched")

    async def write(self, changes: Sequence[VisibilityRecord | VisibilityDelete]) -> None:
        self._transaction.change("")

    async def purge_tombstones(self, age_seconds: float, limit: int) -> int:
        self._transaction.change("")
