"""Giving a workflow task its stream slices and notifications.

They become events as the task starts. Until then a burst folds into one delivery, and from then
on nothing can fold into what the task has received.
"""

from temporalio.api.enums.v1 import event_type_pb2 as types

from tt_persist._api.streams import signals as feed_signals
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._kinds.feed_base.feed_pb2 import StreamSubscription
from tt_persist._kinds.workflow.components.streams import consumed
from tt_persist._kinds.workflow.components.streams import state as feed_state
from tt_persist._kinds.workflow.components.streams.state import Batch, Place, ReadBatches
from tt_persist._kinds.workflow.machine.run import WorkflowRun


def deliver(run: WorkflowRun) -> None:
    run.state.has_undelivered = _deliver_slices(run)
    subscriptions = feed_state.channel_subscriptions(run)
    for key in sorted(key for key, each in subscriptions.items() if each.HasField("held")):
        subscription = subscriptions.edit(key)
        assert subscription is not None
        subscription.delivered_event_id = run.events.next_id
        subscription.delivered_counter = subscription.held.counter
        _add_delivery(run, key, wire.StreamEvent(notification=subscription.held))
        subscription.ClearField("held")


def _deliver_slices(run: WorkflowRun) -> bool:
    """One batch of each stream that has more. Says whether any has more still."""
    subscriptions = feed_state.stream_subscriptions(run)
    behind = [each for _, each in subscriptions.items() if each.has_more]
    if not behind:
        return False
    # A task may have no room for them all, so the one that has waited longest goes first.
    behind.sort(key=lambda each: (each.delivered_event_id, each.consumed.stream))
    places = tuple(Place.after(each.consumed) for each in behind)
    batches: list[Batch | None] = run.step.ask(ReadBatches(places))
    has_more = len(batches) < len(places)
    for place, batch in zip(places, batches, strict=False):
        subscription = subscriptions.edit(place.stream)
        assert subscription is not None
        subscription.delivered_event_id = run.events.next_id
        if batch is None:
            _add_slice(run, subscription, place.offset, loss=wire.StreamSlice.LOSS_DELETED)
            feed_state.end_stream_subscription(run, place.stream)
        else:
            _deliver_batch(run, subscription, batch)
            has_more = has_more or subscription.has_more
    return has_more


def _deliver_batch(run: WorkflowRun, subscription: StreamSubscription, batch: Batch) -> None:
    if batch.from_offset > subscription.consumed.to_offset:
        _add_slice(run, subscription, batch.from_offset, loss=wire.StreamSlice.LOSS_TRUNCATED)
    if batch.to_offset > batch.from_offset:
        run.state.consumed_bytes += consumed.keep(run, [(run.events.next_id, batch.records)])
        _add_slice(run, subscription, batch.to_offset)
    subscription.has_more = batch.to_offset < batch.info.to_offset
    # The end comes without records: an SDK that drops the last of them still hears of it.
    if batch.info.finished and not subscription.has_more:
        _add_slice(run, subscription, batch.to_offset, finished=True)


def _add_slice(
    run: WorkflowRun,
    subscription: StreamSubscription,
    to_offset: int,
    *,
    finished: bool = False,
    loss: wire.StreamSlice.Loss.ValueType = wire.StreamSlice.LOSS_UNSPECIFIED,
) -> None:
    """Deliver the range from the subscription's place to this offset, and move it there."""
    span = subscription.consumed
    added = wire.StreamSlice(
        range=span,
        finished=finished,
        start_offset=span.from_offset,
        loss=loss,
        unavailable=bool(loss),
    )
    added.range.from_offset, added.range.to_offset = span.to_offset, to_offset
    span.to_offset = to_offset
    _add_delivery(run, feed_signals.slice_signal(span.stream), wire.StreamEvent(stream_slice=added))


def _add_delivery(run: WorkflowRun, signal_name: str, what: wire.StreamEvent) -> None:
    event = run.add_event(types.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED)
    signal = event.workflow_execution_signaled_event_attributes
    signal.signal_name = signal_name
    signal.external_workflow_execution.workflow_id = feed_signals.ADDRESS
    signal.input.payloads.append(feed_signals.as_payload(what))
