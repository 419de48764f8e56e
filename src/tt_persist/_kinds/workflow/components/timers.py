"""Durable timers."""

from temporalio.api.command.v1 import CancelTimerCommandAttributes, StartTimerCommandAttributes
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.history.v1 import HistoryEvent

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.times import duration_ns, set_ns, timestamp_ns
from tt_persist._kinds.workflow.machine import buffer, checks
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import PendingTimer


def start(
    run: WorkflowRun, command: StartTimerCommandAttributes, completed_event_id: int
) -> HistoryEvent:
    checks.check_name(run, command.timer_id, "TimerId", "StartTimerCommand")
    wait_ns = checks.check_duration(command.start_to_fire_timeout, "StartToFireTimeout")
    if command.timer_id in run.timers:
        raise checks.BadCommand(
            "START_TIMER_DUPLICATE_ID", f"timer ID {command.timer_id} is in use"
        )
    event = run.add_event(types.EVENT_TYPE_TIMER_STARTED)
    attributes = event.timer_started_event_attributes
    attributes.timer_id = command.timer_id
    attributes.workflow_task_completed_event_id = completed_event_id
    set_ns(attributes.start_to_fire_timeout, wait_ns)
    track(run, event)
    return event


def track(run: WorkflowRun, event: HistoryEvent) -> None:
    attributes = event.timer_started_event_attributes
    fire_at_ns = timestamp_ns(event.event_time) + duration_ns(attributes.start_to_fire_timeout)
    timer = PendingTimer(started_event_id=event.event_id, fire_at_ns=fire_at_ns)
    run.timers.put(attributes.timer_id, timer)
    run.expect(fire_at_ns, attributes.timer_id, activity=False)


def cancel(
    run: WorkflowRun, command: CancelTimerCommandAttributes, completed_event_id: int
) -> HistoryEvent:
    checks.check_name(run, command.timer_id, "TimerId", "CancelTimerCommand")
    timer = run.timers.get(command.timer_id)
    started_event_id = timer.started_event_id if timer else _unfire(run, command.timer_id)
    run.timers.remove(command.timer_id)
    event = run.add_event(types.EVENT_TYPE_TIMER_CANCELED)
    attributes = event.timer_canceled_event_attributes
    attributes.timer_id = command.timer_id
    attributes.started_event_id = started_event_id
    attributes.workflow_task_completed_event_id = completed_event_id
    attributes.identity = run.state.task.identity
    return event


def _unfire(run: WorkflowRun, timer_id: str) -> int:
    """The workflow cancels a timer that fired without its knowledge, so it never did."""
    for sequence, event in run.buffer.items():
        fired = event.timer_fired_event_attributes
        if fired.timer_id == timer_id:
            run.buffer.remove(sequence)
            return fired.started_event_id
    raise InvalidArgument(f"no timer is pending with TimerId={timer_id}")


def fire(run: WorkflowRun, timer_id: str, timer: PendingTimer) -> None:
    run.timers.remove(timer_id)
    event = buffer.add_outside_event(run, types.EVENT_TYPE_TIMER_FIRED)
    event.timer_fired_event_attributes.timer_id = timer_id
    event.timer_fired_event_attributes.started_event_id = timer.started_event_id
