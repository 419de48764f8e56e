"""The two ways in which a scheduled workflow task or activity task reaches a poller.

If one waits in this process, the task is started for it in the commit that schedules the task.
Otherwise the intent is stored as a transfer task, which adds the task to its queue in Matching.
"""

from functools import partial

from temporalio.api.enums.v1.task_queue_pb2 import TASK_QUEUE_TYPE_ACTIVITY
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import NotFound
from tt_persist._cluster import matching
from tt_persist._cluster.calls import Target
from tt_persist._cluster.matching_pb2 import AddTaskRequest, QueuedTask
from tt_persist._cluster.reservations import Reservation
from tt_persist._kinds.base.engine import Engine, HistoryDependencies
from tt_persist._kinds.base.spec import Handover
from tt_persist._kinds.workflow.components.activities import commands as activity
from tt_persist._kinds.workflow.components.activities import rule_pauses
from tt_persist._kinds.workflow.components.versioning.tasks import admits_at_once
from tt_persist._kinds.workflow.effects.worker_tasks import fill_started_task
from tt_persist._kinds.workflow.machine import workflow_task
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowIntent
from tt_persist.execution import WorkflowKey

_MAX_RESERVING_INTENTS = 32
"""How many of a commit's intents look for a poller, so that a wide fan-out holds up nobody."""


def start_reserved(deps: HistoryDependencies, run: WorkflowRun, handovers: list[Handover]) -> None:
    """Start each new task for which a poller can be reserved, and drop its intent."""
    intents: list[WorkflowIntent] = run.intents  # type: ignore[assignment]
    kept = []
    for intent in intents[:_MAX_RESERVING_INTENTS]:
        what = intent.dispatch
        if not what.task_queue or (reservation := _reserve(deps, run, what)) is None:
            kept.append(intent)
            continue
        request = reservation.start
        _describe(request.task, run.key, run.run_id, what)
        is_versioned = run.state.is_versioned or request.HasField("version")
        if is_versioned and not admits_at_once(run, what.task_type, request):
            reservation.cancel()
            kept.append(intent)
            continue
        try:
            handovers.append(_start(run, what, reservation))
        except BaseException as error:
            reservation.cancel()
            # The transition that scheduled a task may also have cancelled it, or closed the run.
            if not isinstance(error, NotFound):
                raise
    intents[:_MAX_RESERVING_INTENTS] = kept


def _reserve(
    deps: HistoryDependencies, run: WorkflowRun, what: WorkflowIntent.Dispatch
) -> Reservation | None:
    # A start that has to load something is applied twice, which would undo the transition before.
    if what.task_type == TASK_QUEUE_TYPE_ACTIVITY:
        event_id = what.scheduled_event_id
        if event_id < run.events.committed_next_id and not run.events.has(event_id):
            return None
        # A rule pauses an activity by refusing its start, and a reserved start cannot be refused.
        if run.step.namespace.workflow_rules and rule_pauses.would_pause(run, event_id):
            return None
    elif workflow_task.start_may_load(run):
        return None
    elif run.task.returned:
        # Its hand-over may be what failed. Matching repeats a start with a backoff; this would not.
        return None
    sticky_queue = what.sticky_queue
    queue = Target(run.key.namespace_id, sticky_queue or what.task_queue)
    for host in deps.reservers:
        found = host.reserve(
            queue,
            what.task_type,
            what.priority,
            sticky=bool(sticky_queue),
            workflow_id=run.key.workflow_id,
            directive=what.directive,
        )
        if found is not None:
            return found
    return None


def _start(run: WorkflowRun, what: WorkflowIntent.Dispatch, reservation: Reservation) -> Handover:
    request = reservation.start
    if what.task_type == TASK_QUEUE_TYPE_ACTIVITY:
        return Handover(reservation, activity.start_for_poller(run, request))
    workflow_task.start_for_poller(run, request)
    task = api.PollWorkflowTaskQueueResponse()
    fill = partial(fill_started_task, task, run=run, partial=bool(run.state.sticky_queue))
    return Handover(reservation, task, fill)


async def add_to_queue(
    engine: Engine, key: WorkflowKey, run_id: str, what: WorkflowIntent.Dispatch
) -> None:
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


def _describe(
    task: QueuedTask, key: WorkflowKey, run_id: str, what: WorkflowIntent.Dispatch
) -> None:
    task.workflow_id, task.run_id = key.workflow_id, run_id
    task.scheduled_event_id, task.attempt = what.scheduled_event_id, what.attempt
    task.priority, task.scheduled_at_ns = what.priority, what.scheduled_at_ns
    task.fairness_key, task.fairness_weight = what.fairness_key, what.fairness_weight
    if what.HasField("directive"):
        task.directive.CopyFrom(what.directive)
