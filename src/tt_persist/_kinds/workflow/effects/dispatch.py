"""Which of a workflow's tasks are started for a reserved poller, in the commit that makes them."""

from functools import partial

from temporalio.api.enums.v1.task_queue_pb2 import TASK_QUEUE_TYPE_ACTIVITY
from temporalio.api.workflowservice import v1 as api

from tt_persist._cluster.reservations import Reservation
from tt_persist._kinds.base import dispatch
from tt_persist._kinds.base.dispatch_pb2 import Dispatch
from tt_persist._kinds.base.spec import Handover
from tt_persist._kinds.workflow.components.activities import commands as activity
from tt_persist._kinds.workflow.components.activities import rule_pauses
from tt_persist._kinds.workflow.components.versioning.tasks import admits_at_once
from tt_persist._kinds.workflow.effects.worker_tasks import fill_started_task
from tt_persist._kinds.workflow.machine import workflow_task
from tt_persist._kinds.workflow.machine.run import WorkflowRun


def _may_reserve(run: WorkflowRun, what: Dispatch) -> bool:
    # A start that has to load something is applied twice, which would undo the transition before.
    if what.task_type == TASK_QUEUE_TYPE_ACTIVITY:
        event_id = what.scheduled_event_id
        if event_id < run.events.committed_next_id and not run.events.has(event_id):
            return False
        # A rule pauses an activity by refusing its start, and a reserved start cannot be refused.
        return not (run.step.namespace.workflow_rules and rule_pauses.would_pause(run, event_id))
    # A returned task's hand-over may be what failed. Matching backs off, and this would not.
    return not (workflow_task.start_may_load(run) or run.task.returned)


def _start(run: WorkflowRun, what: Dispatch, reservation: Reservation) -> Handover | None:
    request = reservation.start
    is_versioned = run.state.is_versioned or request.HasField("version")
    if is_versioned and not admits_at_once(run, what.task_type, request):
        return None
    if what.task_type == TASK_QUEUE_TYPE_ACTIVITY:
        return Handover(reservation, activity.start_for_poller(run, request))
    workflow_task.start_for_poller(run, request)
    task = api.PollWorkflowTaskQueueResponse()
    fill = partial(fill_started_task, task, run=run, partial=bool(run.state.sticky_queue))
    return Handover(reservation, task, fill)


start_reserved = partial(dispatch.start_reserved, start=_start, may_reserve=_may_reserve)
