"""A channel that has a run of its own, and the wake-ups that it owes to subscribed workflows.

Such a channel is independent, is linked to a workflow's activity, or lists a standalone stream's
subscribers. One transfer task at a time wakes them all, which is a round. Whatever arrives
meanwhile folds into the next round.
"""

from typing import NamedTuple

from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._kinds.channel.channel_pb2 import StoredChannel
from tt_persist._kinds.channel.machine import channels
from tt_persist._kinds.channel.machine.channels import CHANNELS, LISTENERS
from tt_persist._kinds.feed_base.feed_pb2 import FeedIntent, FeedMembership, JoinFeedResponse
from tt_persist._kinds.feed_base.machine import FeedRun, retain, within
from tt_persist.execution import Kind


class ChannelRun(FeedRun):
    """A run that holds one channel."""

    kind, noun = Kind.CHANNEL, "channel"


def notify(run: ChannelRun, request: wire.NotifyChannelRequest) -> wire.NotifyChannelResponse:
    notification = channels.accept(run, request)
    announce(run, notification)
    return wire.NotifyChannelResponse(sequence=notification.sequence)


def finish(run: ChannelRun) -> None:
    """Count the channel's retention from its last change."""
    if run.all_entries.changes:
        retain(run)


class Round(NamedTuple):
    """One notification, and the workflows to send it to."""

    notification: wire.Notification
    stream_uid: str
    members: list[FeedMembership]


def join(run: FeedRun, member: FeedMembership) -> JoinFeedResponse:
    stored = channels.add_listener(run, member.name, member.workflow.run_id)
    stored.listener.workflow.CopyFrom(member.workflow)
    stored.ticket = member.ticket
    state = channels.open_channel(run, member.name).state
    return JoinFeedResponse(stream=run.stream_info, channel_state=state)


def leave(run: FeedRun, member: FeedMembership) -> None:
    """Remove the subscriber, unless it has joined again since, under another ticket."""
    stored = LISTENERS.of(run).get(within(member.name, member.workflow.run_id))
    if stored is not None and stored.ticket == member.ticket:
        channels.remove_listener(run, member.name, member.workflow.run_id)


def announce(run: FeedRun, notification: wire.Notification) -> None:
    """Fold the notification into the next round, and ask for one if none is under way."""
    channel = CHANNELS.of(run).get(notification.channel)
    if channel is None or not channel.listener_count:
        return
    channel = channels.open_channel(run, notification.channel)
    if not _owes_round(channel):
        run.intents.append(FeedIntent(fan_out=True))
    channels.fold(channel.unsent, notification)


def announce_deletion(run: FeedRun, info: wire.StreamInfo) -> None:
    """Wake each subscriber of a stream as if it had grown, so that they find it gone."""
    grown = wire.Notification(channel=info.stream, counter=info.to_offset + 1)
    for _, stored in LISTENERS.of(run).items():
        deletion = FeedIntent.Deletion(workflow_id=stored.listener.workflow.workflow_id)
        deletion.wake.notification.CopyFrom(grown)
        deletion.wake.run_id = stored.listener.workflow.run_id
        deletion.wake.stream_uid = info.stream_uid
        run.intents.append(FeedIntent(report_deletion=deletion))


def begin_round(run: FeedRun) -> Round | None:
    """Return the round to send, if one is owed. It stays owed until `end_round`."""
    name = next((name for name, channel in CHANNELS.of(run).items() if _owes_round(channel)), None)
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
    return Round(channel.sending, (run.stream_info or wire.StreamInfo()).stream_uid, members)


def end_round(run: FeedRun, sent: wire.Notification, gone: list[FeedMembership]) -> None:
    """Record that the round was sent, and drop the workflows that no longer subscribe."""
    for member in gone:
        leave(run, member)
    channel = channels.open_channel(run, sent.channel)
    # If they differ, a repeat of this task has begun a later round, and will end it.
    if channel.sending.sequence == sent.sequence:
        channel.ClearField("sending")
        run.intents.extend(pending_intents(run))


def pending_intents(run: FeedRun) -> list[FeedIntent]:
    """Return the transfer task for the round that is owed, if one is."""
    return [FeedIntent(fan_out=True) for _, each in CHANNELS.of(run).items() if _owes_round(each)]


def expire(run: FeedRun) -> None:
    """Delete the run if its retention has passed, unless it still has listeners."""
    if not (expires_at_ns := run.state.expires_at_ns):
        return
    if expires_at_ns > run.step.now_ns:
        run.wake_by(expires_at_ns)
    elif LISTENERS.of(run):
        # A repeated notification wakes nobody, but finds runs whose subscription never committed.
        for _, channel in CHANNELS.of(run).items():
            announce(run, channel.state)
        retain(run)
    else:
        run.delete = True


def _owes_round(channel: StoredChannel) -> bool:
    return channel.HasField("unsent") or channel.HasField("sending")
