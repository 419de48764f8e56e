"""The assembly of one commit from the transitions of one workflow ID's runs."""

from typing import Any

from google.protobuf.message import Message

from tt_persist import execution
from tt_persist._kinds.base.run import Run
from tt_persist._kinds.base.spec import KindSpec
from tt_persist.execution import Commit, Queue, QueueTask, RunWrite, TimerKey, TimerTask


class Change:
    """A commit in the making, with the in-memory objects that follow it once it is durable."""

    def __init__(self, key: execution.WorkflowKey, fired: TimerKey | None, first_id: int) -> None:
        self.key, self.fired, self.next_task_id = key, fired, first_id
        self.runs: list[tuple[Run[Any], RunWrite | None]] = []
        """Each run with its write, or with None if it is deleted."""
        self.writes: list[RunWrite] = []
        self.tasks: list[QueueTask] = []
        self.intents: dict[int, Message | None] = {}
        """The intent of each task by its ID, or None for a visibility task."""
        self.timers: list[TimerTask] = []
        self.spent_timers = [fired] if fired else []
        self.pointer: execution.PointerMove | None = None
        self.delete: execution.RunDelete | None = None
        self.streams: tuple[execution.StreamWrite, ...] = ()

    def add(self, kind: KindSpec[Any], run: Run[Any], current_run_id: str | None) -> None:
        for intent in run.intents:
            self._add_task(Queue.TRANSFER, run, intent)
        needs_listing = run.delete or (run.visibility_changed and not run.awaits_listing)
        if needs_listing and kind.visibility_record:
            self._add_task(Queue.VISIBILITY, run, None)
            run.awaits_listing = True
        wake_at_ns = 0 if run.delete else run.next_wake_ns()
        if self.fired or wake_at_ns != (run.timer.fire_at_ns if run.timer else 0):
            self._replace_timer(run, wake_at_ns)
        if run.delete:
            self.delete = execution.RunDelete(run.run_id, run.version)
            self.streams += tuple(run.stream_removals())
            self.runs.append((run, None))
            return
        if run.stream_writes:
            self.streams += tuple(run.stream_writes)
        if not run.version:
            self.pointer = execution.PointerMove(run.run_id, current_run_id)
        # Events are numbered in the shard's sequence too, which orders them across runs.
        for event in run.events.added:
            event.task_id = self.next_task_id
            self.next_task_id += 1
        write = run.seal()
        self.runs.append((run, write))
        self.writes.append(write)

    def _add_task(self, queue: Queue, run: Run[Any], intent: Message | None) -> None:
        data = b"" if intent is None else intent.SerializeToString()
        self.tasks.append(QueueTask(queue, self.next_task_id, self.key, run.run_id, data))
        self.intents[self.next_task_id] = intent
        self.next_task_id += 1

    def _replace_timer(self, run: Run[Any], wake_at_ns: int) -> None:
        if run.timer is not None:
            if run.timer != self.fired:
                self.spent_timers.append(run.timer)
            run.timer = None
        if wake_at_ns:
            run.timer = TimerKey(wake_at_ns, self.next_task_id)
            self.timers.append(TimerTask(*run.timer, self.key, run.run_id))
            self.next_task_id += 1

    def housekeeping_timers(self) -> list[int]:
        """Return the IDs of the runs' timers for whose sake time is not to be skipped."""
        runs = (run for run, _ in self.runs if run.wakes_for_housekeeping)
        return [run.timer.task_id for run in runs if run.timer]

    def as_commit(self, lease: execution.ShardLease, consumes: int | None) -> Commit:
        return Commit(
            lease,
            self.key,
            self.writes,
            self.pointer,
            self.tasks,
            self.timers,
            self.spent_timers,
            self.delete,
            consumes,
            self.streams,
        )
