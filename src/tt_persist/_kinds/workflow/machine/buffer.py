"""Events from outside, which wait without an ID while a worker holds a workflow task."""

from temporalio.api.enums.v1 import EventType
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.history.v1 import HistoryEvent

from tt_persist._api.times import set_ns
from tt_persist._kinds.workflow.machine import task_events
from tt_persist._kinds.workflow.machine.fields import attributes_of
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowTask

ACTIVITY_CLOSINGS = frozenset(
    {
        types.EVENT_TYPE_ACTIVITY_TASK_COMPLETED,
        types.EVENT_TYPE_ACTIVITY_TASK_FAILED,
        types.EVENT_TYPE_ACTIVITY_TASK_TIMED_OUT,
        types.EVENT_TYPE_ACTIVITY_TASK_CANCELED,
    }
)
CHILD_CLOSINGS = frozenset(
    {
        types.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_COMPLETED,
        types.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_FAILED,
        types.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_TIMED_OUT,
        types.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_CANCELED,
        types.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_TERMINATED,
    }
)
_CLOSINGS = ACTIVITY_CLOSINGS | CHILD_CLOSINGS


def add_outside_event(
    run: WorkflowRun, event_type: EventType.ValueType, at_ns: int = 0
) -> HistoryEvent:
    """The event's ID is zero if it is buffered. A workflow task follows the transition."""
    run.has_news = True
    state = run.state
    task = state.task
    if task.form == WorkflowTask.SPECULATIVE:
        task_events.write(run)
    if not task.started_event_id:
        return run.add_event(event_type, at_ns)
    event = HistoryEvent(event_type=event_type)
    set_ns(event.event_time, at_ns or run.step.now_ns)
    state.buffer_sequence += 1
    run.buffer.put(state.buffer_sequence, event)
    return event


def goes_last(event: HistoryEvent) -> bool:
    """Of events that enter a history together, those that close something follow the others."""
    return event.event_type in _CLOSINGS


def flush(run: WorkflowRun) -> bool:
    """Number the buffered events. Says whether there were any."""
    if not run.buffer:
        return False
    started_event_ids: dict[int, int] = {}
    for sequence, buffered in sorted(run.buffer.numbered(), key=lambda pair: goes_last(pair[1])):
        run.buffer.remove(sequence)
        event = run.events.add()
        event.MergeFrom(buffered)
        _link(run, event, started_event_ids)
    return True


def _link(run: WorkflowRun, event: HistoryEvent, started_event_ids: dict[int, int]) -> None:
    """Tell whatever refers to a newly numbered event its ID."""
    attributes = attributes_of(event)
    if event.event_type == types.EVENT_TYPE_ACTIVITY_TASK_STARTED:
        started_event_ids[attributes.scheduled_event_id] = event.event_id
    elif event.event_type == types.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_STARTED:
        started_event_ids[attributes.initiated_event_id] = event.event_id
        if child := run.children.edit(attributes.initiated_event_id):
            child.started_event_id = event.event_id
    elif event.event_type == types.EVENT_TYPE_WORKFLOW_EXECUTION_OPTIONS_UPDATED:
        if attached := run.attached_requests.edit(attributes.attached_request_id):
            attached.event_id = event.event_id
    elif event.event_type in _CLOSINGS and not attributes.started_event_id:
        is_activity = event.event_type in ACTIVITY_CLOSINGS
        opening_id = attributes.scheduled_event_id if is_activity else attributes.initiated_event_id
        attributes.started_event_id = started_event_ids.get(opening_id, 0)
