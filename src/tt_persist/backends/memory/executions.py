"""The execution store in memory, which is the shortest model of a backend."""

import bisect
import operator
from collections import defaultdict
from dataclasses import dataclass, field
from typing import TypeVar

from sortedcontainers import SortedDict

from tt_persist.backends import rules
from tt_persist.backends.arguments import check_type
from tt_persist.backends.codec import check_uuid, id_bytes
from tt_persist.backends.commit_rules import check_commit
from tt_persist.backends.memory.ordered import keys_after, remove_through
from tt_persist.backends.refusals import Reason, RunHead, decide, error_for
from tt_persist.execution import (
    Commit,
    CurrentRun,
    EventBatch,
    Queue,
    QueueTask,
    RecordBatch,
    RunWrite,
    ShardLease,
    StoredRun,
    TimerKey,
    TimerTask,
    WorkflowKey,
)

_POINTER_ORDER = operator.attrgetter("namespace_id", "kind", "workflow_id")
_RowT = TypeVar("_RowT", EventBatch, QueueTask)


@dataclass(slots=True)
class _Run(RunHead):
    key: WorkflowKey
    is_open: bool = False
    state: bytes = b""
    entries: dict[bytes, bytes] = field(default_factory=dict)
    events: list[EventBatch] = field(default_factory=list)

    def apply(self, write: RunWrite) -> None:
        self.version, self.is_open, self.state = write.version, write.is_open, write.state
        self.next_event_id = write.next_event_id
        self.events += write.events
        for name, value in write.entries:
            if value is None:
                self.entries.pop(name, None)
            else:
                self.entries[name] = value


class _Shard:
    def __init__(self, shard_id: int) -> None:
        self.lease = ShardLease(shard_id, 0, "")
        self.runs: SortedDict[str, _Run] = SortedDict()
        self.current: SortedDict[WorkflowKey, str] = SortedDict(_POINTER_ORDER)
        self.queues: dict[Queue, SortedDict[int, QueueTask]] = defaultdict(SortedDict)
        self.timers: SortedDict[tuple[int, int], TimerTask] = SortedDict()
        self.streams: dict[str, SortedDict[int, RecordBatch]] = {}

    def current_run(self, key: WorkflowKey) -> CurrentRun | None:
        run_id = self.current.get(key)
        return None if run_id is None else CurrentRun(run_id, self.runs[run_id].is_open)

    def check_keys_are_free(self, commit: Commit) -> None:
        """Refuse what a table's primary key refuses on the SQL backends."""
        for task in commit.tasks:
            if task.task_id in self.queues[task.queue]:
                raise rules.KeyTaken
        for timer in commit.timers:
            if (timer.fire_at_ns, timer.task_id) in self.timers:
                raise rules.KeyTaken
        for change in commit.streams:
            if change.batch and change.batch.to_offset in self.streams.get(change.stream_uid, ()):
                raise rules.KeyTaken

    def apply(self, commit: Commit) -> None:
        for write in commit.runs:
            if write.version == 1:
                self.runs[write.run_id] = _Run(commit.key, version=0, next_event_id=1)
            self.runs[write.run_id].apply(write)
        if commit.pointer is not None:
            self.current[commit.key] = commit.pointer.run_id
        if commit.delete is not None:
            del self.runs[commit.delete.run_id]
            if self.current.get(commit.key) == commit.delete.run_id:
                del self.current[commit.key]
        for task in commit.tasks:
            self.queues[task.queue][task.task_id] = task
        for timer in commit.timers:
            self.timers[timer.fire_at_ns, timer.task_id] = timer
        for spent in commit.spent_timers:
            self.timers.pop((spent.fire_at_ns, spent.task_id), None)
        for change in commit.streams:
            batches = self.streams.setdefault(change.stream_uid, SortedDict())
            if change.batch is not None:
                batches[change.batch.to_offset] = change.batch
            remove_through(batches, change.keep_from)
            if not batches:
                del self.streams[change.stream_uid]


