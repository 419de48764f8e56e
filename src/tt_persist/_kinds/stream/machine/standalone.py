"""Runs that hold one stream or one channel and nothing else."""

from collections.abc import Sequence

from tt_persist._api.errors import AlreadyExists
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._kinds.channel.machine import channels, subscribers
from tt_persist._kinds.channel.machine.channels import CHANNELS, LISTENERS
from tt_persist._kinds.feed_base.machine import FeedRun
from tt_persist._kinds.stream.machine import producers, streams
from tt_persist._kinds.stream.machine.streams import STREAMS
from tt_persist.execution import Kind, StreamWrite


class StreamRun(FeedRun):
    kind, noun = Kind.STREAM, "stream"

    def stream_removals(self) -> Sequence[StreamWrite]:
        return streams.removal(self)


class ChannelRun(FeedRun):
    kind, noun = Kind.CHANNEL, "channel"


def create_stream(run: FeedRun, request: wire.CreateStreamRequest) -> wire.StreamInfo:
    """Succeeds again with the same retention, since a caller may repeat its request."""
    info = streams.open_stream(run, request.stream).info
    if not run.version:
        info.retention.CopyFrom(request.retention)
    elif info.retention != request.retention:
        raise AlreadyExists(f"The stream {request.stream!r} exists, with another retention.")
    return info


def open_producer(run: FeedRun, request: wire.OpenProducerRequest) -> wire.OpenProducerResponse:
    return producers.open_named(run, streams.open_stream(run, request.stream), request)


def append(run: FeedRun, request: wire.AppendStreamRequest) -> wire.AppendStreamResponse:
    stream = streams.open_stream(run, request.stream)
    response = producers.append(run, stream, request)
    if (end := response.to_offset) > response.from_offset:
        subscribers.announce(
            run, wire.Notification(channel=request.stream, counter=end, sequence=end)
        )
        if stream.info.finished:
            keep(run)
        else:
            run.state.expires_at_ns = 0  # A retry may have opened it again.
    return response


def notify(run: FeedRun, request: wire.NotifyChannelRequest) -> wire.NotifyChannelResponse:
    notification = channels.accept(run, request)
    subscribers.announce(run, notification)
    return wire.NotifyChannelResponse(sequence=notification.sequence)


def keep(run: FeedRun) -> None:
    """Delete the run when the namespace's retention has passed from now."""
    run.state.expires_at_ns = run.step.now_ns + run.step.namespace.retention_ns
    run.wake_by(run.state.expires_at_ns)


def finish_channel(run: FeedRun) -> None:
    if run.book.changes:
        keep(run)


def delete(run: FeedRun) -> None:
    for _, stream in STREAMS.of(run).items():
        subscribers.announce_deletion(run, stream.info)
    run.delete = True


def wake(run: FeedRun) -> None:
    for name, _ in STREAMS.of(run).items():
        streams.drop_aged(run, streams.open_stream(run, name))
    if expires_at_ns := run.state.expires_at_ns:
        if expires_at_ns > run.step.now_ns:
            run.wake_by(expires_at_ns)
        elif LISTENERS.of(run):
            # Old news wakes nobody, and finds the runs whose subscription never committed.
            for _, channel in CHANNELS.of(run).items():
                subscribers.announce(run, channel.state)
            keep(run)
        else:
            delete(run)
