"""A run of any kind, in memory: its committed state, and what a transition is doing to it."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar, final

from google.protobuf.message import Message

from tt_persist._api.errors import ServiceError
from tt_persist._kinds.base.entries import AllEntries, Entries
from tt_persist._kinds.base.events import EventLog
from tt_persist._kinds.base.run_pb2 import StoredState
from tt_persist._kinds.base.step import Step
from tt_persist.execution import EventBatch, RunWrite, StoredRun, StreamWrite, TimerKey, WorkflowKey

StateT = TypeVar("StateT", bound=Message)

_MAX_REPLACED_BYTES = 1024
_ENTRY_OVERHEAD_BYTES = 256
"""The memory that Python takes for an entry's key and value, and its place in a run's indexes."""


class Run(Generic[StateT]):
    """One run in memory, which each kind subclasses to name its number and its state's type.

    A transition is a function that changes a run in place, given `run.step`. It edits `state` and
    the entries, adds events, and leaves its other output in the attributes below. The engine
    commits all of that, or calls `roll_back` if the transition raises.
    """

    # CPython shares the keys of its instances' dicts only up to 30 attributes. Without slots, these
    # and a kind's own would pass that, and each cached run would take twice the memory.
    __slots__ = (
        "_body",
        "_replaced_bytes",
        "all_entries",
        "awaits_listing",
        "collections",
        "delete",
        "discarded",
        "events",
        "intents",
        "key",
        "on_commit",
        "refusal",
        "run_id",
        "state",
        "step",
        "stream_writes",
        "successor",
        "timer",
        "version",
        "visibility_changed",
        "volatile",
        "wake_at_ns",
    )

    kind: ClassVar[int]
    """The number under which runs of this kind are stored. It never changes."""
    noun: ClassVar[str]
    """What messages call a run of this kind."""
    state_type: type[StateT]
    step: Step

    def __init__(self, key: WorkflowKey, run_id: str, stored: StoredRun | None = None) -> None:
        self.key = key
        self.run_id = run_id
        self.version = stored.version if stored else 0
        self.all_entries = AllEntries()
        self.collections: dict[str, Entries[Any]] = {}
        """The views that `Collection.of` has made, by letter."""
        self.events = EventLog(stored.next_event_id if stored else 1)
        self.volatile: dict[object, Any] = {}
        """What the kind keeps in memory only, for as long as the run is cached."""
        self.timer: TimerKey | None = None
        self.discarded = False
        """Whether the engine has dropped this object, and with it what was only in memory."""
        self.awaits_listing = False
        """Whether a stored visibility task has yet to read the run, and so covers later changes."""
        self._body = b""
        if stored:
            envelope = StoredState.FromString(stored.state)
            self._body = envelope.body
            self.all_entries.load(envelope.entries, stored.entries)
            if envelope.wake_at_ns:
                self.timer = TimerKey(envelope.wake_at_ns, envelope.wake_task_id)
        self._parse_state()
        self._begin_afresh()

    def _parse_state(self) -> None:
        self.state: StateT = self.state_type.FromString(self._body)
        self._replaced_bytes = 0
        """The size of the states committed over since, which protobuf's arena may still hold."""

    def _begin_afresh(self) -> None:
        self.intents: list[Message] = []
        """The work that must follow the commit. Each intent is stored as a transfer task."""
        self.stream_writes: Sequence[StreamWrite] = ()
        self.visibility_changed = False
        """Whether the run's visibility record must be written again after the commit."""
        self.delete = False
        """Whether the commit removes the run's rows instead of writing them."""
        self.successor: Self | None = None
        """A new run, committed with this one, that becomes current."""
        self.refusal: ServiceError | None = None
        """An error that the caller gets once the transition has been committed."""
        self.on_commit: list[Callable[[], None]] = []
        """Changes to what lives only in memory, made once the transition is durable."""
        self.wake_at_ns = self.timer.fire_at_ns if self.timer else 0

    @property
    def is_open(self) -> bool:
        """Say whether the run is open. It must close before another can become current."""
        raise NotImplementedError

    @property
    def is_busy(self) -> bool:
        """Say whether time skipping must wait for a worker to take or finish one of its tasks."""
        return False

    @property
    def running_activities(self) -> int:
        """Count the started activities. Time skipping waits for those that are not asleep."""
        return 0

    @property
    def wakes_for_housekeeping(self) -> bool:
        """Say whether the run's timer is for a chore, such as retention, that causes no skip."""
        return not self.is_open

    def stream_removals(self) -> Sequence[StreamWrite]:
        """Return the writes that remove the stream records which go with a deleted run."""
        return ()

    def wake_by(self, deadline_ns: int) -> None:
        """Ask for the kind's wake transition at this time or earlier."""
        if not self.wake_at_ns or deadline_ns < self.wake_at_ns:
            self.wake_at_ns = deadline_ns

    def next_wake_ns(self) -> int:
        """Return the time of the timer that the commit must leave, or zero for none."""
        return self.wake_at_ns

    def roll_back(self) -> None:
        self.all_entries.discard_changes()
        self.events.discard_added()
        self._parse_state()
        self._begin_afresh()

    def size_bytes(self) -> int:
        """Return the size of the committed state and entries."""
        return len(self._body) + self.all_entries.size_bytes

    @final
    def held_bytes(self) -> int:
        """Estimate the memory that the run keeps between transitions, its parsed state included."""
        entries, events = self.all_entries, self.events
        size_bytes = 2 * len(self._body) + events.recent_bytes + events.loaded_bytes
        size_bytes += entries.size_bytes + entries.saved_count * _ENTRY_OVERHEAD_BYTES
        return size_bytes + self._volatile_bytes() if self.volatile else size_bytes

    def _volatile_bytes(self) -> int:
        return 0

    def is_changed(self) -> bool:
        return bool(
            self.events.next_id != self.events.committed_next_id
            or self.all_entries.changes
            or self.intents
            or self.visibility_changed
            or self.delete
            or self.wake_at_ns != (self.timer.fire_at_ns if self.timer else 0)
            or self.state.SerializeToString() != self._body
        )

    def seal(self) -> RunWrite:
        """Return this transition's write. If that is not committed, the run must be discarded."""
        batches = self.events.seal()
        self._count_events(batches)
        rows = self.all_entries.seal() if self.all_entries.changes else ()
        self._replaced_bytes += len(self._body)
        envelope = StoredState()
        envelope.body = self._body = self.state.SerializeToString()
        for name, data in self.all_entries.inline.items():
            envelope.entries[name] = data
        if self.timer:
            envelope.wake_at_ns, envelope.wake_task_id = self.timer
        state, next_id = envelope.SerializeToString(), self.events.next_id
        return RunWrite(self.run_id, self.version + 1, self.is_open, next_id, state, batches, rows)

    def settle(self, write: RunWrite | None) -> None:
        """Finish a transition whose write is durable, or which had nothing to write.

        `state` may or may not be the same object afterwards, so a part of it that is held once
        the lock is released can show a later transition, even one that is never committed.
        """
        if write is not None:
            self.version = write.version
            self.events.settle(write.events)
        if write is None or self._replaced_bytes > _MAX_REPLACED_BYTES:
            self._parse_state()
        effects = self.on_commit
        self._begin_afresh()
        for effect in effects:
            effect()

    def _count_events(self, batches: Sequence[EventBatch]) -> None:
        """Let a kind note the size of its new events in its state."""
