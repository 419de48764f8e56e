"""A backend as someone outside the package would write one: plain dicts, and public names only.

It has the five required stores, and neither an outbox nor a clock. No method awaits, so each is
atomic. Every read sorts or scans, which is enough for a test.
"""

import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import inspect
import itertools
import math
import secrets
import time
import types
import typing
import uuid
from collections.abc import Mapping, Sequence

from tt_persist.errors import (
    AlreadyExists,
    AlreadyRunning,
    InvalidRequest,
    OwnershipLost,
    VersionConflict,
)
from tt_persist.execution import (
    TASK_ID_RANGE_BITS,
    CurrentRun,
    ExecutionStore,
    ShardLease,
    StoredRun,
    shard_of,
)
from tt_persist.execution.records import MAX_KIND
from tt_persist.hosts import HostStore, Roster
from tt_persist.namespaces import Namespace, NamespaceStore
from tt_persist.stores import Stores
from tt_persist.tasks import TakenQueue, TaskQueueLease, TaskStore
from tt_persist.visibility import Group, VisibilityDelete, VisibilityStore
from tt_persist.visibility.query import And, In, Not, Range
from tt_persist.visibility.records import MAX_KEYWORD_BYTES
from tt_persist.visibility.values import fits, is_text, is_uuid, position_of, value_of, values_of

MAX_ID_BYTES = 2000
type_hints = functools.cache(typing.get_type_hints)


@contextlib.asynccontextmanager
async def open_dict_stores(shard_count=2):
    executions = Executions(shard_count)
    yield Stores(executions, Tasks(), Namespaces(), Visibility(), Hosts(executions))


def has_type(value, hint):
    origin, inner = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(has_type(value, each) for each in inner)
    if origin is Mapping:
        return isinstance(value, Mapping) and has_type([*value.items()], Sequence[tuple[inner]])
    if origin is Sequence or inner[-1:] == (...,):
        return isinstance(value, list | tuple) and all(has_type(v, inner[0]) for v in value)
    if origin is tuple:
        return (
            type(value) is tuple and len(value) == len(inner) and all(map(has_type, value, inner))
        )
    if hint is float:
        return isinstance(value, int | float) and math.isfinite(value)
    if issubclass(hint, enum.IntEnum):
        return isinstance(value, int) and value in list(hint)
    if not isinstance(value, hint):
        return False
    if not (hasattr(hint, "_fields") or dataclasses.is_dataclass(hint)):
        return True
    fields_fit = all(
        has_type(getattr(value, name), each) for name, each in type_hints(hint).items()
    )
    return fields_fit and 0 <= getattr(value, "kind", 0) <= MAX_KIND


def checked_against(protocol):
    """Have each method of a store refuse arguments that the protocol's annotations do not allow."""

    def checked(method):
        declared = getattr(protocol, method.__name__)
        signature, hints = inspect.signature(declared), type_hints(declared)

        async def call(*args, **kwargs):
            for name, value in signature.bind(*args, **kwargs).arguments.items():
                require(name == "self" or has_type(value, hints[name]), f"{name} has a wrong type")
                require(name != "limit" or value >= 0, "a limit is not negative")
            return await method(*args, **kwargs)

        return functools.wraps(method)(call)

    def decorate(store):
        for name, method in inspect.getmembers(store, inspect.iscoroutinefunction):
            setattr(store, name, checked(method))
        return store

    return decorate


def require(condition, rule):
    if not condition:
        raise InvalidRequest(rule)


def expect(condition, what):
    if not condition:
        raise VersionConflict(f"{what} is not as expected")


def is_distinct(values):
    return len(set(values)) == len(values)


def is_int64(*numbers):
    return all(-(2**63) <= number < 2**63 for number in numbers)


def is_in_range(lease, tasks):
    return all(task.task_id >> TASK_ID_RANGE_BITS == lease.range_id for task in tasks)


def page(rows, after, limit, order=lambda key: key):
    """Return the first values of a dict whose keys come after `after`."""
    keys = [key for key in sorted(rows, key=order) if after is None or order(key) > order(after)]
    return [rows[key] for key in keys[:limit]]


