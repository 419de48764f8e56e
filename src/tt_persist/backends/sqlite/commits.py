"""The execution store's fenced writes on SQLite.

They run in a transaction that holds the file's write lock, so what they read stays true.
"""

import json
import sqlite3
from collections.abc import Iterable, Sequence

from tt_persist.backends.codec import uuid_text
from tt_persist.backends.group_commit import Outcomes
from tt_persist.backends.refusals import Refusal, RunHead, decide
from tt_persist.backends.sql.commit_rows import COLUMNS, commit_rows, key_columns, uuid_column
from tt_persist.backends.sql.database import LOST, Row
from tt_persist.backends.sqlite.rows import execute_rows
from tt_persist.execution import Commit, CurrentRun, RunDelete, RunWrite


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


_JSON = json.JSONDecoder()
_ROWS = {name: _named(columns) for name, columns in COLUMNS.items()}

_WANTED = "n shard_id moves_pointer a_id b_id namespace_id kind workflow_id consumes request_id"

_HEAD = """
SELECT printf('[%d,%d,%d]', version, next_event_id,
    (t.namespace_id, t.kind, t.workflow_id) = (w.namespace_id, w.kind, w.workflow_id))
FROM tt_runs t WHERE (t.shard_id, t.run_id) = (w.shard_id, {})"""

_CURRENT_RUN = """
SELECT printf('["%s",%d]', hex(c.run_id), r.is_open) FROM tt_current_runs c
LEFT JOIN tt_runs r ON (r.shard_id, r.run_id) = (c.shard_id, c.run_id)
WHERE (c.shard_id, c.namespace_id, c.kind, c.workflow_id)
    = (w.shard_id, w.namespace_id, w.kind, w.workflow_id)"""

# This reads what `decide` needs, for each commit and for its two runs, `a` and `b`. The whole batch
# comes back as one JSON value: `rows` says why. 0 stands for what is not wanted or not stored,
# since `sqlite3` is slow to bind None.
_READ = f"""
SELECT group_concat(printf('[%d,%d,%s,%d,%s,%s]', n,
    (SELECT range_id FROM tt_shards s WHERE s.shard_id = w.shard_id),
    ifnull(iif(moves_pointer, ({_CURRENT_RUN}), NULL), 0),
    iif(consumes, (SELECT failure IS NULL FROM tt_outbox o WHERE o.id = request_id), 0),
    ifnull(({_HEAD.format("a_id")}), 0),
    ifnull(iif(b_id <> 0, ({_HEAD.format("b_id")}), NULL), 0)))
FROM {_named(_WANTED.split())}"""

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
    accepted = [each for each, refusal in zip(commits, refusals, strict=True) if refusal is None]
    for name, rows in commit_rows(accepted).items():
        for sql in _WRITES.get(name, ()):
            execute_rows(connection, sql, rows)
    return refusals


def _refusals(connection: sqlite3.Connection, commits: list[Commit]) -> list[Refusal | None]:
    """Read what is stored, and return each commit's refusal, or None if it is accepted."""
    wanted, changes = [], []
    for n, each in enumerate(commits):
        changed: Sequence[RunWrite | RunDelete] = each.runs
        if each.delete is not None:
            changed = (*changed, each.delete)
        changes.append(changed)
        a_id = uuid_column(changed[0].run_id) if changed else 0
        b_id = uuid_column(changed[1].run_id) if len(changed) > 1 else 0
        request = (0, 0) if each.consumes is None else (1, each.consumes)
        place = (n, each.lease.shard_id, 1 if each.pointer else 0, a_id, b_id)
        wanted.append(place + key_columns(each.key) + request)
    stored = []
    for (text,) in execute_rows(connection, _READ, wanted):
        stored += _JSON.raw_decode(f"[{text}]")[0]

    assert len(stored) == len(commits), "a commit would go undecided, and so pass the fence"
    refusals: list[Refusal | None] = [None] * len(commits)
    consumed = set()
    for n, range_id, pointer, waits, a, b in sorted(stored):
        each = commits[n]
        current = CurrentRun(uuid_text(bytes.fromhex(pointer[0])), pointer[1]) if pointer else None
        runs = {}
        if a:
            runs[changes[n][0].run_id] = _head(each, *a)
        if b:
            runs[changes[n][1].run_id] = _head(each, *b)
        request_waits = waits and each.consumes not in consumed
        if refusal := decide(each, range_id, current, runs, request_waits):
            refusals[n] = refusal
        elif request_waits:
            consumed.add(each.consumes)
    return refusals


def _head(commit: Commit, version: int, next_event_id: int, has_own_key: int) -> RunHead:
    return RunHead(commit.key if has_own_key else None, version, next_event_id)


def acknowledge_tasks(connection: sqlite3.Connection, items: list[Row]) -> Outcomes:
    stale = set(execute_rows(connection, _STALE_LEASES, [item[:2] for item in items]))
    execute_rows(connection, _ACKNOWLEDGE, [item for item in items if item[:2] not in stale])
    return [LOST if item[:2] in stale else None for item in items]
