"""Passing a workflow's feeds to the next run of its chain, or to the run that a reset makes."""

import contextlib
from collections.abc import Sequence

from temporalio.api.enums.v1 import ContinueAsNewInitiator as Initiator

from tt_persist._api.errors import FailedPrecondition, NotFound
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._kinds.channel.machine import channels
from tt_persist._kinds.feed_base.feed_pb2 import ChannelSubscription, StreamSubscription
from tt_persist._kinds.stream.machine import producers, streams
from tt_persist._kinds.stream.machine.streams import PRODUCERS, STREAMS
from tt_persist._kinds.workflow.components.activities.state import ACTIVITIES
from tt_persist._kinds.workflow.components.streams import delivery, rewind, subscriptions
from tt_persist._kinds.workflow.components.streams.commands import join
from tt_persist._kinds.workflow.machine.run import WorkflowRun


def on_successor(
    run: WorkflowRun, successor: WorkflowRun, initiator: Initiator.ValueType, by_command: bool
) -> None:
    """Pass the feeds on at a continue-as-new, with the notifications that no task has received."""
    # A retry or a cron run starts its streams afresh, so their offsets are used a second time.
    restarts = initiator != Initiator.CONTINUE_AS_NEW_INITIATOR_WORKFLOW
    if run.state.reuses_offsets or (restarts and STREAMS.of(run)):
        successor.state.reuses_offsets = True
    if by_command:
        _pass_feeds(run, successor)
        for _, each in subscriptions.TO_CHANNELS.of(run).items():
            if not each.subscribe_event_id and each.HasField("held"):
                inherited = subscriptions.linked(successor, each.channel)
                subscriptions.hold(successor, inherited, each.held)


def _pass_feeds(run: WorkflowRun, successor: WorkflowRun) -> None:
    """Make the successor the holder of the run's streams and linked channels."""
    # This is set even if there are none: a reader may be waiting for one that the successor makes.
    run.state.feeds_handed_to = successor.run_id
    if not STREAMS.of(run) and not channels.CHANNELS.of(run):
        return
    successor.state.uses_feeds = True
    for collection in (STREAMS, streams.SUPERSEDE_NOTICES, *channels.COLLECTIONS):
        for key, entry in collection.of(run).items():
            collection.of(successor).put(key, entry)  # type: ignore[arg-type]
    # An activity that has ended writes no more, unless the successor is made by a reset.
    finishers = {producers.key_of(each, each.finished_by) for _, each in STREAMS.of(run).items()}
    is_reset, pending = bool(successor.state.reset_request_id), ACTIVITIES.of(run)
    for key, producer in PRODUCERS.of(run).items():
        has_ended = producer.HasField("activity") and producer.activity.event_id not in pending
        if not has_ended or is_reset or key in finishers:
            PRODUCERS.of(successor).put(key, producer)


def resume_after_reset(
    base: WorkflowRun,
    copies: Sequence[tuple[int, bytes]],
    undone: rewind.Undone,
    run: WorkflowRun,
    current: WorkflowRun | None,
) -> None:
    """Give the rebuilt `run` the feeds of `current`, which it replaces, and subscribe it again."""
    if current is not None and not (current.is_open or current.state.uses_feeds):
        current = None
    if current is not None and current.first_run_id == run.first_run_id:
        _pass_feeds(current, run)
    if (current or base).state.reuses_offsets:
        run.state.reuses_offsets = True
    if not (base.state.uses_feeds or run.state.uses_feeds):
        return
    run.state.uses_feeds = True
    delivery.keep_copies(run, copies)
    rewind.rewind(run, base, undone)
    for name, reading in subscriptions.TO_STREAMS.of(run).items():
        _resume_stream(run, name, reading)
    for _, listening in subscriptions.TO_CHANNELS.of(run).items():
        if event_id := listening.subscribe_event_id:
            listening.ticket, joined = join(run, listening.channel, event_id, is_stream=False)
            _catch_up(run, listening, joined.channel_state)
    for name, channel in channels.CHANNELS.of(run).items():
        _catch_up(run, subscriptions.linked(run, name), channel.state)


def _resume_stream(run: WorkflowRun, name: str, subscription: StreamSubscription) -> None:
    # If the stream has since been truncated or deleted, the next delivery says so.
    span, own = subscription.consumed, STREAMS.of(run).get(name)
    if span.standalone:
        with contextlib.suppress(NotFound):
            event_id = subscription.subscribe_event_id
            subscription.ticket, joined = join(run, name, event_id, is_stream=True)
            if joined.stream.stream_uid != span.stream_uid:
                subscription.has_more = True
    elif span.stream_uid and (own is None or own.info.stream_uid != span.stream_uid):
        raise FailedPrecondition(
            f"The run cannot be reset to this point: it is subscribed there to its stream "
            f"{name!r}, which a later start or retry has left behind. Reset it to an earlier point."
        )
    if subscription.has_more:
        subscriptions.note_undelivered(run)


def _catch_up(
    run: WorkflowRun, subscription: ChannelSubscription, state: wire.Notification
) -> None:
    """Deliver the channel's folded state if it has been notified since the reset point."""
    if state.sequence and state.sequence != subscription.sequence:
        subscriptions.hold(run, subscription, state)
    subscription.sequence = state.sequence
