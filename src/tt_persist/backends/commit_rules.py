"""The checks for a malformed commit, which every backend makes before it reads anything.

Every step of every workflow comes through here, so the usual parts of a commit are tested in place,
and a function is called only to word the error. A check that returns a number returns about the
size in bytes of the rows that it checked.
"""

from collections import Counter
from collections.abc import Sequence
from operator import attrgetter

from tt_persist.backends.arguments import (
    MAX_INT64,
    check_int64,
    check_member,
    check_type,
    checked_items,
    payload_size,
    wrong_number,
    wrong_type,
)
from tt_persist.backends.codec import MAX_ID_BYTES, check_uuid, uuid_bytes
from tt_persist.backends.rules import (
    MAX_WRITE_BYTES,
    ROW_BYTES,
    check_key,
    check_lease,
    too_large,
    wrong_task_id,
)
from tt_persist.errors import InvalidRequest
from tt_persist.execution import (
    Commit,
    EventBatch,
    PointerMove,
    Queue,
    QueueTask,
    RecordBatch,
    RunDelete,
    RunWrite,
    ShardLease,
    StreamWrite,
    TimerKey,
    TimerTask,
    WorkflowKey,
)
from tt_persist.execution.records import TASK_ID_RANGE_BITS, shard_of

_LISTS = (list, tuple, Sequence)
"""What a list may be. The abstract class is slow to test, so it comes last."""
_RUN_ID = attrgetter("run_id")
_TASK_KEY = attrgetter("queue", "task_id")
_TIMER_KEY = attrgetter("fire_at_ns", "task_id")


def check_commit(commit: Commit, shard_count: int) -> int:
    """Raise `InvalidRequest` if the commit is malformed, and else return about its size."""
    if not isinstance(commit, Commit):
        raise wrong_type(commit, Commit, "a commit")
    lease, key, runs, streams = commit.lease, commit.key, commit.runs, commit.streams
    tasks, timers, spent_timers = commit.tasks, commit.timers, commit.spent_timers
    check_lease(lease, shard_count)
    size_bytes = row_bytes = check_key(key)
    for part in (runs, tasks, timers, spent_timers, streams):
        if not isinstance(part, _LISTS):
            raise wrong_type(part, Sequence, "a commit's list")
    # Rows that damage has left in the wrong shard can still be removed from it.
    adds = runs or streams or tasks or timers or commit.consumes is not None
    if adds and shard_of(key.namespace_id, key.workflow_id, shard_count) != lease.shard_id:
        raise _wrong_shard(key, lease, shard_count)
    for run in runs:
        size_bytes += _check_run(run)
    if len(runs) > 1 or commit.delete is not None:
        _check_run_ids(commit)
    if commit.pointer is not None:
        _check_pointer(commit.pointer, runs)
    if tasks or timers or spent_timers:
        size_bytes += _check_tasks_and_timers(commit, shard_count, row_bytes)
    if streams:
        size_bytes += _check_streams(streams) + len(streams) * row_bytes
    if commit.consumes is not None:
        check_int64(commit.consumes, "a request's ID")
    if size_bytes > MAX_WRITE_BYTES:
        raise too_large(size_bytes)
    return size_bytes


def _check_run(run: RunWrite) -> int:
    if not isinstance(run, RunWrite):
        raise wrong_type(run, RunWrite, "a run")
    run_id, version, next_event_id = run.run_id, run.version, run.next_event_id
    state, events, entries = run.state, run.events, run.entries
    if not isinstance(run_id, str):
        raise wrong_type(run_id, str, "a run ID")
    uuid_bytes(run_id)
    if not (isinstance(version, int) and 1 <= version <= MAX_INT64):
        raise wrong_number(version, "a version", lowest=1)
    if not isinstance(run.is_open, bool):
        raise wrong_type(run.is_open, bool, "is_open")
    if not (isinstance(next_event_id, int) and 1 <= next_event_id <= MAX_INT64):
        raise wrong_number(next_event_id, "an event ID", lowest=1)
    if not isinstance(state, bytes):
        raise wrong_type(state, bytes, "a run's state")
    if not isinstance(events, _LISTS):
        raise wrong_type(events, Sequence, "the events")
    if not isinstance(entries, _LISTS):
        raise wrong_type(entries, Sequence, "the entries")

    # From the last batch to the first, each must end where the one after it starts.
    size_bytes, start = len(state), next_event_id
    for batch in reversed(events):
        if not isinstance(batch, EventBatch):
            raise wrong_type(batch, EventBatch, "each of the events")
        batch_first, batch_next, data = batch.first_event_id, batch.next_event_id, batch.data
        if not (isinstance(batch_first, int) and isinstance(batch_next, int)):
            raise InvalidRequest(f"the event IDs of run {run_id} must be int")
        if not batch_first < batch_next == start:
            raise InvalidRequest(f"the events of run {run_id} have a gap or overlap at {start}")
        if not isinstance(data, bytes):
            raise wrong_type(data, bytes, "an event's data")
        start = batch_first
        size_bytes += len(data) + ROW_BYTES
    if start < 1 or (version == 1 and start != 1):
        raise InvalidRequest(f"the history of run {run_id} must start at event 1, not {start}")
    return size_bytes + (_check_entries(entries) if entries else 0)


