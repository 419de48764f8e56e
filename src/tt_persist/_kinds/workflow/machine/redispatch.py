"""Dispatching pending tasks again, once they belong elsewhere or have been held back.

Matching cannot recall a task. So each is dispatched anew under a later time, and its start refuses
the copy that has an earlier one. These are for a live transition, and not for an event's `apply`.
"""

from temporalio.api.enums.v1.task_queue_pb2 import (
    TASK_QUEUE_TYPE_ACTIVITY,
    TASK_QUEUE_TYPE_WORKFLOW,
)

from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.machine.workflow_task import dispatch_intent
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowTask


def is_held(run: WorkflowRun, task_type: int) -> bool:
    """Say whether a component keeps tasks of this type from starting. It dispatches them later."""
    in_use = run.components_in_use()
    return any(each.holds_back(run, task_type) for each in in_use if each.holds_back)


def pending_tasks(run: WorkflowRun) -> None:
    workflow_task(run)
    activities(run)


def workflow_task(run: WorkflowRun) -> None:
    """Dispatch the workflow task again, if there is one that no worker has."""
    task = run.task
    is_waiting = task.returned or (run.has_task and not run.has_started_task)
    if not is_waiting or is_held(run, TASK_QUEUE_TYPE_WORKFLOW):
        return
    earlier_ns = task.dispatched_again_at_ns or task.scheduled_at_ns
    task.dispatched_again_at_ns = max(run.step.now_ns, earlier_ns + 1)
    if not (run.state.sticky_queue or task.returned or task.form == WorkflowTask.SPECULATIVE):
        task.deadline_ns = 0  # It has no sticky worker to wait for any more.
    run.intents.append(dispatch_intent(run))


def activities(run: WorkflowRun, waited_ns: int = 0) -> None:
    """Dispatch the queued activities again. `waited_ns` is not held against their timeouts."""
    if not is_held(run, TASK_QUEUE_TYPE_ACTIVITY):
        for component in run.components_in_use():
            if component.dispatch_again:
                component.dispatch_again(run, waited_ns)
