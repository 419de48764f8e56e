"""Rebuilding a run's state from a history, through the `apply` that the live path uses."""

from collections.abc import Hashable, Iterable, Iterator, Sequence

from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import History, HistoryEvent

from tt_persist._kinds.base.moves import NONE, IllegalMove, Moves
from tt_persist._kinds.workflow.machine import redispatch
from tt_persist._kinds.workflow.machine.fields import enum_name
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowIntent
from tt_persist.execution import EventBatch


def events_in(batches: Iterable[EventBatch]) -> Iterator[HistoryEvent]:
    for batch in batches:
        yield from History.FromString(batch.data).events


def rebuild(run: WorkflowRun, history: Sequence[EventBatch]) -> None:
    """Give a new run this history and the state that follows from it. Call `resume` afterwards.

    An event that no component knows, or that its lifecycle does not allow, raises `IllegalMove`.
    """
    run.events.begin_with(history)
    states: dict[Hashable, str] = {}
    for event in events_in(history):
        _check_move(run, event, states)
        run.apply(event)


def _check_move(run: WorkflowRun, event: HistoryEvent, states: dict[Hashable, str]) -> None:
    event_type, claimant = event.event_type, run.components.claimant_of(event)
    if event_type not in run.components.appliers:
        raise IllegalMove(f"{enum_name(EventType, event_type)} is not supported")
    if not run.is_open and event_type != EventType.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED:
        raise IllegalMove(f"{EventType.Name(event_type)} is illegal when the run is not open")
    if lifecycle := claimant.lifecycle if claimant else run.components.lifecycles[event_type]:
        key = lifecycle.noun, lifecycle.key_of(event)
        moves = Moves(lifecycle.noun, lifecycle.table, EventType.Name)
        states[key] = moves.after(states.get(key, NONE), event_type)


def resume(run: WorkflowRun) -> None:
    """Ask again for the timers and the transfer tasks of a rebuilt run's components."""
    run.intents += owed_intents(run)
    for component in run.components_in_use():
        if component.resume:
            component.resume(run)
        if deadlines := component.deadlines:
            for key, entry in deadlines.collection.of(run).items():
                run.add_deadline(deadlines, key, entry)


def owed_intents(run: WorkflowRun) -> list[WorkflowIntent]:
    """Return the transfer tasks on which the open run's pending work depends."""
    return [
        intent
        for each in run.components.all
        if each.owed
        for intent in each.owed(run)
        if not (intent.HasField("dispatch") and redispatch.is_held(run, intent.dispatch.task_type))
    ]
