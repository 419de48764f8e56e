"""A workflow's pending activities, and how events change them."""

from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.history.v1 import HistoryEvent

from tt_persist._api.times import timestamp_ns
from tt_persist._kinds.base import activity_options, activity_views
from tt_persist._kinds.base.attempts_pb2 import PendingActivity
from tt_persist._kinds.base.entries import Collection
from tt_persist._kinds.workflow.machine import workflow_task
from tt_persist._kinds.workflow.machine.fields import attributes_of
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowIntent

ACTIVITIES = Collection("a", "activities", PendingActivity)
"""The pending activities, keyed by the IDs of their Scheduled events."""

ENDINGS = (
    types.EVENT_TYPE_ACTIVITY_TASK_COMPLETED,
    types.EVENT_TYPE_ACTIVITY_TASK_FAILED,
    types.EVENT_TYPE_ACTIVITY_TASK_TIMED_OUT,
    types.EVENT_TYPE_ACTIVITY_TASK_CANCELED,
)
NOT_FOUND = "invalid activityID or activity already timed out or invoking workflow is completed"
_INDEX = "activity IDs"


def event_ids(run: WorkflowRun) -> dict[str, int]:
    """Return each pending activity's Scheduled event ID, by its activity ID."""
    if _INDEX not in run.indexes:
        run.changed_indexes = True
        pending = ACTIVITIES.of(run).items()
        run.indexes[_INDEX] = {each.activity_id: each.scheduled_event_id for _, each in pending}
    index: dict[str, int] = run.indexes[_INDEX]
    return index


def apply_scheduled(run: WorkflowRun, event: HistoryEvent) -> None:
    attributes = event.activity_task_scheduled_event_attributes
    activity = PendingActivity(scheduled_event_id=event.event_id)
    activity_options.schedule(activity, attributes, timestamp_ns(event.event_time))
    ACTIVITIES.of(run).put(event.event_id, activity)
    if _INDEX in run.indexes:
        run.indexes[_INDEX][activity.activity_id] = event.event_id
        run.changed_indexes = True


def apply_cancel_requested(run: WorkflowRun, event: HistoryEvent) -> None:
    key = event.activity_task_cancel_requested_event_attributes.scheduled_event_id
    # The activity may have ended, in an event that is still buffered.
    if (activity := ACTIVITIES.of(run).edit(key)) is not None:
        activity.cancel_requested_event_id = event.event_id


def apply_ended(run: WorkflowRun, event: HistoryEvent) -> None:
    activities, key = ACTIVITIES.of(run), attributes_of(event).scheduled_event_id
    # A rebuild, in which a later activity may have the ID by now, never builds the index.
    if _INDEX in run.indexes and (activity := activities.get(key)) is not None:
        del run.indexes[_INDEX][activity.activity_id]
        run.changed_indexes = True
    activities.remove(key)


def apply_task_failed(run: WorkflowRun, event: HistoryEvent) -> None:
    """Start the pending activities' timeouts again if a reset has made the run."""
    for key, activity in ACTIVITIES.of(run).items() if workflow_task.is_reset(event) else ():
        activity.scheduled_at_ns = activity.attempt_scheduled_at_ns = timestamp_ns(event.event_time)
        ACTIVITIES.of(run).put(key, activity)


def dispatch_intent(run: WorkflowRun, activity: PendingActivity) -> WorkflowIntent:
    intent = WorkflowIntent()
    activity_views.fill_dispatch(intent.dispatch, activity, run.state.priority)
    if run.state.is_versioned:
        run.components.versioning.direct(run, intent.dispatch.directive)
    return intent
