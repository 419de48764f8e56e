"""Calls on a stream."""

from tt_persist._api.errors import FailedPrecondition, not_found
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._cluster.calls import Handlers, Target
from tt_persist._kinds.feed_base import calls as methods
from tt_persist._kinds.feed_base.effects.holders import FeedSession, FeedSubject, holder, watch
from tt_persist._kinds.feed_base.machine import Holder
from tt_persist._kinds.stream.effects.records import missing_record, read_next_page, read_page
from tt_persist._kinds.stream.machine import standalone, streams, superseding
from tt_persist._kinds.stream.machine.streams import STREAMS
from tt_persist._kinds.workflow.components.streams import producers as feed_producers
from tt_persist._kinds.workflow.components.streams import requests as feed_requests
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist.execution import Kind


class Streams(FeedSubject):
    def handlers(self) -> Handlers:
        return {
            methods.CREATE_STREAM: self._create,
            methods.OPEN_PRODUCER: self._open_producer,
            methods.APPEND_STREAM: self._append,
            methods.READ_STREAM: self._read,
            methods.READ_FOR_SUBSCRIBER: self._read_for_subscriber,
            methods.DESCRIBE_STREAM: self._describe,
            methods.TRUNCATE_STREAM: self._truncate,
            methods.DELETE_STREAM: self._delete,
        }

    async def _create(self, target: Target, request: wire.CreateStreamRequest) -> wire.StreamInfo:
        async with self._open(target, Kind.STREAM) as session:
            run = await session.current() or session.new_run()
            return await session.apply(run, standalone.create_stream, request)

    async def _open_producer(
        self, target: Target, request: wire.OpenProducerRequest
    ) -> wire.OpenProducerResponse:
        async with self._open(target, Kind.STREAM, request.execution) as session:
            run = await holder(session, request.execution.run_id)
            if not isinstance(run, WorkflowRun):
                return await session.apply(run, standalone.open_producer, request)
            execution = None
            if not request.producer_id:
                scheduler = await session.load(request.execution.run_id)
                execution = await session.evaluate(scheduler, feed_producers.identify, request)
            return await session.apply(run, feed_requests.open_producer, request, execution)

    async def _append(
        self, target: Target, request: wire.AppendStreamRequest
    ) -> wire.AppendStreamResponse:
        async with self._open(target, Kind.STREAM, request.execution) as session:
            run = await holder(session, request.execution.run_id)
            if isinstance(run, WorkflowRun):
                return await session.apply(run, feed_requests.append, request)
            return await session.apply(run, standalone.append, request)

    async def _read(
        self, target: Target, request: wire.ReadStreamRequest
    ) -> wire.ReadStreamResponse:
        async with self._open(target, Kind.STREAM, request.execution) as session:
            run = await holder(session, request.execution.run_id)
            info = _info(run, request.stream, request.stream_uid)
            _require_unambiguous(run, request)
            offset = streams.start_offset(info, request.start_position)
            async for run in watch(session, run, wait=request.wait):  # noqa: B020
                info = await _shown(session, run, _info(run, request.stream, info.stream_uid))
                if offset < info.to_offset or info.finished:
                    break
            notices = superseding.notices_after(run, info, offset)
        page = await read_page(session.shard, info, offset, notices, request)
        if page is None or offset < info.from_offset:
            raise await self._why_missing(target, request, info, offset)
        return page

    async def _why_missing(
        self, target: Target, request: wire.ReadStreamRequest, info: wire.StreamInfo, offset: int
    ) -> Exception:
        """Records are read without the lock, so a truncation may have come between."""
        async with self._open(target, Kind.STREAM, request.execution) as session:
            now = _info(await holder(session, info.owner.run_id), info.stream, info.stream_uid)
        if offset < now.from_offset:
            return streams.truncated(info.stream, offset)
        return missing_record(info, offset)

    async def _read_for_subscriber(
        self, target: Target, request: wire.ReadStreamRequest
    ) -> wire.ReadStreamResponse:
        # The lock is kept, or a stream that is trimmed at each append could outrun every try.
        async with self._open(target, Kind.STREAM) as session:
            run = await holder(session)
            info = _info(run, request.stream, request.stream_uid)
            return await read_next_page(session.shard, run, info, request.start_position.offset)

    async def _describe(
        self, target: Target, request: wire.DescribeStreamRequest
    ) -> wire.StreamInfo:
        async with self._open(target, Kind.STREAM, request.execution) as session:
            run = await holder(session, request.execution.run_id)
            return await _shown(session, run, _info(run, request.stream))

    async def _truncate(
        self, target: Target, request: wire.TruncateStreamRequest
    ) -> wire.StreamInfo:
        def truncate(run: Holder) -> None:
            if (stream := STREAMS.of(run).edit(request.stream)) is None:
                raise not_found(f"The workflow has no stream {request.stream!r}.")
            streams.truncate(run, stream, request.offset)

        async with self._open(target, Kind.STREAM, request.execution) as session:
            run = await holder(session, request.execution.run_id)
            await session.apply(run, truncate)
            return await _shown(session, run, _info(run, request.stream))

    async def _delete(
        self, target: Target, request: wire.DeleteStreamRequest
    ) -> wire.DeleteStreamResponse:
        async with self._open(target, Kind.STREAM) as session:
            await session.apply(await holder(session), standalone.delete)
        return wire.DeleteStreamResponse()


def _info(run: Holder, name: str, stream_uid: str = "") -> wire.StreamInfo:
    if isinstance(run, WorkflowRun):
        info = feed_requests.stream_info(run, name)
    else:
        stream = STREAMS.of(run).get(name)
        assert stream is not None
        info = stream.info
    if stream_uid not in ("", info.stream_uid):
        raise not_found(f"The stream {name!r} has been replaced by another of that name.")
    return info


def _require_unambiguous(run: Holder, request: wire.ReadStreamRequest) -> None:
    offset = request.start_position.offset
    is_bare = offset and not request.stream_uid and not request.execution.run_id
    if is_bare and isinstance(run, WorkflowRun) and run.state.reuses_offsets:
        raise FailedPrecondition(
            f"The stream {request.stream!r} was started afresh by a retry or a cron run, so offset "
            f"{offset} may be that of an earlier one. Resume after a record's ID, or name the run."
        )


async def _shown(session: FeedSession, run: Holder, info: wire.StreamInfo) -> wire.StreamInfo:
    """The stream as readers see it: it ends when its workflow does."""
    if isinstance(run, WorkflowRun) and not run.is_open and not info.finished:
        info.finished = True
        if interruption := await session.evaluate(run, feed_requests.interruption):
            info.interruption.CopyFrom(interruption)
    return info
