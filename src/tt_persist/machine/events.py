"""A run's history: the events being added, and the most recent of those committed."""

from collections.abc import Sequence

from temporalio.api.history.v1 import History, HistoryEvent

from tt_persist.execution import EventBatch
from tt_persist.machine.step import EventNeeded

_RECENT_BATCHES = 64
_RECENT_BYTES = 256 * 1024


class EventLog:
    """Events are serialised once, as a `History` per commit. Such batches concatenate."""

    __slots__ = (
        "_added",
        "_copied",
        "_lent",
        "_parsed",
        "_recent",
        "committed_next_id",
        "next_id",
        "recent_bytes",
    )

    def __init__(self, next_id: int) -> None:
        self.next_id = self.committed_next_id = next_id
        self.recent_bytes = 0
        self._added: History | None = None
        self._copied: Sequence[EventBatch] = ()
        self._recent: list[EventBatch] = []
        self._lent: tuple[EventBatch, ...] = ()
        self._parsed: tuple[EventBatch, History] | None = None

    def add(self) -> HistoryEvent:
        if self._added is None:
            self._added = History()
        event = self._added.events.add()
        event.event_id = self.next_id
        self.next_id += 1
        return event

    def begin_with(self, batches: Sequence[EventBatch]) -> None:
        """Start a new run's history as a copy of another's."""
        self._copied = batches
        self.next_id = batches[-1].next_event_id

    def added_bytes(self) -> int:
        return 0 if self._added is None else self._added.ByteSize()

    def get(self, event_id: int) -> HistoryEvent:
        """The event, for reading. Raises `EventNeeded` if it is not at hand."""
        if self._added is not None and event_id >= (first_id := self._added.events[0].event_id):
            return self._added.events[event_id - first_id]
        for batch in (*self._lent, *reversed(self._recent), *self._copied):
            if batch.first_event_id <= event_id < batch.next_event_id:
                # One batch may schedule thousands of activities, which then start one by one.
                if self._parsed is None or self._parsed[0] is not batch:
                    self._parsed = batch, History.FromString(batch.data)
                return self._parsed[1].events[event_id - batch.first_event_id]
        raise EventNeeded(event_id)

    def lend(self, batch: EventBatch, *, keep_others: bool) -> None:
        """Supply the batch that holds a needed event."""
        self._lent = (batch, *self._lent) if keep_others else (batch,)

    def recent(self, first_id: int, next_id: int) -> list[EventBatch] | None:
        """The committed batches that overlap the range, if all are at hand."""
        recent = self._recent
        if not recent or recent[0].first_event_id > first_id:
            return None
        start = len(recent) - 1
        while recent[start].first_event_id > first_id:
            start -= 1
        return [batch for batch in recent[start:] if batch.first_event_id < next_id]

    def held_bytes(self) -> int:
        lent_bytes = sum(len(batch.data) for batch in self._lent) if self._lent else 0
        return self.recent_bytes + lent_bytes

    def discard_added(self) -> None:
        self.next_id = self.committed_next_id
        self._added, self._copied = None, ()

    def seal(self) -> Sequence[EventBatch]:
        """The batches to commit."""
        if self._added is None:
            return self._copied
        first_id = self.next_id - len(self._added.events)
        return (*self._copied, EventBatch(first_id, self.next_id, self._added.SerializeToString()))

    def settle(self, batches: Sequence[EventBatch]) -> None:
        """The sealed batches are durable."""
        self.committed_next_id = self.next_id
        self._added, self._copied = None, ()
        if self._parsed is not None and len(self._parsed[1].events) < _RECENT_BATCHES:
            self._parsed = None
        recent = self._recent
        for batch in batches:
            recent.append(batch)
            self.recent_bytes += len(batch.data)
            while len(recent) > _RECENT_BATCHES or (
                self.recent_bytes > _RECENT_BYTES and len(recent) > 1
            ):
                self.recent_bytes -= len(recent.pop(0).data)
