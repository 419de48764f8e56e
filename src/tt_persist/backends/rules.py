"""Which requests are malformed, and the words of each refusal: the same on every backend."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from tt_persist.backends.codec import MAX_ID_BYTES, id_bytes, uuid_bytes
from tt_persist.errors import (
    AlreadyExists,
    CorruptData,
    InvalidRequest,
    OwnershipLost,
    VersionConflict,
)
from tt_persist.execution import (
    TASK_ID_RANGE_BITS,
    Commit,
    RecordBatch,
    RunWrite,
    ShardLease,
    StreamWrite,
    WorkflowKey,
)
from tt_persist.namespaces import Namespace
from tt_persist.tasks import BacklogTask, TaskQueueKey, TaskQueueLease

MAX_WRITE_BYTES = 256 << 20
MAX_PRIORITY = 32767
MAX_INT64 = (1 << 63) - 1
_MAX_RANGE_ID = MAX_INT64 >> TASK_ID_RANGE_BITS
_ROW_BYTES = 100


class KeyTaken(VersionConflict):
    """A row with the key of a new one is stored already."""

    def __init__(self, message: str = "a task, timer or name with this key is stored") -> None:
        super().__init__(message)


def check_shard(shard_id: int, shard_count: int) -> None:
    if not 1 <= shard_id <= shard_count:
        raise InvalidRequest(f"there is no shard {shard_id}: they run from 1 to {shard_count}")


def check_lease(lease: ShardLease, shard_count: int) -> None:
    if not (1 <= lease.shard_id <= shard_count and 1 <= lease.range_id <= _MAX_RANGE_ID):
        check_shard(lease.shard_id, shard_count)
        raise InvalidRequest(f"{lease.range_id} is not the range ID of a lease")


def check_commit(commit: Commit, shard_count: int) -> int:
    """Raise `InvalidRequest` if the commit is malformed. Returns about its size in bytes."""
    lease, key, runs, pointer, tasks, timers, spent_timers, delete, consumes, streams = commit
    check_lease(lease, shard_count)
    size_bytes = row_bytes = check_key(key)
    for run in runs:
        size_bytes += _check_run(run)
    if len(runs) > 1 or delete is not None:
        _check_run_ids(commit)
    if streams:
        size_bytes += _check_streams(streams) + len(streams) * row_bytes
    if consumes is not None:
        check_int64(consumes)
    if pointer is not None:
        if pointer.run_id not in [run.run_id for run in runs]:
            raise InvalidRequest(f"the commit makes {pointer.run_id} current but does not write it")
        if pointer.expected_run_id is not None:
            uuid_bytes(pointer.expected_run_id)
    for _, task_id, task_key, run_id, data in tasks:
        if task_id >> TASK_ID_RANGE_BITS != lease.range_id:
            raise _outside_range(task_id, lease.range_id)
        uuid_bytes(run_id)
        size_bytes += _size(data) + (row_bytes if task_key == key else check_key(task_key))
    for fire_at_ns, task_id, task_key, run_id in timers:
        if task_id >> TASK_ID_RANGE_BITS != lease.range_id:
            raise _outside_range(task_id, lease.range_id)
        check_int64(fire_at_ns)
        uuid_bytes(run_id)
        size_bytes += row_bytes if task_key == key else check_key(task_key)
    for fire_at_ns, task_id in spent_timers:
        check_int64(fire_at_ns)
        check_int64(task_id)
        size_bytes += _ROW_BYTES
    if len(tasks) > 1 and len({task[:2] for task in tasks}) < len(tasks):
        raise InvalidRequest("the commit holds one task ID twice")
    if timers and len(timers) + len(spent_timers) > 1:
        keys = {timer[:2] for timer in timers}
        if len(keys) < len(timers) or not keys.isdisjoint(spent_timers):
            raise InvalidRequest("the commit holds one timer twice")
    return _check_size(size_bytes)


def check_key(key: WorkflowKey) -> int:
    """Returns about the size in bytes of a row that holds the key."""
    uuid_bytes(key.namespace_id)
    return len(id_bytes(key.workflow_id)) + _ROW_BYTES


def _check_run(run: RunWrite) -> int:
    run_id, version, _, next_event_id, state, events, entries = run
    uuid_bytes(run_id)
    if not 1 <= version <= MAX_INT64:
        raise InvalidRequest(f"{version} is not a version: they start at 1")
    size_bytes = _size(state)
    start = end = first_new_event_id(run)
    for batch_first, batch_next, data in events:
        if batch_first != end or batch_next <= end:
            raise InvalidRequest(f"the events of run {run_id} have a gap or overlap at {end}")
        end = batch_next
        size_bytes += _size(data) + _ROW_BYTES
    if end != next_event_id or end > MAX_INT64:
        raise InvalidRequest(f"the events of run {run_id} do not end at {next_event_id}")
    if start < 1 or (version == 1 and start != 1):
        raise InvalidRequest(f"the history of run {run_id} must start at event 1, not {start}")
    for name, value in entries:
        if _size(name) > MAX_ID_BYTES:
            raise InvalidRequest(f"an entry key is over the limit of {MAX_ID_BYTES} bytes")
        size_bytes += len(name) + (0 if value is None else _size(value)) + _ROW_BYTES
    return size_bytes


def _check_streams(writes: Sequence[StreamWrite]) -> int:
    size_bytes, kept_from, ends = 0, Counter[str](), set()
    for stream_uid, _, keep_from in writes:
        uuid_bytes(stream_uid)
        check_int64(keep_from)
        kept_from[stream_uid] = max(kept_from[stream_uid], keep_from)
    for stream_uid, batch, _ in writes:
        if batch is not None:
            from_offset, to_offset, data = batch
            if not 0 <= from_offset < to_offset <= MAX_INT64:
                raise InvalidRequest(f"{from_offset} to {to_offset} is not a range of offsets")
            if to_offset <= kept_from[stream_uid] or (stream_uid, to_offset) in ends:
                raise InvalidRequest(f"the commit removes or repeats a new batch of {stream_uid}")
            ends.add((stream_uid, to_offset))
            size_bytes += _size(data)
    return size_bytes


def _size(payload: object) -> int:
    if not isinstance(payload, bytes):
        raise InvalidRequest(f"a payload must be bytes, not {type(payload).__name__}")
    return len(payload)


def first_new_event_id(run: RunWrite) -> int:
    """Where the stored history must end for this write to continue it."""
    return run.events[0].first_event_id if run.events else run.next_event_id


def _check_run_ids(commit: Commit) -> None:
    run_ids = [run.run_id for run in commit.runs]
    if commit.delete is not None:
        uuid_bytes(commit.delete.run_id)
        check_int64(commit.delete.version)
        run_ids.append(commit.delete.run_id)
    if len(run_ids) > 2:
        raise InvalidRequest(f"a commit changes at most two runs, not {len(run_ids)}")
    if len(set(run_ids)) < len(run_ids):
        raise InvalidRequest(f"the commit changes run {run_ids[0]} twice")


def without_gaps(batches: list[RecordBatch], subject: str) -> list[RecordBatch]:
    for batch, following in pairwise(batches):
        if batch.to_offset != following.from_offset:
            raise CorruptData(f"{subject} has a gap at offset {batch.to_offset}")
    return batches


def check_queue_key(key: TaskQueueKey) -> None:
    uuid_bytes(key.namespace_id)
    id_bytes(key.name)


def check_queue_lease(lease: TaskQueueLease) -> None:
    check_queue_key(lease.key)
    if not 1 <= lease.range_id <= _MAX_RANGE_ID:
        raise InvalidRequest(f"{lease.range_id} is not the range ID of a lease")


def check_append(lease: TaskQueueLease, tasks: Sequence[BacklogTask]) -> int:
    """Raise `InvalidRequest` if the append is malformed. Returns about its size in bytes."""
    check_queue_lease(lease)
    size_bytes = 0
    for priority, task_id, data in tasks:
        check_priority(priority)
        if task_id >> TASK_ID_RANGE_BITS != lease.range_id:
            raise _outside_range(task_id, lease.range_id)
        size_bytes += _size(data) + _ROW_BYTES
    if len(tasks) > 1 and len({task[:2] for task in tasks}) < len(tasks):
        raise InvalidRequest("the append holds one task ID twice")
    return _check_size(size_bytes)


def check_settings(settings: bytes) -> None:
    _check_size(_size(settings))


def check_priority(priority: int) -> None:
    if not 0 <= priority <= MAX_PRIORITY:
        raise InvalidRequest(f"{priority} is not a priority: they run from 0 to {MAX_PRIORITY}")


def check_namespace(namespace: Namespace) -> None:
    uuid_bytes(namespace.id)
    id_bytes(namespace.name)
    check_int64(namespace.version)


def check_int64(number: int) -> None:
    if not -MAX_INT64 <= number <= MAX_INT64:
        raise InvalidRequest(f"{number} does not fit in 64 bits")


def check_limit(limit: int) -> None:
    if not 0 <= limit <= MAX_INT64:
        raise InvalidRequest(f"{limit} is not a number of rows to read")


def _check_size(size_bytes: int) -> int:
    if size_bytes > MAX_WRITE_BYTES:
        raise InvalidRequest(f"a write of {size_bytes} bytes is over the limit, {MAX_WRITE_BYTES}")
    return size_bytes


def _outside_range(task_id: int, range_id: int) -> InvalidRequest:
    return InvalidRequest(f"task ID {task_id} is outside the lease's range, {range_id}")


def shard_lost(shard_id: int, owner: str) -> OwnershipLost:
    return OwnershipLost(f"shard {shard_id}", owner)


def queue_lost(key: TaskQueueKey, owner: str) -> OwnershipLost:
    return OwnershipLost(f"task queue {key.name!r}", owner)


def pointer_conflict(key: WorkflowKey) -> VersionConflict:
    return VersionConflict(f"the current run of {key.workflow_id!r} is not the one expected")


def run_conflict(run_id: str) -> VersionConflict:
    return VersionConflict(f"run {run_id} is not at the version or event that the commit follows")


def request_conflict() -> VersionConflict:
    return VersionConflict("the request that the commit consumes does not wait in the outbox")


def namespace_conflict(namespace: Namespace) -> VersionConflict:
    return VersionConflict(f"namespace {namespace.id} is not at version {namespace.version - 1}")


def namespace_taken(namespace: Namespace) -> AlreadyExists:
    return AlreadyExists(f"the name or the ID of namespace {namespace.name!r} is taken")
