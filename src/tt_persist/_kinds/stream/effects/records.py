"""Reading a stream's records from the store."""

from collections.abc import AsyncIterator, Iterator, Sequence
from itertools import accumulate, takewhile

from google.protobuf.message import DecodeError

from tt_persist._api.limits import MIB
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._kinds.base.engine import Shard
from tt_persist._kinds.base.spec import LabelledBatch, RecordLog
from tt_persist._kinds.feed_base.machine import Holder
from tt_persist._kinds.stream.machine import superseding
from tt_persist._kinds.stream.machine.streams import STREAMS
from tt_persist.errors import CorruptData
from tt_persist.execution import ExecutionStore

_CHECKED_RECORDS = 1000
"""How many records `record_logs` reads at a time."""


async def read_next_page(
    shard: Shard, run: Holder, info: wire.StreamInfo, offset: int
) -> wire.ReadStreamResponse:
    """Read a batch of a locked run's stream, from the earliest record if `offset` is truncated."""
    offset = max(offset, info.from_offset)
    notices = superseding.notices_after(run, info, offset)
    if page := await read_page(shard, info, offset, notices, wire.ReadStreamRequest()):
        return page
    raise missing_record(info, offset)


def missing_record(info: wire.StreamInfo, offset: int) -> CorruptData:
    return CorruptData(f"stream {info.stream_uid} lacks the record at offset {offset}")


async def read_page(
    shard: Shard,
    info: wire.StreamInfo,
    offset: int,
    notices: Sequence[wire.StreamRecord],
    options: wire.ReadStreamRequest,
) -> wire.ReadStreamResponse | None:
    """Read up to a batch of records from this offset, or return None if the first is not stored."""
    page, limits = wire.ReadStreamResponse(info=info, next_offset=offset), shard.deps.limits
    if offset == info.to_offset:
        return page
    end = min(offset + (options.max_records or limits.stream_batch_records), info.to_offset)
    max_bytes = min(options.max_bytes or limits.stream_batch_bytes, limits.stream_batch_bytes)
    store = shard.deps.executions
    stored = await store.read_stream(shard.shard_id, info.stream_uid, offset, end, max_bytes)
    if not stored or stored[0].from_offset > offset:
        return None
    data = b"".join([each.data for each in stored])
    try:
        batch = wire.StreamRecords.FromString(data)
    except DecodeError as error:
        raise CorruptData(f"the records of stream {info.stream_uid} cannot be decoded") from error
    del batch.records[end - stored[0].from_offset :]
    del batch.records[: offset - stored[0].from_offset]
    if not batch.records:
        return None
    if len(data) > max_bytes:
        totals = accumulate(record.ByteSize() for record in batch.records)
        fitting = list(takewhile(lambda size_bytes: size_bytes <= max_bytes, totals))
        del batch.records[len(fitting) or 1 :]
    page.next_offset += len(batch.records)
    superseding.mark(batch, notices)
    if notices and not options.include_superseded:
        page.records.extend(record for record in batch.records if not record.superseded)
    else:
        page.records.extend(batch.records)
    return page


def record_logs(run: Holder, executions: ExecutionStore, shard_id: int) -> Iterator[RecordLog]:
    for name, stream in STREAMS.of(run).items():
        batches = _all_batches(executions, shard_id, stream.info)
        yield RecordLog(stream.info.stream_uid, name, wire.StreamRecords, batches)


async def _all_batches(
    executions: ExecutionStore, shard_id: int, info: wire.StreamInfo
) -> AsyncIterator[LabelledBatch]:
    offset = info.from_offset
    while offset < info.to_offset:
        end = min(offset + _CHECKED_RECORDS, info.to_offset)
        batches = await executions.read_stream(shard_id, info.stream_uid, offset, end, MIB)
        if not batches or batches[0].from_offset > offset:
            raise missing_record(info, offset)
        offset = batches[-1].to_offset
        for batch in batches:
            yield {"stream": info.stream}, batch.data
