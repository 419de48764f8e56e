"""Setting streams and subscriptions going in a run that a reset has rebuilt from its events."""

import contextlib
from collections.abc import Sequence

from tt_persist._api.errors import FailedPrecondition, NotFound
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._kinds.channel.machine.channels import CHANNELS
from tt_persist._kinds.feed_base.feed_pb2 import ChannelSubscription, StreamSubscription
from tt_persist._kinds.stream.machine.streams import STREAMS
from tt_persist._kinds.workflow.components.streams import consumed, handover, rewind, subscriptions
from tt_persist._kinds.workflow.components.streams.commands import join
from tt_persist._kinds.workflow.machine.run import WorkflowRun


def resume(
    base: WorkflowRun,
    copies: Sequence[tuple[int, bytes]],
    undone: rewind.Undone,
    run: WorkflowRun,
    current: WorkflowRun | None,
) -> None:
    """Give `run` the feeds of the `current` run, which it replaces, and subscribe it again."""
    if current is not None and not (current.is_open or current.state.uses_feeds):
        current = None
    if current is not None and current.first_run_id == run.first_run_id:
        handover.pass_feeds(current, run)
    if (current or base).state.reuses_offsets:
        run.state.reuses_offsets = True
    if not (base.state.uses_feeds or run.state.uses_feeds):
        return
    run.state.uses_feeds = True
    consumed.keep(run, copies)
    rewind.rewind(run, base, undone)
    for name, reading in subscriptions.TO_STREAMS.of(run).items():
        _resume_stream(run, name, reading)
    for _, listening in subscriptions.TO_CHANNELS.of(run).items():
        if event_id := listening.subscribe_event_id:
            listening.ticket, joined = join(run, listening.channel, event_id, is_stream=False)
            _catch_up(run, listening, joined.channel_state)
    for name, channel in CHANNELS.of(run).items():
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