def up_to_size(rows, max_bytes):
    sizes = itertools.accumulate(len(row.data) for row in rows)
    ends = (n for n, size in enumerate(sizes, 1) if max_bytes is not None and size >= max_bytes)
    return rows[: next(ends, None)]


def overlapping(batches, first, end):
    return [batch for batch in batches if max(first, batch[0]) < min(end, batch[1])]


class Shard:
    def __init__(self, shard_id):
        self.lease = ShardLease(shard_id, 0, "")
        self.runs, self.histories, self.pointers, self.timers = {}, {}, {}, {}
        self.queues, self.streams = collections.defaultdict(dict), collections.defaultdict(dict)


@checked_against(ExecutionStore)
class Executions:
    def __init__(self, shard_count):
        self.shard_count = shard_count
        self.shards = {shard_id: Shard(shard_id) for shard_id in range(1, shard_count + 1)}

    def shard(self, shard_id):
        require(shard_id in self.shards, f"there is no shard {shard_id}")
        return self.shards[shard_id]

    def fenced(self, lease):
        shard = self.shard(lease.shard_id)
        require(lease.range_id > 0, "range IDs start at 1")
        if shard.lease.range_id != lease.range_id:
            raise OwnershipLost(f"shard {lease.shard_id}", shard.lease.owner)
        return shard

    async def take_shard(self, shard_id, owner):
        shard = self.shard(shard_id)
        shard.lease = ShardLease(shard_id, shard.lease.range_id + 1, owner)
        return shard.lease

    async def confirm_lease(self, lease):
        self.fenced(lease)

    async def commit(self, commit):
        refuse_malformed(commit, self.shard_count)
        shard = self.fenced(commit.lease)
        refuse_conflicts(commit, shard)
        apply(commit, shard)

    async def current_run(self, shard_id, key):
        shard = self.shard(shard_id)
        run_id = shard.pointers.get(key)
        return run_id and CurrentRun(run_id, shard.runs[run_id].is_open)

    async def load_run(self, shard_id, key, run_id):
        run = self.shard(shard_id).runs.get(run_id)
        return run._replace(entries=dict(run.entries)) if run and run.key == key else None

    async def list_runs(self, shard_id, after_run_id, limit):
        runs = page(self.shard(shard_id).runs, after_run_id, limit)
        return [(run.key, run.run_id) for run in runs]

    async def list_pointers(self, shard_id, after, limit):
        pointers = {key: (key, run_id) for key, run_id in self.shard(shard_id).pointers.items()}
        return page(pointers, after, limit, lambda k: (k.namespace_id, k.kind, k.workflow_id))

    async def read_history(
        self, shard_id, run_id, first_event_id, next_event_id, max_bytes=None, from_the_end=False
    ):
        history = self.shard(shard_id).histories.get(run_id, [])
        batches = sorted(overlapping(history, first_event_id, next_event_id), reverse=from_the_end)
        return sorted(up_to_size(batches, max_bytes))

    async def read_stream(self, shard_id, stream_uid, from_offset, to_offset, max_bytes):
        batches = sorted(self.shard(shard_id).streams[stream_uid].values())
        wanted = overlapping(batches, from_offset, to_offset)
        return up_to_size(wanted, max_bytes) if max_bytes > 0 else []

    async def read_tasks(self, shard_id, queue, after_task_id, limit, max_bytes=None):
        return up_to_size(page(self.shard(shard_id).queues[queue], after_task_id, limit), max_bytes)

    async def acknowledge_tasks(self, lease, queue, through_task_id):
        queues = self.fenced(lease).queues
        queues[queue] = {n: task for n, task in queues[queue].items() if n > through_task_id}

    async def read_timers(self, shard_id, after, limit):
        return page(self.shard(shard_id).timers, after, limit)


def first_new_event_id(write):
    return write.events[0].first_event_id if write.events else write.next_event_id


