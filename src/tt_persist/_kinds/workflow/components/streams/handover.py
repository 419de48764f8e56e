"""Passing a workflow's streams and linked channels to the next run of its chain."""

from temporalio.api.enums.v1 import ContinueAsNewInitiator

from tt_persist._kinds.channel.machine import channels
from tt_persist._kinds.stream.machine import producers, streams
from tt_persist._kinds.stream.machine.streams import PRODUCERS, STREAMS
from tt_persist._kinds.workflow.components.activities.state import ACTIVITIES
from tt_persist._kinds.workflow.components.streams import subscriptions
from tt_persist._kinds.workflow.machine.run import WorkflowRun


def on_successor(
    run: WorkflowRun,
    successor: WorkflowRun,
    initiator: ContinueAsNewInitiator.ValueType,
    by_command: bool,
) -> None:
    """After continue-as-new the feeds go on, with the notifications that no task has received."""
    # A retry or a cron run starts its streams afresh, so their offsets are used a second time.
    restarts = initiator != ContinueAsNewInitiator.CONTINUE_AS_NEW_INITIATOR_WORKFLOW
    if run.state.reuses_offsets or (restarts and STREAMS.of(run)):
        successor.state.reuses_offsets = True
    if by_command:
        pass_feeds(run, successor)
        for _, each in subscriptions.TO_CHANNELS.of(run).items():
            if not each.subscribe_event_id and each.HasField("held"):
                inherited = subscriptions.linked(successor, each.channel)
                subscriptions.hold(successor, inherited, each.held)


def pass_feeds(run: WorkflowRun, successor: WorkflowRun) -> None:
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
