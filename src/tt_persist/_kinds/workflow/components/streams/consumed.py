"""A workflow's own copy of the records that it has consumed.

Replay reads the records again, long after their stream may have been truncated or deleted. So each
slice is copied in the commit that delivers it, and the copies go when the run does. They are stored
as a stream whose UID is the run's ID, with each slice at the offset of its event's ID.
"""

from collections.abc import Iterable, Iterator

from temporalio.api.history.v1 import HistoryEvent

from tt_persist._api.streams import signals as feed_signals
from tt_persist._api.streams.stream_pb2 import StreamSlice
from tt_persist._kinds.feed_base.machine import Holder
from tt_persist.execution import RecordBatch, StreamWrite


def keep(run: Holder, copies: Iterable[tuple[int, bytes]]) -> int:
    """Store each event's serialised `StreamRecords` with the transition. Returns their size."""
    batches = [RecordBatch(event_id, event_id + 1, data) for event_id, data in copies]
    run.stream_writes = (*run.stream_writes, *(StreamWrite(run.run_id, each) for each in batches))
    return sum(len(each.data) for each in batches)


def removal(run: Holder) -> StreamWrite:
    return StreamWrite(run.run_id, keep_from=run.events.next_id)


def slice_of(event: HistoryEvent) -> StreamSlice | None:
    what = feed_signals.stream_event_of(event) if feed_signals.is_delivery(event) else None
    return what.stream_slice if what is not None and what.HasField("stream_slice") else None


def has_copy(delivered: StreamSlice) -> bool:
    return delivered.range.from_offset < delivered.range.to_offset and not delivered.unavailable


def copied_in(events: Iterable[HistoryEvent]) -> Iterator[tuple[int, StreamSlice]]:
    """The slices that have a copy, with their events' IDs."""
    for event in events:
        if (delivered := slice_of(event)) is not None and has_copy(delivered):
            yield event.event_id, delivered
