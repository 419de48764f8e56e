"""A workflow's streams, channels and subscriptions, and what it must ask about them."""

from collections.abc import Sequence
from typing import NamedTuple

from temporalio.api.common.v1 import Execution, WorkflowExecution
from temporalio.api.enums.v1 import ExecutionType

from tt_persist.api.feed_signals import notification_signal
from tt_persist.feeds import channels
from tt_persist.feeds.holdings import channels_of, copy_holdings, streams_of
from tt_persist.machine.entries import Entries
from tt_persist.proto import stream_pb2 as wire
from tt_persist.proto.feed_pb2 import ChannelSubscription, FeedMembership, StreamSubscription
from tt_persist.proto.workflow_pb2 import WorkflowIntent
from tt_persist.workflow.run import WorkflowRun


class Join(NamedTuple):
    """Asks a feed that stands alone to wake the run. The answer is `Joined`, or a refusal.

    It is asked before the subscription commits, so no notification falls between the two. If
    that commit never comes, the feed drops the run when it first finds it unsubscribed.
    """

    run_id: str
    is_stream: bool
    name: str
    event_id: int
    """Each command joins anew, since an earlier one's leaving may be on its way."""


class Joined(NamedTuple):
    ticket: str
    stream: wire.StreamInfo
    channel_state: wire.Notification


class Place(NamedTuple):
    stream: str
    stream_uid: str
    standalone: bool
    offset: int


class Measure(NamedTuple):
    """Asks how far one batch reaches from each place. The answer is a list of `Extent`s."""

    places: Sequence[Place]


class Extent(NamedTuple):
    to_offset: int
    info: wire.StreamInfo


class FindLost(NamedTuple):
    """Asks for the first of these places whose record is gone, or None."""

    places: Sequence[Place]
    lost: bool = True
    """Tells this question from a `Measure`, which would be an equal tuple."""


def place_in(span: wire.StreamRange, offset: int) -> Place:
    return Place(span.stream, span.stream_uid, span.standalone, offset)


def stream_subscriptions(run: WorkflowRun) -> Entries[StreamSubscription]:
    return Entries(run.book, "R", StreamSubscription)


def put_stream_subscription(run: WorkflowRun, subscription: StreamSubscription) -> None:
    """It replaces an ended one of its name, whose records replay still needs."""
    name, subscriptions = subscription.consumed.stream, stream_subscriptions(run)
    if (ended := subscriptions.get(name)) is not None:
        subscription.consumed_earlier.extend(needed_for_replay(ended))
    subscriptions.put(name, subscription)


def needed_for_replay(subscription: StreamSubscription) -> list[wire.StreamRange]:
    """Of each stream, the consumed range that truncation would reach first."""
    spans = (*subscription.consumed_earlier, subscription.consumed)
    first: dict[str, wire.StreamRange] = {}
    for span in sorted(spans, key=lambda span: span.from_offset):
        if span.from_offset < span.to_offset:
            first.setdefault(span.stream_uid, span)
    return list(first.values())


def channel_subscriptions(run: WorkflowRun) -> Entries[ChannelSubscription]:
    return Entries(run.book, "U", ChannelSubscription)


def as_owner(run: WorkflowRun) -> Execution:
    kind = ExecutionType.EXECUTION_TYPE_WORKFLOW
    return Execution(type=kind, business_id=run.key.workflow_id, run_id=run.run_id)


def note_undelivered(run: WorkflowRun) -> None:
    """The next workflow task that starts will receive it."""
    run.state.uses_feeds = run.state.has_undelivered = True
    # A run that waits for its first task gets it no sooner.
    if not run.never_had_task:
        run.has_news = True


def hold(run: WorkflowRun, held_by: ChannelSubscription, notification: wire.Notification) -> None:
    held_by.sequence = notification.sequence
    channels.fold(held_by.held, notification)
    held_by.last_counter = notification.counter
    note_undelivered(run)


def linked_subscription(run: WorkflowRun, channel: str) -> ChannelSubscription:
    """The owner's, to be changed."""
    key, subscriptions = notification_signal(channel, linked=True), channel_subscriptions(run)
    if (subscription := subscriptions.edit(key)) is None:
        subscriptions.put(key, subscription := ChannelSubscription(channel=channel))
    return subscription


def leave(run: WorkflowRun, name: str, ticket: str, *, is_stream: bool) -> None:
    if ticket:
        execution = WorkflowExecution(workflow_id=run.key.workflow_id, run_id=run.run_id)
        member = FeedMembership(is_stream=is_stream, name=name, workflow=execution, ticket=ticket)
        run.intents.append(WorkflowIntent(leave_feed=member))


def leave_all(run: WorkflowRun) -> None:
    for name, of_stream in stream_subscriptions(run).items():
        leave(run, name, of_stream.ticket, is_stream=True)
    for _, of_channel in channel_subscriptions(run).items():
        leave(run, of_channel.channel, of_channel.ticket, is_stream=False)


def hand_over(run: WorkflowRun, successor: WorkflowRun) -> None:
    """Streams and linked channels go on in the successor, with what no task has received."""
    # Even if there are none yet: a reader may be waiting for one that the successor makes.
    run.state.feeds_handed_to = successor.run_id
    if not streams_of(run) and not channels_of(run):
        return
    copy_holdings(run, successor)
    successor.state.uses_feeds = True
    for _, subscription in channel_subscriptions(run).items():
        if not subscription.subscribe_event_id and subscription.HasField("held"):
            hold(successor, linked_subscription(successor, subscription.channel), subscription.held)
