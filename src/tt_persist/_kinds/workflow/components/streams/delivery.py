"""Giving a workflow task its stream slices and notifications.

They become events as the task starts. Until then a burst folds into one delivery, and from then
on nothing can fold into what the task has received.

Replay reads the records again, long after their stream may have been truncated or deleted. So each
slice is copied in the commit that delivers it, and the copies go when the run does. They are stored
as a stream whose UID is the run's ID, with each slice at the offset of its event's ID.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.history.v1 import HistoryEvent

from tt_persist._api.streams import signals
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._kinds.feed_base.feed_pb2 import StreamSubscription
from tt_persist._kinds.workflow.components.streams import subscriptions
from tt_persist._kinds.workflow.components.streams.commands import UNCONFIRMED
from tt_persist._kinds.workflow.machine.component import TaskNeed
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist.execution import RecordBatch, StreamWrite


class Position(NamedTuple):
    """Where a subscription stands in its stream."""

    stream: str
    stream_uid: str
    standalone: bool
    offset: int


class ReadBatches(NamedTuple):
    """The question whose answer lists the next `Batch` of each stream, or None if it is gone.

    The list ends early if one task cannot take them all.
    """

    positions: Sequence[Position]


class Batch(NamedTuple):
    """A range of a stream. It starts after the position asked for if that has been truncated."""

    from_offset: int
    to_offset: int
    records: bytes
    """A serialised `StreamRecords`, without those that are superseded."""
    stream_end: int
    is_finished: bool


def task_need(run: WorkflowRun) -> TaskNeed:
    if not run.state.has_undelivered:
        return TaskNeed.NONE
    # A task cannot be given records until the stream commands before it have committed.
    return TaskNeed.EVENTS_AFTER_COMMIT if UNCONFIRMED.of(run) else TaskNeed.EVENTS


def deliver(run: WorkflowRun) -> None:
    """Write an event for each slice and each notification that the starting task receives."""
    if task_need(run) != TaskNeed.EVENTS:
        return
    run.state.has_undelivered = _deliver_slices(run)
    for key, each in sorted(subscriptions.TO_CHANNELS.of(run).items()):
        if each.HasField("held"):
            _add_delivery(run, key, wire.StreamEvent(notification=each.held))


def _deliver_slices(run: WorkflowRun) -> bool:
    """Deliver one batch of each stream that has more, and say whether any has more still."""
    entries = subscriptions.TO_STREAMS.of(run)
    behind = [each for _, each in entries.items() if each.has_more]
    if not behind:
        return False
    # A task may be unable to take them all, so the one that has waited longest goes first.
    behind.sort(key=lambda each: (each.delivered_event_id, each.consumed.stream))
    spans = [each.consumed for each in behind]
    positions = tuple(Position(s.stream, s.stream_uid, s.standalone, s.to_offset) for s in spans)
    batches: list[Batch | None] = run.step.ask(ReadBatches(positions))
    has_more = len(batches) < len(positions)
    for position, batch in zip(positions, batches, strict=False):
        subscription = entries.edit(position.stream)
        assert subscription is not None
        if batch is None:
            _add_slice(run, subscription, position.offset, loss=wire.StreamSlice.LOSS_DELETED)
        else:
            _deliver_batch(run, subscription, batch)
            has_more = has_more or subscription.has_more
    return has_more


def _deliver_batch(run: WorkflowRun, subscription: StreamSubscription, batch: Batch) -> None:
    if batch.from_offset > subscription.consumed.to_offset:
        _add_slice(run, subscription, batch.from_offset, loss=wire.StreamSlice.LOSS_TRUNCATED)
    if batch.to_offset > batch.from_offset:
        keep_copies(run, [(run.events.next_id, batch.records)])
        _add_slice(run, subscription, batch.to_offset)
    subscription.has_more = batch.to_offset < batch.stream_end
    # The end comes without records: an SDK that drops the last of them still hears of it.
    if batch.is_finished and not subscription.has_more:
        _add_slice(run, subscription, batch.to_offset, finished=True)


def _add_slice(
    run: WorkflowRun,
    subscription: StreamSubscription,
    to_offset: int,
    *,
    finished: bool = False,
    loss: wire.StreamSlice.Loss.ValueType = wire.StreamSlice.LOSS_UNSPECIFIED,
) -> None:
    """Deliver the range from the subscription's position to this offset."""
    span = subscription.consumed
    added = wire.StreamSlice(range=span, finished=finished, loss=loss, unavailable=bool(loss))
    added.start_offset = span.from_offset
    added.range.from_offset, added.range.to_offset = span.to_offset, to_offset
    _add_delivery(run, signals.slice_signal(span.stream), wire.StreamEvent(stream_slice=added))


def _add_delivery(run: WorkflowRun, signal_name: str, what: wire.StreamEvent) -> None:
    event = run.add_event(types.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED)
    signal = event.workflow_execution_signaled_event_attributes
    signal.signal_name = signal_name
    signal.external_workflow_execution.workflow_id = signals.ADDRESS
    signal.input.payloads.append(signals.as_payload(what))
    subscriptions.apply(run, event, what)


def keep_copies(run: WorkflowRun, copies: Iterable[tuple[int, bytes]]) -> None:
    """Store each event's serialised `StreamRecords` with the transition."""
    batches = [RecordBatch(event_id, event_id + 1, data) for event_id, data in copies]
    run.stream_writes = (*run.stream_writes, *(StreamWrite(run.run_id, each) for each in batches))
    run.state.consumed_bytes += sum(len(each.data) for each in batches)


def slice_of(event: HistoryEvent) -> wire.StreamSlice | None:
    what = signals.stream_event_of(event) if signals.is_delivery(event) else None
    return what.stream_slice if what is not None and what.HasField("stream_slice") else None


def has_copy(delivered: wire.StreamSlice) -> bool:
    return delivered.range.from_offset < delivered.range.to_offset and not delivered.unavailable
