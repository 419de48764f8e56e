"""The records of the streams that a run holds."""

from collections.abc import AsyncIterator
from typing import Any

from tt_persist.errors import CorruptData
from tt_persist.execution import ExecutionStore, RecordBatch
from tt_persist.feeds.holdings import streams_of
from tt_persist.machine.run import Run
from tt_persist.proto.stream_pb2 import StreamInfo

_READ_BYTES = 1 << 20
_READ_RECORDS = 1000


def held_streams(run: Run[Any]) -> list[StreamInfo]:
    """Those whose records go when the run does. The others have passed to a later run."""
    held = {write.stream_uid for write in run.stream_removals()}
    infos = (stream.info for _, stream in streams_of(run).items())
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
