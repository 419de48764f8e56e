"""The workflows subscribed to a stream or a channel that stands alone, and what they are owed.

A stream keeps them in a channel of its own name, whose counter is the stream's end. One transfer
task at a time wakes them all, and whatever comes meanwhile folds into the next.
"""

from typing import NamedTuple

from tt_persist._api.streams.stream_pb2 import Notification, StreamInfo
from tt_persist._kinds.channel.machine import channels
from tt_persist._kinds.channel.machine.channels import CHANNELS, LISTENERS
from tt_persist._kinds.feed_base.feed_pb2 import (
    FeedIntent,
    FeedMembership,
    JoinFeedResponse,
    StoredChannel,
    WakeSubscriberRequest,
)
from tt_persist._kinds.feed_base.machine import Holder, within
from tt_persist._kinds.stream.machine.streams import STREAMS


class Round(NamedTuple):
    notification: Notification
    stream_uid: str
    members: list[FeedMembership]


def join(run: Holder, member: FeedMembership) -> JoinFeedResponse:
    stored = channels.add_listener(run, member.name, member.workflow.run_id)
    stored.listener.workflow.CopyFrom(member.workflow)
    stored.ticket = member.ticket
    stream = STREAMS.of(run).get(member.name)
    return JoinFeedResponse(
        stream=None if stream is None else stream.info,
        channel_state=channels.open_channel(run, member.name).state,
    )


def leave(run: Holder, member: FeedMembership) -> None:
    stored = LISTENERS.of(run).get(within(member.name, member.workflow.run_id))
    if stored is not None and stored.ticket == member.ticket:
        channels.remove_listener(run, member.name, member.workflow.run_id)


def announce(run: Holder, notification: Notification) -> None:
    channel = CHANNELS.of(run).get(notification.channel)
    if channel is None or not channel.listener_count:
        return
    channel = channels.open_channel(run, notification.channel)
    if not _owes(channel):
        run.intents.append(FeedIntent(fan_out=True))
    channels.fold(channel.unsent, notification)


def announce_deletion(run: Holder, info: StreamInfo) -> None:
    """Wake each subscriber as if there were more. It then finds the stream gone."""
    for _, stored in LISTENERS.of(run).items():
        workflow = stored.listener.workflow
        wake = WakeSubscriberRequest(
            run_id=workflow.run_id,
            notification=Notification(channel=info.stream, counter=info.to_offset + 1),
            stream_uid=info.stream_uid,
        )
        deletion = FeedIntent.Deletion(workflow_id=workflow.workflow_id, wake=wake)
        run.intents.append(FeedIntent(report_deletion=deletion))


def begin_round(run: Holder) -> Round | None:
    name = next((name for name, channel in CHANNELS.of(run).items() if _owes(channel)), None)
    if name is None:
        return None
    channel = channels.open_channel(run, name)
    if channel.HasField("unsent"):
        channels.fold(channel.sending, channel.unsent)
        channel.ClearField("unsent")
    members = [
        FeedMembership(name=name, workflow=stored.listener.workflow, ticket=stored.ticket)
        for _, stored in LISTENERS.of(run).items()
        if stored.ticket
    ]
    stream = STREAMS.of(run).get(name)
    return Round(channel.sending, "" if stream is None else stream.info.stream_uid, members)


def end_round(run: Holder, sent: Notification, gone: list[FeedMembership]) -> None:
    for member in gone:
        leave(run, member)
    channel = channels.open_channel(run, sent.channel)
    # Otherwise a repeat of this task has begun a later round, and ends it.
    if channel.sending.sequence == sent.sequence:
        channel.ClearField("sending")
        run.intents.extend(pending_intents(run))


def pending_intents(run: Holder) -> list[FeedIntent]:
    """The transfer tasks that the run's state depends on."""
    return [FeedIntent(fan_out=True) for _, channel in CHANNELS.of(run).items() if _owes(channel)]


def _owes(channel: StoredChannel) -> bool:
    return channel.HasField("unsent") or channel.HasField("sending")
