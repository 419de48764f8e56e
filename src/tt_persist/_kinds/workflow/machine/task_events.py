"""A workflow task's Scheduled and Started events, which may be written late or never.

The events of a transient or speculative task are applied, but kept out of the history. They are
made again from the state when a worker needs them, or when they come to be written.
"""

from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.enums.v1 import task_queue_pb2 as queues
from temporalio.api.history.v1 import History, HistoryEvent

from tt_persist._api.times import set_ns
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowTask


def fill_scheduled(
    run: WorkflowRun, event: HistoryEvent, at_ns: int, sticky_queue: str, timeout_ns: int
) -> HistoryEvent:
    event.event_type = types.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED
    set_ns(event.event_time, at_ns)
    attributes = event.workflow_task_scheduled_event_attributes
    queue = attributes.task_queue
    if sticky_queue:
        queue.name, queue.normal_name = sticky_queue, run.state.task_queue
        queue.kind = queues.TASK_QUEUE_KIND_STICKY
    else:
        queue.name, queue.kind = run.state.task_queue, queues.TASK_QUEUE_KIND_NORMAL
    set_ns(attributes.start_to_close_timeout, timeout_ns)
    attributes.attempt = run.state.task_failures + 1
    return event


def _recreate(run: WorkflowRun) -> History:
    task, history = run.task, History()
    scheduled = history.events.add(event_id=task.scheduled_event_id)
    fill_scheduled(run, scheduled, task.scheduled_at_ns, task.sticky_queue, task.timeout_ns)
    if task.started_event_id:
        started = history.events.add(
            event_id=task.started_event_id, event_type=types.EVENT_TYPE_WORKFLOW_TASK_STARTED
        )
        set_ns(started.event_time, task.started_at_ns)
        attributes = started.workflow_task_started_event_attributes
        attributes.scheduled_event_id = task.scheduled_event_id
        attributes.identity, attributes.request_id = task.identity, task.request_id
        attributes.history_size_bytes = task.history_bytes
        if task.build_id:
            attributes.worker_version.build_id = task.build_id
        attributes.target_worker_deployment_version_changed = task.target_version_changed
        attributes.suggest_continue_as_new = bool(task.continue_reasons)
        attributes.suggest_continue_as_new_reasons.extend(task.continue_reasons)
    return history


def write(run: WorkflowRun) -> None:
    """Put the events of a transient or speculative task into the history."""
    assert run.task.scheduled_event_id == run.events.next_id
    for event in _recreate(run).events:
        run.events.add().CopyFrom(event)
    run.task.form = WorkflowTask.WRITTEN


def unwritten(run: WorkflowRun) -> bytes:
    """Return the pending task's events that are not in the history, as a serialised `History`."""
    task = run.task
    # Later events take the ID of a transient task that has not started.
    if task.form == WorkflowTask.WRITTEN or task.scheduled_event_id != run.events.next_id:
        return b""
    return _recreate(run).SerializeToString()
