"""The execution store's fenced writes on SQLite.

They run in a transaction that holds the file's write lock, so what a check reads stays true.
"""

import sqlite3
from collections.abc import Iterable

from tt_persist.backends.group_commit import Outcomes
from tt_persist.backends.sql.commit_rows import COLUMNS, Refusal, commit_rows, outcomes
from tt_persist.backends.sql.database import LOST, Row
from tt_persist.backends.sqlite.rows import execute_row_sets, execute_rows
from tt_persist.execution import Commit


def _named(columns: Iterable[str]) -> str:
    names = ", ".join(f"column{place} AS {name}" for place, name in enumerate(columns, 1))
    return f"(SELECT {names} FROM {{rows}}) AS w"


def _rows(name: str) -> str:
    return _named(COLUMNS[name])


def _insert(table: str, rows: str) -> str:
    columns = ", ".join(list(COLUMNS[rows])[1:])
    # An error rolls the whole batch back, so OR FAIL can spare SQLite a journal for the statement.
    return f"INSERT OR FAIL INTO {table} ({columns}) SELECT {columns} FROM {_rows(rows)} WHERE true"


def _delete(table: str, columns: str, rows: str) -> str:
    # A blob must lead: SQLite 3.40 judges which index columns it can use by the first one's type.
    return f"DELETE FROM {table} WHERE ({columns}) IN (SELECT {columns} FROM {_rows(rows)})"


_STALE_LEASES = f"""
SELECT w.shard_id, {Refusal.LEASE}, w.range_id FROM {_named(["shard_id", "range_id"])}
WHERE w.range_id IS NOT (SELECT range_id FROM tt_shards s WHERE s.shard_id = w.shard_id)"""

_RUN_IS_OF_KEY = (
    "r.namespace_id = w.namespace_id AND r.kind = w.kind AND r.workflow_id = w.workflow_id"
)
_JOIN_RUN = "LEFT JOIN tt_runs r ON r.shard_id = w.shard_id AND r.run_id = w.run_id"
_RUN_CHECK_WIDTH = list(COLUMNS["runs"]).index("next_event_id")

# Each gives a row for a refusal only, so a good batch is checked in one step.
_CHECKS = {
    "runs": f"""
        SELECT n, {Refusal.RUN}, w.run_id
        FROM {_named(list(COLUMNS["runs"])[:_RUN_CHECK_WIDTH])} {_JOIN_RUN}
        WHERE coalesce(r.version, 0) <> w.version - 1
            OR r.next_event_id <> w.first_event_id OR NOT ({_RUN_IS_OF_KEY})""",
    "deletes": f"""
        SELECT n, {Refusal.RUN}, w.run_id FROM {_rows("deletes")} {_JOIN_RUN}
        WHERE r.version IS NOT w.version OR NOT ({_RUN_IS_OF_KEY})""",
    "pointers": f"""
        SELECT * FROM (
            SELECT n, CASE
                WHEN c.run_id <> w.run_id
                    AND iif(c.run_id = w.other_run_id, w.other_is_open, r.is_open)
                    THEN {Refusal.RUNNING}
                WHEN coalesce(c.run_id, x'') <> w.expected_run_id THEN {Refusal.POINTER}
                END AS refusal, coalesce(c.run_id, x'')
            FROM {_rows("pointers")}
            LEFT JOIN tt_current_runs c USING (shard_id, namespace_id, kind, workflow_id)
            LEFT JOIN tt_runs r ON r.shard_id = c.shard_id AND r.run_id = c.run_id)
        WHERE refusal IS NOT NULL""",
    "consumed": f"""
        SELECT n, {Refusal.REQUEST}, x'' FROM {_rows("consumed")}
        WHERE NOT EXISTS (SELECT 1 FROM tt_outbox o WHERE o.id = w.id AND failure IS NULL)""",
}

_RUN_COLUMNS = (
    "shard_id, run_id, namespace_id, kind, workflow_id,"
    "version, next_event_id, is_open, checksum, state"
)
_POINTER_COLUMNS = "run_id, shard_id, namespace_id, kind, workflow_id"

