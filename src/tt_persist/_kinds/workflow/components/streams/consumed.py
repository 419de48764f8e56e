"""A workflow's own copy of the records that it has consumed.

Replay reads the records again, long after their stream may have been truncated or deleted. So each
slice is copied in the commit that delivers it, and the copies go when the run does. They are stored
as a stream whose UID is the run's ID, with each slice at the offset of its event's ID.
"""

from collections.abc import Iterable

from temporalio.api.history.v1 import HistoryEvent

from tt_persist._api.streams import signals
from tt_persist._api.streams.stream_pb2 import StreamSlice
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist.execution import RecordBatch, StreamWrite


def keep(run: WorkflowRun, copies: Iterable[tuple[int, bytes]]) -> None:
    """Store each event's serialised `StreamRecords` with the transition."""
    batches = [RecordBatch(event_id, event_id + 1, data) for event_id, data in copies]
    run.stream_writes = (*run.stream_writes, *(StreamWrite(run.run_id, each) for each in batches))
    run.state.consumed_bytes += sum(len(each.data) for each in batches)


def removal(run: WorkflowRun) -> StreamWrite:
    return StreamWrite(run.run_id, keep_from=run.events.next_id)


def slice_of(event: HistoryEvent) -> StreamSlice | None:
    what = signals.stream_event_of(event) if signals.is_delivery(event) else None
    return what.stream_slice if what is not None and what.HasField("stream_slice") else None


def has_copy(delivered: StreamSlice) -> bool:
    return delivered.range.from_offset < delivered.range.to_offset and not delivered.unavailable
