"""Buffered events: those from outside, which wait without an ID while a worker has a task."""

from collections.abc import Hashable

from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import HistoryEvent

from tt_persist._api.times import set_ns
from tt_persist._kinds.workflow.machine import task_events
from tt_persist._kinds.workflow.machine.fields import attributes_of
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowTask


def add_outside_event(
    run: WorkflowRun, event_type: EventType.ValueType, at_ns: int = 0
) -> HistoryEvent:
    """Add an event to the history or the buffer, and ask for a workflow task to carry it.

    The caller fills the event in and applies it, even if it is buffered and its ID is zero.
    """
    run.needs_task = True
    task = run.task
    if task.form == WorkflowTask.SPECULATIVE:
        task_events.write(run)
    # SDKs expect nothing between the events of one task's commands.
    if not task.started_event_id and run.task_identity is None:
        return run.add_event(event_type, at_ns)
    event = HistoryEvent(event_type=event_type)
    set_ns(event.event_time, at_ns or run.step.now_ns)
    run.state.buffer_sequence += 1
    run.buffer.put(run.state.buffer_sequence, event)
    return event


def goes_last(event: HistoryEvent) -> bool:
    """Say whether the event ends something, and so follows those that are numbered with it."""
    return event.event_type in WorkflowRun.components.endings


def flush(run: WorkflowRun) -> bool:
    """Move the buffered events into the history, and say whether there were any."""
    if not run.buffer:
        return False
    started_event_ids: dict[Hashable, int] = {}
    for sequence, buffered in sorted(run.buffer.numbered(), key=lambda pair: goes_last(pair[1])):
        run.buffer.remove(sequence)
        event = run.events.add()
        event.MergeFrom(buffered)
        _link(run, event, started_event_ids)
    return True


def _link(run: WorkflowRun, event: HistoryEvent, started_event_ids: dict[Hashable, int]) -> None:
    """Give a newly numbered event's ID to the entries and the events that refer to it."""
    components, event_type = run.components, event.event_type
    if on_numbered := components.on_numbered.get(event_type):
        on_numbered(run, event)
    if event_type in components.starts:
        started_event_ids[components.lifecycles[event_type].key_of(event)] = event.event_id
    elif event_type in components.endings and _lacks_started_id(event):
        key = components.lifecycles[event_type].key_of(event)
        attributes_of(event).started_event_id = started_event_ids.get(key, 0)


def _lacks_started_id(ending: HistoryEvent) -> bool:
    # A Nexus operation's endings have no such field.
    return getattr(attributes_of(ending), "started_event_id", None) == 0
