"""Child workflows, as their parent sees them."""

from temporalio.api.command.v1 import StartChildWorkflowExecutionCommandAttributes
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import (
    ParentClosePolicy,
    StartChildWorkflowExecutionFailedCause,
    WorkflowIdConflictPolicy,
    WorkflowIdReusePolicy,
)
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.enums.v1 import task_queue_pb2 as queues
from temporalio.api.history.v1 import HistoryEvent

from tt_persist._api.cron import check_cron
from tt_persist._api.retry import check_retry_policy, fill_retry_defaults
from tt_persist._api.times import set_ns
from tt_persist._kinds.base.entries import Collection
from tt_persist._kinds.workflow.calls_pb2 import RecordChildClosedRequest, StartOnBehalfRequest
from tt_persist._kinds.workflow.components import properties
from tt_persist._kinds.workflow.components.activities import commands as activity
from tt_persist._kinds.workflow.machine import buffer, callbacks, checks, start
from tt_persist._kinds.workflow.machine.fields import attributes_of, copy_set
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import PendingChild, WorkflowIntent
from tt_persist.execution import WorkflowKey

CHILDREN = Collection("c", "children", PendingChild)

_COMMAND = "StartChildWorkflowExecutionCommand"
_TIMEOUTS = ("workflow_execution_timeout", "workflow_run_timeout", "workflow_task_timeout")
_INPUTS = ("input", "retry_policy", "header", "memo")

# The child's closing event, the parent's event for it, and the fields that carry over.
_CLOSINGS = {
    types.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED: (
        types.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_COMPLETED,
        ("result",),
    ),
    types.EVENT_TYPE_WORKFLOW_EXECUTION_FAILED: (
        types.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_FAILED,
        ("failure",),
    ),
    types.EVENT_TYPE_WORKFLOW_EXECUTION_CANCELED: (
        types.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_CANCELED,
        ("details",),
    ),
    types.EVENT_TYPE_WORKFLOW_EXECUTION_TIMED_OUT: (
        types.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_TIMED_OUT,
        (),
    ),
    types.EVENT_TYPE_WORKFLOW_EXECUTION_TERMINATED: (
        types.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_TERMINATED,
        (),
    ),
}


def initiate(
    run: WorkflowRun, command: StartChildWorkflowExecutionCommandAttributes, completed_event_id: int
) -> HistoryEvent:
    namespace = run.step.namespace_named(command.namespace)
    checks.check_name(run, command.workflow_id, "WorkflowId", _COMMAND)
    checks.check_name(run, command.workflow_type.name, "WorkflowType", _COMMAND)
    execution_ns, run_ns, task_ns = (
        checks.check_duration(getattr(command, name), name) for name in _TIMEOUTS
    )
    run_ns, task_ns = start.clamp_timeouts(execution_ns, run_ns, task_ns)
    check_retry_policy(command.retry_policy)
    check_cron(command.cron_schedule)
    checks.check_priority(command.priority)
    checks.refuse_unbuilt(command, "versioning_override")
    checks.check_payload(run, command.input, f"{_COMMAND}Attributes. Input")
    checks.check_memo(run, command.memo, f"{_COMMAND}Attributes.Memo")
    limit, cause = run.step.limits.pending_children, "PENDING_CHILD_WORKFLOWS_LIMIT_EXCEEDED"
    checks.check_room(run.children, limit, "pending child workflow executions", cause)

    event = run.add_event(types.EVENT_TYPE_START_CHILD_WORKFLOW_EXECUTION_INITIATED)
    attributes = event.start_child_workflow_execution_initiated_event_attributes
    attributes.workflow_task_completed_event_id = completed_event_id
    attributes.namespace, attributes.namespace_id = namespace.name, namespace.id
    attributes.workflow_id, attributes.control = command.workflow_id, command.control
    attributes.task_queue.name = checks.check_task_queue(run, command.task_queue.name, _COMMAND)
    attributes.task_queue.kind = queues.TASK_QUEUE_KIND_NORMAL
    attributes.cron_schedule = command.cron_schedule
    attributes.inherit_build_id = command.inherit_build_id
    attributes.parent_close_policy = (
        command.parent_close_policy or ParentClosePolicy.PARENT_CLOSE_POLICY_TERMINATE
    )
    attributes.workflow_id_reuse_policy = (
        command.workflow_id_reuse_policy
        or WorkflowIdReusePolicy.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE
    )
    set_ns(attributes.workflow_run_timeout, run_ns)
    set_ns(attributes.workflow_task_timeout, task_ns)
    copy_set(attributes, command, "workflow_type", "priority", "workflow_execution_timeout")
    copy_set(attributes, command, *_INPUTS)
    if command.HasField("retry_policy"):
        fill_retry_defaults(attributes.retry_policy)
    if command.HasField("search_attributes"):
        attributes.search_attributes.CopyFrom(
            properties.checked_attributes(run, command.search_attributes, namespace)
        )
    properties.drop_empty(attributes)
    track(run, event)
    run.initiated_child_ids.add(command.workflow_id)
    run.intents.append(WorkflowIntent(start_child=event.event_id))
    return event


