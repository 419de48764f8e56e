"""A stream that has a run of its own.

It keeps its subscribed workflows in a channel of the same name, whose counter is the stream's end.
"""

from collections.abc import Sequence

from tt_persist._api.errors import AlreadyExists
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._kinds.channel.machine import standalone as channel
from tt_persist._kinds.feed_base.machine import FeedRun, retain
from tt_persist._kinds.stream.machine import producers, streams
from tt_persist.execution import Kind, StreamWrite


class StreamRun(FeedRun):
    """A run that holds one stream, whose name is the run's workflow ID."""

    kind, noun = Kind.STREAM, "stream"

    @property
    def stream_info(self) -> wire.StreamInfo:
        stream = streams.STREAMS.of(self).get(self.key.workflow_id)
        assert stream is not None
        return stream.info

    def stream_removals(self) -> Sequence[StreamWrite]:
        return streams.removals(self)


def create(run: StreamRun, request: wire.CreateStreamRequest) -> wire.StreamInfo:
    """Create the stream. A repeat with the same retention succeeds, since callers retry."""
    info = streams.open_stream(run, request.stream).info
    if not run.version:
        info.retention.CopyFrom(request.retention)
    elif info.retention != request.retention:
        raise AlreadyExists(f"The stream {request.stream!r} exists, with another retention.")
    return info


def open_producer(run: StreamRun, request: wire.OpenProducerRequest) -> wire.OpenProducerResponse:
    return producers.open_named(run, streams.open_stream(run, request.stream), request)


def append(run: StreamRun, request: wire.AppendStreamRequest) -> wire.AppendStreamResponse:
    stream = streams.open_stream(run, request.stream)
    response = producers.append(run, stream, request)
    if (end := response.to_offset) > response.from_offset:
        grown = wire.Notification(channel=request.stream, counter=end, sequence=end)
        channel.announce(run, grown)
        if stream.info.finished:
            retain(run)
        else:
            run.state.expires_at_ns = 0  # A retry may have reopened a finished stream.
    return response


def delete(run: StreamRun) -> None:
    channel.announce_deletion(run, run.stream_info)
    run.delete = True


def wake(run: StreamRun) -> None:
    streams.drop_aged(run, streams.open_stream(run, run.key.workflow_id))
    channel.expire(run)
