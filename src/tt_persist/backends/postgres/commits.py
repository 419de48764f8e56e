"""The execution store's fenced writes on Postgres: one statement for a whole batch.

The statement is put together from the parts that the batch needs. `refused` lists the commits
that fail a check, and every write skips them, so the fence is taken before any row is written.

The checks read the statement's snapshot. Another connection with the same lease can change a run
or a pointer after that, so those writes check again, and the statement fails if one falls short.
It is then tried again, and the checks see the change.
"""

import functools
from itertools import count
from typing import Any

from tt_persist.backends.group_commit import Outcomes
from tt_persist.backends.postgres.database import PostgresDatabase
from tt_persist.backends.sql.commit_rows import COLUMNS, Refusal, commit_rows, outcomes
from tt_persist.backends.sql.database import LOST, Row
from tt_persist.execution import Commit

# A take-over's UPDATE waits for these locks. If it came first, FOR SHARE reads its range ID.
# `$2` is the leases' shard IDs.
_FENCE = """
fence AS MATERIALIZED (
    SELECT shard_id, range_id FROM tt_shards WHERE shard_id = ANY($2::int4[])
    ORDER BY shard_id FOR SHARE)"""
_IS_STALE = "(w.shard_id, w.range_id) NOT IN (SELECT shard_id, range_id FROM fence)"

_ACCEPTED = "w.n <> ALL (ARRAY(SELECT n FROM refused))"
_WORKFLOW = "shard_id, namespace_id, kind, workflow_id"


def _same(columns: str, alias: str = "t") -> str:
    return " AND ".join(f"{alias}.{name} = w.{name}" for name in columns.split(", "))


def _find(table: str, columns: str, rows: str, *more: str) -> str:
    """Picks stored rows by key. OFFSET 0 keeps the planner from joining whole tables instead."""
    return f"""ctid = ANY (ARRAY(
        SELECT found.ctid FROM {rows} w,
            LATERAL (SELECT t.ctid FROM {table} t WHERE {_same(columns)} OFFSET 0) found
        WHERE {" AND ".join((_ACCEPTED, *more))}))"""


def _delete(table: str, columns: str, rows: str, *more: str) -> str:
    return f"DELETE FROM {table} WHERE {_find(table, columns, rows, *more)}"


def _insert(table: str, rows: str, columns: str = "", values: str = "") -> str:
    columns = columns or ", ".join(list(COLUMNS[rows])[1:])
    return f"""INSERT INTO {table} AS t ({columns})
        SELECT {values or columns} FROM {rows} w WHERE {_ACCEPTED}"""


_STORED_RUN = f"""LEFT JOIN LATERAL (
    SELECT version, next_event_id, {_same(_WORKFLOW)} AS is_of_key
    FROM tt_runs t WHERE {_same("shard_id, run_id")} OFFSET 0) r ON true"""

_CHECKS = {
    "leases": f"SELECT n, {Refusal.LEASE}, ''::bytea FROM leases w WHERE {_IS_STALE}",
    "runs": f"""
        SELECT n, {Refusal.RUN}, w.run_id FROM runs w {_STORED_RUN}
        WHERE coalesce(r.version, 0) <> w.version - 1
            OR r.next_event_id <> w.first_event_id OR NOT r.is_of_key""",
    "deletes": f"""
        SELECT n, {Refusal.RUN}, w.run_id FROM deletes w {_STORED_RUN}
        WHERE r.version IS DISTINCT FROM w.version OR NOT r.is_of_key""",
    "pointers": f"""
        SELECT n, CASE WHEN c.runs_on THEN {Refusal.RUNNING} ELSE {Refusal.POINTER} END,
            coalesce(c.run_id, '')
        FROM pointers w LEFT JOIN LATERAL (
            SELECT t.run_id, t.run_id <> w.run_id AND CASE
                WHEN t.run_id = w.other_run_id THEN w.other_is_open = 1
                ELSE (SELECT is_open FROM tt_runs r
                      WHERE r.shard_id = t.shard_id AND r.run_id = t.run_id)
                END AS runs_on
            FROM tt_current_runs t WHERE {_same(_WORKFLOW)} OFFSET 0) c ON true
        WHERE c.runs_on OR coalesce(c.run_id, '') <> w.expected_run_id""",
    "consumed": f"""
        SELECT n, {Refusal.REQUEST}, ''::bytea FROM consumed w
        WHERE (SELECT failure IS NULL FROM tt_outbox t WHERE t.id = w.id) IS NOT TRUE""",
}

_RUN = f"{_WORKFLOW}, run_id, version, next_event_id, checksum, state"