def _check_entries(entries: Sequence[tuple[bytes, bytes | None]]) -> int:
    size_bytes = 0
    for entry in entries:
        if not (isinstance(entry, tuple) and len(entry) == 2):
            raise InvalidRequest("an entry must be a tuple of a key and a value")
        name, value = entry
        if not (isinstance(name, bytes) and (value is None or isinstance(value, bytes))):
            raise InvalidRequest("an entry's key must be bytes, and its value bytes or None")
        if len(name) > MAX_ID_BYTES:
            raise InvalidRequest(f"an entry key is over the limit of {MAX_ID_BYTES} bytes")
        size_bytes += len(name) + len(value or b"") + ROW_BYTES
    return size_bytes


def _check_tasks_and_timers(commit: Commit, shard_count: int, row_bytes: int) -> int:
    tasks, timers, spent_timers = commit.tasks, commit.timers, commit.spent_timers
    size_bytes = 0
    for task in tasks:
        if not isinstance(task, QueueTask):
            raise wrong_type(task, QueueTask, "each of the tasks")
        if not isinstance(task.queue, Queue):
            check_member(task.queue, Queue)
        if not isinstance(task.data, bytes):
            raise wrong_type(task.data, bytes, "a task's data")
        size_bytes += len(task.data)
    for timer in timers:
        if not isinstance(timer, TimerTask):
            raise wrong_type(timer, TimerTask, "each of the timers")
        if not (isinstance(timer.fire_at_ns, int) and abs(timer.fire_at_ns) <= MAX_INT64):
            raise wrong_number(timer.fire_at_ns, "a timer's time")
    for spent in spent_timers:
        if not isinstance(spent, TimerKey):
            raise wrong_type(spent, TimerKey, "each of the spent timers")
        for number in _TIMER_KEY(spent):
            if not (isinstance(number, int) and abs(number) <= MAX_INT64):
                raise wrong_number(number, "a spent timer's time or task ID")
        size_bytes += ROW_BYTES

    lease = commit.lease
    numbered: tuple[QueueTask | TimerTask, ...] = (*tasks, *timers)
    for row in numbered:
        task_id, key, run_id = row.task_id, row.key, row.run_id
        if not (isinstance(task_id, int) and task_id >> TASK_ID_RANGE_BITS == lease.range_id):
            raise wrong_task_id(task_id, lease.range_id)
        if not isinstance(run_id, str):
            raise wrong_type(run_id, str, "a run ID")
        uuid_bytes(run_id)
        if key is commit.key:
            size_bytes += row_bytes
        else:
            size_bytes += check_key(key)
            if shard_of(key.namespace_id, key.workflow_id, shard_count) != lease.shard_id:
                raise _wrong_shard(key, lease, shard_count)

    if len(tasks) > 1 and len(set(map(_TASK_KEY, tasks))) < len(tasks):
        raise InvalidRequest("the commit holds one task ID twice")
    if timers and len(timers) + len(spent_timers) > 1:
        keys = set(map(_TIMER_KEY, timers))
        if len(keys) < len(timers) or not keys.isdisjoint(map(_TIMER_KEY, spent_timers)):
            raise InvalidRequest("the commit holds one timer twice")
    return size_bytes


def _check_pointer(pointer: PointerMove, runs: Sequence[RunWrite]) -> None:
    check_type(pointer, PointerMove, "a pointer")
    if pointer.run_id not in map(_RUN_ID, runs):
        check_uuid(pointer.run_id)
        raise InvalidRequest(f"the commit makes {pointer.run_id} current but does not write it")
    if pointer.expected_run_id is not None:
        check_uuid(pointer.expected_run_id)


def _check_streams(writes: Sequence[StreamWrite]) -> int:
    size_bytes, kept_from, ends = 0, Counter[str](), set()
    for write in checked_items(writes, StreamWrite, "the streams"):
        check_uuid(write.stream_uid)
        check_int64(write.keep_from, "an offset")
        kept_from[write.stream_uid] = max(kept_from[write.stream_uid], write.keep_from)
    for stream_uid, batch in ((write.stream_uid, write.batch) for write in writes):
        if batch is not None:
            check_type(batch, RecordBatch, "a batch")
            from_offset, to_offset = batch.from_offset, batch.to_offset
            check_int64(from_offset, "an offset")
            check_int64(to_offset, "an offset")
            if not 0 <= from_offset < to_offset:
                raise InvalidRequest(f"{from_offset} to {to_offset} is not a range of offsets")
            if to_offset <= kept_from[stream_uid] or (stream_uid, to_offset) in ends:
                raise InvalidRequest(f"the commit removes or repeats a new batch of {stream_uid}")
            ends.add((stream_uid, to_offset))
            size_bytes += payload_size(batch.data)
    return size_bytes


def _check_run_ids(commit: Commit) -> None:
    run_ids = [run.run_id for run in commit.runs]
    if commit.delete is not None:
        check_type(commit.delete, RunDelete, "a delete")
        check_uuid(commit.delete.run_id)
        check_int64(commit.delete.version, "a version")
        run_ids.append(commit.delete.run_id)
    if len(run_ids) > 2:
        raise InvalidRequest(f"a commit changes at most two runs, not {len(run_ids)}")
    if len(set(run_ids)) < len(run_ids):
        raise InvalidRequest(f"the commit changes run {run_ids[0]} twice")


def _wrong_shard(key: WorkflowKey, lease: ShardLease, shard_count: int) -> InvalidRequest:
    """Return the error for a key in another shard, where no pointer limits it to one open run."""
    home = shard_of(key.namespace_id, key.workflow_id, shard_count)
    return InvalidRequest(
        f"{key.workflow_id[:80]!r} belongs in shard {home}, "
        f"and the lease is for shard {lease.shard_id}"
    )
