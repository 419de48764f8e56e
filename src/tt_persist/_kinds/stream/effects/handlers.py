"""History's handlers for the RPCs on a stream, whichever run holds it."""

from typing import Any

from tt_persist._api.errors import FailedPrecondition, not_found
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._cluster.calls import Target
from tt_persist._kinds.base.engine import Engine, Session
from tt_persist._kinds.base.spec import handles
from tt_persist._kinds.feed_base.calls import READ_FOR_SUBSCRIBER
from tt_persist._kinds.feed_base.effects import open_holder, watch
from tt_persist._kinds.stream import api
from tt_persist._kinds.stream.effects.records import missing_record, read_next_page, read_page
from tt_persist._kinds.stream.machine import standalone, streams, superseding
from tt_persist._kinds.stream.machine.standalone import StreamRun
from tt_persist._kinds.workflow.components.streams import activities
from tt_persist._kinds.workflow.components.streams import requests as on_workflow
from tt_persist._kinds.workflow.machine.run import WorkflowRun

_Holder = StreamRun | WorkflowRun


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
    page = await read_page(session.shard, info, offset, notices, request)
    if page is not None and offset >= info.from_offset:
        return page
    # The records were read without the lock, so a truncation may have come between.
    async with open_holder(engine, StreamRun, target, info.owner) as (_, run):
        now = _info(run, info.stream, info.stream_uid)
    if offset < now.from_offset:
        raise streams.truncated(info.stream, offset)
    raise missing_record(info, offset)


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


def _info(run: _Holder, name: str, stream_uid: str = "") -> wire.StreamInfo:
    info = run.stream_info if isinstance(run, StreamRun) else on_workflow.stream_info(run, name)
    if stream_uid not in ("", info.stream_uid):
        raise not_found(f"The stream {name!r} has been replaced by another of that name.")
    return info


async def _public_info(
    session: Session[Any], run: _Holder, name: str, stream_uid: str = ""
) -> wire.StreamInfo:
    """Describe the stream as readers see it, for whom it ends when its workflow does."""
    info = _info(run, name, stream_uid)
    if isinstance(run, WorkflowRun) and not run.is_open and not info.finished:
        info.finished = True
        if interruption := await session.evaluate(run, on_workflow.interruption):
            info.interruption.CopyFrom(interruption)
    return info


def _require_unambiguous(run: _Holder, request: wire.ReadStreamRequest) -> None:
    offset = request.start_position.offset
    is_bare = offset and not request.stream_uid and not request.execution.run_id
    if is_bare and isinstance(run, WorkflowRun) and run.state.reuses_offsets:
        raise FailedPrecondition(
            f"The stream {request.stream!r} was started afresh by a retry or a cron run, so offset "
            f"{offset} may be that of an earlier one. Resume after a record's ID, or name the run."
        )
