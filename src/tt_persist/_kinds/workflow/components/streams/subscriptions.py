"""A workflow's subscriptions to streams and channels, and how its events change them.

Events say where a subscription starts, what it has received and when it ends. They do not say under
which ticket a standalone feed lists the run, nor what waits for the next workflow task. The live
path sets those beside `apply`, and a reset finds them out anew.
"""

from typing import Any, TypeVar

from temporalio.api.history.v1 import HistoryEvent

from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._api.streams.signals import notification_signal, stream_event_of
from tt_persist._kinds.base.entries import Collection
from tt_persist._kinds.base.moves import NONE, Moves
from tt_persist._kinds.channel.machine import channels
from tt_persist._kinds.feed_base.feed_pb2 import (
    ChannelSubscription,
    FeedMembership,
    StreamSubscription,
)
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowIntent

TO_STREAMS = Collection("R", "stream_subscriptions", StreamSubscription)
TO_CHANNELS = Collection("U", "channel_subscriptions", ChannelSubscription)
COLLECTIONS: list[Collection[Any]] = [TO_STREAMS, TO_CHANNELS]

_EntryT = TypeVar("_EntryT", StreamSubscription, ChannelSubscription)
_MOVES = Moves(
    "subscription",
    {
        NONE: {"subscribe": "reading", "listen": "listening", "unsubscribe": NONE},
        # A finished stream may be reopened, so its end does not end the subscription.
        "reading": {"slice": "reading", "stream deleted": NONE, "unsubscribe": NONE},
        "listening": {"listen": "listening", "notification": "listening", "unsubscribe": NONE},
        # A workflow hears its own channels from its start to its end.
        "linked": {"notification": "linked"},
    },
)


def apply(run: WorkflowRun, event: HistoryEvent, what: wire.StreamEvent | None = None) -> None:
    """Change the subscriptions as the event says. `what` is its payload, if that is at hand."""
    run.state.uses_feeds = True
    what = what or stream_event_of(event) or wire.StreamEvent()
    match what.WhichOneof("event"):
        case "workflow_stream_subscribed":
            start = what.workflow_stream_subscribed
            _move(run, TO_STREAMS, start.stream, "subscribe")
            begun = StreamSubscription(consumed=start, subscribe_event_id=event.event_id)
            begun.has_more = True
            TO_STREAMS.of(run).put(start.stream, begun)
        case "workflow_stream_unsubscribed":
            _move(run, TO_STREAMS, what.workflow_stream_unsubscribed.name, "unsubscribe")
        case "stream_slice":
            span, loss = what.stream_slice.range, what.stream_slice.loss
            move = "stream deleted" if loss == wire.StreamSlice.LOSS_DELETED else "slice"
            if reading := _move(run, TO_STREAMS, span.stream, move):
                reading.consumed.to_offset = span.to_offset
                reading.delivered_event_id = event.event_id
                reading.has_more = not what.stream_slice.finished
        case "workflow_notification_channel_subscribed":
            joined = what.workflow_notification_channel_subscribed
            key = notification_signal(joined.channel, linked=False)
            if _move(run, TO_CHANNELS, key, "listen") is None:
                new = ChannelSubscription(channel=joined.channel, sequence=joined.sequence)
                new.subscribe_event_id = event.event_id
                TO_CHANNELS.of(run).put(key, new)
        case "workflow_notification_channel_unsubscribed":
            name = what.workflow_notification_channel_unsubscribed.name
            _move(run, TO_CHANNELS, notification_signal(name, linked=False), "unsubscribe")
        case "notification":
            _apply_notification(run, event, what.notification)


def _apply_notification(run: WorkflowRun, event: HistoryEvent, seen: wire.Notification) -> None:
    key = event.workflow_execution_signaled_event_attributes.signal_name
    if key == notification_signal(seen.channel, linked=True):
        linked(run, seen.channel)
    subscription = _move(run, TO_CHANNELS, key, "notification")
    assert subscription is not None
    subscription.delivered_event_id, subscription.delivered_counter = event.event_id, seen.counter
    # A live run has noted the last counter as it arrived, and the event has only the highest.
    if not subscription.HasField("held"):
        subscription.sequence, subscription.last_counter = seen.sequence, seen.counter
    subscription.ClearField("held")


def _move(run: WorkflowRun, collection: Collection[_EntryT], key: str, move: str) -> _EntryT | None:
    """Check the move, and return the entry for editing unless the move ends the subscription."""
    entry = collection.of(run).edit(key)
    if isinstance(entry, ChannelSubscription):
        state = "listening" if entry.subscribe_event_id else "linked"
    else:
        state = "reading" if entry and entry.subscribe_event_id else NONE
    if _MOVES.after(state, move) != NONE:
        return entry
    if entry and entry.ticket:
        run.intents.append(WorkflowIntent(leave_feed=_membership(run, entry)))
    collection.of(run).remove(key)
    return None


def linked(run: WorkflowRun, channel: str) -> ChannelSubscription:
    """Return, for editing, the entry through which the run hears a channel of its own."""
    key, subscriptions = notification_signal(channel, linked=True), TO_CHANNELS.of(run)
    if (subscription := subscriptions.edit(key)) is None:
        subscriptions.put(key, subscription := ChannelSubscription(channel=channel))
    return subscription


def hold(run: WorkflowRun, held_by: ChannelSubscription, notification: wire.Notification) -> None:
    """Keep the notification for the next workflow task, folded with any that wait already."""
    held_by.sequence, held_by.last_counter = notification.sequence, notification.counter
    channels.fold(held_by.held, notification)
    note_undelivered(run)


def note_undelivered(run: WorkflowRun) -> None:
    """Ask for a workflow task, which will receive what the subscriptions have for it."""
    run.state.uses_feeds = run.state.has_undelivered = True
    # A run that waits for its first task gets it no sooner.
    if not run.never_had_task:
        run.needs_task = True


def memberships(run: WorkflowRun) -> list[FeedMembership]:
    """Return the run's subscriptions to standalone streams and channels."""
    entries = [each for collection in COLLECTIONS for _, each in collection.of(run).items()]
    return [_membership(run, each) for each in entries if each.ticket]


def leave_all(run: WorkflowRun) -> None:
    run.intents += [WorkflowIntent(leave_feed=member) for member in memberships(run)]


def _membership(run: WorkflowRun, entry: _EntryT) -> FeedMembership:
    if isinstance(entry, StreamSubscription):
        member = FeedMembership(is_stream=True, name=entry.consumed.stream, ticket=entry.ticket)
    else:
        member = FeedMembership(name=entry.channel, ticket=entry.ticket)
    member.workflow.workflow_id, member.workflow.run_id = run.key.workflow_id, run.run_id
    return member
