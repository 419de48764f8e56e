"""The start of a run, and the policies that apply when its workflow ID has been used before."""

from typing import Any

from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.enums.v1 import task_queue_pb2 as queues
from temporalio.api.enums.v1 import workflow_pb2 as enums
from temporalio.api.errordetails.v1 import WorkflowExecutionAlreadyStartedFailure
from temporalio.api.history.v1 import HistoryEvent, WorkflowExecutionStartedEventAttributes
from temporalio.api.workflowservice.v1 import StartWorkflowExecutionRequest

from tt_persist._api.cron import next_cron_time_ns
from tt_persist._api.errors import AlreadyExists
from tt_persist._api.nexus import serialization_context
from tt_persist._api.retry import fill_retry_defaults
from tt_persist._api.search_attributes import with_types
from tt_persist._api.times import SECOND_NS, duration_ns, set_ns, timestamp_ns
from tt_persist._api.versions import version_of_worker
from tt_persist._kinds.base.moves import NONE
from tt_persist._kinds.workflow.calls_pb2 import InheritedVersioning, StartOnBehalfRequest
from tt_persist._kinds.workflow.machine import (
    buffer,
    builds,
    checks,
    reset,
    waiters,
    workflow_task,
)
from tt_persist._kinds.workflow.machine.component import Component, Lifecycle, Reapply
from tt_persist._kinds.workflow.machine.fields import copy_set
from tt_persist._kinds.workflow.machine.repeats import APPLIED_REQUESTS
from tt_persist._kinds.workflow.machine.run import ATTACHED_REQUESTS, WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import AttachedRequest, WorkflowIntent

INHERITED_VERSIONING: tuple[Any, ...] = tuple(InheritedVersioning.DESCRIPTOR.fields_by_name)
"""The fields of a Started event, any of which makes the run a versioned one."""

_DEFAULT_TASK_TIMEOUT_NS = 10 * SECOND_NS
_MAX_TASK_TIMEOUT_NS = 120 * SECOND_NS
_OPTIONS_UPDATED = types.EVENT_TYPE_WORKFLOW_EXECUTION_OPTIONS_UPDATED
_COPIED_FROM_REQUEST = (
    "input",
    "header",
    "memo",
    "search_attributes",
    "priority",
    "retry_policy",
    "versioning_override",
    # SDKs show a timeout that is absent as None, and one that is present as a zero duration.
    "workflow_execution_timeout",
    "workflow_run_timeout",
)


def begin(
    run: WorkflowRun,
    request: StartWorkflowExecutionRequest,
    on_behalf: StartOnBehalfRequest | None = None,
) -> HistoryEvent:
    """Start the first run of a chain. The caller schedules its first workflow task."""
    now_ns = run.step.now_ns
    event = run.add_event(types.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED)
    attributes = event.workflow_execution_started_event_attributes
    attributes.workflow_type.name = request.workflow_type.name
    attributes.task_queue.name = request.task_queue.name
    attributes.identity = request.identity
    attributes.attempt = 1
    attributes.first_execution_run_id = run.run_id
    copy_set(attributes, request, *_COPIED_FROM_REQUEST)
    copy_set(event, request, "user_metadata")
    if request.links:
        event.links.extend(request.links)
    if request.completion_callbacks:
        attributes.completion_callbacks.extend(request.completion_callbacks)
    if context := serialization_context.read(request):
        serialization_context.write(attributes, serialization_context.checked(context))

    backoff_ns = duration_ns(request.workflow_start_delay)
    if request.cron_schedule:
        attributes.cron_schedule = request.cron_schedule
        attributes.initiator = enums.CONTINUE_AS_NEW_INITIATOR_CRON_SCHEDULE
        backoff_ns = cron_backoff_ns(request.cron_schedule, now_ns, now_ns) or 0
    set_ns(attributes.first_workflow_task_backoff, backoff_ns)
    execution_timeout_ns = duration_ns(request.workflow_execution_timeout)
    if execution_timeout_ns:
        expires_at_ns = now_ns + backoff_ns + execution_timeout_ns
        set_ns(attributes.workflow_execution_expiration_time, expires_at_ns)
    run_ns = duration_ns(request.workflow_run_timeout)
    task_ns = duration_ns(request.workflow_task_timeout)
    set_timeouts(attributes, execution_timeout_ns, run_ns, task_ns)
    if on_behalf is not None:
        copy_set(attributes, on_behalf, "last_completion_result", "continued_failure")
        copy_set(attributes, on_behalf.versioning, *INHERITED_VERSIONING)
        waiters.inherit(run.state, on_behalf)
        run.state.awaits_parent = on_behalf.HasField("parent")
    open_run(run, event, request.request_id)
    if run.state.is_versioned and (pinned := attributes.versioning_override.pinned).behavior:
        run.intents.append(WorkflowIntent(reactivate_version=pinned.version))
    return event