# Each must return true once for every accepted row of its set. xmax is 0 in an inserted row:
# where an update was expected, that means the stored row was deleted meanwhile.
_GUARDED_WRITES = {
    "runs": f"""{_insert("tt_runs", "runs", f"{_RUN}, is_open", f"{_RUN}, is_open = 1")}
        ON CONFLICT (shard_id, run_id) DO UPDATE SET
            version = excluded.version, next_event_id = excluded.next_event_id,
            is_open = excluded.is_open, checksum = excluded.checksum, state = excluded.state
        WHERE t.version = excluded.version - 1
        RETURNING (t.xmax = 0) = (t.version = 1) AS ok""",
    "pointers": f"""{_insert("tt_current_runs", "pointers", f"{_WORKFLOW}, run_id")}
        ON CONFLICT ({_WORKFLOW}) DO UPDATE SET run_id = excluded.run_id
        WHERE (t.shard_id, t.run_id, excluded.run_id)
            IN (SELECT shard_id, expected_run_id, run_id FROM pointers)
        RETURNING (t.xmax = 0) = ((t.shard_id, t.run_id) IN (
            SELECT shard_id, run_id FROM pointers w WHERE expected_run_id = '' AND {_ACCEPTED})
        ) AS ok""",
    "deletes": f"""{_delete("tt_runs", "shard_id, run_id", "deletes")}
        RETURNING (shard_id, run_id, version)
            IN (SELECT shard_id, run_id, version FROM deletes w WHERE {_ACCEPTED}) AS ok""",
    "consumed": f"""{_delete("tt_outbox", "id", "consumed")} RETURNING failure IS NULL AS ok""",
}

_WRITES = {
    "events": [_insert("tt_events", "events")],
    "entries": [
        f"""{_insert("tt_entries", "entries")} ON CONFLICT (shard_id, run_id, name)
        DO UPDATE SET checksum = excluded.checksum, data = excluded.data"""
    ],
    "removed_entries": [_delete("tt_entries", "shard_id, run_id, name", "removed_entries")],
    "stream_batches": [_insert("tt_stream_records", "stream_batches")],
    "stream_cuts": [
        f"""DELETE FROM tt_stream_records WHERE ctid = ANY (ARRAY(
            SELECT found.ctid FROM stream_cuts w, LATERAL (
                SELECT t.ctid FROM tt_stream_records t
                WHERE {_same("shard_id, stream_uid")} AND t.to_offset <= w.keep_from OFFSET 0) found
            WHERE {_ACCEPTED}))"""
    ],
    "tasks": [_insert("tt_queue_tasks", "tasks")],
    "timers": [_insert("tt_timers", "timers")],
    "spent_timers": [_delete("tt_timers", "shard_id, fire_at_ns, task_id", "spent_timers")],
    "deletes": [
        _delete("tt_entries", "shard_id, run_id", "deletes"),
        _delete("tt_events", "shard_id, run_id", "deletes"),
        # The second test is of the row as it is when locked, should the pointer move meanwhile.
        _delete("tt_current_runs", f"{_WORKFLOW}, run_id", "deletes", "w.keeps_pointer = 0")
        + " AND ((shard_id, run_id) IN (SELECT shard_id, run_id FROM deletes)) IS TRUE",
    ],
}

_ACKNOWLEDGE = f"""
WITH {_FENCE},
acknowledgements AS (
    SELECT * FROM unnest($1::int4[], $2::int4[], $3::int8[], $4::int2[], $5::int8[])
    AS w (n, shard_id, range_id, queue, through)),
refused AS MATERIALIZED (SELECT n FROM acknowledgements w WHERE {_IS_STALE}),
removed AS (
    DELETE FROM tt_queue_tasks WHERE ctid = ANY (ARRAY(
        SELECT found.ctid FROM acknowledgements w, LATERAL (
            SELECT t.ctid FROM tt_queue_tasks t
            WHERE {_same("shard_id, queue")} AND t.task_id <= w.through OFFSET 0) found
        WHERE {_ACCEPTED})))
SELECT n FROM refused"""


@functools.cache
def commit_statement(*sets: str) -> str:
    """Its parameters are one array for each column of each set, in order."""
    numbers = count(1)
    parts = [_FENCE]
    for name in sets:
        arrays = ", ".join(f"${next(numbers)}::{type_}[]" for type_ in COLUMNS[name].values())
        columns = ", ".join(COLUMNS[name])
        parts.append(f"{name} AS (SELECT * FROM unnest({arrays}) AS w ({columns}))")
    checks = " UNION ALL ".join(_CHECKS[name] for name in sets if name in _CHECKS)
    parts.append(f"refused (n, refusal, run_id) AS MATERIALIZED ({checks})")
    guards = ["true"]
    for name in sets:
        if name in _GUARDED_WRITES:
            parts.append(f"{name}_written AS ({_GUARDED_WRITES[name]})")
            guards.append(
                f"(SELECT count(*) FROM {name}_written WHERE ok)"
                f" = (SELECT count(*) FROM {name} w WHERE {_ACCEPTED})"
            )
        parts += [f"{name}_{n} AS ({sql})" for n, sql in enumerate(_WRITES.get(name, ()))]
    return f"""WITH {", ".join(parts)}
        SELECT * FROM refused
        UNION ALL SELECT 0, 0, '' WHERE 1 / ({" AND ".join(guards)})::int = 0"""


async def commit(db: PostgresDatabase, commits: list[Commit]) -> Outcomes:
    sets = commit_rows(commits)
    arrays: list[Any] = []
    for rows in sets.values():
        arrays += zip(*rows, strict=True)
    refusals = await db.execute(commit_statement(*sets), *arrays)
    return outcomes(commits, refusals) if refusals else None


async def acknowledge_tasks(db: PostgresDatabase, items: list[Row]) -> Outcomes:
    places = list(range(len(items)))
    refused = {row[0] for row in await db.execute(_ACKNOWLEDGE, places, *zip(*items, strict=True))}
    return [LOST if n in refused else None for n in places]
