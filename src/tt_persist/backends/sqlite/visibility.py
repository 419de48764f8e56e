"""The visibility store on SQLite."""

import sqlite3
from collections.abc import Sequence
from typing import Any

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
from tt_persist.backends.sqlite.database import SqliteDatabase
from tt_persist.backends.sqlite.rows import execute_rows
from tt_persist.backends.visibility_rules import check_purge
from tt_persist.visibility.records import VisibilityDelete, VisibilityRecord

_UPSERT_RUNS = f"""
    INSERT INTO tt_visibility AS stored ({RUN_COLUMNS}) SELECT * FROM {{rows}} WHERE true
    {REPLACE_IF_NEWER}"""

# After the upsert, a write has prevailed if its version and kind are the stored ones.
_PREVAILED = """
    EXISTS (SELECT 1 FROM tt_visibility WHERE run_id = column1 AND namespace_id = column2
            AND version = column3 AND kind + 0 = column4)"""

_DELETE_TERMS = f"""
    DELETE FROM tt_visibility_terms WHERE (run_id, namespace_id) IN (
        SELECT column1, column2 FROM {{rows}} WHERE {_PREVAILED})"""

_INSERT_TERMS = f"""
    INSERT INTO tt_visibility_terms ({TERM_COLUMNS})
    SELECT column1, column2, column5, column6, column7 FROM {{rows}} WHERE {_PREVAILED}"""

_PURGE = f"""
    DELETE FROM tt_visibility WHERE rowid IN (
        SELECT rowid FROM tt_visibility WHERE kind = {TOMBSTONE} AND close_time_ns <= ? LIMIT ?)"""

_GET = f"""
    SELECT {RUN_COLUMNS} FROM tt_visibility
    WHERE run_id = ? AND namespace_id = ? AND kind <> {TOMBSTONE}"""


class SqliteVisibilityStore(SqlVisibilityReader):
    dialect_url = "sqlite://"

    def __init__(self, db: SqliteDatabase) -> None:
        super().__init__()
        self._db = db

    async def write(self, changes: Sequence[VisibilityRecord | VisibilityDelete]) -> None:
        if writes := writes_for(changes):
            await self._db.write(_write, writes, size_bytes=size_bytes(writes))

    async def purge_tombstones(self, age_seconds: float, limit: int) -> int:
        check_purge(age_seconds, limit)
        return int(await self._db.write(_purge, (purge_cutoff_ns(age_seconds), limit)))

    async def _fetch_run(self, run_id: bytes, namespace_id: bytes) -> Rows:
        return await self._db.fetch(_GET, (run_id, namespace_id))

    async def _fetch_search(self, sql: str, parameters: Sequence[Any], *, walks: bool) -> Rows:
        return await self._db.fetch(sql, parameters)


def _write(connection: sqlite3.Connection, batches: Sequence[Sequence[Write]]) -> None:
    writes = newest(batches).values()
    execute_rows(connection, _UPSERT_RUNS, [run for run, _ in writes])
    execute_rows(connection, _DELETE_TERMS, [(*run[:3], run.kind) for run, _ in writes])
    if rows := [(*run[:3], run.kind, *term[2:]) for run, terms in writes for term in terms]:
        execute_rows(connection, _INSERT_TERMS, rows)


def _purge(connection: sqlite3.Connection, requests: Sequence[tuple[int, int]]) -> list[int]:
    return [connection.execute(_PURGE, request).rowcount for request in requests]
