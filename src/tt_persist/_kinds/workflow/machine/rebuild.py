"""Rebuilding a run's state from a history, through the `apply` that the live path uses."""

from collections.abc import Hashable, Iterable, Iterator, Sequence

from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import History, HistoryEvent

from tt_persist._kinds.base.moves import NONE, IllegalMove
from tt_persist._kinds.workflow.machine import buffer
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowIntent
from tt_persist.execution import EventBatch


def events_in(batches: Iterable[EventBatch]) -> Iterator[HistoryEvent]:
    for batch in batches:
        yield from History.FromString(batch.data).events


def rebuild(
    run: WorkflowRun, history: Sequence[EventBatch], buffered: Iterable[HistoryEvent] = ()
) -> None:
    """Give a new run this history and the state that follows from it. `resume` sets it going.

    An event that no component knows, or that its lifecycle does not allow, raises `IllegalMove`.
    """
    run.events.begin_with(history)
    states: dict[Hashable, str] = {}
    for event in events_in(history):
        _check_move(run, event, states)
        run.apply(event)
    for event in buffered:
        _check_move(run, event, states)
        buffer.append(run, run.apply(event))


def _check_move(run: WorkflowRun, event: HistoryEvent, states: dict[Hashable, str]) -> None:
    event_type = event.event_type
    if not run.is_open and event_type != EventType.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED:
        raise IllegalMove(f"{EventType.Name(event_type)} is illegal when the run is not open")
    if claimant := run.components.claimant_of(event):
        lifecycle = claimant.lifecycle
    elif event_type in run.components.appliers:
        lifecycle = run.components.lifecycles.get(event_type)
    else:
        raise IllegalMove(f"{EventType.Name(event_type)} is not supported")
    if lifecycle is not None:
        key = lifecycle.moves.noun, lifecycle.subject_of(event)
        states[key] = lifecycle.moves.after(states.get(key, NONE), event_type)


def resume(run: WorkflowRun) -> None:
    """Ask again for the timers and the transfer tasks of a rebuilt run's components."""
    run.intents += owed_intents(run)
    for component in run.components_in_use():
        if component.resume:
            component.resume(run)
        if deadlines := component.deadlines:
            for key, entry in deadlines.collection.of(run).items():
                run.expect(deadlines, key, entry)


def owed_intents(run: WorkflowRun) -> list[WorkflowIntent]:
    """Return the transfer tasks on which the open run's pending work depends."""
    return [intent for each in run.components.all if each.owed for intent in each.owed(run)]
