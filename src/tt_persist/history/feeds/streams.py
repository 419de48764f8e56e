"""Calls on a stream."""

from tt_persist.api.errors import not_found
from tt_persist.errors import CorruptData
from tt_persist.execution import Kind
from tt_persist.feeds import standalone, streams
from tt_persist.feeds.holdings import Holder, streams_of
from tt_persist.history.feeds.records import read_batch
from tt_persist.history.feeds.subject import FeedSubject, holder, watch
from tt_persist.proto import stream_pb2 as wire
from tt_persist.rpc import feeds as methods
from tt_persist.rpc.calls import Handlers, Target
from tt_persist.workflow import feed_requests
from tt_persist.workflow.run import WorkflowRun


class Streams(FeedSubject):
    def handlers(self) -> Handlers:
        return {
            methods.CREATE_STREAM: self._create,
            methods.APPEND_STREAM: self._append,
            methods.READ_STREAM: self._read,
            methods.DESCRIBE_STREAM: self._describe,
            methods.TRUNCATE_STREAM: self._truncate,
            methods.DELETE_STREAM: self._delete,
        }

    async def _create(self, target: Target, request: wire.CreateStreamRequest) -> wire.StreamInfo:
        async with self._open(target, Kind.STREAM) as session:
            run = await session.current() or session.new_run()
            return await session.apply(run, standalone.create_stream, request)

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
            offset = streams.start_offset(info, request.start_position)
            async for run in watch(session, run, wait=request.wait):  # noqa: B020
                info = _shown(run, _info(run, request.stream, info.stream_uid))
                if offset < info.to_offset or info.finished:
                    break
        response = wire.ReadStreamResponse(info=info, next_offset=offset)
        if offset == info.to_offset:
            return response
        end = min(offset + request.max_records, info.to_offset)
        batch = await read_batch(session.shard, info.stream_uid, offset, end)
        if not batch.records or offset < info.from_offset:
            raise await self._why_missing(target, request, info, offset)
        response.records.extend(batch.records)
        response.next_offset += len(batch.records)
        return response

    async def _why_missing(
        self, target: Target, request: wire.ReadStreamRequest, info: wire.StreamInfo, offset: int
    ) -> Exception:
        """Records are read without the lock, so a truncation may have come between."""
        async with self._open(target, Kind.STREAM, request.execution) as session:
            now = _info(await holder(session, info.owner.run_id), info.stream, info.stream_uid)
        if offset < now.from_offset:
            return streams.truncated(info.stream, offset)
        return CorruptData(f"stream {info.stream_uid} lacks the record at offset {offset}")

    async def _describe(
        self, target: Target, request: wire.DescribeStreamRequest
    ) -> wire.StreamInfo:
        async with self._open(target, Kind.STREAM, request.execution) as session:
            run = await holder(session, request.execution.run_id)
            return _shown(run, _info(run, request.stream))

    async def _truncate(
        self, target: Target, request: wire.TruncateStreamRequest
    ) -> wire.StreamInfo:
        def truncate(run: Holder) -> wire.StreamInfo:
            if (stream := streams_of(run).edit(request.stream)) is None:
                raise not_found(f"The workflow has no stream {request.stream!r}.")
            streams.truncate(run, stream, request.offset)
            return _shown(run, _info(run, request.stream))

        async with self._open(target, Kind.STREAM, request.execution) as session:
            return await session.apply(await holder(session, request.execution.run_id), truncate)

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
        stream = streams_of(run).get(name)
        assert stream is not None
        info = stream.info
    if stream_uid not in ("", info.stream_uid):
        raise not_found(f"The stream {name!r} has been replaced by another of that name.")
    return info


def _shown(run: Holder, info: wire.StreamInfo) -> wire.StreamInfo:
    if isinstance(run, WorkflowRun) and not run.is_open:
        info.finished = True
    return info
