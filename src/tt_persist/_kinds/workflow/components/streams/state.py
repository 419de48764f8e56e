"""A workflow's streams, channels and subscriptions, and what it must ask about them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from temporalio.api.common.v1 import Execution, WorkflowExecution
from temporalio.api.enums.v1 import ContinueAsNewInitiator, ExecutionType

from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._api.streams.signals import notification_signal
from tt_persist._kinds.base.entries import Collection, Entries
from tt_persist._kinds.channel.machine import channels
from tt_persist._kinds.channel.machine.channels import CHANNELS
from tt_persist._kinds.feed_base.feed_pb2 import (
    ChannelSubscription,
    FeedMembership,
    StreamSubscription,
)
from tt_persist._kinds.stream.machine import producers, streams
from tt_persist._kinds.stream.machine.streams import PRODUCERS, STREAMS
from tt_persist._kinds.workflow.components.activities.state import ACTIVITIES
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowIntent

STREAM_SUBSCRIPTIONS = Collection("R", "stream_subscriptions", StreamSubscription)
CHANNEL_SUBSCRIPTIONS = Collection("U", "channel_subscriptions", ChannelSubscription)
HOLDINGS = (*streams.COLLECTIONS, *channels.COLLECTIONS)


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
    """Where a subscription stands in its stream."""

    stream: str
    stream_uid: str
    standalone: bool
    offset: int

    @classmethod
    def after(cls, span: wire.StreamRange) -> "Place":
        return cls(span.stream, span.stream_uid, span.standalone, span.to_offset)


@dataclass(frozen=True, slots=True)
class ReadBatches:
    """Asks for the next `Batch` of each stream, or None if the stream is gone.

    The answer is a list, which ends early if one task cannot take them all.
    """

    places: Sequence[Place]


class Batch(NamedTuple):
    """A range of a stream. It starts after the place asked for if that has been truncated."""

    from_offset: int
    to_offset: int
    records: bytes
    """A serialised `StreamRecords`, without those that are superseded."""
    info: wire.StreamInfo


@dataclass(frozen=True, slots=True)
class ReadConsumed:
    """Asks for another run's copies of these events' records, as pairs of event ID and data."""

    run_id: str
    event_ids: Sequence[int]


@dataclass(frozen=True, slots=True)
class FindUndoneAppends:
    """Asks, by stream UID, for the first offset that another run appended from this event on."""

    run_id: str
    point: int
    next_event_id: int


def stream_subscriptions(run: WorkflowRun) -> Entries[StreamSubscription]:
    return STREAM_SUBSCRIPTIONS.of(run)


def end_stream_subscription(run: WorkflowRun, name: str) -> None:
    subscriptions = stream_subscriptions(run)
    if (subscription := subscriptions.get(name)) is not None:
        leave(run, name, subscription.ticket, is_stream=True)
        subscriptions.remove(name)


def channel_subscriptions(run: WorkflowRun) -> Entries[ChannelSubscription]:
    return CHANNEL_SUBSCRIPTIONS.of(run)


def as_owner(run: WorkflowRun) -> Execution:
    kind = ExecutionType.EXECUTION_TYPE_WORKFLOW
    return Execution(type=kind, business_id=run.key.workflow_id, run_id=run.run_id)


def note_undelivered(run: WorkflowRun) -> None:
    """The next workflow task that starts will receive it."""
    run.state.uses_feeds = run.state.has_undelivered = True
    # A run that waits for its first task gets it no sooner.
    if not run.never_had_task:
        run.needs_task = True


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
        run.intents.append(WorkflowIntent(leave_feed=_membership(run, name, ticket, is_stream)))


def leave_all(run: WorkflowRun) -> None:
    run.intents.extend(WorkflowIntent(leave_feed=each) for each in memberships(run))


def memberships(run: WorkflowRun) -> list[FeedMembership]:
    """The run's subscriptions to streams and channels that stand alone."""
    named = [(name, each.ticket, True) for name, each in stream_subscriptions(run).items()]
    named += [(each.channel, each.ticket, False) for _, each in channel_subscriptions(run).items()]
    return [
        _membership(run, name, ticket, is_stream) for name, ticket, is_stream in named if ticket
    ]


def _membership(run: WorkflowRun, name: str, ticket: str, is_stream: bool) -> FeedMembership:
    execution = WorkflowExecution(workflow_id=run.key.workflow_id, run_id=run.run_id)
    return FeedMembership(is_stream=is_stream, name=name, workflow=execution, ticket=ticket)


def note_successor(
    run: WorkflowRun, successor: WorkflowRun, initiator: ContinueAsNewInitiator.ValueType
) -> None:
    """A retry or a cron run starts its streams afresh, so their offsets are used a second time."""
    restarts = initiator != ContinueAsNewInitiator.CONTINUE_AS_NEW_INITIATOR_WORKFLOW
    if run.state.reuses_offsets or (restarts and STREAMS.of(run)):
        successor.state.reuses_offsets = True


def hand_over(run: WorkflowRun, successor: WorkflowRun) -> None:
    """Streams and linked channels go on in the successor, with what no task has received."""
    # Even if there are none yet: a reader may be waiting for one that the successor makes.
    run.state.feeds_handed_to = successor.run_id
    if not STREAMS.of(run) and not CHANNELS.of(run):
        return
    copied: Sequence[Collection[Any]] = (STREAMS, streams.SUPERSEDE_NOTICES, *channels.COLLECTIONS)
    for collection in copied:
        for key, entry in collection.of(run).items():
            collection.of(successor).put(key, entry)
    _copy_producers(run, successor)
    successor.state.uses_feeds = True
    for _, subscription in channel_subscriptions(run).items():
        if not subscription.subscribe_event_id and subscription.HasField("held"):
            hold(successor, linked_subscription(successor, subscription.channel), subscription.held)


def _copy_producers(run: WorkflowRun, successor: WorkflowRun) -> None:
    """An activity that has ended writes no more, unless the successor is made by a reset."""
    finishers = {producers.key_of(each, each.finished_by) for _, each in STREAMS.of(run).items()}
    is_reset = bool(successor.state.reset_request_id)
    for key, producer in PRODUCERS.of(run).items():
        has_ended = producer.HasField(
            "activity"
        ) and producer.activity.event_id not in ACTIVITIES.of(run)
        if not has_ended or is_reset or key in finishers:
            PRODUCERS.of(successor).put(key, producer)
