"""A run of any kind, in memory: its committed state, and what a transition is doing to it."""

from collections.abc import Callable, Sequence
from typing import ClassVar, Generic, Self, TypeVar

from google.protobuf.message import Message

from tt_persist._api.errors import ServiceError
from tt_persist._kinds.base.entries import EntryBook
from tt_persist._kinds.base.events import EventLog
from tt_persist._kinds.base.run_pb2 import StoredState
from tt_persist._kinds.base.step import Step
from tt_persist.execution import EventBatch, RunWrite, StoredRun, StreamWrite, TimerKey, WorkflowKey

StateT = TypeVar("StateT", bound=Message)


class Run(Generic[StateT]):
    """A transition is a function that changes a run in place, given `run.step`.

    It edits `state` and the entries, and leaves its other output on the run. The engine commits
    all of that, or calls `roll_back` if the transition raises. A kind subclasses this to name
    its state type and its collections of entries.
    """

    kind: ClassVar[int]
    """The number under which runs of this kind are stored. It never changes."""
    noun: ClassVar[str]
    """What messages call a run of this kind."""
    state_type: type[StateT]
    step: Step

    def __init__(self, key: WorkflowKey, run_id: str, stored: StoredRun | None = None) -> None:
        envelope = StoredState.FromString(stored.state if stored else b"")
        self.key = key
        self.run_id = run_id
        self.version = stored.version if stored else 0
        self.book = EntryBook(envelope.entries, stored.entries if stored else {})
        self.events = EventLog(stored.next_event_id if stored else 1)
        self.timer = (
            TimerKey(envelope.wake_at_ns, envelope.wake_task_id) if envelope.wake_at_ns else None
        )
        self.discarded = False
        """The engine has dropped this object, and with it what was only in memory."""
        self._body = envelope.body
        self._begin_afresh()

    def _begin_afresh(self) -> None:
        # Parsing anew also frees what protobuf's arena keeps of overwritten fields.
        self.state: StateT = self.state_type.FromString(self._body)
        self.intents: list[Message] = []
        """Become transfer tasks."""
        self.stream_writes: Sequence[StreamWrite] = ()
        self.visibility_changed = False
        """The run's visibility record has changed."""
        self.delete = False
        """Remove the run's rows instead of writing them."""
        self.successor: Self | None = None
        """A new run, committed with this one, that becomes current."""
        self.refusal: ServiceError | None = None
        """Raised to the caller once the transition has been committed."""
        self.on_commit: list[Callable[[], None]] = []
        """Changes to what lives only in memory, made once the transition is durable."""
        self.wake_at_ns = self.timer.fire_at_ns if self.timer else 0

    @property
    def is_open(self) -> bool:
        """While it is, the run must be closed before another can become current."""
        raise NotImplementedError

    @property
    def is_busy(self) -> bool:
        """Whether a test clock must wait for a worker, beyond the `running_activities`."""
        return False

    @property
    def running_activities(self) -> int:
        """A test clock waits for these too, unless they are sleeping on it."""
        return 0

    def stream_removals(self) -> Sequence[StreamWrite]:
        """Frees the records that go when the run is deleted."""
        return ()

    def wake_by(self, deadline_ns: int) -> None:
        """Ask for the kind's wake transition at this time or earlier."""
        if not self.wake_at_ns or deadline_ns < self.wake_at_ns:
            self.wake_at_ns = deadline_ns

    def roll_back(self) -> None:
        self.book.discard_changes()
        self.events.discard_added()
        self._begin_afresh()

    def size_bytes(self) -> int:
        """Of the committed state and entries."""
        return len(self._body) + self.book.size_bytes

    def held_bytes(self) -> int:
        """The memory that the run keeps between transitions. Its state is also kept parsed."""
        return 2 * len(self._body) + self.book.held_bytes() + self.events.held_bytes()

    def is_changed(self) -> bool:
        return bool(
            self.events.next_id != self.events.committed_next_id
            or self.book.changes
            or self.intents
            or self.visibility_changed
            or self.delete
            or self.wake_at_ns != (self.timer.fire_at_ns if self.timer else 0)
            or self.state.SerializeToString() != self._body
        )

    def seal(self) -> RunWrite:
        """The write for this transition. If it is not committed, the run must be discarded."""
        batches = self.events.seal()
        self._count_events(batches)
        rows = self.book.seal()
        self._body = self.state.SerializeToString()
        envelope = StoredState(body=self._body, entries=self.book.inline)
        if self.timer:
            envelope.wake_at_ns, envelope.wake_task_id = self.timer
        return RunWrite(
            self.run_id,
            self.version + 1,
            self.is_open,
            self.events.next_id,
            envelope.SerializeToString(),
            batches,
            rows,
        )

    def settle(self, write: RunWrite | None) -> None:
        """The write is durable, or there was nothing to write."""
        if write is not None:
            self.version = write.version
            self.events.settle(write.events)
        effects = self.on_commit
        self._begin_afresh()
        for effect in effects:
            effect()

    def _count_events(self, batches: Sequence[EventBatch]) -> None:
        """Lets a kind note the size of its new events in its state."""
