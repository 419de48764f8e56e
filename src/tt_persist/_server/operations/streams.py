"""The records of the streams that a run holds, and its copies of those that it has consumed."""

from collections.abc import AsyncIterator
from typing import Any

from tt_persist._api.streams.stream_pb2 import StreamInfo
from tt_persist._kinds.base.run import Run
from tt_persist._kinds.stream.machine.streams import STREAMS
from tt_persist._kinds.workflow.components.streams import consumed
from tt_persist._kinds.workflow.machine.rebuild import events_in
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist.errors import CorruptData
from tt_persist.execution import ExecutionStore, RecordBatch

_READ_BYTES = 1 << 20
_READ_RECORDS = 1000


def held_streams(run: Run[Any]) -> list[StreamInfo]:
    """Those whose records go when the run does. The others have passed to a later run."""
    held = {write.stream_uid for write in run.stream_removals()}
    infos = (stream.info for _, stream in STREAMS.of(run).items())
    return [info for info in infos if info.stream_uid in held]


async def record_batches(
    executions: ExecutionStore, shard_id: int, stream: StreamInfo
) -> AsyncIterator[RecordBatch]:
    """Raises `CorruptData` where records are missing or damaged."""
    offset = stream.from_offset
    while offset < stream.to_offset:
        end = min(offset + _READ_RECORDS, stream.to_offset)
        batches = await executions.read_stream(
            shard_id, stream.stream_uid, offset, end, _READ_BYTES
        )
        if not batches or batches[0].from_offset > offset:
            raise CorruptData(f"stream {stream.stream_uid} lacks the record at offset {offset}")
        offset = batches[-1].to_offset
        for batch in batches:
            yield batch


async def consumed_batches(
    executions: ExecutionStore, shard_id: int, run: Run[Any]
) -> AsyncIterator[tuple[str, RecordBatch]]:
    """Each copy with its stream's name. Raises `CorruptData` where one is missing or damaged."""
    event_id, end = 1, run.events.next_id
    while isinstance(run, WorkflowRun) and run.state.uses_feeds and event_id < end:
        page = await executions.read_history(shard_id, run.run_id, event_id, end, _READ_BYTES)
        if not page:
            return  # A history that ends early gets a finding of its own.
        for slice_id, delivered in consumed.copied_in(events_in(page)):
            found = await executions.read_stream(shard_id, run.run_id, slice_id, slice_id + 1, 1)
            if found:
                yield delivered.range.stream, found[0]
            # Release 0.1.0 counted no bytes, and allowed a closed run's records to be truncated.
            elif run.is_open or run.state.consumed_bytes:
                raise CorruptData(f"the records that event {slice_id} delivered are not stored")
        event_id = page[-1].next_event_id
