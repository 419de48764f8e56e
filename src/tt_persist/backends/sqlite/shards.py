"""Work on many shards in one visit to a SQLite thread: taking them, and reading for each."""

import json
import sqlite3
from collections.abc import Sequence
from typing import Any

from tt_persist.backends.group_commit import Outcomes
from tt_persist.backends.sql.database import Row
from tt_persist.backends.sqlite.database import SqliteDatabase, failure_of
from tt_persist.backends.sqlite.rows import execute_rows

_TAKE = """
UPDATE tt_shards SET range_id = range_id + 1, owner = column2 FROM {rows}
WHERE shard_id = column1 AND (SELECT shard_count FROM tt_cluster WHERE id = 1) = column3"""

# This is one JSON value: `rows` says why.
_RANGE_IDS = """
SELECT json_group_object(CAST(shard_id AS TEXT), range_id) FROM {rows} CROSS JOIN tt_shards
WHERE shard_id = column1 AND (SELECT shard_count FROM tt_cluster WHERE id = 1) = column3"""

_SUCCESSORS = """
SELECT column1, column2, coalesce(owner, x'') FROM {rows} LEFT JOIN tt_shards ON shard_id = column1
WHERE range_id IS NOT column2"""


def take_shards(connection: sqlite3.Connection, items: list[Row]) -> Outcomes:
    execute_rows(connection, _TAKE, items)
    range_ids: dict[str, int] = {}
    for (packed,) in execute_rows(connection, _RANGE_IDS, items):
        range_ids |= json.loads(packed)
    return [range_ids.get(str(item[0])) for item in items]


async def read_successors(db: SqliteDatabase, leases: list[Row]) -> list[bytes | None]:
    lost = await db.read(execute_rows, _SUCCESSORS, leases)
    owners = {(shard_id, range_id): owner for shard_id, range_id, owner in lost}
    return [owners.get((shard_id, range_id)) for shard_id, range_id in leases]


async def query_each(db: SqliteDatabase, sql: str, arguments: list[Row]) -> Sequence[Any]:
    if len(arguments) == 1:
        return [await db.query(sql, *arguments[0])]
    return await db.read(_fetch_each, sql.replace("$", "?"), arguments)


def _fetch_each(connection: sqlite3.Connection, sql: str, arguments: list[Row]) -> list[Any]:
    """Return the rows or the error of each, so that one shard's damage fails no other's read."""
    results: list[Any] = []
    for values in arguments:
        try:
            results.append(connection.execute(sql, values).fetchall())
        except sqlite3.Error as error:
            results.append(failure_of(error, "read"))
    return results