def refuse_malformed(commit, shard_count):
    lease, pointer, queued = commit.lease, commit.pointer, [*commit.tasks, *commit.timers]
    for key in {commit.key, *(task.key for task in queued)}:
        require(is_uuid(key.namespace_id) and is_text(key.workflow_id, MAX_ID_BYTES), "a bad key")
        home = shard_of(key.namespace_id, key.workflow_id, shard_count)
        require(home == lease.shard_id, f"the key belongs in shard {home}")
    run_ids = [run.run_id for run in (*commit.runs, commit.delete) if run]
    require(len(run_ids) <= 2 and is_distinct(run_ids), "a commit changes up to two runs, once")
    require(all(map(is_uuid, run_ids)), "a run ID is a UUID")
    for run in commit.runs:
        starts = [*(batch.first_event_id for batch in run.events), run.next_event_id]
        require(run.version > 0 and is_int64(run.version), "the version is out of range")
        require(run.version > 1 or starts[0] == 1, "a history starts at event 1")
        require([batch.next_event_id for batch in run.events] == starts[1:], "events have a gap")
        require(all(a < b for a, b in itertools.pairwise(starts)), "a batch of events is empty")
        require(all(len(name) <= MAX_ID_BYTES for name, _ in run.entries), "a key is too long")
    if pointer:
        require(pointer.run_id in [run.run_id for run in commit.runs], "the run is not written")
        require(is_uuid(pointer.expected_run_id or pointer.run_id), "a run ID is a UUID")
    require(is_in_range(lease, queued), "a task ID is outside the lease's range")
    require(is_distinct([task[:2] for task in commit.tasks]), "a task is repeated")
    timer_keys = [timer[:2] for timer in commit.timers]
    require(is_distinct([*timer_keys, *set(commit.spent_timers)]), "a timer is repeated")
    require(is_int64(*(timer.fire_at_ns for timer in commit.timers)), "a time is out of range")
    added = [(uid, batch) for uid, batch, _ in commit.streams if batch]
    require(is_distinct([(uid, batch.to_offset) for uid, batch in added]), "a batch is repeated")
    require(all(0 <= batch[0] < batch[1] for _, batch in added), "a batch has no records")
    for cut_uid, _, keep_from in commit.streams:
        require(is_uuid(cut_uid) and is_int64(keep_from), "a bad stream write")
        is_kept = (batch.to_offset > keep_from for uid, batch in added if uid == cut_uid)
        require(all(is_kept), "the commit removes a batch that it adds")


def refuse_conflicts(commit, shard):
    key, delete = commit.key, commit.delete
    if commit.pointer:
        current = shard.pointers.get(key)
        if current not in (None, commit.pointer.run_id, delete and delete.run_id):
            written = {run.run_id: run for run in commit.runs}
            if written.get(current, shard.runs[current]).is_open:
                raise AlreadyRunning(key.workflow_id, current)
        expect(current == commit.pointer.expected_run_id, "the current run")
    for write in commit.runs:
        run = shard.runs.get(write.run_id)
        stored = (run.key, run.version, run.next_event_id) if run else (key, 0, 1)
        expect(stored == (key, write.version - 1, first_new_event_id(write)), write.run_id)
    if delete:
        run = shard.runs.get(delete.run_id)
        expect(run and (run.key, run.version) == (key, delete.version), delete.run_id)
    expect(commit.consumes is None, "the outbox, which this backend lacks,")
    expect(not any(task.task_id in shard.queues[task.queue] for task in commit.tasks), "a task ID")
    expect(not any(timer[:2] in shard.timers for timer in commit.timers), "a timer's key")
    for uid, batch, _ in commit.streams:
        expect(not batch or batch.to_offset not in shard.streams[uid], "the end of a stream")


