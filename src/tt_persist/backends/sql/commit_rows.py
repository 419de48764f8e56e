"""Turns a batch of commits into sets of rows, one set for each sort of change."""

import functools
from collections import defaultdict
from collections.abc import Sequence

from tt_persist.backends.codec import checksum, uuid_bytes
from tt_persist.backends.sql.database import Row
from tt_persist.execution import Commit, WorkflowKey

_KEY = "namespace_id kind workflow_id"
_NO_ID = bytearray()

COLUMNS = {
    name: ("n", "shard_id", *columns.split())
    for name, columns in {
        "leases": "range_id",
        "runs": f"run_id {_KEY} version first_event_id next_event_id is_open checksum state",
        # The other run is the second one that the commit changes. An empty ID stands for none.
        "pointers": f"{_KEY} run_id expected_run_id other_run_id other_is_open",
        "events": "run_id first_event_id next_event_id checksum data",
        "entries": "run_id name checksum data",
        "removed_entries": "run_id name",
        "tasks": f"queue task_id {_KEY} run_id data",
        "timers": f"fire_at_ns task_id {_KEY} run_id",
        "spent_timers": "fire_at_ns task_id",
        "deletes": f"run_id {_KEY} version keeps_pointer",
        "consumed": "id",
        "stream_batches": "stream_uid namespace_id workflow_id from_offset to_offset checksum data",
        "stream_cuts": "stream_uid keep_from",
    }.items()
}
"""The columns of each set. `n` is the commit's place in its batch. A flag is 0 or 1."""


def commit_rows(commits: Sequence[Commit]) -> dict[str, list[Row]]:
    """Return the sets in `COLUMNS` that are not empty. This is the hot loop of every SQL commit."""
    sets: dict[str, list[Row]] = defaultdict(list)
    for n, commit in enumerate(commits):
        shard_id, key = commit.lease.shard_id, key_columns(commit.key)
        sets["leases"].append((n, shard_id, commit.lease.range_id))
        for write in commit.runs:
            run, state = (n, shard_id, uuid_column(write.run_id)), write.state
            first_event_id = write.events[0].first_event_id if write.events else write.next_event_id
            head = (write.version, first_event_id, write.next_event_id, int(write.is_open))
            sets["runs"].append(run + key + head + (checksum(state), state))
            for events in write.events:
                span, data = (events.first_event_id, events.next_event_id), events.data
                sets["events"].append(run + span + (checksum(data), data))
            for name, value in dict(write.entries).items() if write.entries else ():
                if value is not None:
                    sets["entries"].append((*run, name, checksum(value), value))
                elif write.version > 1:
                    sets["removed_entries"].append((*run, name))
        if (pointer := commit.pointer) is not None:
            expected = uuid_column(pointer.expected_run_id) if pointer.expected_run_id else _NO_ID
            move = (uuid_column(pointer.run_id), expected, *_other_run(commit, pointer.run_id))
            sets["pointers"].append((n, shard_id, *key, *move))
        for task in commit.tasks:
            own_key = key if task.key is commit.key else key_columns(task.key)
            place = (n, shard_id, int(task.queue), task.task_id)
            sets["tasks"].append(place + own_key + (uuid_column(task.run_id), task.data))
        for timer in commit.timers:
            own_key = key if timer.key is commit.key else key_columns(timer.key)
            place = (n, shard_id, timer.fire_at_ns, timer.task_id)
            sets["timers"].append(place + own_key + (uuid_column(timer.run_id),))
        for spent in commit.spent_timers:
            sets["spent_timers"].append((n, shard_id, spent.fire_at_ns, spent.task_id))
        if (delete := commit.delete) is not None:
            run = (n, shard_id, uuid_column(delete.run_id))
            sets["deletes"].append((*run, *key, delete.version, int(pointer is not None)))
        if commit.consumes is not None:
            sets["consumed"].append((n, shard_id, commit.consumes))
        for change in commit.streams:
            stream = (n, shard_id, uuid_column(change.stream_uid))
            if (batch := change.batch) is not None:
                contents = (batch.from_offset, batch.to_offset, checksum(batch.data), batch.data)
                sets["stream_batches"].append((*stream, key[0], key[2], *contents))
            if change.keep_from:
                sets["stream_cuts"].append((*stream, change.keep_from))
    return {name: sets[name] for name in COLUMNS if name in sets}


@functools.lru_cache(maxsize=1024)
def uuid_column(text: str) -> bytearray:
    """Return a UUID to bind, shared among callers. `sqlite3` binds `bytes` four times slower."""
    return bytearray(uuid_bytes(text))


@functools.lru_cache(maxsize=1024)
def key_columns(key: WorkflowKey) -> tuple[bytearray, int, bytearray]:
    """Return a key to bind to the columns `namespace_id`, `kind` and `workflow_id`."""
    return uuid_column(key.namespace_id), int(key.kind), bytearray(key.workflow_id.encode())


def _other_run(commit: Commit, run_id: str) -> tuple[bytearray, int]:
    for write in commit.runs:
        if write.run_id != run_id:
            return uuid_column(write.run_id), int(write.is_open)
    return uuid_column(commit.delete.run_id) if commit.delete else _NO_ID, 0
