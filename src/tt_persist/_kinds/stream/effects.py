"""History's handlers for the RPCs on a stream, whichever run holds it, and its reads of records."""

from collections.abc import AsyncIterator, Iterator, Sequence
from itertools import accumulate, takewhile
from typing import Any

from google.protobuf.message import DecodeError

from tt_persist._api.errors import FailedPrecondition, not_found
from tt_persist._api.limits import MIB
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._cluster.calls import Target
from tt_persist._kinds.base.engine import Engine, Session, Shard
from tt_persist._kinds.base.spec import LabelledBatch, RecordLog, handles
from tt_persist._kinds.feed_base.api import READ_FOR_SUBSCRIBER
from tt_persist._kinds.feed_base.effects import open_holder, watch
from tt_persist._kinds.feed_base.machine import Holder
from tt_persist._kinds.stream import api
from tt_persist._kinds.stream.machine import standalone, streams, superseding
from tt_persist._kinds.stream.machine.standalone import StreamRun
from tt_persist._kinds.workflow.components.streams import activities
from tt_persist._kinds.workflow.components.streams import requests as on_workflow
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist.errors import CorruptData
from tt_persist.execution import ExecutionStore

_CHECKED_RECORDS = 1000
"""How many records `record_logs` reads at a time."""


@handles(api.CREATE)
async def create(
    engine: Engine, target: Target, request: wire.CreateStreamRequest
) -> wire.StreamInfo:
    async with engine.open(StreamRun, target) as session:
        run = await session.current() or session.new_run()
        return await session.apply(run, standalone.create, request)


@handles(api.OPEN_PRODUCER)
async def open_producer(
    engine: Engine, target: Target, request: wire.OpenProducerRequest
) -> wire.OpenProducerResponse:
    async with open_holder(engine, StreamRun, target, request.execution) as (session, run):
        if isinstance(run, StreamRun):
            return await session.apply(run, standalone.open_producer, request)
        execution = None
        if not request.producer_id:
            # The run that scheduled the activity may have handed its streams on.
            scheduler = await session.load(request.execution.run_id)
            execution = await session.evaluate(scheduler, activities.identify, request)
        return await session.apply(run, on_workflow.open_producer, request, execution)


@handles(api.APPEND)
async def append(
    engine: Engine, target: Target, request: wire.AppendStreamRequest
) -> wire.AppendStreamResponse:
    async with open_holder(engine, StreamRun, target, request.execution) as (session, run):
        if isinstance(run, StreamRun):
            return await session.apply(run, standalone.append, request)
        return await session.apply(run, on_workflow.append, request)


@handles(api.READ)
async def read(
    engine: Engine, target: Target, request: wire.ReadStreamRequest
) -> wire.ReadStreamResponse:
    async with open_holder(engine, StreamRun, target, request.execution) as (session, first):
        info = _info(first, request.stream, request.stream_uid)
        _require_unambiguous(first, request)
        offset = streams.start_offset(info, request.start_position)
        async for run in watch(session, first, wait=request.wait):
            info = await _public_info(session, run, request.stream, info.stream_uid)
            if offset < info.to_offset or info.finished:
                break
        notices = superseding.notices_after(run, info, offset)
    page = await _read_page(session.shard, info, offset, notices, request)
    if page is not None and offset >= info.from_offset:
        return page
    # The records were read without the lock, so a truncation may have come between.
    async with open_holder(engine, StreamRun, target, info.owner) as (_, run):
        now = _info(run, info.stream, info.stream_uid)
    if offset < now.from_offset:
        raise streams.truncated(info.stream, offset)
    raise _missing_record(info, offset)


@handles(READ_FOR_SUBSCRIBER)
async def read_for_subscriber(
    engine: Engine, target: Target, request: wire.ReadStreamRequest
) -> wire.ReadStreamResponse:
    # The lock is kept, or a stream that is truncated at each append could outrun every try.
    async with open_holder(engine, StreamRun, target) as (session, run):
        info = _info(run, request.stream, request.stream_uid)
        return await read_next_page(session.shard, run, info, request.start_position.offset)


@handles(api.DESCRIBE)
async def describe(
    engine: Engine, target: Target, request: wire.DescribeStreamRequest
) -> wire.StreamInfo:
    async with open_holder(engine, StreamRun, target, request.execution) as (session, run):
        return await _public_info(session, run, request.stream)


@handles(api.TRUNCATE)
async def truncate(
    engine: Engine, target: Target, request: wire.TruncateStreamRequest
) -> wire.StreamInfo:
    async with open_holder(engine, StreamRun, target, request.execution) as (session, run):
        await session.apply(run, streams.truncate_on_request, request)
        return await _public_info(session, run, request.stream)


@handles(api.DELETE)
async def delete(
    engine: Engine, target: Target, request: wire.DeleteStreamRequest
) -> wire.DeleteStreamResponse:
    async with open_holder(engine, StreamRun, target) as (session, run):
        await session.apply(run, standalone.delete)
    return wire.DeleteStreamResponse()


def _info(run: StreamRun | WorkflowRun, name: str, stream_uid: str = "") -> wire.StreamInfo:
    info = run.stream_info if isinstance(run, StreamRun) else on_workflow.stream_info(run, name)
    if stream_uid not in ("", info.stream_uid):
        raise not_found(f"The stream {name!r} has been replaced by another of that name.")
    return info


async def _public_info(
    session: Session[Any], run: StreamRun | WorkflowRun, name: str, stream_uid: str = ""
) -> wire.StreamInfo:
    """Describe the stream as readers see it, for whom it ends when its workflow does."""
    info = _info(run, name, stream_uid)
    if isinstance(run, WorkflowRun) and not run.is_open and not info.finished:
        info.finished = True
        if interruption := await session.evaluate(run, on_workflow.interruption):
            info.interruption.CopyFrom(interruption)
    return info


def _require_unambiguous(run: Holder, request: wire.ReadStreamRequest) -> None:
    offset = request.start_position.offset
    is_bare = offset and not request.stream_uid and not request.execution.run_id
    if is_bare and isinstance(run, WorkflowRun) and run.state.reuses_offsets:
        raise FailedPrecondition(
            f"The stream {request.stream!r} was started afresh by a retry or a cron run, so offset "
            f"{offset} may be that of an earlier one. Resume after a record's ID, or name the run."
        )


async def read_next_page(
    shard: Shard, run: Holder, info: wire.StreamInfo, offset: int
) -> wire.ReadStreamResponse:
    """Read a batch of a locked run's stream, from the earliest record if `offset` is truncated."""
    offset = max(offset, info.from_offset)
    notices = superseding.notices_after(run, info, offset)
    if page := await _read_page(shard, info, offset, notices, wire.ReadStreamRequest()):
        return page
    raise _missing_record(info, offset)


def _missing_record(info: wire.StreamInfo, offset: int) -> CorruptData:
    return CorruptData(f"stream {info.stream_uid} lacks the record at offset {offset}")


async def _read_page(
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
    for name, stream in streams.STREAMS.of(run).items():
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
            raise _missing_record(info, offset)
        offset = batches[-1].to_offset
        for batch in batches:
            yield {"stream": info.stream}, batch.data