def track(run: WorkflowRun, event: HistoryEvent) -> None:
    attributes = event.start_child_workflow_execution_initiated_event_attributes
    child = PendingChild(
        namespace=attributes.namespace,
        namespace_id=attributes.namespace_id,
        workflow_id=attributes.workflow_id,
        first_run_id=run.step.new_id(),
        workflow_type=attributes.workflow_type.name,
        close_policy=attributes.parent_close_policy,
    )
    run.children.put(event.event_id, child)


def start_request(run: WorkflowRun, initiated_event_id: int) -> StartOnBehalfRequest | None:
    """How to start the child, unless it has been started or the parent has closed."""
    child = run.children.get(initiated_event_id)
    if child is None or child.started or not run.is_open:
        return None
    event = run.events.get(initiated_event_id)
    initiated = event.start_child_workflow_execution_initiated_event_attributes
    on_behalf = StartOnBehalfRequest(run_id=child.first_run_id)
    request = on_behalf.request
    request.namespace, request.workflow_id = child.namespace, child.workflow_id
    request.request_id = f"{run.run_id}:{initiated_event_id}:0"
    request.cron_schedule = initiated.cron_schedule
    request.workflow_id_reuse_policy = initiated.workflow_id_reuse_policy
    if (
        request.workflow_id_reuse_policy
        == WorkflowIdReusePolicy.WORKFLOW_ID_REUSE_POLICY_TERMINATE_IF_RUNNING
    ):
        request.workflow_id_conflict_policy = (
            WorkflowIdConflictPolicy.WORKFLOW_ID_CONFLICT_POLICY_TERMINATE_EXISTING
        )
    copy_set(request, initiated, "workflow_type", "task_queue", "search_attributes")
    copy_set(request, initiated, *_TIMEOUTS, *_INPUTS)
    copy_set(request, event, "user_metadata")
    if initiated.HasField("priority") or run.state.HasField("priority"):
        request.priority.CopyFrom(activity.inherited_priority(run, initiated.priority))
    parent = on_behalf.parent
    parent.CopyFrom(callbacks.to_parent(run, initiated_event_id))
    parent.namespace = run.step.namespace.name
    parent.root.CopyFrom(
        run.state.parent.root if run.state.HasField("parent") else parent.execution
    )
    return on_behalf


def record_started(run: WorkflowRun, initiated_event_id: int) -> None:
    child = run.children.get(initiated_event_id)
    if child is None or child.started or not run.is_open:
        return
    initiated = attributes_of(run.events.get(initiated_event_id))
    event = buffer.add_outside_event(run, types.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_STARTED)
    attributes = event.child_workflow_execution_started_event_attributes
    attributes.workflow_execution.CopyFrom(
        WorkflowExecution(workflow_id=child.workflow_id, run_id=child.first_run_id)
    )
    copy_set(attributes, initiated, "header")
    _name_child(event, child, initiated_event_id)
    child.started, child.started_event_id = True, event.event_id
    run.children.put(initiated_event_id, child)


def record_not_started(
    run: WorkflowRun,
    initiated_event_id: int,
    cause: StartChildWorkflowExecutionFailedCause.ValueType,
) -> None:
    child = run.children.get(initiated_event_id)
    if child is None or child.started or not run.is_open:
        return
    initiated = attributes_of(run.events.get(initiated_event_id))
    event = buffer.add_outside_event(run, types.EVENT_TYPE_START_CHILD_WORKFLOW_EXECUTION_FAILED)
    attributes = event.start_child_workflow_execution_failed_event_attributes
    attributes.workflow_id, attributes.cause = child.workflow_id, cause
    attributes.control = initiated.control
    _name_child(event, child, initiated_event_id)
    run.children.remove(initiated_event_id)


def awaits(run: WorkflowRun, request: RecordChildClosedRequest) -> bool:
    child = run.children.get(request.initiated_event_id)
    return run.is_open and child is not None and child.first_run_id == request.child_first_run_id


def record_closed(run: WorkflowRun, request: RecordChildClosedRequest) -> None:
    if not awaits(run, request):
        return
    # A child can be terminated, or time out, before its start has been recorded.
    record_started(run, request.initiated_event_id)
    child = run.children.get(request.initiated_event_id)
    assert child is not None
    closing = request.closing_event
    event_type, carried = _CLOSINGS[closing.event_type]
    event = buffer.add_outside_event(run, event_type)
    attributes = getattr(event, f"child_{closing.WhichOneof('attributes')}")
    attributes.workflow_execution.CopyFrom(request.child)
    attributes.started_event_id = child.started_event_id
    copy_set(attributes, attributes_of(closing), *carried)
    if hasattr(attributes, "retry_state"):
        attributes.retry_state = attributes_of(closing).retry_state
    _name_child(event, child, request.initiated_event_id)
    run.children.remove(request.initiated_event_id)


def _name_child(event: HistoryEvent, child: PendingChild, initiated_event_id: int) -> None:
    attributes = attributes_of(event)
    attributes.namespace, attributes.namespace_id = child.namespace, child.namespace_id
    attributes.workflow_type.name = child.workflow_type
    attributes.initiated_event_id = initiated_event_id


def inquiry(run: WorkflowRun, initiated_event_id: int, pending: PendingChild) -> WorkflowIntent:
    """The task that tells the run how a started child has ended, if it has."""
    key = WorkflowKey(pending.namespace_id, pending.workflow_id)
    parent = callbacks.to_parent(run, initiated_event_id)
    return callbacks.inquiry(key, pending.first_run_id, parent=parent)
