"""The durable timers that a workflow has started."""

from temporalio.api.command.v1 import CancelTimerCommandAttributes, StartTimerCommandAttributes
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.history.v1 import HistoryEvent

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.times import duration_ns, set_ns, timestamp_ns
from tt_persist._kinds.base.entries import Collection
from tt_persist._kinds.base.moves import NONE
from tt_persist._kinds.workflow.machine import buffer, checks
from tt_persist._kinds.workflow.machine.commands import on_command
from tt_persist._kinds.workflow.machine.component import Component, Deadlines, Lifecycle
from tt_persist._kinds.workflow.machine.fields import attributes_of
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import PendingTimer

TIMERS = Collection("t", "timers", PendingTimer)

_MOVES = {
    NONE: {types.EVENT_TYPE_TIMER_STARTED: "pending"},
    "pending": {types.EVENT_TYPE_TIMER_FIRED: NONE, types.EVENT_TYPE_TIMER_CANCELED: NONE},
}


@on_command("START_TIMER", read="timer_id start_to_fire_timeout")
def _start(run: WorkflowRun, command: StartTimerCommandAttributes) -> HistoryEvent:
    checks.check_name(run, command.timer_id, "TimerId", "StartTimerCommand")
    wait_ns = checks.check_duration(command.start_to_fire_timeout, "StartToFireTimeout")
    if command.timer_id in TIMERS.of(run):
        detail = f"timer ID {command.timer_id} is in use"
        raise checks.BadCommand("START_TIMER_DUPLICATE_ID", detail)
    event = run.add_event(types.EVENT_TYPE_TIMER_STARTED)
    attributes = event.timer_started_event_attributes
    attributes.timer_id = command.timer_id
    set_ns(attributes.start_to_fire_timeout, wait_ns)
    return run.apply(event)


def _apply_started(run: WorkflowRun, event: HistoryEvent) -> None:
    attributes = event.timer_started_event_attributes
    fire_at_ns = timestamp_ns(event.event_time) + duration_ns(attributes.start_to_fire_timeout)
    timer = PendingTimer(started_event_id=event.event_id, fire_at_ns=fire_at_ns)
    TIMERS.of(run).put(attributes.timer_id, timer)
    run.add_deadline(_DEADLINES, attributes.timer_id, timer)


@on_command("CANCEL_TIMER", read="timer_id")
def _cancel(run: WorkflowRun, command: CancelTimerCommandAttributes) -> HistoryEvent:
    checks.check_name(run, command.timer_id, "TimerId", "CancelTimerCommand")
    timer = TIMERS.of(run).get(command.timer_id)
    started_event_id = timer.started_event_id if timer else _drop_firing(run, command.timer_id)
    event = run.add_event(types.EVENT_TYPE_TIMER_CANCELED)
    attributes = event.timer_canceled_event_attributes
    attributes.timer_id, attributes.started_event_id = command.timer_id, started_event_id
    attributes.identity = run.task_identity or ""
    return run.apply(event)


def _drop_firing(run: WorkflowRun, timer_id: str) -> int:
    """Remove the timer's buffered TimerFired event, and return its TimerStarted event's ID."""
    for sequence, event in run.buffer.items():
        fired = event.timer_fired_event_attributes
        if fired.timer_id == timer_id:
            run.buffer.remove(sequence)
            return fired.started_event_id
    raise InvalidArgument(f"no timer is pending with TimerId={timer_id}")


def _fire(run: WorkflowRun, timer_id: str, timer: PendingTimer) -> None:
    event = buffer.add_outside_event(run, types.EVENT_TYPE_TIMER_FIRED)
    event.timer_fired_event_attributes.timer_id = timer_id
    event.timer_fired_event_attributes.started_event_id = timer.started_event_id
    run.apply(event)


def _apply_ended(run: WorkflowRun, event: HistoryEvent) -> None:
    attributes, timers = attributes_of(event), TIMERS.of(run)
    timer = timers.get(attributes.timer_id)
    # While a TimerFired event was buffered, a command may have given its ID to a new timer.
    if timer is not None and timer.started_event_id == attributes.started_event_id:
        timers.remove(attributes.timer_id)


# Timers that are due together fire in the order in which they were started.
_DEADLINES = Deadlines(
    TIMERS, lambda timer: timer.fire_at_ns, _fire, order=lambda timer: timer.started_event_id
)

COMPONENT = Component(
    collections=[TIMERS],
    lifecycle=Lifecycle("timer", _MOVES, "started_event_id"),
    deadlines=_DEADLINES,
    commands=[_start, _cancel],
    events={
        types.EVENT_TYPE_TIMER_STARTED: _apply_started,
        types.EVENT_TYPE_TIMER_FIRED: _apply_ended,
        types.EVENT_TYPE_TIMER_CANCELED: _apply_ended,
    },
)
