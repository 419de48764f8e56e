"""A run's history: the events being added, and the few committed ones that are in memory."""

import bisect
from collections.abc import Iterable, Sequence
from operator import attrgetter

from temporalio.api.history.v1 import History, HistoryEvent

from tt_persist._kinds.base.step import EventNeeded
from tt_persist.execution import EventBatch

_MAX_BATCH_BYTES = 32 * 1024
"""The maximum size of a batch of several events, so that a reader of one parses little else."""
_RECENT_BATCHES = 64
_RECENT_BYTES = 256 * 1024
_LOADED_BYTES = 256 * 1024
_BATCH_OVERHEAD_BYTES = 160
_FIRST_ID = attrgetter("first_event_id")


class EventLog:
    """The events of one run that are in memory: those being added, recent ones and loaded ones.

    Events are serialised once, as `History` messages, and kept in that form. Such batches
    concatenate, so a page of history is served without being parsed.
    """

    def __init__(self, next_id: int) -> None:
        self.next_id = self.committed_next_id = next_id
        self.added: list[HistoryEvent] = []
        """The events of this transition, which are the parts of `_batch`."""
        self._batch: History | None = None
        self._copied: Sequence[EventBatch] = ()
        self.forget_committed()

    def forget_committed(self) -> None:
        """Free the committed events. They are read again when they are needed."""
        self._recent: list[EventBatch] = []
        self._loaded: list[EventBatch] = []
        self.recent_bytes = self.loaded_bytes = 0
        """The memory that each of these lists takes."""

    def add(self) -> HistoryEvent:
        if self._batch is None:
            self._batch = History()
        event = self._batch.events.add()
        event.event_id = self.next_id
        self.next_id += 1
        self.added.append(event)
        return event

    def begin_with(self, batches: Sequence[EventBatch]) -> None:
        """Start a new run's history as a copy of another's."""
        self._copied = batches
        self.next_id = batches[-1].next_event_id

    def added_bytes(self) -> int:
        return 0 if self._batch is None else self._batch.ByteSize()

    def uncommitted_bytes(self) -> int:
        """Return the size of the added events and of a history that the run begins with."""
        size_bytes = 0 if self._batch is None else self._batch.ByteSize()
        for batch in self._copied:
            size_bytes += len(batch.data)
        return size_bytes

    def get(self, event_id: int) -> HistoryEvent:
        """Return an event for reading. Raises `EventNeeded` if it is not in memory."""
        if self.added and event_id >= (first_id := self.next_id - len(self.added)):
            return self.added[event_id - first_id]
        batch = self._batch_of(event_id)
        if batch is None:
            raise EventNeeded(event_id)
        return History.FromString(batch.data).events[event_id - batch.first_event_id]

    def require(self, event_ids: Iterable[int]) -> None:
        """Ask for many committed events at once, so that the transition is repeated only once."""
        if missing := [event_id for event_id in event_ids if not self.has(event_id)]:
            raise EventNeeded(*missing)

    def has(self, event_id: int) -> bool:
        """Say whether this committed event is in memory."""
        return self._batch_of(event_id) is not None

    def _batch_of(self, event_id: int) -> EventBatch | None:
        for batches in (self._recent, self._loaded, self._copied):
            for batch in reversed(batches):
                if batch.first_event_id <= event_id < batch.next_event_id:
                    return batch
        return None

    def keep_loaded(self, batch: EventBatch, event_id: int) -> None:
        """Keep a batch that was read from the store because a transition needs this event."""
        # Release 0.1.0 stored large batches. The parts that follow the event are needed next.
        parts = _split(batch) if len(batch.data) > _MAX_BATCH_BYTES else (batch,)
        self._loaded += sorted(
            parts, key=lambda part: (part.next_event_id > event_id, -part.first_event_id)
        )
        self.loaded_bytes += len(batch.data) + len(parts) * _BATCH_OVERHEAD_BYTES

    def trim_loaded(self) -> None:
        """Free the batches that were loaded longest ago. No transition may be waiting for them."""
        while self.loaded_bytes > _LOADED_BYTES or len(self._loaded) > _RECENT_BATCHES:
            self.loaded_bytes -= len(self._loaded.pop(0).data) + _BATCH_OVERHEAD_BYTES

    def recent(self, first_id: int, next_id: int) -> list[EventBatch] | None:
        """Return the committed batches that overlap the range, if all are in memory."""
        recent = self._recent
        if not recent or recent[0].first_event_id > first_id:
            return None
        start = bisect.bisect_right(recent, first_id, key=_FIRST_ID) - 1
        return recent[start : bisect.bisect_left(recent, next_id, key=_FIRST_ID)]

    def discard_added(self) -> None:
        self.next_id = self.committed_next_id
        self.added, self._batch, self._copied = [], None, ()

    def seal(self) -> Sequence[EventBatch]:
        """Return the batches to commit."""
        if self._batch is None:
            return self._copied
        first_id = self.next_id - len(self.added)
        added = EventBatch(first_id, self.next_id, self._batch.SerializeToString())
        parts = _split(added) if len(added.data) > _MAX_BATCH_BYTES else (added,)
        return (*self._copied, *parts)

    def settle(self, batches: Sequence[EventBatch]) -> None:
        """Keep the sealed batches as recent ones, now that they are durable."""
        self.committed_next_id = self.next_id
        self.added, self._batch, self._copied = [], None, ()
        recent = self._recent
        for batch in batches:
            recent.append(batch)
            self.recent_bytes += len(batch.data) + _BATCH_OVERHEAD_BYTES
            while len(recent) > _RECENT_BATCHES or (
                self.recent_bytes > _RECENT_BYTES and len(recent) > 1
            ):
                self.recent_bytes -= len(recent.pop(0).data) + _BATCH_OVERHEAD_BYTES


def _split(batch: EventBatch) -> Sequence[EventBatch]:
    """Cut a large batch between events, into ones of at most `_MAX_BATCH_BYTES` or one event."""
    first_id, next_id, data = batch
    parts, start, offset = [], 0, 0
    for event_id in range(first_id, next_id):
        end = _end_of_event(data, offset)
        if end - start > _MAX_BATCH_BYTES and offset > start:
            parts.append(EventBatch(first_id, event_id, data[start:offset]))
            first_id, start = event_id, offset
        offset = end
    parts.append(EventBatch(first_id, next_id, data[start:]))
    return parts


def _end_of_event(data: bytes, offset: int) -> int:
    """Return the offset after an event, which is a one-byte tag, a varint length and its bytes."""
    length = shift = 0
    while True:
        offset += 1
        length |= (data[offset] & 0x7F) << shift
        shift += 7
        if data[offset] < 0x80:
            return offset + 1 + length
