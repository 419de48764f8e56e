"""Work on many shards in one statement on Postgres: taking them, and reading for each."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import asyncpg

from tt_persist.backends.group_commit import Outcomes
from tt_persist.backends.postgres.database import PostgresDatabase
from tt_persist.backends.sql.database import Row
from tt_persist.errors import StoreUnavailable

# This waits for the batches that hold the rows FOR SHARE. It locks in their order, so that the two
# cannot deadlock. If another take came first, the UPDATE reads the range ID that it left.
_TAKE = """
WITH locked AS MATERIALIZED (
    SELECT shard_id FROM tt_shards WHERE shard_id = ANY ($1::int4[])
        AND (SELECT shard_count FROM tt_cluster WHERE id = 1) = $3
    ORDER BY shard_id FOR NO KEY UPDATE)
UPDATE tt_shards SET range_id = range_id + 1,
    owner = ($2::bytea[])[array_position($1::int4[], shard_id)]
WHERE shard_id = ANY (ARRAY(SELECT shard_id FROM locked))
RETURNING shard_id, range_id"""

_SUCCESSORS = """
SELECT CASE WHEN t.range_id IS DISTINCT FROM w.range_id THEN coalesce(t.owner, '') END
FROM unnest($1::int4[], $2::int8[]) WITH ORDINALITY AS w (shard_id, range_id, n) LEFT JOIN LATERAL (
    SELECT range_id, owner FROM tt_shards WHERE shard_id = w.shard_id OFFSET 0) t ON true
ORDER BY n"""

# These are the classes of error with which Postgres reports a damaged or unreadable page.
_DAMAGE = (asyncpg.InternalServerError, asyncpg.PostgresSystemError)


async def take_shards(db: PostgresDatabase, items: list[Row]) -> Outcomes:
    shard_ids, owners, shard_counts = zip(*items, strict=True)
    range_ids = dict(await db.execute(_TAKE, shard_ids, owners, shard_counts[0]))
    return [range_ids.get(shard_id) for shard_id in shard_ids]


async def read_successors(db: PostgresDatabase, leases: list[Row]) -> list[bytes | None]:
    return [row[0] for row in await db.query(_SUCCESSORS, *zip(*leases, strict=True))]


async def query_each(db: PostgresDatabase, sql: str, arguments: list[Row]) -> Sequence[Any]:
    """Return the rows or the error of each, so that one shard's damage fails no other's read."""
    try:
        return await _query_together(db, sql, arguments)
    except StoreUnavailable as error:
        if not isinstance(error.__cause__, _DAMAGE):
            raise
        if len(arguments) == 1:
            return [error]
    halves = arguments[: len(arguments) // 2], arguments[len(arguments) // 2 :]
    return [outcome for half in halves for outcome in await query_each(db, sql, half)]


async def _query_together(db: PostgresDatabase, sql: str, arguments: list[Row]) -> Sequence[Row]:
    if len(arguments) == 1:
        return [await db.query(sql, *arguments[0])]
    results: list[list[Row]] = [[] for _ in arguments]
    for n, *row in await db.query(_for_each(sql, len(arguments[0])), *zip(*arguments, strict=True)):
        results[n - 1].append(row)
    return results


@functools.cache
def _for_each(sql: str, parameter_count: int) -> str:
    """Return a query that takes an array for each of this one's integer parameters."""
    numbers = range(1, parameter_count + 1)
    arrays = ", ".join(f"${n}::int8[]" for n in numbers)
    columns = ", ".join(f"p{n}" for n in numbers)
    inner = re.sub(r"\$(\d+)", r"w.p\1", sql)
    return (
        f"SELECT w.n, found.* FROM unnest({arrays}) WITH ORDINALITY AS w ({columns}, n), "
        f"LATERAL ({inner}) found"
    )
