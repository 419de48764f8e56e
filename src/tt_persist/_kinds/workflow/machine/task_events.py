"""A workflow task's Scheduled and Started events, which may be written late or never."""

from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.enums.v1 import task_queue_pb2 as queues
from temporalio.api.history.v1 import History, HistoryEvent

from tt_persist._api.times import set_ns
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowTask


def fill_scheduled(run: WorkflowRun, event: HistoryEvent) -> None:
    state = run.state
    task = state.task
    event.event_type = types.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED
    set_ns(event.event_time, task.scheduled_at_ns)
    attributes = event.workflow_task_scheduled_event_attributes
    queue = attributes.task_queue
    if task.sticky_queue:
        queue.name, queue.normal_name = task.sticky_queue, state.task_queue
        queue.kind = queues.TASK_QUEUE_KIND_STICKY
    else:
        queue.name, queue.kind = state.task_queue, queues.TASK_QUEUE_KIND_NORMAL
    set_ns(attributes.start_to_close_timeout, task.timeout_ns)
    attributes.attempt = state.task_failures + 1


def fill_started(run: WorkflowRun, event: HistoryEvent) -> None:
    task = run.state.task
    event.event_type = types.EVENT_TYPE_WORKFLOW_TASK_STARTED
    set_ns(event.event_time, task.started_at_ns)
    attributes = event.workflow_task_started_event_attributes
    attributes.scheduled_event_id = task.scheduled_event_id
    attributes.identity = task.identity
    attributes.request_id = task.request_id
    attributes.history_size_bytes = task.history_bytes
    if task.build_id:
        attributes.worker_version.build_id = task.build_id
    if task.continue_reasons:
        attributes.suggest_continue_as_new = True
        attributes.suggest_continue_as_new_reasons.extend(task.continue_reasons)


def write(run: WorkflowRun) -> None:
    """Put the events of a transient or speculative task into the history."""
    task = run.state.task
    assert task.scheduled_event_id == run.events.next_id
    fill_scheduled(run, run.events.add())
    if task.started_event_id:
        fill_started(run, run.events.add())
    task.form = WorkflowTask.WRITTEN


def unwritten(run: WorkflowRun) -> bytes:
    """The pending task's events that are not in the history, as a serialised `History`."""
    task = run.state.task
    # Later events take the ID of a transient task that has not started.
    if task.form == WorkflowTask.WRITTEN or task.scheduled_event_id != run.events.next_id:
        return b""
    history = History()
    fill_scheduled(run, history.events.add(event_id=task.scheduled_event_id))
    if task.started_event_id:
        fill_started(run, history.events.add(event_id=task.started_event_id))
    return history.SerializeToString()
