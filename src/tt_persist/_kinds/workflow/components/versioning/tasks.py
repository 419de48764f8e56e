"""Which worker may start a task, and the transitions that tasks begin and end.

No refusal loses a task. Either Matching is told to keep it, or the commit that refuses it
dispatches it again, or it is an activity's and the end of the transition will.
"""

import copy

from temporalio.api.enums.v1.task_queue_pb2 import TASK_QUEUE_TYPE_ACTIVITY
from temporalio.api.history.v1 import HistoryEvent, WorkflowTaskStartedEventAttributes
from temporalio.api.workflowservice.v1 import RespondWorkflowTaskCompletedRequest

from tt_persist._api.errors import Unavailable, not_found
from tt_persist._api.versions import version_id, version_of_worker
from tt_persist._cluster.matching_pb2 import StartTaskRequest, VersionDirective
from tt_persist._kinds.base.attempts_pb2 import PendingActivity
from tt_persist._kinds.workflow.components.activities import commands as activities
from tt_persist._kinds.workflow.components.versioning import queues, state
from tt_persist._kinds.workflow.components.versioning.state import PINNED, Assignment
from tt_persist._kinds.workflow.machine import redispatch, workflow_task
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowTask

_OBSOLETE = "The task was queued for a version that the workflow has left."
# Matching repeats a start whose outcome it has missed, and may have another poller by then.
_OTHER_POLLER = "The task was started for a poller of another version."
_IN_TRANSITION = "The activity must wait while its workflow moves to another version."


def admit_workflow_task(run: WorkflowRun, request: StartTaskRequest) -> bool:
    """Say whether the poller may have the pending task. If it moves the run, begin that."""
    behavior, version = state.effective(run)
    poller, task = version_id(request.version), run.task
    if task.started_event_id and not task.returned:
        if behavior == PINNED and poller != version:
            workflow_task.take_back(run, request)
            return _refuse(run, _OTHER_POLLER)
    elif _is_obsolete(run, request.task.directive):
        redispatch.workflow_task(run)
        return _refuse(run, _OBSOLETE)
    elif behavior == PINNED and poller != version:
        raise _wrong_poller(version)
    else:
        _note_target(run, version_id(request.target_version))
    # A speculative task may leave no trace. If it does complete, that moves the run.
    if poller != version and task.form != WorkflowTask.SPECULATIVE:
        _begin_transition(run, poller, request.revision_number)
    return True


def admit_activity(run: WorkflowRun, activity: PendingActivity, request: StartTaskRequest) -> bool:
    """Say whether the poller may start the queued attempt. If it would move the run, it may not."""
    behavior, version = state.effective(run)
    poller = version_id(request.version)
    if activity.started_at_ns:
        if poller == version_id(activity.version):
            return True
        activities.take_back(run, request)
        return _refuse(run, _OTHER_POLLER)
    if state.is_in_transition(run):
        raise not_found(_IN_TRANSITION)
    if _is_obsolete(run, request.task.directive):
        redispatch.activities(run)
        return _refuse(run, _OBSOLETE)
    if poller != version and behavior == PINNED and not request.is_independent:
        raise _wrong_poller(version)
    if poller != version and behavior != PINNED and _would_follow(run, request):
        # The workflow goes first, so that it never gets a result from code that is newer than it.
        _begin_transition(run, poller, request.revision_number)
        redispatch.workflow_task(run)
        run.needs_task = True
        return _refuse(run, _IN_TRANSITION)
    activity.ClearField("version")
    state.fill_version(activity.version, poller)
    return True


def admits_at_once(run: WorkflowRun, task_type: int, request: StartTaskRequest) -> bool:
    """Say whether a new task is sure to be admitted, as it must be to start in its own commit."""
    behavior, version = state.effective(run)
    is_same_version = version_id(request.version) == version
    if _is_obsolete(run, request.task.directive):
        return False
    if task_type != TASK_QUEUE_TYPE_ACTIVITY:
        return is_same_version or behavior != PINNED
    is_independent = behavior == PINNED and request.is_independent
    return (is_same_version or is_independent) and not state.is_in_transition(run)


