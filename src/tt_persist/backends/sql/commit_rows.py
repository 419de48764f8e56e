"""A batch of commits as rows, and the refusals of its checks as outcomes."""

import enum
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from tt_persist.backends import rules
from tt_persist.backends.codec import checksum, uuid_bytes, uuid_text
from tt_persist.backends.sql.database import LOST, Row
from tt_persist.errors import AlreadyRunning
from tt_persist.execution import Commit


class Refusal(enum.IntEnum):
    """Why a commit is refused, in order of precedence."""

    LEASE = 0
    RUNNING = 1
    POINTER = 2
    RUN = 3
    REQUEST = 4


def _columns(text: str) -> dict[str, str]:
    return dict(column.split() for column in text.split(","))


_KEY = "namespace_id bytea, kind int2, workflow_id bytea"

COLUMNS = {
    name: _columns(f"n int4, shard_id int4, {columns}")
    for name, columns in {
        "leases": "range_id int8",
        "runs": f"run_id bytea, {_KEY}, version int8, first_event_id int8, next_event_id int8,"
        "is_open int2, checksum int4, state bytea",
        # The other run is the second one that the commit changes. Empty IDs stand for none.
        "pointers": f"{_KEY}, run_id bytea, expected_run_id bytea,"
        "other_run_id bytea, other_is_open int2",
        "events": "run_id bytea, first_event_id int8, next_event_id int8,checksum int4, data bytea",
        "entries": "run_id bytea, name bytea, checksum int4, data bytea",
        "removed_entries": "run_id bytea, name bytea",
        "tasks": f"queue int2, task_id int8, {_KEY}, run_id bytea, data bytea",
        "timers": f"fire_at_ns int8, task_id int8, {_KEY}, run_id bytea",
        "spent_timers": "fire_at_ns int8, task_id int8",
        "deletes": f"run_id bytea, {_KEY}, version int8, keeps_pointer int2",
        "consumed": "id int8",
        "stream_batches": "stream_uid bytea, namespace_id bytea, workflow_id bytea,"
        "from_offset int8, to_offset int8, checksum int4, data bytea",
        "stream_cuts": "stream_uid bytea, keep_from int8",
    }.items()
}
"""Each set of rows, with the Postgres types of its columns. `n` is the commit's place."""


def commit_rows(commits: Sequence[Commit], skip: Collection[int] = ()) -> dict[str, list[Row]]:
    """The sets in `COLUMNS` that are not empty. This is the hot loop of every SQL commit."""
    sets: dict[str, list[Row]] = {name: [] for name in COLUMNS}
    leases, runs, pointers, events, entries, removed, tasks, timers, spent, *_ = sets.values()
    for n, commit in enumerate(commits):
        if n in skip:
            continue
        lease, key, writes, pointer, new_tasks, new_timers, spent_timers, delete, consumes, _ = (
            commit
        )
        shard_id = lease.shard_id
        own_key = (uuid_bytes(key[0]), int(key[2]), key[1].encode())
        leases.append((n, shard_id, lease.range_id))
        for run_id, version, is_open, next_event_id, state, batches, changes in writes:
            run = (n, shard_id, uuid_bytes(run_id))
            start = batches[0][0] if batches else next_event_id
            numbers = (version, start, next_event_id, 1 if is_open else 0, checksum(state), state)
            runs.append(run + own_key + numbers)
            for first, end, data in batches:
                events.append((*run, first, end, checksum(data), data))
            if changes:
                for name, value in dict(changes).items():
                    if value is not None:
                        entries.append((*run, name, checksum(value), value))
                    elif version > 1:
                        removed.append((*run, name))
        if pointer is not None:
            moved = (uuid_bytes(pointer[0]), uuid_bytes(pointer[1]) if pointer[1] else b"")
            pointers.append((n, shard_id, *own_key, *moved, *_other_run(commit, pointer[0])))
        for queue, task_id, of, run_id, data in new_tasks:
            task_key = own_key if of == key else (uuid_bytes(of[0]), int(of[2]), of[1].encode())
            tasks.append((n, shard_id, int(queue), task_id, *task_key, uuid_bytes(run_id), data))
        for fire_at_ns, task_id, of, run_id in new_timers:
            task_key = own_key if of == key else (uuid_bytes(of[0]), int(of[2]), of[1].encode())
            timers.append((n, shard_id, fire_at_ns, task_id, *task_key, uuid_bytes(run_id)))
        for fire_at_ns, task_id in spent_timers:
            spent.append((n, shard_id, fire_at_ns, task_id))
        if delete is not None:
            doomed = (n, shard_id, uuid_bytes(delete.run_id))
            sets["deletes"].append((*doomed, *own_key, delete.version, int(pointer is not None)))
        if consumes is not None:
            sets["consumed"].append((n, shard_id, consumes))
        for stream_uid, batch, keep_from in commit.streams:
            stream = (n, shard_id, uuid_bytes(stream_uid))
            if batch is not None:
                contents = (*batch[:2], checksum(batch.data), batch.data)
                sets["stream_batches"].append((*stream, own_key[0], own_key[2], *contents))
            if keep_from:
                sets["stream_cuts"].append((*stream, keep_from))
    return {name: rows for name, rows in sets.items() if rows}


def _other_run(commit: Commit, run_id: str) -> tuple[bytes, int]:
    for write in commit.runs:
        if write.run_id != run_id:
            return uuid_bytes(write.run_id), int(write.is_open)
    return uuid_bytes(commit.delete.run_id) if commit.delete else b"", 0


def outcomes(commits: Sequence[Commit], refusals: Iterable[Row]) -> list[Any]:
    """Each commit's outcome, from rows of `n`, a `Refusal` and the run that it concerns."""
    result: list[Any] = [None] * len(commits)
    for n, refusal, run_id in sorted(map(tuple, refusals), reverse=True):
        match refusal:
            case Refusal.LEASE:
                result[n] = LOST
            case Refusal.RUNNING:
                result[n] = AlreadyRunning(commits[n].key.workflow_id, uuid_text(run_id))
            case Refusal.POINTER:
                result[n] = rules.pointer_conflict(commits[n].key)
            case Refusal.RUN:
                result[n] = rules.run_conflict(uuid_text(run_id))
            case Refusal.REQUEST:
                result[n] = rules.request_conflict()
    return result
