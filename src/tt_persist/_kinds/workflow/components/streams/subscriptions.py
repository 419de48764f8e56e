"""A workflow's subscriptions to streams and channels, and how its events change them.

Events say where a subscription starts, what it has received and when it ends. They do not say under
which ticket a standalone feed lists the run, nor what waits for the next workflow task. The live
path sets those beside `apply`, and a reset finds them out anew.
"""

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.history.v1 import HistoryEvent

from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._api.streams.signals import notification_signal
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


def apply(run: WorkflowRun, event: HistoryEvent, what: wire.StreamEvent | None) -> None:
    """Change the subscriptions as the event says. `what` is its payload, already parsed."""
    run.state.uses_feeds = True
    if what is None:
        return
    match what.WhichOneof("event"):
        case "workflow_stream_subscribed":
            start = what.workflow_stream_subscribed
            _move_stream(run, start.stream, "subscribe")
            begun = StreamSubscription(consumed=start, subscribe_event_id=event.event_id)
            begun.has_more = True
            TO_STREAMS.of(run).put(start.stream, begun)
        case "workflow_stream_unsubscribed":
            _move_stream(run, what.workflow_stream_unsubscribed.name, "unsubscribe")
        case "stream_slice":
            span, loss = what.stream_slice.range, what.stream_slice.loss
            move = "stream deleted" if loss == wire.StreamSlice.LOSS_DELETED else "slice"
            if reading := _move_stream(run, span.stream, move):
                reading.consumed.to_offset = span.to_offset
                reading.delivered_event_id = event.event_id
                reading.has_more = not what.stream_slice.finished
        case "workflow_notification_channel_subscribed":
            joined = what.workflow_notification_channel_subscribed
            key = notification_signal(joined.channel, linked=False)
            if _move_channel(run, key, "listen") is None:
                new = ChannelSubscription(channel=joined.channel, sequence=joined.sequence)
                new.subscribe_event_id = event.event_id
                TO_CHANNELS.of(run).put(key, new)
        case "workflow_notification_channel_unsubscribed":
            name = what.workflow_notification_channel_unsubscribed.name
            _move_channel(run, notification_signal(name, linked=False), "unsubscribe")
        case "notification":
            _apply_notification(run, event, what.notification)


def _apply_notification(run: WorkflowRun, event: HistoryEvent, seen: wire.Notification) -> None:
    key = event.workflow_execution_signaled_event_attributes.signal_name
    if key == notification_signal(seen.channel, linked=True):
        linked(run, seen.channel)
    subscription = _move_channel(run, key, "notification")
    assert subscription is not None
    subscription.delivered_event_id, subscription.delivered_counter = event.event_id, seen.counter
    # A live run has noted the last counter as it arrived, and the event has only the highest.
    if not subscription.HasField("held"):
        subscription.sequence, subscription.last_counter = seen.sequence, seen.counter
    subscription.ClearField("held")


def _move_stream(run: WorkflowRun, name: str, move: str) -> StreamSubscription | None:
    """Check the move, and return the entry for editing unless the move ends the subscription."""
    entry = TO_STREAMS.of(run).edit(name)
    if _MOVES.after("reading" if entry and entry.subscribe_event_id else NONE, move) != NONE:
        return entry
    if entry and entry.ticket:
        _leave(run, _membership(run, name, entry.ticket, is_stream=True))
    TO_STREAMS.of(run).remove(name)
    return None


def _move_channel(run: WorkflowRun, key: str, move: str) -> ChannelSubscription | None:
    entry = TO_CHANNELS.of(run).edit(key)
    state = NONE if entry is None else "listening" if entry.subscribe_event_id else "linked"
    if _MOVES.after(state, move) != NONE:
        return entry
    if entry and entry.ticket:
        _leave(run, _membership(run, entry.channel, entry.ticket, is_stream=False))
    TO_CHANNELS.of(run).remove(key)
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
    named = [(name, each.ticket, True) for name, each in TO_STREAMS.of(run).items()]
    named += [(each.channel, each.ticket, False) for _, each in TO_CHANNELS.of(run).items()]
    return [
        _membership(run, name, ticket, is_stream) for name, ticket, is_stream in named if ticket
    ]


def leave_all(run: WorkflowRun) -> None:
    for member in memberships(run):
        _leave(run, member)


def _leave(run: WorkflowRun, member: FeedMembership) -> None:
    run.intents.append(WorkflowIntent(leave_feed=member))


def _membership(run: WorkflowRun, name: str, ticket: str, is_stream: bool) -> FeedMembership:
    execution = WorkflowExecution(workflow_id=run.key.workflow_id, run_id=run.run_id)
    return FeedMembership(is_stream=is_stream, name=name, workflow=execution, ticket=ticket)
