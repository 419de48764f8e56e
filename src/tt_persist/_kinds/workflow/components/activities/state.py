"""A workflow's pending activities, and how events change them."""

from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.enums.v1 import task_queue_pb2 as queues
from temporalio.api.history.v1 import HistoryEvent

from tt_persist._api.times import duration_ns, timestamp_ns
from tt_persist._kinds.base.attempts_pb2 import PendingActivity
from tt_persist._kinds.base.entries import Collection
from tt_persist._kinds.workflow.machine import workflow_task
from tt_persist._kinds.workflow.machine.fields import attributes_of, copy_set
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
    activity = PendingActivity()
    activity.activity_id = attributes.activity_id
    activity.activity_type = attributes.activity_type.name
    activity.task_queue = attributes.task_queue.name
    activity.scheduled_event_id = event.event_id
    activity.scheduled_at_ns = activity.attempt_scheduled_at_ns = timestamp_ns(event.event_time)
    activity.attempt = 1
    activity.schedule_to_close_ns = duration_ns(attributes.schedule_to_close_timeout)
    activity.schedule_to_start_ns = duration_ns(attributes.schedule_to_start_timeout)
    activity.start_to_close_ns = duration_ns(attributes.start_to_close_timeout)
    activity.heartbeat_ns = duration_ns(attributes.heartbeat_timeout)
    copy_set(activity, attributes, "retry_policy", "priority")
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
    task = intent.dispatch
    task.task_type = queues.TASK_QUEUE_TYPE_ACTIVITY
    task.task_queue = activity.task_queue
    task.scheduled_event_id = activity.scheduled_event_id
    task.attempt = activity.attempt
    task.scheduled_at_ns = activity.attempt_scheduled_at_ns
    own, inherited = activity.priority, run.state.priority
    task.priority = own.priority_key or inherited.priority_key
    task.fairness_key = own.fairness_key or inherited.fairness_key
    task.fairness_weight = own.fairness_weight or inherited.fairness_weight
    if run.state.is_versioned:
        run.components.versioning.direct(run, task.directive)
    return intent
