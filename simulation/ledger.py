"""Every write that the database has accepted, kept apart from the stores for the checkers."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from temporalio.api.history.v1 import History, HistoryEvent

from tt_persist.execution import Commit, EventBatch, ShardLease, WorkflowKey
from tt_persist.tasks import TakenQueue, TaskQueueLease


@dataclass
class RecordedRun:
    key: WorkflowKey
    run_id: str
    created_at: int
    """Counted in writes, since hosts' clocks differ."""
    closed_at: int = 0
    is_open: bool = True
    deleted: bool = False
    batches: list[EventBatch] = field(default_factory=list)
    states: list[bytes] = field(default_factory=list)

    @cached_property
    def events(self) -> list[HistoryEvent]:
        """To be read only once the run has ended."""
        return list(History.FromString(b"".join(batch.data for batch in self.batches)).events)


class FencedWrite(NamedTuple):
    operation: str
    lease: ShardLease | TaskQueueLease
    latest_range_id: int


class Ledger:
    def __init__(self) -> None:
        self.runs: dict[str, RecordedRun] = {}
        self.writes: list[FencedWrite] = []
        self._range_ids: dict[Hashable, int] = {}

    def runs_of(self, workflow_id: str) -> list[RecordedRun]:
        """Oldest first."""
        return [run for run in self.runs.values() if run.key.workflow_id == workflow_id]

    def unfenced_writes(self) -> Iterator[str]:
        """Describe each write that was accepted under a lease that had been taken again."""
        for operation, lease, latest_range_id in self.writes:
            if lease.range_id != latest_range_id:
                yield f"{operation} under {lease} was accepted in range {latest_range_id}"

    def record(self, operation: str, subject: Any, result: Any) -> None:
        """`subject` is the first argument of a write that has succeeded."""
        taken = result.lease if isinstance(result, TakenQueue) else result
        if isinstance(taken, ShardLease | TaskQueueLease):
            self._range_ids[taken[0]] = taken.range_id
        lease = subject.lease if isinstance(subject, Commit) else subject
        if isinstance(lease, ShardLease | TaskQueueLease):
            self.writes.append(FencedWrite(operation, lease, self._range_ids[lease[0]]))
        if isinstance(subject, Commit):
            self._record_commit(subject)

    def _record_commit(self, commit: Commit) -> None:
        now = len(self.writes)
        for write in commit.runs:
            run = self.runs.setdefault(write.run_id, RecordedRun(commit.key, write.run_id, now))
            if run.is_open and not write.is_open:
                run.closed_at = now
            run.is_open = write.is_open
            run.batches += write.events
            run.states.append(write.state)
        if commit.delete is not None:
            run = self.runs[commit.delete.run_id]
            run.deleted, run.is_open = True, False
