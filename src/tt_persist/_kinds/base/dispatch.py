"""The two ways in which a scheduled workflow task or activity task reaches a poller.

If one waits in this process, the task is started for it in the commit that schedules the task.
Otherwise the intent is stored as a transfer task, which adds the task to its queue in Matching.
"""

from collections.abc import Callable
from typing import Any

from tt_persist._api.errors import NotFound
from tt_persist._cluster import matching
from tt_persist._cluster.calls import Target
from tt_persist._cluster.matching_pb2 import AddTaskRequest, QueuedTask
from tt_persist._cluster.reservations import Reservation
from tt_persist._kinds.base.dispatch_pb2 import Dispatch
from tt_persist._kinds.base.engine import Engine, HistoryDependencies, RunT
from tt_persist._kinds.base.spec import Handover
from tt_persist.execution import Kind, WorkflowKey

_MAX_RESERVING_INTENTS = 32
"""How many of a commit's intents look for a poller, so that a wide fan-out holds up nobody."""
_STANDALONE = Kind.ACTIVITY


def start_reserved(
    deps: HistoryDependencies,
    run: RunT,
    handovers: list[Handover],
    *,
    start: Callable[[RunT, Dispatch, Reservation], Handover | None],
    may_reserve: Callable[[RunT, Dispatch], bool] | None = None,
) -> None:
    """Start each new task for which a poller can be reserved, and drop its intent.

    The kind's intents have a `dispatch`. Its `start` returns None if the poller does not suit.
    """
    intents: list[Any] = run.intents
    key, kept = run.key, []
    for intent in intents[:_MAX_RESERVING_INTENTS]:
        what, reservation = intent.dispatch, None
        if what.task_queue and (may_reserve is None or may_reserve(run, what)):
            sticky_queue = what.sticky_queue
            queue = Target(key.namespace_id, sticky_queue or what.task_queue)
            for host in deps.reservers:
                reservation = host.reserve(
                    queue,
                    what.task_type,
                    what.priority,
                    sticky=bool(sticky_queue),
                    workflow_id=key.workflow_id,
                    directive=what.directive,
                )
                if reservation is not None:
                    break
        if reservation is None:
            kept.append(intent)
            continue
        _describe(reservation.start.task, key, run.run_id, what)
        try:
            handover = start(run, what, reservation)
        except BaseException as error:
            reservation.cancel()
            # The transition that scheduled a task may also have cancelled it, or closed the run.
            if isinstance(error, NotFound):
                continue
            raise
        if handover is None:
            reservation.cancel()
            kept.append(intent)
        else:
            handovers.append(handover)
    intents[:_MAX_RESERVING_INTENTS] = kept


async def add_to_queue(engine: Engine, key: WorkflowKey, run_id: str, what: Dispatch) -> None:
    """Add a task to its sticky queue or, if that has no worker, to its normal one."""
    deps, request = engine.deps, AddTaskRequest(task_type=what.task_type)
    _describe(request.task, key, run_id, what)
    if len(deps.reservers) == 1:
        request.beside = deps.reservers[0].address
    if what.sticky_queue:
        sticky, queue = AddTaskRequest(sticky=True), Target(key.namespace_id, what.sticky_queue)
        sticky.MergeFrom(request)
        if not (await deps.matching.call(matching.ADD_TASK, queue, sticky)).declined:
            return
    await deps.matching.call(matching.ADD_TASK, Target(key.namespace_id, what.task_queue), request)


def _describe(task: QueuedTask, key: WorkflowKey, run_id: str, what: Dispatch) -> None:
    task.workflow_id, task.run_id = key.workflow_id, run_id
    task.scheduled_event_id, task.attempt = what.scheduled_event_id, what.attempt
    task.priority, task.scheduled_at_ns = what.priority, what.scheduled_at_ns
    task.fairness_key, task.fairness_weight = what.fairness_key, what.fairness_weight
    if key.kind == _STANDALONE:
        task.is_standalone = True
    if what.HasField("directive"):
        task.directive.CopyFrom(what.directive)
