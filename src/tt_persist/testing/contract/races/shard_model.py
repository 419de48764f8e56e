"""A shard as the contract describes it, stated as plainly as possible and like no backend."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

from tt_persist.errors import AlreadyRunning, OwnershipLost, VersionConflict
from tt_persist.execution import (
    Commit,
    CurrentRun,
    EventBatch,
    Queue,
    QueueTask,
    RecordBatch,
    ShardLease,
    StoredRun,
    TimerTask,
    WorkflowKey,
)


class ShardModel(NamedTuple):
    """What a shard holds. Each write returns the next state, and its result or its refusal."""

    range_id: int = 0
    runs: Mapping[str, StoredRun] = {}
    histories: Mapping[str, Sequence[EventBatch]] = {}
    pointers: Mapping[WorkflowKey, str] = {}
    tasks: frozenset[QueueTask] = frozenset()
    timers: frozenset[TimerTask] = frozenset()
    records: frozenset[tuple[str, RecordBatch]] = frozenset()
    """Each batch of a stream's records, after the stream's UUID."""
    requests: frozenset[int] = frozenset()
    """The IDs of the requests that wait in the outbox."""

    def take(self) -> tuple[Self, object]:
        return self._replace(range_id=self.range_id + 1), self.range_id + 1

    def fence(self, lease: ShardLease) -> type[OwnershipLost] | None:
        return None if lease.range_id == self.range_id else OwnershipLost

    def acknowledge(self, lease: ShardLease, queue: Queue, through: int) -> tuple[Self, object]:
        if lost := self.fence(lease):
            return self, lost
        kept = (task for task in self.tasks if task.queue != queue or task.task_id > through)
        return self._replace(tasks=frozenset(kept)), None

    def fail_request(self, request_id: int) -> tuple[Self, object]:
        return self._replace(requests=self.requests - {request_id}), request_id in self.requests

    def commit(self, commit: Commit) -> tuple[Self, object]:
        if lost := self.fence(commit.lease):
            return self, lost
        runs, histories, pointers = dict(self.runs), dict(self.histories), dict(self.pointers)
        conflict = commit.consumes not in (None, *self.requests)
        for write in commit.runs:
            old = runs.get(write.run_id, StoredRun(commit.key, "", 0, False, 1, b"", {}))
            history = histories[write.run_id] = [*histories.get(write.run_id, ()), *write.events]
            event_ids = [n for first, end, _ in history for n in range(first, end)]
            conflict |= (old.key, old.version + 1) != (commit.key, write.version)
            conflict |= event_ids != list(range(1, write.next_event_id))
            entries = {**old.entries, **dict(write.entries)}
            kept = {name: value for name, value in entries.items() if value is not None}
            runs[write.run_id] = StoredRun(commit.key, *write[:5], kept)
        if commit.delete:
            gone = runs.pop(commit.delete.run_id, None)
            conflict |= not gone or (gone.key, gone.version) != (commit.key, commit.delete.version)
            histories.pop(commit.delete.run_id, None)
            pointers = {key: run_id for key, run_id in pointers.items() if run_id in runs}
        if commit.pointer:
            left = self.pointers.get(commit.key)
            if left != commit.pointer.run_id and left in runs and runs[left].is_open:
                return self, (AlreadyRunning, left)
            conflict |= left != commit.pointer.expected_run_id
            pointers[commit.key] = commit.pointer.run_id
        if conflict:
            return self, VersionConflict

        records = self.records
        for stream_uid, batch, keep_from in commit.streams:
            records |= {(stream_uid, batch)} if batch else set()
            records -= {r for r in records if r[0] == stream_uid and r[1].to_offset <= keep_from}
        timers = (t for t in (*self.timers, *commit.timers) if t[:2] not in commit.spent_timers)
        return self._replace(
            runs=runs,
            histories=histories,
            pointers=pointers,
            tasks=self.tasks.union(commit.tasks),
            timers=frozenset(timers),
            records=records,
            requests=self.requests - {commit.consumes},
        ), None

    def current_run(self, key: WorkflowKey) -> CurrentRun | None:
        run_id = self.pointers.get(key)
        return None if run_id is None else CurrentRun(run_id, self.runs[run_id].is_open)

    def tasks_in(self, queue: Queue) -> list[QueueTask]:
        return sorted(task for task in self.tasks if task.queue == queue)

    def records_of(self, stream_uid: str) -> list[RecordBatch]:
        return sorted(batch for uid, batch in self.records if uid == stream_uid)
