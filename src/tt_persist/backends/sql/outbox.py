"""The outbox store on SQL."""

from tt_persist.backends.arguments import check_limit, check_type
from tt_persist.backends.sql.database import Database, clamp
from tt_persist.outbox import OutboxCounts, OutboxRow

_MAX_READ_ROWS = 64
_MAX_READ_BYTES = 256 << 10

_LIST_TARGETS = """
SELECT DISTINCT target FROM tt_outbox WHERE failure IS NULL AND target > $1
ORDER BY target LIMIT $2"""

_READ_WAITING = f"""
SELECT id, request FROM tt_outbox WHERE id IN (
    SELECT id FROM (
        SELECT id, sum(size) OVER (ORDER BY id) - size AS bytes_before FROM (
            SELECT id, length(request) AS size FROM tt_outbox
            WHERE failure IS NULL AND target = $1 ORDER BY id LIMIT {_MAX_READ_ROWS}) AS earliest
    ) AS summed WHERE bytes_before < {_MAX_READ_BYTES})
ORDER BY id"""

_FINISH = "DELETE FROM tt_outbox WHERE id = $1 AND failure IS NULL RETURNING id"
_FAIL = "UPDATE tt_outbox SET failure = $2 WHERE id = $1 AND failure IS NULL RETURNING id"
_RETRY = "UPDATE tt_outbox SET failure = NULL WHERE id = $1 AND failure IS NOT NULL RETURNING id"
_DISCARD = "DELETE FROM tt_outbox WHERE id = $1 AND failure IS NOT NULL RETURNING id"

_LIST = """
SELECT id, request, failure FROM tt_outbox WHERE id > $1 AND (failure IS NOT NULL) = $2
ORDER BY id LIMIT $3"""

_COUNT = "SELECT count(*) - count(failure), count(failure) FROM tt_outbox"


class SqlOutboxStore:
    """An `OutboxStore` on `tt_outbox`, where a request waits for as long as its failure is NULL."""

    def __init__(self, db: Database) -> None:
        self._db = db

    async def list_targets(self, after: bytes, limit: int) -> list[bytes]:
        check_type(after, bytes, "a target")
        check_limit(limit)
        return [row[0] for row in await self._db.query(_LIST_TARGETS, after, limit)]

    async def read_waiting(self, target: bytes) -> list[OutboxRow]:
        check_type(target, bytes, "a target")
        return [OutboxRow(*row) for row in await self._db.query(_READ_WAITING, target)]

    async def finish(self, id: int) -> bool:
        return bool(await self._db.change(_FINISH, clamp(id)))

    async def fail(self, id: int, failure: str) -> bool:
        check_type(failure, str, "a failure")
        return bool(await self._db.change(_FAIL, clamp(id), failure.encode(errors="replace")))

    async def retry(self, id: int) -> bool:
        return bool(await self._db.change(_RETRY, clamp(id)))

    async def discard(self, id: int) -> bool:
        return bool(await self._db.change(_DISCARD, clamp(id)))

    async def list_after(self, id: int, limit: int, *, failed: bool) -> list[OutboxRow]:
        check_type(failed, bool, "failed")
        check_limit(limit)
        rows = await self._db.query(_LIST, clamp(id), failed, limit)
        return [OutboxRow(r[0], r[1], r[2].decode() if failed else None) for r in rows]

    async def count(self) -> OutboxCounts:
        return OutboxCounts(*(await self._db.query(_COUNT))[0])
