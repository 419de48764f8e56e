"""The visibility store's writes on Postgres."""

from collections.abc import Sequence

from tt_persist.backends.columns import COLUMN_TYPES
from tt_persist.backends.postgres.database import PostgresDatabase
from tt_persist.backends.sql.visibility import rows

_RUN_WIDTH = len(rows.RunRow._fields)
_ARRAYS = [
    f"${number}::{COLUMN_TYPES[column]}[]"
    for number, column in enumerate(rows.RunRow._fields + rows.TermRow._fields, 1)
]

# The upsert sees a run's latest row, but the delete sees only terms from before the statement
# began. So a row that another host has changed since then is left alone and counted as missed.
# IS TRUE makes each IN a hash look-up, where a join might be planned as a nested loop.
_WRITE = f"""
    WITH applied AS (
        INSERT INTO tt_visibility AS stored ({rows.RUN_COLUMNS})
        SELECT * FROM unnest({", ".join(_ARRAYS[:_RUN_WIDTH])})
        {rows.REPLACE_IF_NEWER}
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
        INSERT INTO tt_visibility_terms ({rows.TERM_COLUMNS})
        SELECT * FROM unnest({", ".join(_ARRAYS[_RUN_WIDTH:])})
            AS given ({rows.TERM_COLUMNS})
        WHERE (SELECT count(*) FROM removed) >= 0  -- so that the old terms go first
          AND (run_id || namespace_id IN (SELECT key FROM applied)) IS TRUE
    )
    SELECT count(*) AS missed FROM unnest($1, $2, $3) AS given (run_id, namespace_id, version)
    WHERE CASE WHEN run_id || namespace_id IN (SELECT key FROM applied) THEN false
          ELSE NOT EXISTS (
              SELECT FROM tt_visibility seen
              WHERE seen.run_id = given.run_id AND seen.namespace_id = given.namespace_id
                AND (seen.version > given.version
                     OR seen.version = given.version AND seen.kind + 0 = {rows.TOMBSTONE})
              OFFSET 0) END"""

_PURGE = f"""
    WITH purged AS (
        DELETE FROM tt_visibility WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM tt_visibility WHERE kind = {rows.TOMBSTONE} AND close_time_ns <= $1
            LIMIT $2 FOR UPDATE SKIP LOCKED))
        RETURNING 1
    )
    SELECT count(*) FROM purged"""


async def write(db: PostgresDatabase, batches: Sequence[Sequence[rows.Write]]) -> None:
    # The writes go in key order, so that two hosts lock rows in the same order.
    writes = [write for _, write in sorted(rows.newest(batches).items())]
    terms = [term for write in writes for term in write.terms]
    run_arrays = zip(*(write.run for write in writes), strict=True)
    term_arrays = zip(*terms, strict=True) if terms else [()] * len(rows.TermRow._fields)
    arrays = [*run_arrays, *term_arrays]
    while (await db.execute(_WRITE, *arrays))[0]["missed"]:
        pass


async def purge(db: PostgresDatabase, requests: Sequence[tuple[int, int]]) -> list[int]:
    return [(await db.execute(_PURGE, *request))[0][0] for request in requests]