class MemoryExecutionStore:
    """An `ExecutionStore` in sorted dictionaries. No method awaits, so each is atomic."""

    def __init__(self, shard_count: int) -> None:
        self._shards = [_Shard(shard_id) for shard_id in range(1, shard_count + 1)]

    @property
    def shard_count(self) -> int:
        return len(self._shards)

    def leases(self) -> list[ShardLease]:
        return [shard.lease for shard in self._shards]

    async def take_shard(self, shard_id: int, owner: str) -> ShardLease:
        shard = self._shard(shard_id)
        id_bytes(owner)
        shard.lease = ShardLease(shard_id, shard.lease.range_id + 1, owner)
        return shard.lease

    async def confirm_lease(self, lease: ShardLease) -> None:
        self._fenced(lease)

    async def commit(self, commit: Commit) -> None:
        check_commit(commit, len(self._shards))
        shard = self._shards[commit.lease.shard_id - 1]
        current = commit.pointer and shard.current_run(commit.key)
        # There is no outbox in memory, so no request ever waits.
        if refusal := decide(commit, shard.lease.range_id, current, shard.runs, False):
            if refusal.reason is Reason.LEASE:
                raise rules.shard_lost(shard.lease.shard_id, shard.lease.owner)
            raise error_for(commit, refusal)
        shard.check_keys_are_free(commit)
        shard.apply(commit)

    async def current_run(self, shard_id: int, key: WorkflowKey) -> CurrentRun | None:
        rules.check_key_to_find(key)
        return self._shard(shard_id).current_run(key)

    async def load_run(self, shard_id: int, key: WorkflowKey, run_id: str) -> StoredRun | None:
        rules.check_key_to_find(key)
        check_type(run_id, str, "a UUID")
        run = self._shard(shard_id).runs.get(run_id)
        if run is None or run.key != key:
            return None
        entries = dict(sorted(run.entries.items()))
        return StoredRun(
            key, run_id, run.version, run.is_open, run.next_event_id, run.state, entries
        )

    async def list_runs(
        self, shard_id: int, after_run_id: str | None, limit: int
    ) -> list[tuple[WorkflowKey, str]]:
        runs = self._shard(shard_id).runs
        if after_run_id is not None:
            check_uuid(after_run_id)
        return [(runs[run_id].key, run_id) for run_id in keys_after(runs, after_run_id, limit)]

    async def list_pointers(
        self, shard_id: int, after: WorkflowKey | None, limit: int
    ) -> list[tuple[WorkflowKey, str]]:
        current = self._shard(shard_id).current
        rules.check_key_bound(after)
        return [(key, current[key]) for key in keys_after(current, after, limit)]

    async def read_history(
        self,
        shard_id: int,
        run_id: str,
        first_event_id: int,
        next_event_id: int,
        max_bytes: int | None = None,
        from_the_end: bool = False,
    ) -> list[EventBatch]:
        rules.check_history_read(run_id, first_event_id, next_event_id, max_bytes, from_the_end)
        run = self._shard(shard_id).runs.get(run_id)
        if run is None or first_event_id >= next_event_id:
            return []
        start = bisect.bisect_right(run.events, first_event_id, key=lambda b: b.next_event_id)
        stop = bisect.bisect_left(run.events, next_event_id, key=lambda b: b.first_event_id)
        step = -1 if from_the_end else 1
        return _within(run.events[start:stop][::step], max_bytes)[::step]

    async def read_stream(
        self, shard_id: int, stream_uid: str, from_offset: int, to_offset: int, max_bytes: int
    ) -> list[RecordBatch]:
        rules.check_stream_read(stream_uid, from_offset, to_offset, max_bytes)
        batches = self._shard(shard_id).streams.get(stream_uid)
        if batches is None or from_offset >= to_offset:
            return []
        found = []
        for end in batches.irange(from_offset + 1):
            if batches[end].from_offset >= to_offset or max_bytes <= 0:
                break
            found.append(batches[end])
            max_bytes -= len(batches[end].data)
        return rules.without_gaps(found, f"stream {stream_uid}")

    async def read_tasks(
        self,
        shard_id: int,
        queue: Queue,
        after_task_id: int,
        limit: int,
        max_bytes: int | None = None,
    ) -> list[QueueTask]:
        rules.check_tasks_read(queue, after_task_id, max_bytes)
        tasks = self._shard(shard_id).queues[queue]
        return _within([tasks[n] for n in keys_after(tasks, after_task_id, limit)], max_bytes)

    async def acknowledge_tasks(
        self, lease: ShardLease, queue: Queue, through_task_id: int
    ) -> None:
        rules.check_acknowledgement(queue, through_task_id)
        remove_through(self._fenced(lease).queues[queue], through_task_id)

    async def read_timers(
        self, shard_id: int, after: TimerKey | None, limit: int
    ) -> list[TimerTask]:
        rules.check_timer_bound(after)
        timers = self._shard(shard_id).timers
        bound = after and (after.fire_at_ns, after.task_id)
        return [timers[key] for key in keys_after(timers, bound, limit)]

    def _shard(self, shard_id: int) -> _Shard:
        rules.check_shard(shard_id, len(self._shards))
        return self._shards[shard_id - 1]

    def _fenced(self, lease: ShardLease) -> _Shard:
        rules.check_lease(lease, len(self._shards))
        shard = self._shards[lease.shard_id - 1]
        if shard.lease.range_id != lease.range_id:
            raise rules.shard_lost(lease.shard_id, shard.lease.owner)
        return shard


def _within(rows: list[_RowT], max_bytes: int | None) -> list[_RowT]:
    """Return the rows up to the one that brings their data to `max_bytes`."""
    if max_bytes is not None:
        for count, row in enumerate(rows, 1):
            max_bytes -= len(row.data)
            if max_bytes <= 0:
                return rows[:count]
    return rows