def cron_backoff_ns(schedule: str, since_ns: int, now_ns: int) -> int | None:
    """Return the wait for the schedule's next time, rounded up to a second, if it has one."""
    next_ns = next_cron_time_ns(schedule, max(since_ns, now_ns), since_ns)
    return None if next_ns is None else -((now_ns - next_ns) // SECOND_NS) * SECOND_NS


def clamp_timeouts(execution_ns: int, run_ns: int, task_ns: int) -> tuple[int, int]:
    """Return the run and task timeouts, each within the one above it. Zero means none."""
    if execution_ns:
        run_ns = min(run_ns or execution_ns, execution_ns)
    task_ns = min(task_ns or _DEFAULT_TASK_TIMEOUT_NS, _MAX_TASK_TIMEOUT_NS)
    return run_ns, min(task_ns, run_ns or task_ns)


def set_timeouts(
    started: WorkflowExecutionStartedEventAttributes, execution_ns: int, run_ns: int, task_ns: int
) -> None:
    run_ns, task_ns = clamp_timeouts(execution_ns, run_ns, task_ns)
    if execution_ns:
        set_ns(started.workflow_execution_timeout, execution_ns)
    if run_ns:
        set_ns(started.workflow_run_timeout, run_ns)
    set_ns(started.workflow_task_timeout, task_ns)


def open_run(run: WorkflowRun, event: HistoryEvent, request_id: str) -> None:
    """Complete the Started event with what every start shares, and apply it."""
    attributes = event.workflow_execution_started_event_attributes
    attributes.workflow_id = run.key.workflow_id
    attributes.original_execution_run_id = run.run_id
    attributes.task_queue.kind = queues.TASK_QUEUE_KIND_NORMAL
    if attributes.HasField("retry_policy"):
        fill_retry_defaults(attributes.retry_policy)
    if attributes.HasField("search_attributes"):
        typed = with_types(attributes.search_attributes, run.step.namespace)
        attributes.search_attributes.CopyFrom(typed)
    checks.drop_empty(attributes)
    if run.state.HasField("parent"):
        parent = run.state.parent
        attributes.parent_workflow_namespace = parent.namespace
        attributes.parent_workflow_namespace_id = parent.namespace_id
        attributes.parent_workflow_execution.CopyFrom(parent.execution)
        attributes.parent_initiated_event_id = parent.initiated_event_id
        attributes.root_workflow_execution.CopyFrom(parent.root)
    run.state.request_id = request_id
    run.apply(event)


def _apply_started(run: WorkflowRun, event: HistoryEvent) -> None:
    state, attributes = run.state, event.workflow_execution_started_event_attributes
    run.set_status(enums.WORKFLOW_EXECUTION_STATUS_RUNNING)
    state.workflow_type = attributes.workflow_type.name
    state.task_queue = attributes.task_queue.name
    state.started_at_ns = timestamp_ns(event.event_time)
    state.backoff_ns = duration_ns(attributes.first_workflow_task_backoff)
    state.task_timeout_ns = duration_ns(attributes.workflow_task_timeout)
    state.run_timeout_ns = duration_ns(attributes.workflow_run_timeout)
    state.execution_timeout_ns = duration_ns(attributes.workflow_execution_timeout)
    state.may_restart = attributes.HasField("retry_policy") or bool(attributes.cron_schedule)
    state.nexus_context = serialization_context.read(attributes)
    if attributes.first_execution_run_id != run.run_id:
        state.first_run_id = attributes.first_execution_run_id
    copy_set(state, attributes, "priority")
    if attributes.parent_initiated_event_id:
        parent = state.parent
        parent.namespace = attributes.parent_workflow_namespace
        parent.namespace_id = attributes.parent_workflow_namespace_id
        parent.execution.CopyFrom(attributes.parent_workflow_execution)
        parent.initiated_event_id = attributes.parent_initiated_event_id
        parent.root.CopyFrom(attributes.root_workflow_execution)
    if any(map(attributes.HasField, INHERITED_VERSIONING)):
        run.components.versioning.apply_started(run, event)
    if state.run_timeout_ns:
        _set_expiry(run, timestamp_ns(attributes.workflow_execution_expiration_time))
    if attributes.HasField("prev_auto_reset_points"):
        builds.inherit(run, event)
    run.visibility_changed = True


def _apply_task_failed(run: WorkflowRun, event: HistoryEvent) -> None:
    """Start the run's clocks again if a reset has made it."""
    if workflow_task.is_reset(event):
        state = run.state
        state.original_started_at_ns = state.original_started_at_ns or state.started_at_ns
        state.started_at_ns, state.backoff_ns = timestamp_ns(event.event_time), 0
        if state.run_timeout_ns:
            timeout_ns = state.execution_timeout_ns
            _set_expiry(run, timeout_ns and state.started_at_ns + timeout_ns)


def _set_expiry(run: WorkflowRun, execution_expires_at_ns: int) -> None:
    state = run.state
    expires_at_ns = state.started_at_ns + state.backoff_ns + state.run_timeout_ns
    state.execution_expires_at_ns = execution_expires_at_ns
    state.run_expires_at_ns = min(expires_at_ns, execution_expires_at_ns or expires_at_ns)
    run.wake_by(state.run_expires_at_ns)


def first_task_at_ns(run: WorkflowRun) -> int:
    """Return when the run's backoff ends, or zero if it is not waiting for that."""
    state = run.state
    if state.backoff_ns and run.never_had_task and not (state.awaits_parent or run.is_paused):
        return state.started_at_ns + state.backoff_ns
    return 0


def schedule_first_task(run: WorkflowRun) -> None:
    """Schedule the first workflow task now, or ask to be woken when the backoff ends.

    A run that awaits its parent, or is paused, calls this again when that is over.
    """
    run.needs_task = False
    if due_ns := first_task_at_ns(run):
        run.wake_by(due_ns)
    elif run.never_had_task and not (run.state.awaits_parent or run.is_paused):
        workflow_task.schedule(run)


def may_start_eagerly(run: WorkflowRun, request: StartWorkflowExecutionRequest) -> bool:
    """Say whether the first task is due now, and is not pinned to another version's workers."""
    override = request.versioning_override
    worker = version_of_worker(request.eager_worker_deployment_options)
    is_elsewhere = override.HasField("pinned") and override.pinned.version != worker
    return not run.state.backoff_ns and not is_elsewhere


def start_eagerly(
    run: WorkflowRun, event: HistoryEvent, request: StartWorkflowExecutionRequest
) -> None:
    event.workflow_execution_started_event_attributes.eager_execution_accepted = True
    workflow_task.schedule(run, dispatch=False)
    options = request.eager_worker_deployment_options
    build_id = "" if version_of_worker(options) else options.build_id
    workflow_task.start(run, request.request_id, request.identity, build_id)


def release_child(run: WorkflowRun) -> None:
    """Let a child run begin, now that its parent has recorded its start."""
    if run.is_open and run.state.awaits_parent:
        run.state.awaits_parent = False
        schedule_first_task(run)


def was_started_by(run: WorkflowRun, request_id: str) -> bool:
    return request_id == run.state.request_id or request_id in run.attached_requests


def attach(run: WorkflowRun, request: StartWorkflowExecutionRequest) -> None:
    """Record, if the request asks for it, that it was answered with this open run."""
    if not request.HasField("on_conflict_options"):
        return
    options = request.on_conflict_options
    event = buffer.add_outside_event(run, _OPTIONS_UPDATED)
    run.needs_task = False
    event.worker_may_ignore = True
    attributes = event.workflow_execution_options_updated_event_attributes
    attributes.SetInParent()
    if options.attach_links:
        event.links.extend(request.links)
    if options.attach_completion_callbacks:
        attributes.attached_completion_callbacks.extend(request.completion_callbacks)
    if options.attach_request_id:
        attributes.attached_request_id = request.request_id
    run.apply(event)


def _apply_options_updated(run: WorkflowRun, event: HistoryEvent) -> None:
    updated = event.workflow_execution_options_updated_event_attributes
    if updated.HasField("priority"):
        run.state.priority.CopyFrom(updated.priority)
        run.visibility_changed = True
    if request_id := updated.attached_request_id:
        attached = AttachedRequest(event_type=event.event_type, event_id=event.event_id)
        run.attached_requests.put(request_id, attached)


def check_id_policies(current: WorkflowRun, request: StartWorkflowExecutionRequest) -> None:
    """Refuse the request unless it may use the current run, or replace it."""
    policy = request.workflow_id_reuse_policy
    names = f"WorkflowId: {current.key.workflow_id}, RunId: {current.run_id}."
    if current.is_open:
        if request.workflow_id_conflict_policy in (
            enums.WORKFLOW_ID_CONFLICT_POLICY_USE_EXISTING,
            enums.WORKFLOW_ID_CONFLICT_POLICY_TERMINATE_EXISTING,
        ):
            return
        message = f"Workflow execution is already running. {names}"
    elif policy == enums.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE:
        message = f"Workflow execution already finished. {names} "
        message += "Workflow Id reuse policy: reject duplicate workflow Id."
    elif (
        policy == enums.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE_FAILED_ONLY
        and current.state.status == enums.WORKFLOW_EXECUTION_STATUS_COMPLETED
    ):
        message = f"Workflow execution already finished successfully. {names} "
        message += "Workflow Id reuse policy: allow duplicate workflow Id if last run failed."
    else:
        return
    detail = WorkflowExecutionAlreadyStartedFailure(
        start_request_id=current.state.request_id, run_id=current.run_id
    )
    raise AlreadyExists(message, detail)


COMPONENT = Component(
    lifecycle=Lifecycle("run's options", {NONE: {_OPTIONS_UPDATED: NONE}}),
    collections=[ATTACHED_REQUESTS, APPLIED_REQUESTS],
    events={
        types.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED: _apply_started,
        types.EVENT_TYPE_WORKFLOW_TASK_FAILED: _apply_task_failed,
        _OPTIONS_UPDATED: _apply_options_updated,
    },
    on_numbered={_OPTIONS_UPDATED: _apply_options_updated},
    reapply={_OPTIONS_UPDATED: Reapply(reset.repeat, is_wanted=lambda request: True)},
)