def _is_obsolete(run: WorkflowRun, directive: VersionDirective) -> bool:
    return Assignment(directive.behavior, version_id(directive.version)) != state.effective(run)


def _refuse(run: WorkflowRun, reason: str) -> bool:
    run.refusal = not_found(reason)
    return False


def _wrong_poller(pinned: str) -> Unavailable:
    return Unavailable(f"The task is pinned to {pinned}, and the poller is of another version.")


def _would_follow(run: WorkflowRun, request: StartTaskRequest) -> bool:
    """Say whether workflow tasks go where this activity has gone. If not, it is independent."""
    target = queues.routing_of(run, run.state.task_queue).target(run.key.workflow_id)
    # The workflow's queue may have yet to hear of the change that the activity's has.
    return request.version == target.version or (
        request.version.deployment_name == target.version.deployment_name
        and request.revision_number > target.revision_number
    )


def _begin_transition(run: WorkflowRun, version: str, revision_number: int) -> None:
    run.state.is_versioned, info = True, run.state.versioning.info
    info.version_transition.Clear()
    info.version_transition.SetInParent()
    state.fill_version(info.version_transition.deployment_version, version)
    info.revision_number = revision_number if version else 0
    workflow_task.clear_sticky(run)


def holds_back(run: WorkflowRun, task_type: int) -> bool:
    return task_type == TASK_QUEUE_TYPE_ACTIVITY and state.is_in_transition(run)


def _note_target(run: WorkflowRun, target: str) -> None:
    """Note whether a pinned run is to be told that new runs go to another version."""
    versioning, (behavior, version) = run.state.versioning, state.effective(run)
    if behavior != PINNED:
        return
    declined = versioning.declined_target_version_upgrade
    is_declined = (
        versioning.HasField("declined_target_version_upgrade")
        and version_id(declined.deployment_version) == target
    )
    is_news = target != version and not versioning.info.HasField("versioning_override")
    if is_news and is_declined:
        return
    versioning.ClearField("declined_target_version_upgrade")
    versioning.ClearField("offered_upgrade")
    if is_news:
        versioning.offered_upgrade.SetInParent()
        state.fill_version(versioning.offered_upgrade.deployment_version, target)


def advise(run: WorkflowRun, started: WorkflowTaskStartedEventAttributes) -> None:
    versioning = run.state.versioning
    if versioning.HasField("offered_upgrade") and state.effective(run).behavior == PINNED:
        is_overridden = versioning.info.HasField("versioning_override")
        started.target_worker_deployment_version_changed = not is_overridden


def record_completed(
    run: WorkflowRun, event: HistoryEvent, request: RespondWorkflowTaskCompletedRequest
) -> None:
    """Add the worker's version to the Completed event, apply it, and let the activities follow."""
    completed = event.workflow_task_completed_event_attributes
    if worker := _version_of(request):
        completed.versioning_behavior = request.versioning_behavior
        state.fill_version(completed.deployment_version, worker)
    before = state.effective(run), state.is_in_transition(run)
    waited_ns = run.step.now_ns - run.task.scheduled_at_ns
    run.apply(event)
    if (state.effective(run), state.is_in_transition(run)) != before:
        redispatch.activities(run, waited_ns)


def restrict(
    run: WorkflowRun, request: RespondWorkflowTaskCompletedRequest
) -> RespondWorkflowTaskCompletedRequest:
    """Return the completion, without its requests for more work if the run has left the worker."""
    behavior, version = state.effective(run)
    if state.is_in_transition(run):
        run.needs_task = True
    elif behavior != PINNED or version == _version_of(request):
        return request
    request = copy.deepcopy(request)
    request.return_new_workflow_task = False
    request.ClearField("sticky_attributes")
    for command in request.commands:
        if command.schedule_activity_task_command_attributes.request_eager_execution:
            command.schedule_activity_task_command_attributes.request_eager_execution = False
    return request


def _version_of(request: RespondWorkflowTaskCompletedRequest) -> str:
    version = version_of_worker(request.deployment_options)
    return "" if version is None else version_id(version)
