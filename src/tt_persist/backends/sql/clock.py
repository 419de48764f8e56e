"""The clock store on SQL.

The record is three rows of `tt_hosts`, each with one field in `expires_at_ns`. The fields are
stored as their bitwise complements, which are negative, so that no roster ever lists the rows.
"""

from collections.abc import Awaitable

from tt_persist.backends import schema
from tt_persist.backends.sql.database import Database
from tt_persist.backends.sql.transaction import Transaction
from tt_persist.hosts import ClockRecord

_ROLE = b"clock"

_READ = """
SELECT NULL, {now_ns}
UNION ALL
SELECT address, expires_at_ns FROM tt_hosts WHERE role = $1"""

_WRITE = """
INSERT INTO tt_hosts (role, address, expires_at_ns) VALUES ($1, $2, $3), ($1, $4, $5), ($1, $6, $7)
ON CONFLICT (role, address) DO UPDATE SET expires_at_ns = excluded.expires_at_ns
RETURNING address"""

_SHORTEN = "UPDATE tt_hosts SET expires_at_ns = {now_ns} + $1 WHERE expires_at_ns > {now_ns} + $1"


class SqlClockStore:
    def __init__(self, db: Database, now_ns_sql: str) -> None:
        self._db = db
        self._read_sql = _READ.format(now_ns=now_ns_sql)
        self._shorten_sql = _SHORTEN.format(now_ns=now_ns_sql)

    async def read(self) -> tuple[int, ClockRecord]:
        values = dict(await self._db.query(self._read_sql, _ROLE))
        fields = (~values.get(name.encode(), ~0) for name in ClockRecord._fields)
        return values[None], ClockRecord(*fields)

    def write(self, record: ClockRecord) -> Awaitable[object]:
        rows = ((name.encode(), ~value) for name, value in record._asdict().items())
        return self._db.change(_WRITE, _ROLE, *(column for row in rows for column in row))

    async def shorten_heartbeats(self, ttl_seconds: float) -> None:
        await self._db.change(self._shorten_sql, int(ttl_seconds * 1e9))


async def copy_clock_record(source: Transaction, target: Transaction) -> None:
    columns = schema.hosts.columns.keys()
    await target.query("DELETE FROM tt_hosts WHERE role = $1", _ROLE)
    async for page in source.scan(schema.hosts, columns, "role = $1", _ROLE):
        await target.insert(schema.hosts, columns, page)