def apply(commit, shard):
    for write in commit.runs:
        before = shard.runs.get(write.run_id)
        entries = {**(before.entries if before else {}), **dict(write.entries)}
        kept = {name: entries[name] for name in sorted(entries) if entries[name] is not None}
        shard.runs[write.run_id] = StoredRun(commit.key, *write[:5], kept)
        shard.histories.setdefault(write.run_id, []).extend(write.events)
    if commit.pointer:
        shard.pointers[commit.key] = commit.pointer.run_id
    if commit.delete:
        del shard.runs[commit.delete.run_id], shard.histories[commit.delete.run_id]
        if shard.pointers.get(commit.key) == commit.delete.run_id:
            del shard.pointers[commit.key]
    for task in commit.tasks:
        shard.queues[task.queue][task.task_id] = task
    shard.timers.update((timer[:2], timer) for timer in commit.timers)
    for timer_key in commit.spent_timers:
        shard.timers.pop(timer_key, None)
    for uid, batch, keep_from in commit.streams:
        batches = shard.streams[uid] | ({batch.to_offset: batch} if batch else {})
        shard.streams[uid] = {end: each for end, each in batches.items() if end > keep_from}


@checked_against(TaskStore)
class Tasks:
    def __init__(self):
        # A deleted queue's lease stays, so that its range IDs are never used again.
        self.leases, self.settings, self.backlogs = {}, {}, {}

    def fenced(self, lease):
        held = self.leases.get(lease.key)
        if lease.key not in self.backlogs or held.range_id != lease.range_id:
            raise OwnershipLost(f"task queue {lease.key.name}", held.owner if held else "")
        return self.backlogs[lease.key]

    async def take_queue(self, key, owner):
        range_id = self.leases[key].range_id if key in self.leases else 0
        lease = self.leases[key] = TaskQueueLease(key, range_id + 1, owner)
        counts = collections.Counter(priority for priority, _ in self.backlogs.setdefault(key, {}))
        return TakenQueue(lease, self.settings.setdefault(key, b""), dict(counts))

    async def confirm_lease(self, lease):
        self.fenced(lease)

    async def append(self, lease, tasks):
        require(is_in_range(lease, tasks), "a task ID is outside the lease's range")
        require(is_distinct([task[:2] for task in tasks]), "a task is repeated")
        require(all(task.priority >= 0 for task in tasks), "a priority is not negative")
        backlog = self.fenced(lease)
        expect(not any(task[:2] in backlog for task in tasks), "a task ID")
        backlog.update((task[:2], task) for task in tasks)

    async def read(self, key, priority, after_task_id, limit):
        tasks = page(self.backlogs.get(key, {}), (priority, after_task_id), limit)
        return [task for task in tasks if task.priority == priority]

    async def acknowledge(self, lease, priority, through_task_id, *, after_task_id=0):
        backlog = self.fenced(lease)
        for key in list(backlog):
            if (priority, after_task_id) < key <= (priority, through_task_id):
                del backlog[key]

    async def save_settings(self, lease, settings):
        self.fenced(lease)
        self.settings[lease.key] = settings

    async def list_queues(self, after, limit):
        return page({key: key for key in self.backlogs}, after, limit)

    async def delete_queue(self, lease):
        self.fenced(lease)
        del self.backlogs[lease.key], self.settings[lease.key]


NAMESPACE_FIELDS = (
    *("id", "name", "retention_ns", "state", "description", "owner_email"),
    *("data", "search_attributes", "version"),
)
"""The fields that release 0.1.0 had. A backend with a column for each stores no later one."""


@checked_against(NamespaceStore)
class Namespaces:
    def __init__(self):
        self.by_id = {}

    def by_name(self):
        return {namespace.name: namespace for namespace in self.by_id.values()}

    def keep(self, namespace):
        if self.by_name().get(namespace.name, namespace).id != namespace.id:
            raise AlreadyExists(namespace.name)
        known = {name: copy.deepcopy(getattr(namespace, name)) for name in NAMESPACE_FIELDS}
        self.by_id[namespace.id] = Namespace(**known)

    async def create(self, namespace):
        require(is_uuid(namespace.id), "a namespace ID is a UUID")
        if namespace.id in self.by_id:
            raise AlreadyExists(namespace.id)
        self.keep(namespace)

    async def update(self, namespace):
        stored = self.by_id.get(namespace.id)
        expect(stored and stored.version + 1 == namespace.version, "the namespace's version")
        self.keep(namespace)

    async def delete(self, namespace_id):
        self.by_id.pop(namespace_id, None)

    async def get(self, name):
        return copy.deepcopy(self.by_name().get(name))

    async def get_by_id(self, namespace_id):
        return copy.deepcopy(self.by_id.get(namespace_id))

    async def list_after(self, name, limit):
        return copy.deepcopy(page(self.by_name(), name, limit))


