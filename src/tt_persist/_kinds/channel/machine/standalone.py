"""A channel that has a run of its own, because it is independent or linked to an activity."""

from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._kinds.channel.machine import channels, subscribers
from tt_persist._kinds.feed_base.machine import FeedRun, retain
from tt_persist.execution import Kind


class ChannelRun(FeedRun):
    """A run that holds one channel."""

    kind, noun = Kind.CHANNEL, "channel"


def notify(run: ChannelRun, request: wire.NotifyChannelRequest) -> wire.NotifyChannelResponse:
    notification = channels.accept(run, request)
    subscribers.announce(run, notification)
    return wire.NotifyChannelResponse(sequence=notification.sequence)


def finish(run: ChannelRun) -> None:
    """Count the channel's retention from its last change."""
    if run.book.changes:
        retain(run)
