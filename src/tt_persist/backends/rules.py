"""The checks for malformed requests, and the stores' errors, which every backend shares."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from operator import attrgetter

from tt_persist import execution
from tt_persist.backends.arguments import (
    MAX_INT64,
    check_bounds,
    check_int64,
    check_kind,
    check_member,
    check_seconds,
    check_type,
    checked_items,
    payload_size,
    wrong_type,
)
from tt_persist.backends.codec import MAX_ID_BYTES, check_uuid, id_bytes, uuid_bytes
from tt_persist.errors import (
    AlreadyExists,
    CorruptData,
    InvalidRequest,
    OwnershipLost,
    VersionConflict,
)
from tt_persist.execution.records import MAX_KIND, TASK_ID_RANGE_BITS, shard_of
from tt_persist.hosts import Host
from tt_persist.namespaces import AttributeType, Namespace, NamespaceState
from tt_persist.tasks import BacklogTask, TaskQueueKey, TaskQueueLease, TaskType

MAX_WRITE_BYTES = 256 << 20
MAX_PRIORITY = 32767
_MAX_RANGE_ID = MAX_INT64 >> TASK_ID_RANGE_BITS
_LISTS = frozenset((list, tuple))
_ROW_BYTES = 100
_RUN_ID = attrgetter("run_id")
_TASK_KEY = attrgetter("queue", "task_id")
_TIMER_KEY = attrgetter("fire_at_ns", "task_id")


class KeyTaken(VersionConflict):
    """A row with the key of a new one is stored already."""

    def __init__(self, message: str = "a task, timer or name with this key is stored") -> None:
        super().__init__(message)


def check_shard(shard_id: int, shard_count: int) -> None:
    check_int64(shard_id, "a shard ID")
    if not 1 <= shard_id <= shard_count:
        raise InvalidRequest(f"there is no shard {shard_id}: they run from 1 to {shard_count}")


def check_lease(lease: execution.ShardLease, shard_count: int) -> None:
    if not isinstance(lease, execution.ShardLease):
        raise wrong_type(lease, execution.ShardLease, "a lease")
    shard_id, range_id, owner = lease.shard_id, lease.range_id, lease.owner
    if not (type(shard_id) is int and 1 <= shard_id <= shard_count):
        check_shard(shard_id, shard_count)
    if not (type(range_id) is int and 1 <= range_id <= _MAX_RANGE_ID):
        _check_range_id(range_id)
    if not isinstance(owner, str):
        raise wrong_type(owner, str, "an owner")


def _check_range_id(range_id: int) -> None:
    check_int64(range_id, "a range ID")
    if not 1 <= range_id <= _MAX_RANGE_ID:
        raise InvalidRequest(f"{range_id} is not the range ID of a lease")


def check_commit(commit: execution.Commit, shard_count: int) -> int:
    """Raise `InvalidRequest` if the commit is malformed, and else return about its size in bytes.

    Every step of every workflow comes through here, so the usual types are tested in line, and a
    check is called only for a value that fails that test.
    """
    if not isinstance(commit, execution.Commit):
        raise wrong_type(commit, execution.Commit, "a commit")
    lease, key, runs, streams = commit.lease, commit.key, commit.runs, commit.streams
    tasks, timers, spent_timers = commit.tasks, commit.timers, commit.spent_timers
    check_lease(lease, shard_count)
    size_bytes = row_bytes = check_key(key)
    for part in (runs, tasks, timers, spent_timers, streams):
        if type(part) not in _LISTS:
            check_type(part, Sequence, "a commit's list")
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
        raise _too_large(size_bytes)
    return size_bytes


def check_key(key: execution.WorkflowKey) -> int:
    """Check a key that is to be stored, and return about the size in bytes of a row with it."""
    if not isinstance(key, execution.WorkflowKey):
        raise wrong_type(key, execution.WorkflowKey, "a key")
    namespace_id, workflow_id, kind = key.namespace_id, key.workflow_id, key.kind
    if not isinstance(namespace_id, str):
        raise wrong_type(namespace_id, str, "a UUID")
    uuid_bytes(namespace_id)
    if not (isinstance(kind, int) and 0 <= kind <= MAX_KIND):
        check_kind(kind)
    if isinstance(workflow_id, str) and workflow_id.isascii() and len(workflow_id) <= MAX_ID_BYTES:
        return len(workflow_id) + _ROW_BYTES
    return len(id_bytes(workflow_id)) + _ROW_BYTES


def check_key_to_find(key: execution.WorkflowKey) -> None:
    """Check a key for a look-up, which takes any text and finds nothing by an impossible ID."""
    check_type(key, execution.WorkflowKey, "a key")
    check_type(key.namespace_id, str, "a UUID")
    check_type(key.workflow_id, str, "an ID or a name")
    check_kind(key.kind)


def check_key_bound(after: execution.WorkflowKey | None) -> None:
    if after is not None:
        check_key(after)


def check_history_read(
    run_id: str, first_event_id: int, next_event_id: int, max_bytes: int | None, from_the_end: bool
) -> None:
    check_type(run_id, str, "a UUID")
    check_bounds(first_event_id, next_event_id, 0 if max_bytes is None else max_bytes)
    check_type(from_the_end, bool, "from_the_end")


def check_stream_read(stream_uid: str, from_offset: int, to_offset: int, max_bytes: int) -> None:
    check_type(stream_uid, str, "a UUID")
    check_bounds(from_offset, to_offset, max_bytes)


def check_tasks_read(queue: execution.Queue, after_task_id: int, max_bytes: int | None) -> None:
    check_member(queue, execution.Queue)
    check_bounds(after_task_id, 0 if max_bytes is None else max_bytes)


def check_timer_bound(after: execution.TimerKey | None) -> None:
    if after is not None:
        check_type(after, execution.TimerKey, "a bound of a read")
        check_bounds(after.fire_at_ns, after.task_id)


def check_acknowledgement(queue: execution.Queue, through_task_id: int) -> None:
    check_member(queue, execution.Queue)
    check_int64(through_task_id, "a task ID")


def _wrong_shard(
    key: execution.WorkflowKey, lease: execution.ShardLease, shard_count: int
) -> InvalidRequest:
    """Return the error for a key in another shard, where no pointer limits it to one open run."""
    home = shard_of(key.namespace_id, key.workflow_id, shard_count)
    return InvalidRequest(
        f"{key.workflow_id[:80]!r} belongs in shard {home}, "
        f"and the lease is for shard {lease.shard_id}"
    )


def _check_task_id(task_id: int, range_id: int) -> None:
    check_int64(task_id, "a task ID")
    if task_id >> TASK_ID_RANGE_BITS != range_id:
        raise InvalidRequest(f"task ID {task_id} is outside the lease's range, {range_id}")


def _check_pointer(pointer: execution.PointerMove, runs: Sequence[execution.RunWrite]) -> None:
    check_type(pointer, execution.PointerMove, "a pointer")
    if pointer.run_id not in map(_RUN_ID, runs):
        check_uuid(pointer.run_id)
        raise InvalidRequest(f"the commit makes {pointer.run_id} current but does not write it")
    if pointer.expected_run_id is not None:
        check_uuid(pointer.expected_run_id)


def _check_run(run: execution.RunWrite) -> int:
    if not isinstance(run, execution.RunWrite):
        raise wrong_type(run, execution.RunWrite, "a run")
    run_id, version, next_event_id = run.run_id, run.version, run.next_event_id
    state, events, entries = run.state, run.events, run.entries
    if not isinstance(run_id, str):
        raise wrong_type(run_id, str, "a UUID")
    uuid_bytes(run_id)
    if not (isinstance(version, int) and 1 <= version <= MAX_INT64):
        check_int64(version, "a version")
        raise InvalidRequest(f"{version} is not a version: they start at 1")
    if not isinstance(run.is_open, bool):
        raise wrong_type(run.is_open, bool, "is_open")
    if not (isinstance(next_event_id, int) and 1 <= next_event_id <= MAX_INT64):
        check_int64(next_event_id, "an event ID")
    if not isinstance(state, bytes):
        raise wrong_type(state, bytes, "a payload")
    if type(events) not in _LISTS or type(entries) not in _LISTS:
        check_type(events, Sequence, "the events")
        check_type(entries, Sequence, "the entries")

    # From the last batch to the first, each must end where the one after it starts.
    size_bytes, start = len(state), next_event_id
    for batch in reversed(events):
        if not isinstance(batch, execution.EventBatch):
            raise wrong_type(batch, execution.EventBatch, "each of the events")
        batch_first, batch_next, data = batch.first_event_id, batch.next_event_id, batch.data
        if not (isinstance(batch_first, int) and isinstance(batch_next, int)):
            raise InvalidRequest(f"the event IDs of run {run_id} must be int")
        if not batch_first < batch_next == start:
            raise InvalidRequest(f"the events of run {run_id} have a gap or overlap at {start}")
        if not isinstance(data, bytes):
            raise wrong_type(data, bytes, "a payload")
        start = batch_first
        size_bytes += len(data) + _ROW_BYTES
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
        size_bytes += len(name) + len(value or b"") + _ROW_BYTES
    return size_bytes


def _check_tasks_and_timers(commit: execution.Commit, shard_count: int, row_bytes: int) -> int:
    tasks, timers, spent_timers = commit.tasks, commit.timers, commit.spent_timers
    size_bytes = len(spent_timers) * _ROW_BYTES
    for task in tasks:
        if not isinstance(task, execution.QueueTask):
            raise wrong_type(task, execution.QueueTask, "each of the tasks")
        if type(task.queue) is not execution.Queue:
            check_member(task.queue, execution.Queue)
        if not isinstance(task.data, bytes):
            raise wrong_type(task.data, bytes, "a payload")
        size_bytes += len(task.data)
    for timer in timers:
        if not isinstance(timer, execution.TimerTask):
            raise wrong_type(timer, execution.TimerTask, "each of the timers")
        if not (isinstance(timer.fire_at_ns, int) and 0 <= timer.fire_at_ns <= MAX_INT64):
            check_int64(timer.fire_at_ns, "a timer's time")
    for spent in spent_timers:
        if not isinstance(spent, execution.TimerKey):
            raise wrong_type(spent, execution.TimerKey, "each of the spent timers")
        for number in _TIMER_KEY(spent):
            if not (isinstance(number, int) and 0 <= number <= MAX_INT64):
                check_int64(number, "a spent timer's time or task ID")

    lease = commit.lease
    numbered: tuple[execution.QueueTask | execution.TimerTask, ...] = (*tasks, *timers)
    for row in numbered:
        task_id, key, run_id = row.task_id, row.key, row.run_id
        if not (isinstance(task_id, int) and task_id >> TASK_ID_RANGE_BITS == lease.range_id):
            _check_task_id(task_id, lease.range_id)
        if not isinstance(run_id, str):
            raise wrong_type(run_id, str, "a UUID")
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


def _check_streams(writes: Sequence[execution.StreamWrite]) -> int:
    size_bytes, kept_from, ends = 0, Counter[str](), set()
    for write in checked_items(writes, execution.StreamWrite, "the streams"):
        check_uuid(write.stream_uid)
        check_int64(write.keep_from, "an offset")
        kept_from[write.stream_uid] = max(kept_from[write.stream_uid], write.keep_from)
    for stream_uid, batch in ((write.stream_uid, write.batch) for write in writes):
        if batch is not None:
            check_type(batch, execution.RecordBatch, "a batch")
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


def _check_run_ids(commit: execution.Commit) -> None:
    run_ids = [run.run_id for run in commit.runs]
    if commit.delete is not None:
        check_type(commit.delete, execution.RunDelete, "a delete")
        check_uuid(commit.delete.run_id)
        check_int64(commit.delete.version, "a version")
        run_ids.append(commit.delete.run_id)
    if len(run_ids) > 2:
        raise InvalidRequest(f"a commit changes at most two runs, not {len(run_ids)}")
    if len(set(run_ids)) < len(run_ids):
        raise InvalidRequest(f"the commit changes run {run_ids[0]} twice")


def without_gaps(batches: list[execution.RecordBatch], what: str) -> list[execution.RecordBatch]:
    for batch, following in pairwise(batches):
        if batch.to_offset != following.from_offset:
            raise CorruptData(f"{what} has a gap at offset {batch.to_offset}")
    return batches


def check_queue_key(key: TaskQueueKey) -> None:
    check_queue_key_to_find(key)
    check_uuid(key.namespace_id)
    id_bytes(key.name)


def check_queue_key_to_find(key: TaskQueueKey) -> None:
    check_type(key, TaskQueueKey, "a key")
    check_type(key.namespace_id, str, "a UUID")
    check_type(key.name, str, "an ID or a name")
    check_member(key.task_type, TaskType)


def check_queue_lease(lease: TaskQueueLease) -> None:
    check_type(lease, TaskQueueLease, "a lease")
    check_queue_key(lease.key)
    _check_range_id(lease.range_id)
    check_type(lease.owner, str, "an owner")


def check_append(lease: TaskQueueLease, tasks: Sequence[BacklogTask]) -> int:
    """Raise `InvalidRequest` if the append is malformed, and else return about its size."""
    check_queue_lease(lease)
    size_bytes = 0
    for task in checked_items(tasks, BacklogTask, "the tasks"):
        _check_priority(task.priority)
        _check_task_id(task.task_id, lease.range_id)
        size_bytes += payload_size(task.data) + _ROW_BYTES
    if len(tasks) > 1 and len({(task.priority, task.task_id) for task in tasks}) < len(tasks):
        raise InvalidRequest("the append holds one task ID twice")
    if size_bytes > MAX_WRITE_BYTES:
        raise _too_large(size_bytes)
    return size_bytes


def check_backlog_read(key: TaskQueueKey, priority: int, after_task_id: int) -> None:
    check_queue_key_to_find(key)
    _check_priority(priority)
    check_bounds(after_task_id)


def check_backlog_range(priority: int, after_task_id: int, through_task_id: int) -> None:
    _check_priority(priority)
    check_int64(after_task_id, "a task ID")
    check_int64(through_task_id, "a task ID")


def check_settings(settings: bytes) -> None:
    if payload_size(settings) > MAX_WRITE_BYTES:
        raise _too_large(len(settings))


def _check_priority(priority: int) -> None:
    check_int64(priority, "a priority")
    if not 0 <= priority <= MAX_PRIORITY:
        raise InvalidRequest(f"{priority} is not a priority: they run from 0 to {MAX_PRIORITY}")


def check_namespace(namespace: Namespace) -> None:
    check_type(namespace, Namespace, "a namespace")
    check_uuid(namespace.id)
    id_bytes(namespace.name)
    check_type(namespace.retention_ns, int, "a retention")
    check_type(namespace.state, NamespaceState, "a namespace's state")
    check_int64(namespace.version, "a version")
    check_type(namespace.data, Mapping, "a namespace's data")
    check_type(namespace.search_attributes, Mapping, "a namespace's search attributes")
    for type_ in namespace.search_attributes.values():
        check_type(type_, AttributeType, "an attribute's type")
    names = (*namespace.data, *namespace.search_attributes)
    for text in (namespace.description, namespace.owner_email, *names, *namespace.data.values()):
        check_type(text, str, "a namespace's text")


def check_hosts(hosts: Sequence[Host]) -> None:
    for host in checked_items(hosts, Host, "the hosts"):
        if len(id_bytes(host.role) + id_bytes(host.address)) > MAX_ID_BYTES:
            raise InvalidRequest(f"a role and an address are over {MAX_ID_BYTES} bytes together")


def check_heartbeat(hosts: Sequence[Host], ttl_seconds: float) -> None:
    check_hosts(hosts)
    check_seconds(ttl_seconds, "a time to live")


def _too_large(size_bytes: int) -> InvalidRequest:
    return InvalidRequest(f"a write of {size_bytes} bytes is over the limit, {MAX_WRITE_BYTES}")


def shard_lost(shard_id: int, owner: str) -> OwnershipLost:
    return OwnershipLost(f"shard {shard_id}", owner)


def queue_lost(key: TaskQueueKey, owner: str) -> OwnershipLost:
    return OwnershipLost(f"task queue {key.name!r}", owner)


def namespace_conflict(namespace: Namespace) -> VersionConflict:
    return VersionConflict(f"namespace {namespace.id} is not at version {namespace.version - 1}")


def namespace_taken(namespace: Namespace) -> AlreadyExists:
    return AlreadyExists(f"the name or the ID of namespace {namespace.name!r} is taken")
