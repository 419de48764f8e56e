"""Subscriptions in a run made by a reset. They go back to the reset point."""

import contextlib
from collections.abc import Iterable

from temporalio.api.history.v1 import HistoryEvent

from tt_persist._api.errors import FailedPrecondition, NotFound
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._api.streams.signals import notification_signal, stream_event_of
from tt_persist._kinds.channel.machine.channels import CHANNELS
from tt_persist._kinds.feed_base.feed_pb2 import ChannelSubscription, StreamSubscription
from tt_persist._kinds.stream.machine.streams import STREAMS
from tt_persist._kinds.workflow.components.streams import consumed
from tt_persist._kinds.workflow.components.streams import rewind as feed_rewind
from tt_persist._kinds.workflow.components.streams import state as feed_state
from tt_persist._kinds.workflow.components.streams.commands import join
from tt_persist._kinds.workflow.machine.run import WorkflowRun


def resume(
    run: WorkflowRun,
    kept: Iterable[HistoryEvent],
    base: WorkflowRun,
    current: WorkflowRun | None,
    since_base: feed_rewind.ActivityProducers,
) -> None:
    """`current` is the run that this one replaces, in the same commit."""
    if current is not None and current.first_run_id == run.first_run_id:
        feed_state.hand_over(current, run)
    if (current or base).state.reuses_offsets:
        run.state.reuses_offsets = True
    if not (base.state.uses_feeds or run.state.uses_feeds):
        return
    run.state.uses_feeds = True
    events, copied_ids = list(kept), []
    for event in events:
        if (what := stream_event_of(event)) is not None:
            _replay(run, event, what)
            if consumed.has_copy(what.stream_slice):
                copied_ids.append(event.event_id)
    if copied_ids:
        copies = run.step.ask(feed_state.ReadConsumed(base.run_id, tuple(copied_ids)))
        run.state.consumed_bytes = consumed.keep(run, copies)
    origin = events[0].workflow_execution_started_event_attributes.original_execution_run_id
    feed_rewind.rewind(run, base, events[-1].event_id + 1, origin, since_base)
    for name, of_stream in feed_state.stream_subscriptions(run).items():
        _resume_stream(run, name, of_stream)
    for _, of_channel in feed_state.channel_subscriptions(run).items():
        if event_id := of_channel.subscribe_event_id:
            of_channel.ticket, _info, state = join(
                run, of_channel.channel, event_id, is_stream=False
            )
            _catch_up(run, of_channel, state)
    for name, channel in CHANNELS.of(run).items():
        _catch_up(run, feed_state.linked_subscription(run, name), channel.state)


def _replay(run: WorkflowRun, event: HistoryEvent, what: wire.StreamEvent) -> None:
    of_streams = feed_state.stream_subscriptions(run)
    of_channels = feed_state.channel_subscriptions(run)
    match what.WhichOneof("event"):
        case "workflow_stream_subscribed":
            start = what.workflow_stream_subscribed
            subscribed = StreamSubscription(
                consumed=start, subscribe_event_id=event.event_id, has_more=True
            )
            of_streams.put(start.stream, subscribed)
        case "workflow_stream_unsubscribed":
            of_streams.remove(what.workflow_stream_unsubscribed.name)
        case "stream_slice" if what.stream_slice.loss == wire.StreamSlice.LOSS_DELETED:
            of_streams.remove(what.stream_slice.range.stream)
        case "stream_slice":
            if of_stream := of_streams.edit(what.stream_slice.range.stream):
                of_stream.consumed.to_offset = what.stream_slice.range.to_offset
                of_stream.has_more = not what.stream_slice.finished
        case "workflow_notification_channel_subscribed":
            joined = what.workflow_notification_channel_subscribed
            if (key := notification_signal(joined.channel, linked=False)) not in of_channels:
                listening = ChannelSubscription(
                    channel=joined.channel,
                    subscribe_event_id=event.event_id,
                    sequence=joined.sequence,
                )
                of_channels.put(key, listening)
        case "workflow_notification_channel_unsubscribed":
            name = what.workflow_notification_channel_unsubscribed.name
            of_channels.remove(notification_signal(name, linked=False))
        case "notification":
            seen = what.notification
            if seen.HasField("linked_to"):
                feed_state.linked_subscription(run, seen.channel)
            signal_name = event.workflow_execution_signaled_event_attributes.signal_name
            if of_channel := of_channels.edit(signal_name):
                of_channel.sequence, of_channel.last_counter = seen.sequence, seen.counter


def _resume_stream(run: WorkflowRun, name: str, subscription: StreamSubscription) -> None:
    """If the stream has since been truncated or deleted, the next delivery says so."""
    span, own = subscription.consumed, STREAMS.of(run).get(name)
    if span.standalone:
        with contextlib.suppress(NotFound):
            joined = join(run, name, subscription.subscribe_event_id, is_stream=True)
            subscription.ticket = joined.ticket
            if joined.stream.stream_uid != span.stream_uid:
                subscription.has_more = True
    elif span.stream_uid and (own is None or own.info.stream_uid != span.stream_uid):
        raise FailedPrecondition(
            f"The run cannot be reset to this point: it is subscribed there to its stream "
            f"{name!r}, which a later start or retry has left behind. Reset it to an earlier point."
        )
    if subscription.has_more:
        feed_state.note_undelivered(run)


def _catch_up(
    run: WorkflowRun, subscription: ChannelSubscription, state: wire.Notification
) -> None:
    if state.sequence and state.sequence != subscription.sequence:
        feed_state.hold(run, subscription, state)
    subscription.sequence = state.sequence
