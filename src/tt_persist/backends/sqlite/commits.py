"""The execution store's fenced writes on SQLite.

They run in a transaction that holds the file's write lock, so what they read stays true.
"""

import functools
import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from tt_persist.backends.codec import uuid_text
from tt_persist.backends.group_commit import Outcomes
from tt_persist.backends.refusals import decide
from tt_persist.backends.sql.commit_rows import COLUMNS, commit_rows
from tt_persist.backends.sql.database import LOST, Row
from tt_persist.backends.sqlite.rows import execute_row_sets, execute_rows
from tt_persist.execution import Commit, CurrentRun, WorkflowKey


def _named(columns: Iterable[str]) -> str:
    names = ", ".join(f"column{place} AS {name}" for place, name in enumerate(columns, 1))
    return f"(SELECT {names} FROM {{rows}}) AS w"


def _insert(table: str, rows: str) -> str:
    columns = ", ".join(COLUMNS[rows][1:])
    # An error rolls the whole batch back, so OR FAIL can spare SQLite a journal for the statement.
    return f"INSERT OR FAIL INTO {table} ({columns}) SELECT {columns} FROM {_ROWS[rows]} WHERE true"


def _delete(table: str, columns: str, rows: str) -> str:
    # A blob must lead: SQLite 3.40 judges which index columns it can use by the first one's type.
    return f"DELETE FROM {table} WHERE ({columns}) IN (SELECT {columns} FROM {_ROWS[rows]})"


_ROWS = {name: _named(columns) for name, columns in COLUMNS.items()}

# The runs that are written and those that are deleted begin with the same columns.
_RUN_ID_AND_KEY = COLUMNS["runs"][: COLUMNS["runs"].index("version")]

# These read what `decide` needs. Each packs its rows into one value, as JSON arrays, so that a
# whole batch is read in one step: `rows` says why that matters.
_READS = {
    "leases": f"""
        SELECT group_concat(printf('[%d,%d]', shard_id, s.range_id))
        FROM {_named(["shard_id"])} CROSS JOIN tt_shards s USING (shard_id)""",
    "runs": f"""
        SELECT group_concat(printf('[%d,"%s",%d,%d,%d]', n, hex(run_id), version, next_event_id,
            (r.namespace_id, r.kind, r.workflow_id) = (w.namespace_id, w.kind, w.workflow_id)))
        FROM {_named(_RUN_ID_AND_KEY)} CROSS JOIN tt_runs r USING (shard_id, run_id)""",
    "pointers": f"""
        SELECT group_concat(printf('[%d,"%s",%d]', n, hex(c.run_id), r.is_open))
        FROM {_ROWS["pointers"]}
        CROSS JOIN tt_current_runs c USING (shard_id, namespace_id, kind, workflow_id)
        LEFT JOIN tt_runs r ON r.shard_id = c.shard_id AND r.run_id = c.run_id""",
    "consumed": f"""
        SELECT group_concat(id) FROM {_ROWS["consumed"]} CROSS JOIN tt_outbox USING (id)
        WHERE failure IS NULL""",
}

_RUN_COLUMNS = (
    "shard_id, run_id, namespace_id, kind, workflow_id,"
    "version, next_event_id, is_open, checksum, state"
)
_POINTER_COLUMNS = "run_id, shard_id, namespace_id, kind, workflow_id"

_WRITES = {
    # If two workflow IDs in the batch create one run ID, the NULL has the batch split.
    "runs": [
        f"""INSERT INTO tt_runs ({_RUN_COLUMNS}) SELECT {_RUN_COLUMNS} FROM {_ROWS["runs"]}
        WHERE true ON CONFLICT (shard_id, run_id) DO UPDATE SET
            version = nullif(excluded.version, 1), next_event_id = excluded.next_event_id,
            is_open = excluded.is_open, checksum = excluded.checksum, state = excluded.state"""
    ],
    "pointers": [
        f"""INSERT OR REPLACE INTO tt_current_runs ({_POINTER_COLUMNS})
        SELECT {_POINTER_COLUMNS} FROM {_ROWS["pointers"]}"""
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
            SELECT t.rowid FROM {_ROWS["stream_cuts"]} CROSS JOIN tt_stream_records t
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


@dataclass(slots=True)
class _RunHead:
    key: WorkflowKey | None
    version: int
    next_event_id: int


def commit(connection: sqlite3.Connection, commits: list[Commit]) -> Outcomes:
    """Write the commits that are accepted, and return each of the others' `Refusal`."""
    sets = commit_rows(commits)
    stored = _read(
        connection,
        leases=list({(each.lease.shard_id,) for each in commits}),
        runs=[
            row[: len(_RUN_ID_AND_KEY)] for row in sets.get("runs", []) + sets.get("deletes", [])
        ],
        pointers=sets.get("pointers", []),
        consumed=sets.get("consumed", []),
    )
    range_ids, waiting = dict(stored["leases"]), set(stored["consumed"])
    current = {
        n: CurrentRun(uuid_text(bytes.fromhex(run_id)), bool(is_open))
        for n, run_id, is_open in stored["pointers"]
    }
    runs: list[dict[str, _RunHead]] = [{} for _ in commits]
    for n, run_id, version, next_event_id, has_own_key in stored["runs"]:
        key = commits[n].key if has_own_key else None
        runs[n][uuid_text(bytes.fromhex(run_id))] = _RunHead(key, version, next_event_id)

    refusals = []
    for n, each in enumerate(commits):
        range_id = range_ids.get(each.lease.shard_id)
        refusals.append(decide(each, range_id, current.get(n), runs[n], each.consumes in waiting))
        if refusals[n] is None:
            waiting.discard(each.consumes)

    if any(refusals):
        sets = commit_rows(commits, skip={n for n, refusal in enumerate(refusals) if refusal})
    for name, rows in sets.items():
        for sql in _WRITES.get(name, ()):
            execute_rows(connection, sql, rows)
    return refusals


def acknowledge_tasks(connection: sqlite3.Connection, items: list[Row]) -> Outcomes:
    leases = set(map(tuple, _read(connection, leases=[item[:1] for item in items])["leases"]))
    execute_rows(connection, _ACKNOWLEDGE, [item for item in items if item[:2] in leases])
    return [None if item[:2] in leases else LOST for item in items]


def _read(connection: sqlite3.Connection, **sets: list[Row]) -> dict[str, list[Any]]:
    """Run each of `_READS` that is given any rows, all in one statement."""
    names = [name for name, rows in sets.items() if rows]
    (packed,) = execute_row_sets(connection, _read_statement(*names), [sets[n] for n in names])
    found = json.loads("[[" + "],[".join([text or "" for text in packed]) + "]]")
    return defaultdict(list, zip(names, found, strict=True))


@functools.cache
def _read_statement(*names: str) -> str:
    return "SELECT " + ", ".join(f"({_READS[name]})" for name in names)