_WRITES = {
    # If two workflow IDs in the batch create one run ID, the NULL has the batch split.
    "runs": [
        f"""INSERT INTO tt_runs ({_RUN_COLUMNS}) SELECT {_RUN_COLUMNS} FROM {_rows("runs")}
        WHERE true ON CONFLICT (shard_id, run_id) DO UPDATE SET
            version = nullif(excluded.version, 1), next_event_id = excluded.next_event_id,
            is_open = excluded.is_open, checksum = excluded.checksum, state = excluded.state"""
    ],
    "pointers": [
        f"""INSERT OR REPLACE INTO tt_current_runs ({_POINTER_COLUMNS})
        SELECT {_POINTER_COLUMNS} FROM {_rows("pointers")}"""
    ],
    "events": [_insert("tt_events", "events")],
    "entries": [
        f"""{_insert("tt_entries", "entries")} ON CONFLICT (shard_id, run_id, name)
        DO UPDATE SET checksum = excluded.checksum, data = excluded.data"""
    ],
    "removed_entries": [_delete("tt_entries", "run_id, shard_id, name", "removed_entries")],
    "stream_batches": [_insert("tt_stream_records", "stream_batches")],
    "stream_cuts": [
        f"""DELETE FROM tt_stream_records WHERE rowid IN (
            SELECT t.rowid FROM {_rows("stream_cuts")} CROSS JOIN tt_stream_records t
            ON t.shard_id = w.shard_id AND t.stream_uid = w.stream_uid
                AND t.to_offset <= w.keep_from)"""
    ],
    "tasks": [_insert("tt_queue_tasks", "tasks")],
    "timers": [_insert("tt_timers", "timers")],
    "spent_timers": [_delete("tt_timers", "shard_id, fire_at_ns, task_id", "spent_timers")],
    "deletes": [
        _delete("tt_runs", "run_id, shard_id", "deletes"),
        _delete("tt_entries", "run_id, shard_id", "deletes"),
        _delete("tt_events", "run_id, shard_id", "deletes"),
        _delete("tt_current_runs", _POINTER_COLUMNS, "deletes"),
    ],
    "consumed": [_delete("tt_outbox", "id", "consumed")],
}

_ACKNOWLEDGE = f"""
DELETE FROM tt_queue_tasks WHERE (shard_id, queue, task_id) IN (
    SELECT t.shard_id, t.queue, t.task_id
    FROM {_named(["shard_id", "range_id", "queue", "through"])} CROSS JOIN tt_queue_tasks t
    ON t.shard_id = w.shard_id AND t.queue = w.queue AND t.task_id <= w.through)"""


def commit(connection: sqlite3.Connection, commits: list[Commit]) -> Outcomes:
    sets = commit_rows(commits)
    refusals = _check(connection, sets)
    if refusals:
        sets = commit_rows(commits, skip={refusal[0] for refusal in refusals})
    for name, rows in sets.items():
        for sql in _WRITES.get(name, ()):
            execute_rows(connection, sql, rows)
    return outcomes(commits, refusals) if refusals else None


def _check(connection: sqlite3.Connection, sets: dict[str, list[Row]]) -> list[Row]:
    checks: dict[str, list[Row]] = {_STALE_LEASES: list({row[1:] for row in sets["leases"]})}
    for name, sql in _CHECKS.items():
        if rows := sets.get(name):
            checks[sql] = [row[:_RUN_CHECK_WIDTH] for row in rows] if name == "runs" else rows
    found = execute_row_sets(connection, " UNION ALL ".join(checks), list(checks.values()))
    if not found:
        return found
    stale = {(row[0], row[2]) for row in found if row[1] == Refusal.LEASE}
    lost = [(row[0], Refusal.LEASE, b"") for row in sets["leases"] if row[1:] in stale]
    return lost + [row for row in found if row[1] != Refusal.LEASE]


def acknowledge_tasks(connection: sqlite3.Connection, items: list[Row]) -> Outcomes:
    found = execute_rows(connection, _STALE_LEASES, [item[:2] for item in items])
    stale = {(shard_id, range_id) for shard_id, _, range_id in found}
    execute_rows(connection, _ACKNOWLEDGE, [item for item in items if item[:2] not in stale])
    return [LOST if item[:2] in stale else None for item in items]
