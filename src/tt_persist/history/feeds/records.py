"""Reading a stream's records from the store."""

from google.protobuf.message import DecodeError

from tt_persist.errors import CorruptData
from tt_persist.history.shard import Shard
from tt_persist.proto.stream_pb2 import StreamRecords


async def read_batch(
    shard: Shard, stream_uid: str, from_offset: int, to_offset: int
) -> StreamRecords:
    """The range's first records, within a batch's limits. Empty if the first is not stored."""
    limits = shard.env.limits
    to_offset = min(to_offset, from_offset + limits.stream_batch_records)
    stored = await shard.env.executions.read_stream(
        shard.shard_id, stream_uid, from_offset, to_offset, limits.stream_batch_bytes
    )
    if not stored or stored[0].from_offset > from_offset:
        return StreamRecords()
    data = b"".join([each.data for each in stored])
    try:
        batch = StreamRecords.FromString(data)
    except DecodeError as error:
        raise CorruptData(f"the records of stream {stream_uid} cannot be decoded") from error
    del batch.records[to_offset - stored[0].from_offset :]
    del batch.records[: from_offset - stored[0].from_offset]
    if len(data) > limits.stream_batch_bytes:
        size_bytes = 0
        for count, record in enumerate(batch.records):
            size_bytes += record.ByteSize()
            if count and size_bytes > limits.stream_batch_bytes:
                del batch.records[count:]
                break
    return batch
