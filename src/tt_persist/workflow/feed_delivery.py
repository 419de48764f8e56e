"""Giving a workflow task its stream slices and notifications.

They become events as the task starts. Until then a burst folds into one delivery, and from then
on nothing can fold into what the task has received.
"""

from temporalio.api.enums.v1 import event_type_pb2 as types

from tt_persist.api import feed_signals
from tt_persist.proto import stream_pb2 as wire
from tt_persist.workflow import feed_state
from tt_persist.workflow.feed_state import Extent, FindLost, Measure, Place, place_in
from tt_persist.workflow.run import WorkflowRun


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
    spans = {name: each.consumed for name, each in subscriptions.items() if each.has_more}
    places = tuple(sorted(place_in(span, span.to_offset) for span in spans.values()))
    extents: list[Extent] = run.step.ask(Measure(places)) if places else []
    has_more = False
    for place, (to_offset, info) in zip(places, extents, strict=True):
        subscription = subscriptions.edit(place.stream)
        assert subscription is not None
        subscription.consumed.to_offset = to_offset
        subscription.has_more = to_offset < info.to_offset
        has_more = has_more or subscription.has_more
        if to_offset > place.offset:
            _add_slice(run, subscription.consumed, place.offset, finished=False)
        # The end comes without records: an SDK that drops the last of them still hears of it.
        if info.finished and not subscription.has_more:
            _add_slice(run, subscription.consumed, to_offset, finished=True)
    return has_more


def _add_slice(
    run: WorkflowRun, consumed: wire.StreamRange, from_offset: int, *, finished: bool
) -> None:
    added = wire.StreamSlice(range=consumed, finished=finished, start_offset=consumed.from_offset)
    added.range.from_offset = from_offset
    name = feed_signals.slice_signal(consumed.stream)
    _add_delivery(run, name, wire.StreamEvent(stream_slice=added))


def _add_delivery(run: WorkflowRun, signal_name: str, what: wire.StreamEvent) -> None:
    event = run.add_event(types.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED)
    signal = event.workflow_execution_signaled_event_attributes
    signal.signal_name = signal_name
    signal.external_workflow_execution.workflow_id = feed_signals.ADDRESS
    signal.input.payloads.append(feed_signals.as_payload(what))


def lost_range(run: WorkflowRun) -> str:
    """Why the history cannot be replayed, if it cannot."""
    subscriptions = feed_state.stream_subscriptions(run).items()
    needed = (span for _, each in subscriptions for span in feed_state.needed_for_replay(each))
    places = tuple(sorted(place_in(span, span.from_offset) for span in needed))
    lost: Place | None = run.step.ask(FindLost(places)) if places else None
    if lost is None:
        return ""
    return (
        f"StreamRangeUnavailable: The run has consumed the stream {lost.stream!r} from offset "
        f"{lost.offset}, which has been truncated or deleted."
    )
