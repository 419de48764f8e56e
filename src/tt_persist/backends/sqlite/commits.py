"""The execution store's fenced writes on SQLite.

They run in a transaction that holds the file's write lock, so what they read stays true.
"""

import json
import sqlite3
from collections.abc import Iterable

from tt_persist.backends.codec import uuid_bytes, uuid_text
from tt_persist.backends.group_commit import Outcomes
from tt_persist.backends.refusals import Refusal, RunHead, decide
from tt_persist.backends.sql.commit_rows import COLUMNS, commit_rows, stored_key
from tt_persist.backends.sql.database import LOST, Row
from tt_persist.backends.sqlite.rows import execute_rows
from tt_persist.execution import Commit, CurrentRun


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

_WANTED = "n, shard_id, namespace_id, kind, workflow_id, moves_pointer, consumes, a_id, b_id"

# This reads what `decide` needs, for each commit and for its two runs, `a` and `b`. The whole batch
# comes back as one JSON value: `rows` says why. A NULL key skips its look-up, and the columns of a
# missing row are printed as 0 or "".
_READ = f"""
SELECT group_concat(printf('[%d,%d,"%s",%d,%d,[[%d,%d,%d],[%d,%d,%d]]]',
    n, s.range_id, hex(c.run_id), r.is_open, o.id IS NOT NULL,
    (a.namespace_id, a.kind, a.workflow_id) = (w.namespace_id, w.kind, w.workflow_id),
    a.version, a.next_event_id,
    (b.namespace_id, b.kind, b.workflow_id) = (w.namespace_id, w.kind, w.workflow_id),
    b.version, b.next_event_id))
FROM {_named(_WANTED.split(", "))}
LEFT JOIN tt_shards s ON s.shard_id = w.shard_id
LEFT JOIN tt_current_runs c ON c.shard_id = iif(moves_pointer, w.shard_id, NULL)
    AND (c.namespace_id, c.kind, c.workflow_id) = (w.namespace_id, w.kind, w.workflow_id)
LEFT JOIN tt_runs r ON r.shard_id = w.shard_id AND r.run_id = c.run_id
LEFT JOIN tt_runs a ON a.shard_id = w.shard_id AND a.run_id = a_id
LEFT JOIN tt_runs b ON b.shard_id = w.shard_id AND b.run_id = b_id
LEFT JOIN tt_outbox o ON o.id = consumes AND o.failure IS NULL"""

_RUN_COLUMNS = (
    "shard_id, run_id, namespace_id, kind, workflow_id,"
    "version, next_event_id, is_open, checksum, state"
)
_POINTER_COLUMNS = "run_id, shard_id, namespace_id, kind, workflow_id"

_WRITES = {
    # If two workflow IDs in the batch create one run ID, the NULL fails the batch, which is split.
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


_STALE_LEASES = """
SELECT * FROM {rows}
WHERE column2 IS NOT (SELECT range_id FROM tt_shards WHERE shard_id = column1)"""


def commit(connection: sqlite3.Connection, commits: list[Commit]) -> Outcomes:
    """Write the commits that are accepted, and return each of the others' `Refusal`."""
    refusals = _refusals(connection, commits)
    for name, rows in commit_rows(commits, skip=refusals).items():
        for sql in _WRITES.get(name, ()):
            execute_rows(connection, sql, rows)
    return [refusals.get(n) for n in range(len(commits))] if refusals else None


def _refusals(connection: sqlite3.Connection, commits: list[Commit]) -> dict[int, Refusal]:
    """Read what is stored, and return the refusals by their commits' places in the batch."""
    wanted, run_ids = [], []
    for n, each in enumerate(commits):
        ids = [run.run_id for run in each.runs] + ([each.delete.run_id] if each.delete else [])
        run_ids.append(ids)
        a_id, b_id, *_ = *map(uuid_bytes, ids), None, None
        head = (n, each.lease.shard_id, *stored_key(each.key), int(each.pointer is not None))
        wanted.append((*head, each.consumes, a_id, b_id))
    packed = ",".join([text for (text,) in execute_rows(connection, _READ, wanted)])

    refusals, consumed = {}, set()
    for n, range_id, pointer, is_open, waits, heads in sorted(json.loads(f"[{packed}]")):
        each = commits[n]
        current = CurrentRun(uuid_text(bytes.fromhex(pointer)), is_open) if pointer else None
        runs = {}
        for run_id, (has_own_key, version, next_event_id) in zip(run_ids[n], heads, strict=False):
            if version:
                runs[run_id] = RunHead(each.key if has_own_key else None, version, next_event_id)
        request_waits = waits and each.consumes not in consumed
        if refusal := decide(each, range_id, current, runs, request_waits):
            refusals[n] = refusal
        else:
            consumed.add(each.consumes)
    return refusals


def acknowledge_tasks(connection: sqlite3.Connection, items: list[Row]) -> Outcomes:
    stale = set(execute_rows(connection, _STALE_LEASES, [item[:2] for item in items]))
    execute_rows(connection, _ACKNOWLEDGE, [item for item in items if item[:2] not in stale])
    return [LOST if item[:2] in stale else None for item in items]