@checked_against(HostStore)
class Hosts:
    def __init__(self, executions):
        self.shards, self.expires_at = executions.shards, {}
        self.id, self.secret = str(uuid.uuid4()), secrets.token_bytes(32)

    async def heartbeat(self, hosts, ttl_seconds):
        now = time.monotonic()
        self.expires_at |= dict.fromkeys(hosts, now + ttl_seconds)
        alive = sorted(host for host, expires_at in self.expires_at.items() if expires_at > now)
        return Roster(alive, [shard.lease for shard in self.shards.values()])

    async def leave(self, hosts):
        self.expires_at |= dict.fromkeys(hosts, 0)

    async def cluster_id(self):
        return self.id

    async def peer_secret(self):
        return self.secret


@checked_against(VisibilityStore)
class Visibility:
    def __init__(self):
        self.latest, self.deleted_at = {}, {}

    def records(self):
        return {key: row for key, row in self.latest.items() if key not in self.deleted_at}

    def matches(self, query):
        return [
            record
            for record in self.records().values()
            if (record.namespace_id, record.kind) == (query.namespace_id, query.kind)
            and satisfies(record, query.where)
        ]

    async def write(self, changes):
        def rank(change):
            return change.version, isinstance(change, VisibilityDelete)

        for change in changes:
            require(is_uuid(change.run_id), "a run ID is a UUID")
            require(isinstance(change, VisibilityDelete) or is_storable(change), "a bad record")
        for change in changes:
            key = change.namespace_id, change.run_id
            if rank(change) >= rank(self.latest.get(key, change)):
                self.latest[key] = change
                self.deleted_at.pop(key, None)
                if isinstance(change, VisibilityDelete):
                    self.deleted_at[key] = time.monotonic()

    async def purge_tombstones(self, age_seconds, limit):
        old = [key for key, at in self.deleted_at.items() if at <= time.monotonic() - age_seconds]
        for key in old[:limit]:
            del self.latest[key], self.deleted_at[key]
        return len(old[:limit])

    async def get(self, namespace_id, run_id):
        return self.records().get((namespace_id, run_id))

    async def select(self, query, limit, after=None):
        by_position = {position_of(record, query): record for record in self.matches(query)}
        return page(by_position, after, limit, functools.cmp_to_key(comparison(query)))

    async def count(self, query):
        return len(self.matches(query))

    async def count_groups(self, query, limit):
        require(query.group_by is not None, "the query has no GROUP BY")
        counts = collections.Counter(value_of(each, query.group_by) for each in self.matches(query))
        groups = {value: Group(value, count) for value, count in counts.items()}
        return page(groups, None, limit, lambda value: (value is None, value))


def is_storable(record):
    return (
        all(map(is_uuid, filter(None, (record.parent_run_id, record.root_run_id))))
        and is_text(record.workflow_id, MAX_KEYWORD_BYTES)
        and is_int64(record.start_time_ns, record.close_time_ns or 0)
        and all(fits(attribute.value, attribute.type) for attribute in record.attributes)
    )


def satisfies(record, condition):
    match condition:
        case In(field, values):
            return any(value in values for value in values_of(record, field))
        case Range(field, low, high):
            return any(
                (low is None or low <= value) and (high is None or value < high)
                for value in values_of(record, field)
            )
        case Not(inner):
            return not satisfies(record, inner)
    combine = all if isinstance(condition, And) else any
    return combine(satisfies(record, each) for each in condition.conditions)


def comparison(query):
    """Return a function that compares two positions in the query's order."""

    def compare(first, second):
        directions = itertools.chain((o.descending for o in query.order_by), itertools.repeat(True))
        for a, b, is_descending in zip(first, second, directions, strict=False):
            if a != b:
                comes_first = b is None or (a is not None and (a > b) == is_descending)
                return -1 if comes_first else 1
        return 0

    return compare
