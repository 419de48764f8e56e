"""Compares a run's live state with the state that is rebuilt from its events.

Every field of the state and of every collection is compared, unless `LEFT_OUT` lists it. So a new
field that no `apply` sets fails the comparison until it is listed with its reason.
"""

import contextlib
import copy
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple
from unittest import mock

from google.protobuf.message import Message
from temporalio.api.history.v1 import History

from tt_persist._kinds.base import attempts
from tt_persist._kinds.workflow.components.activities.state import ACTIVITIES
from tt_persist._kinds.workflow.components.children import CHILDREN
from tt_persist._kinds.workflow.components.nexus.operations import OPERATIONS
from tt_persist._kinds.workflow.components.registry import COMPONENTS
from tt_persist._kinds.workflow.components.streams.subscriptions import TO_CHANNELS
from tt_persist._kinds.workflow.components.updates import UPDATES
from tt_persist._kinds.workflow.machine import task_events
from tt_persist._kinds.workflow.machine.builds import EARLIER_BUILDS
from tt_persist._kinds.workflow.machine.rebuild import rebuild
from tt_persist._kinds.workflow.machine.run import BUFFERED_EVENTS, WorkflowRun


class LeftOut(NamedTuple):
    paths: str
    """Fields, or whole messages or collections, separated by spaces."""
    reason: str
    when: Callable[[WorkflowRun, WorkflowRun, str], object] = lambda live, rebuilt, key: True
    """Takes the live run, the rebuilt run and the entry's key. Otherwise the paths are compared."""


def _has_left_first_queue(live, rebuilt, key):
    activity = ACTIVITIES.of(live).get(key)
    return activity and (
        attempts.phase_of(activity) != attempts.QUEUED
        or activity.attempt_scheduled_at_ns != activity.scheduled_at_ns
    )


def _was_cancelled_by_closing_task(live, rebuilt, key):
    activity = ACTIVITIES.of(rebuilt).get(key)
    is_gone = not live.is_open and key not in ACTIVITIES.of(live)
    return is_gone and activity.cancel_requested_event_id


def _is_only_admitted(live, rebuilt, key):
    return key not in UPDATES.of(live) and not UPDATES.of(rebuilt).get(key).accepted_event_id


def _is_linked_and_undelivered(live, rebuilt, key):
    entry = TO_CHANNELS.of(live).get(key)
    return entry and not entry.subscribe_event_id and not entry.delivered_event_id


def _differs_only_in_resettable(live, rebuilt, key):
    sides = [copy.deepcopy(EARLIER_BUILDS.of(run).get("")) for run in (live, rebuilt)]
    for point in (point for side in sides if side for point in side.points):
        point.resettable = True
    return sides[0] == sides[1]


def _is_retrying(live, key, name):
    request = getattr(OPERATIONS.of(live).get(key), name, None)
    return (
        request and request.attempts and request.phase in (request.SCHEDULED, request.BACKING_OFF)
    )


def _activity_fields(names):
    return " ".join(f"activities.{name}" for name in names.split())


