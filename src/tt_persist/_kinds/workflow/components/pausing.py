"""An operator's pause of a whole run, during which none of its tasks starts.

Events from outside are still recorded and timeouts still pass. A task that a worker already has may
end as usual. The core reads `run.is_paused` where it would schedule or start a task.
"""

from typing import Any

from temporalio.api.enums.v1 import EventType
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.enums.v1 import workflow_pb2 as enums
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflow.v1 import WorkflowExecutionPauseInfo
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import FailedPrecondition
from tt_persist._kinds.base.attempts_pb2 import PendingActivity
from tt_persist._kinds.base.entries import Collection
from tt_persist._kinds.base.moves import NONE
from tt_persist._kinds.workflow.components import properties
from tt_persist._kinds.workflow.components.activities.state import ACTIVITIES
from tt_persist._kinds.workflow.machine import buffer, redispatch, repeats, start
from tt_persist._kinds.workflow.machine.component import Component, Lifecycle
from tt_persist._kinds.workflow.machine.run import WorkflowRun

PAUSE = Collection("h", "pause", WorkflowExecutionPauseInfo)
"""Who paused the run and why, under the empty key. A run that closes while paused keeps it."""

PauseRequest = api.PauseWorkflowExecutionRequest | api.UnpauseWorkflowExecutionRequest

_PAUSED = types.EVENT_TYPE_WORKFLOW_EXECUTION_PAUSED
_UNPAUSED = types.EVENT_TYPE_WORKFLOW_EXECUTION_UNPAUSED
_MOVES = {NONE: {_PAUSED: "paused"}, "paused": {_UNPAUSED: NONE}}


def pause(run: WorkflowRun, request: api.PauseWorkflowExecutionRequest) -> None:
    if repeats.applied_by(run, repeats.Request.PAUSE, request.request_id):
        return
    run.require_open()
    if run.is_paused:
        raise FailedPrecondition("workflow is already paused.")
    repeats.remember(run, repeats.Request.PAUSE, request.request_id)
    _record(run, _PAUSED, request)
    run.needs_task = False


def unpause(run: WorkflowRun, request: api.UnpauseWorkflowExecutionRequest) -> None:
    if repeats.applied_by(run, repeats.Request.UNPAUSE, request.request_id):
        return
    run.require_open()
    if not run.is_paused:
        raise FailedPrecondition("workflow is not paused.")
    repeats.remember(run, repeats.Request.UNPAUSE, request.request_id)
    _record(run, _UNPAUSED, request)
    if run.never_had_task and not run.state.task_is_held:
        start.schedule_first_task(run)  # A start delay, or a wait for a cron time, goes on.
    run.state.task_is_held = False
    # Matching has dropped each task whose start was refused during the pause.
    redispatch.pending_tasks(run)


def _record(run: WorkflowRun, event_type: EventType.ValueType, request: PauseRequest) -> None:
    event = buffer.add_outside_event(run, event_type)
    event.worker_may_ignore = True
    if event_type == _PAUSED:
        attributes: Any = event.workflow_execution_paused_event_attributes
    else:
        attributes = event.workflow_execution_unpaused_event_attributes
    attributes.identity, attributes.reason = request.identity, request.reason
    attributes.request_id = request.request_id
    run.apply(event)


def _apply_paused(run: WorkflowRun, event: HistoryEvent) -> None:
    attributes = event.workflow_execution_paused_event_attributes
    info = WorkflowExecutionPauseInfo(
        identity=attributes.identity, reason=attributes.reason, paused_time=event.event_time
    )
    PAUSE.of(run).put("", info)
    run.set_status(enums.WORKFLOW_EXECUTION_STATUS_PAUSED)
    show_pauses(run)


def _apply_unpaused(run: WorkflowRun, event: HistoryEvent) -> None:
    PAUSE.of(run).remove("")
    run.set_status(enums.WORKFLOW_EXECUTION_STATUS_RUNNING)
    show_pauses(run)


def show_pauses(run: WorkflowRun) -> None:
    """Name the run's own pause, and the types of its paused activities, in a search attribute."""
    labels = sorted(filter(None, ACTIVITIES.of(run).count_by(_activity_label)))
    if (info := PAUSE.of(run).get("")) is not None:
        reasons = [f"Reason:{info.reason}"] if info.reason else []
        labels = [f"Workflow:{run.key.workflow_id}", *reasons, *labels]
    properties.set_keywords(run, "TemporalPauseInfo", tuple(labels))


def _activity_label(activity: PendingActivity) -> str:
    return f"property:activityType={activity.activity_type}" if activity.HasField("pause") else ""


def _describe(run: WorkflowRun, response: api.DescribeWorkflowExecutionResponse) -> None:
    if (info := PAUSE.of(run).get("")) is not None:
        response.workflow_extended_info.pause_info.CopyFrom(info)


COMPONENT = Component(
    collections=[PAUSE],
    lifecycle=Lifecycle("run's pause", _MOVES),
    events={_PAUSED: _apply_paused, _UNPAUSED: _apply_unpaused},
    holds_back=lambda run, task_type: run.is_paused,
    describe=_describe,
)
