"""The visibility store on Postgres."""

from collections.abc import Sequence
from typing import Any

from tt_persist.backends.postgres.database import PostgresDatabase
from tt_persist.backends.sql.visibility.reader import Rows, SqlVisibilityReader
from tt_persist.backends.sql.visibility.rows import (
    REPLACE_IF_NEWER,
    RUN_COLUMNS,
    TERM_COLUMNS,
    TOMBSTONE,
    Write,
    newest,
    purge_cutoff_ns,
    size_bytes,
    writes_for,
)
from tt_persist.backends.visibility_rules import check_purge
from tt_persist.visibility.records import VisibilityDelete, VisibilityRecord

_RUN_TYPES = ["bytea"] * 2 + ["int8"] * 7 + ["int2"] * 3 + ["bytea"] * 9
_TERM_TYPES = ["bytea"] * 3 + ["int8"] * 2
_ARRAYS = [f"${number}::{type_}[]" for number, type_ in enumerate(_RUN_TYPES + _TERM_TYPES, 1)]

# The upsert sees a run's latest row, but the delete sees only terms from before the statement
# began. So a row that another host has changed since then is left alone and counted as missed.
# IS TRUE makes each IN a hash look-up, where a join might be planned as a nested loop.
_WRITE = f"""
    WITH applied AS (
        INSERT INTO tt_visibility AS stored ({RUN_COLUMNS})
        SELECT * FROM unnest({", ".join(_ARRAYS[: len(_RUN_TYPES)])})
        {REPLACE_IF_NEWER}
        AND EXISTS (SELECT FROM tt_visibility seen WHERE seen.ctid = stored.ctid OFFSET 0)
        RETURNING run_id, namespace_id, run_id || namespace_id AS key
    ), removed AS (
        DELETE FROM tt_visibility_terms WHERE ctid = ANY (ARRAY(
            SELECT earlier.ctid FROM applied, LATERAL (
                SELECT ctid FROM tt_visibility_terms
                WHERE run_id = applied.run_id AND namespace_id = applied.namespace_id OFFSET 0
            ) earlier))
        RETURNING 1
    ), added AS (
        INSERT INTO tt_visibility_terms ({TERM_COLUMNS})
        SELECT * FROM unnest({", ".join(_ARRAYS[len(_RUN_TYPES) :])}) AS given ({TERM_COLUMNS})
        WHERE (SELECT count(*) FROM removed) >= 0  -- so that the old terms go first
          AND (run_id || namespace_id IN (SELECT key FROM applied)) IS TRUE
    )
    SELECT count(*) AS missed FROM unnest($1, $2, $3) AS given (run_id, namespace_id, version)
    WHERE CASE WHEN run_id || namespace_id IN (SELECT key FROM applied) THEN false
          ELSE NOT EXISTS (
              SELECT FROM tt_visibility seen
              WHERE seen.run_id = given.run_id AND seen.namespace_id = given.namespace_id
                AND (seen.version > given.version
                     OR seen.version = given.version AND seen.kind + 0 = {TOMBSTONE})
              OFFSET 0) END"""

_PURGE = f"""
    WITH purged AS (
        DELETE FROM tt_visibility WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM tt_visibility WHERE kind = {TOMBSTONE} AND close_time_ns <= $1
            LIMIT $2 FOR UPDATE SKIP LOCKED))
        RETURNING 1
    )
    SELECT count(*) FROM purged"""

_GET = f"""
    SELECT {RUN_COLUMNS} FROM tt_visibility
    WHERE run_id = $1 AND namespace_id = $2 AND kind <> {TOMBSTONE}"""

# Without statistics Postgres expects a handful of matches, and would read and sort them all.
# It would also keep that handful of runs in memory for a join, and read every run to find them.
_JOIN_METHODS = ("enable_hashjoin", "enable_mergejoin", "enable_material")
_FOLLOW_INDEXES = ("jit", "enable_seqscan", *_JOIN_METHODS)
_WALK_INDEX = (*_FOLLOW_INDEXES, "enable_bitmapscan", "enable_sort")


class PostgresVisibilityStore(SqlVisibilityReader):
    dialect_url = "postgresql+asyncpg://"

    def __init__(self, db: PostgresDatabase) -> None:
        super().__init__()
        self._db = db

    async def write(self, changes: Sequence[VisibilityRecord | VisibilityDelete]) -> None:
        if writes := writes_for(changes):
            await self._db.write(_write, writes, size_bytes=size_bytes(writes))

    async def purge_tombstones(self, age_seconds: float, limit: int) -> int:
        check_purge(age_seconds, limit)
        return int(await self._db.write(_purge, (purge_cutoff_ns(age_seconds), limit)))

    async def _fetch_run(self, run_id: bytes, namespace_id: bytes) -> Rows:
        return await self._db.query(_GET, run_id, namespace_id)

    async def _fetch_search(self, sql: str, parameters: Sequence[Any], *, walks: bool) -> Rows:
        switches: tuple[str, ...] = _WALK_INDEX if walks else _FOLLOW_INDEXES
        if walks and self._db.major_version >= 13:
            switches += ("enable_incremental_sort",)
        settings = "; ".join(f"SET LOCAL {switch} = off" for switch in switches)
        return await self._db.fetch(sql, *parameters, settings=settings)


async def _write(db: PostgresDatabase, batches: Sequence[Sequence[Write]]) -> None:
    # In key order, so that two hosts lock rows in the same order.
    writes = [write for _, write in sorted(newest(batches).items())]
    terms = [term for write in writes for term in write.terms]
    run_arrays = zip(*(write.run for write in writes), strict=True)
    term_arrays = zip(*terms, strict=True) if terms else [()] * len(_TERM_TYPES)
    arrays = [*run_arrays, *term_arrays]
    while (await db.execute(_WRITE, *arrays))[0]["missed"]:
        pass


async def _purge(db: PostgresDatabase, requests: Sequence[tuple[int, int]]) -> list[int]:
    return [(await db.execute(_PURGE, *request))[0][0] for request in requests]
