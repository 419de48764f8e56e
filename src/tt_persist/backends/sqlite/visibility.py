"""The visibility store's writes on SQLite."""

import sqlite3
from collections.abc import Sequence

from tt_persist.backends.sql.visibility import rows
from tt_persist.backends.sqlite.rows import execute_rows

_UPSERT_RUNS = f"""
    INSERT INTO tt_visibility AS stored ({rows.RUN_COLUMNS}) SELECT * FROM {{rows}} WHERE true
    {rows.REPLACE_IF_NEWER}"""

# After the upsert, a write has prevailed if its version and kind are the stored ones.
_PREVAILED = """
    EXISTS (SELECT 1 FROM tt_visibility WHERE run_id = column1 AND namespace_id = column2
            AND version = column3 AND kind + 0 = column4)"""

_DELETE_TERMS = f"""
    DELETE FROM tt_visibility_terms WHERE (run_id, namespace_id) IN (
        SELECT column1, column2 FROM {{rows}} WHERE {_PREVAILED})"""

_INSERT_TERMS = f"""
    INSERT INTO tt_visibility_terms ({rows.TERM_COLUMNS})
    SELECT column1, column2, column5, column6, column7 FROM {{rows}} WHERE {_PREVAILED}"""

_PURGE = f"""
    DELETE FROM tt_visibility WHERE rowid IN (
        SELECT rowid FROM tt_visibility
        WHERE kind = {rows.TOMBSTONE} AND close_time_ns <= ? LIMIT ?)"""


def write(connection: sqlite3.Connection, batches: Sequence[Sequence[rows.Write]]) -> None:
    writes = rows.newest(batches).values()
    execute_rows(connection, _UPSERT_RUNS, [run for run, _ in writes])
    execute_rows(connection, _DELETE_TERMS, [(*run[:3], run.kind) for run, _ in writes])
    if added := [(*run[:3], run.kind, *term[2:]) for run, terms in writes for term in terms]:
        execute_rows(connection, _INSERT_TERMS, added)


def purge(connection: sqlite3.Connection, requests: Sequence[tuple[int, int]]) -> list[int]:
    return [connection.execute(_PURGE, request).rowcount for request in requests]
