"""The checks for malformed requests, and the stores' errors, which every backend shares.

Those of a commit are in `commit_rules`.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise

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
    wrong_number,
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
from tt_persist.execution.records import MAX_KIND, TASK_ID_RANGE_BITS
from tt_persist.hosts import Host
from tt_persist.namespaces import AttributeType, Namespace, NamespaceState
from tt_persist.tasks import BacklogTask, TaskQueueKey, TaskQueueLease, TaskType

MAX_WRITE_BYTES = 256 << 20
MAX_PRIORITY = 32767
ROW_BYTES = 100
"""What a row counts for in a write's size, besides its IDs and payloads."""
_MAX_RANGE_ID = MAX_INT64 >> TASK_ID_RANGE_BITS


class KeyTaken(VersionConflict):
    """A row with the key of a new one is stored already."""

    def __init__(self, message: str = "a task, timer or name with this key is stored") -> None:
        super().__init__(message)


def check_shard(shard_id: int, shard_count: int) -> None:
    if not (isinstance(shard_id, int) and 1 <= shard_id <= shard_count):
        raise wrong_number(shard_id, "a shard ID", 1, shard_count)


def check_lease(lease: execution.ShardLease, shard_count: int) -> None:
    if not isinstance(lease, execution.ShardLease):
        raise wrong_type(lease, execution.ShardLease, "a lease")
    shard_id, range_id, owner = lease.shard_id, lease.range_id, lease.owner
    if not (isinstance(shard_id, int) and 1 <= shard_id <= shard_count):
        raise wrong_number(shard_id, "a shard ID", 1, shard_count)
    if not (isinstance(range_id, int) and 1 <= range_id <= _MAX_RANGE_ID):
        raise wrong_number(range_id, "a range ID", 1, _MAX_RANGE_ID)
    if not isinstance(owner, str):
        raise wrong_type(owner, str, "an owner")


def check_key(key: execution.WorkflowKey) -> int:
    """Check a key that is to be stored, and return about the size in bytes of a row with it."""
    if not isinstance(key, execution.WorkflowKey):
        raise wrong_type(key, execution.WorkflowKey, "a key")
    namespace_id, workflow_id, kind = key.namespace_id, key.workflow_id, key.kind
    if not isinstance(namespace_id, str):
        raise wrong_type(namespace_id, str, "a UUID")
    uuid_bytes(namespace_id)
    if not (isinstance(kind, int) and 0 <= kind <= MAX_KIND):
        raise wrong_number(kind, "a kind of run", 0, MAX_KIND)
    if isinstance(workflow_id, str) and workflow_id.isascii() and len(workflow_id) <= MAX_ID_BYTES:
        return len(workflow_id) + ROW_BYTES
    return len(id_bytes(workflow_id)) + ROW_BYTES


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
    if not (isinstance(lease.range_id, int) and 1 <= lease.range_id <= _MAX_RANGE_ID):
        raise wrong_number(lease.range_id, "a range ID", 1, _MAX_RANGE_ID)
    check_type(lease.owner, str, "an owner")


def check_append(lease: TaskQueueLease, tasks: Sequence[BacklogTask]) -> int:
    """Raise `InvalidRequest` if the append is malformed, and else return about its size."""
    check_queue_lease(lease)
    size_bytes = 0
    for task in checked_items(tasks, BacklogTask, "the tasks"):
        _check_priority(task.priority)
        task_id = task.task_id
        if not (isinstance(task_id, int) and task_id >> TASK_ID_RANGE_BITS == lease.range_id):
            raise wrong_task_id(task_id, lease.range_id)
        size_bytes += payload_size(task.data) + ROW_BYTES
    if len(tasks) > 1 and len({(task.priority, task.task_id) for task in tasks}) < len(tasks):
        raise InvalidRequest("the append holds one task ID twice")
    if size_bytes > MAX_WRITE_BYTES:
        raise too_large(size_bytes)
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
        raise too_large(len(settings))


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
    check_type(namespace.workflow_rules, Mapping, "a namespace's workflow rules")
    names = (*namespace.data, *namespace.search_attributes, *namespace.workflow_rules)
    values = (*namespace.data.values(), *namespace.workflow_rules.values())
    for text in (namespace.description, namespace.owner_email, *names, *values):
        check_type(text, str, "a namespace's text")


def check_namespace_delete(namespace_id: str, version: int | None) -> None:
    check_type(namespace_id, str, "a UUID")
    if version is not None:
        check_int64(version, "a version")


def check_hosts(hosts: Sequence[Host]) -> None:
    for host in checked_items(hosts, Host, "the hosts"):
        if len(id_bytes(host.role) + id_bytes(host.address)) > MAX_ID_BYTES:
            raise InvalidRequest(f"a role and an address are over {MAX_ID_BYTES} bytes together")


def check_heartbeat(hosts: Sequence[Host], ttl_seconds: float) -> None:
    check_hosts(hosts)
    check_seconds(ttl_seconds, "a time to live")


def wrong_task_id(task_id: object, range_id: int) -> InvalidRequest:
    lowest = range_id << TASK_ID_RANGE_BITS
    highest = lowest + (1 << TASK_ID_RANGE_BITS) - 1
    return wrong_number(task_id, "a task ID in the lease's range", lowest, highest)


def too_large(size_bytes: int) -> InvalidRequest:
    return InvalidRequest(f"a write of {size_bytes} bytes is over the limit, {MAX_WRITE_BYTES}")


def shard_lost(shard_id: int, owner: str) -> OwnershipLost:
    return OwnershipLost(f"shard {shard_id}", owner)


def queue_lost(key: TaskQueueKey, owner: str) -> OwnershipLost:
    return OwnershipLost(f"task queue {key.name!r}", owner)


def namespace_not_at(namespace_id: str, version: int) -> VersionConflict:
    return VersionConflict(f"namespace {namespace_id[:80]} is not stored at version {version}")


def namespace_conflict(namespace: Namespace) -> VersionConflict:
    return VersionConflict(f"namespace {namespace.id} is not at version {namespace.version - 1}")


def namespace_taken(namespace: Namespace) -> AlreadyExists:
    return AlreadyExists(f"the name or the ID of namespace {namespace.name!r} is taken")
