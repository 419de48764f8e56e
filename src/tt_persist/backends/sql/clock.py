"""The clock store on SQL."""

import asyncio
from collections.abc import Awaitable

from tt_persist.backends.sql import presence
from tt_persist.backends.sql.database import Database
from tt_persist.errors import CorruptData
from tt_persist.hosts import ClockReading, ClockRecord

_ROW_ID = 1

_READ = """
SELECT {now_ns}, served.until_ns,
    coalesce(reference_ns, 0), coalesce(lead_ns, 0), coalesce(skipped_ns, 0)
FROM (SELECT coalesce(max(expires_at_ns), 0) AS until_ns FROM tt_hosts WHERE role = $1) AS served
    LEFT JOIN tt_clock ON id = $2"""

_WRITE = """
INSERT INTO tt_clock (id, reference_ns, lead_ns, skipped_ns) VALUES ($1, $2, $3, $4)
ON CONFLICT (id) DO UPDATE SET
    reference_ns = excluded.reference_ns, lead_ns = excluded.lead_ns,
    skipped_ns = excluded.skipped_ns
RETURNING id"""

_SHORTEN = "UPDATE tt_hosts SET expires_at_ns = {now_ns} + $1 WHERE expires_at_ns > {now_ns} + $1"


class SqlClockStore:
    """A `ClockStore` on the one row of `tt_clock`. The execution store calls `note_commit`."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._read_sql = _READ.format(now_ns=db.dialect.now_ns)
        self._shorten_sql = _SHORTEN.format(now_ns=db.dialect.now_ns)
        self._committed = asyncio.Event()

    async def read(self) -> ClockReading:
        rows = await self._db.query(self._read_sql, presence.SERVER.role.encode(), _ROW_ID)
        database_ns, served_until_ns, *fields = rows[0]
        if not all(isinstance(field, int) and field >= 0 for field in fields):
            raise CorruptData(
                "the record of workflow time is damaged; `tt-persist db check --repair` removes it"
            )
        return ClockReading(database_ns, served_until_ns, ClockRecord(*fields))

    def write(self, record: ClockRecord) -> Awaitable[object]:
        self._committed.clear()
        fields = (record.reference_ns, record.lead_ns, record.skipped_ns)
        return self._db.change(_WRITE, _ROW_ID, *fields)

    def note_commit(self) -> None:
        self._committed.set()

    async def wait_for_commit(self) -> None:
        await self._committed.wait()

    async def shorten_heartbeats(self, ttl_seconds: float) -> None:
        await self._db.change(self._shorten_sql, int(ttl_seconds * 1e9))