LEFT_OUT = [
    LeftOut(
        "state.request_id state.reset_request_id state.schedule_id applied_requests",
        "Temporal's events have no field for them.",
    ),
    LeftOut(
        "state.awaits_parent state.reset_run_id",
        "They record what has happened in another run.",
    ),
    LeftOut(
        "state.sticky_queue state.sticky_timeout_ns",
        "A worker offers its sticky queue in a completion, and the event does not record it.",
    ),
    LeftOut(
        "state.build.awaited_other_runs",
        "A child that ends during a workflow task does so after it in the history.",
        when=lambda live, rebuilt, key: rebuilt.state.build.awaited_other_runs,
    ),
    LeftOut(
        "earlier_builds.points",
        "The same holds for the reset points of earlier builds.",
        when=_differs_only_in_resettable,
    ),
    LeftOut(
        "state.task_is_held",
        "A task that a pause has kept from being scheduled has no event.",
        when=lambda live, rebuilt, key: live.is_paused or not live.is_open,
    ),
    LeftOut(
        "state.buffer_sequence",
        "It counts the events that were ever buffered, which the history does not mark.",
    ),
    LeftOut(
        "state.task_failures state.failures_since_success state.close_attempted",
        "A transient task fails without an event, and no event says that a task was still sticky.",
        when=lambda live, rebuilt, key: live.state.task_problem,
    ),
    LeftOut(
        "state.task.form state.task.first_scheduled_at_ns",
        "They say whether the task's events are stored, and when the heartbeats before it began.",
    ),
    LeftOut(
        "state.versioning.info.version_transition state.versioning.info.revision_number "
        "state.versioning.offered_upgrade state.versioning.declined_target_version_upgrade "
        "activities.version",
        "They follow from how Matching routed a task, which its Started event does not record.",
    ),
    LeftOut(
        "state.is_versioned",
        "A versioned worker has started a task, and none has completed one.",
        when=lambda live, rebuilt, key: not live.state.versioning.deployment_name,
    ),
    LeftOut(
        "state.task.dispatched_again_at_ns",
        "It tells apart the copies of a task in Matching, which no event knows of.",
    ),
    LeftOut(
        "state.task.deadline_ns",
        "The timeout for starting a sticky or speculative task is in no event.",
        when=lambda live, rebuilt, key: not live.has_started_task,
    ),
    LeftOut(
        "state.task",
        "A transient task has no events once a later event has taken its ID.",
        when=lambda live, rebuilt, key: live.state.task.form and not task_events.unwritten(live),
    ),
    LeftOut(
        _activity_fields(
            "attempt attempt_scheduled_at_ns backing_off started_at_ns identity request_id "
            "build_id heartbeat_details heartbeat_at_ns heartbeat_identity last_failure "
            "last_attempt_ended_at_ns pause was_reset drops_heartbeat task_queue retry_policy "
            "priority schedule_to_close_ns schedule_to_start_ns start_to_close_ns heartbeat_ns"
        ),
        "Attempts, and an operator's changes to them or to the options, write no events.",
        when=_has_left_first_queue,
    ),
    LeftOut(
        "activities",
        "An ActivityTaskCanceled event is dropped if the task that buffered it closes the run.",
        when=_was_cancelled_by_closing_task,
    ),
    LeftOut(
        " ".join(
            f"nexus_operations.{request}.{name}"
            for request in ("start", "cancel")
            for name in ("due_ns", "offers", "attempts")
        ),
        "An attempt at a request to a Nexus handler has no event, unless it is the last.",
    ),
    LeftOut(
        "nexus_operations.start",
        "Nor has the backoff after it.",
        when=lambda live, rebuilt, key: _is_retrying(live, key, "start"),
    ),
    LeftOut(
        "nexus_operations.cancel",
        "The same holds for a cancellation.",
        when=lambda live, rebuilt, key: _is_retrying(live, key, "cancel"),
    ),
    LeftOut(
        "children.first_run_id",
        "The parent chooses it, and no event has it until the child has started.",
        when=lambda live, rebuilt, key: not CHILDREN.of(live).get(key).started,
    ),
    LeftOut(
        "callbacks.due_at_ns callbacks.ask_count callbacks.info.state callbacks.info.attempt "
        "callbacks.info.last_attempt_complete_time callbacks.info.last_attempt_failure "
        "callbacks.info.next_attempt_schedule_time",
        "Callbacks are called after the last event.",
        when=lambda live, rebuilt, key: not live.is_open,
    ),
    LeftOut(
        "updates",
        "The rejection of an update that a reset has admitted writes no event.",
        when=_is_only_admitted,
    ),
    LeftOut(
        "properties.search_attributes.indexed_fields.TemporalPauseInfo "
        "properties.search_attributes.indexed_fields.TemporalReportedProblems",
        "The server derives them from pauses and from transient failures.",
    ),
    LeftOut(
        "streams producers supersede_notices channels listeners notifications",
        "Clients write to the streams and channels that a run holds without any event.",
    ),
    LeftOut(
        "state.uses_feeds",
        "A client may have given the run a stream or a channel, or an earlier run handed it one.",
        when=lambda live, rebuilt, key: not rebuilt.state.uses_feeds,
    ),
    LeftOut(
        "state.feeds_handed_to state.reuses_offsets",
        "They record which other runs hold, or have held, the chain's streams.",
    ),
    LeftOut(
        "state.consumed_bytes",
        "It is the size of the delivered records, which are stored outside the history.",
    ),
    LeftOut(
        "stream_subscriptions.ticket channel_subscriptions.ticket",
        "Each run joins a standalone feed under a ticket of its own, which no event has.",
    ),
    LeftOut(
        "state.has_undelivered stream_subscriptions.has_more channel_subscriptions.held",
        "What waits for the next workflow task has no event until that task starts.",
    ),
    LeftOut(
        "stream_subscriptions.delivered_event_id",
        "Release 0.1.0, which counted no consumed bytes, did not store it either.",
        when=lambda live, rebuilt, key: not live.state.consumed_bytes,
    ),
    LeftOut(
        "channel_subscriptions.sequence",
        "It has moved on with a notification that waits for the next workflow task.",
        when=lambda live, rebuilt, key: TO_CHANNELS.of(live).get(key).HasField("held"),
    ),
    LeftOut(
        "channel_subscriptions.last_counter",
        "An event has only the highest counter of the notifications that were folded into it.",
    ),
    LeftOut(
        "channel_subscriptions",
        "A linked channel needs no subscribing, so it has no event before its first delivery.",
        when=_is_linked_and_undelivered,
    ),
]


def _flatten(path, value, key, into):
    if isinstance(value, Message):
        for field, inner in value.ListFields():
            _flatten(f"{path}.{field.name}", inner, key, into)
    elif isinstance(value, Mapping):
        for name, inner in value.items():
            _flatten(f"{path}.{name}", inner, key, into)
    else:
        into[path, key] = value


def _values(run):
    """Map the path and the entry's key of each field that is set to its value."""
    values = {}
    _flatten("state", run.state, "", values)
    for collection in COMPONENTS.collections:
        entries = collection.of(run).items()
        if collection is BUFFERED_EVENTS:
            entries = enumerate(event for _, event in run.buffer.numbered())
        for key, entry in entries:
            _flatten(collection.name, entry, key, values)
            if key != "":
                values[collection.name, key] = "present"
    return values


def _is_left_out(path, key, live, rebuilt, left_out):
    return any(
        f"{path}.".startswith(f"{listed}.") and rule.when(live, rebuilt, key)
        for rule in left_out
        for listed in rule.paths.split()
    )


def differences(live, history, left_out=LEFT_OUT):
    """Describe each field in which the run differs from the one rebuilt from its events."""
    rebuilt = WorkflowRun(live.key, live.run_id)
    rebuilt.step = live.step
    rebuild(rebuilt, history)
    for sequence, event in live.buffer.numbered():
        rebuilt.buffer.put(sequence, rebuilt.apply(copy.deepcopy(event)))
    # A worker, or a reader of the history, is also given a pending task's unwritten events.
    for event in History.FromString(task_events.unwritten(live)).events:
        rebuilt.apply(event)
    rebuilt.seal()
    ours, theirs = _values(live), _values(rebuilt)
    return [
        f"{path}[{key}] is {ours.get((path, key))!r}, and rebuilt {theirs.get((path, key))!r}"
        for path, key in ours.keys() | theirs.keys()
        if ours.get((path, key)) != theirs.get((path, key))
        and not _is_left_out(path, key, live, rebuilt, left_out)
    ]


class Rebuilds:
    """What `after_every_commit` has found."""

    def __init__(self):
        self.count = 0
        self.faults = Counter()


@contextlib.contextmanager
def after_every_commit():
    """Compare each run that is committed meanwhile. The runs must also start meanwhile."""
    found, histories, settle = Rebuilds(), defaultdict(list), WorkflowRun.settle

    def settle_and_compare(run, write):
        settle(run, write)
        if write is not None:
            histories[run.run_id] += write.events
            found.count += 1
            try:
                faults = differences(run, histories[run.run_id])
            except Exception as error:  # The engine would take it for a failed commit.
                faults = [repr(error)]
            found.faults.update(f"{run.key.workflow_id}: {fault}" for fault in faults)

    with mock.patch.object(WorkflowRun, "settle", settle_and_compare):
        yield found
