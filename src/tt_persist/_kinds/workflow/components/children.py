"""Child workflows, as their parent sees them."""

import copy
from typing import TypeAlias

from temporalio.api.command.v1 import StartChildWorkflowExecutionCommandAttributes
from temporalio.api.enums.v1 import EventType, StartChildWorkflowExecutionFailedCause
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.enums.v1 import task_queue_pb2 as queues
from temporalio.api.enums.v1 import workflow_pb2 as enums
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.cron import check_cron
from tt_persist._api.fields import convert
from tt_persist._api.retry import check_retry_policy, fill_retry_defaults
from tt_persist._api.times import set_ns
from tt_persist._kinds.base.entries import Collection
from tt_persist._kinds.base.moves import NONE
from tt_persist._kinds.workflow.calls_pb2 import RecordChildClosedRequest, StartOnBehalfRequest
from tt_persist._kinds.workflow.components.versioning import inheritance
from tt_persist._kinds.workflow.machine import buffer, checks, fields, reset, start, waiters
from tt_persist._kinds.workflow.machine.commands import on_command
from tt_persist._kinds.workflow.machine.component import Component, Lifecycle, Reapply, Scratch
from tt_persist._kinds.workflow.machine.fields import attributes_of, copy_set
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import PendingChild, WorkflowIntent
from tt_persist.execution import WorkflowKey

CHILDREN = Collection("c", "children", PendingChild)
JUST_INITIATED = Scratch(set[str])
"""The workflow IDs of the children that this workflow task has initiated."""

StartFailure: TypeAlias = StartChildWorkflowExecutionFailedCause.ValueType
_COMMAND = "StartChildWorkflowExecutionCommand"
_TIMEOUTS = ("workflow_execution_timeout", "workflow_run_timeout", "workflow_task_timeout")
_STARTED = types.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_STARTED
_ENDINGS = [
    types.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_COMPLETED,
    types.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_FAILED,
    types.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_CANCELED,
    types.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_TIMED_OUT,
    types.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_TERMINATED,
]

_MOVES = {
    NONE: {types.EVENT_TYPE_START_CHILD_WORKFLOW_EXECUTION_INITIATED: "initiated"},
    "initiated": {
        _STARTED: "started",
        types.EVENT_TYPE_START_CHILD_WORKFLOW_EXECUTION_FAILED: NONE,
    },
    "started": dict.fromkeys(_ENDINGS, NONE),
}


@on_command(
    "START_CHILD_WORKFLOW_EXECUTION",
    read="namespace workflow_id workflow_type task_queue input parent_close_policy control header "
    "workflow_execution_timeout workflow_run_timeout workflow_task_timeout retry_policy memo "
    "workflow_id_reuse_policy cron_schedule priority search_attributes inherit_build_id",
    refused={"versioning_override": "a versioning override for a child workflow"},
    cause="BAD_START_CHILD_EXECUTION_ATTRIBUTES",
)
def _initiate(
    run: WorkflowRun, command: StartChildWorkflowExecutionCommandAttributes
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
    checks.check_payload(run, command.input, f"{_COMMAND}Attributes. Input")
    checks.check_memo(run, command.memo, f"{_COMMAND}Attributes.Memo")
    limit, cause = run.step.limits.pending_children, "PENDING_CHILD_WORKFLOWS_LIMIT_EXCEEDED"
    checks.check_count(CHILDREN.of(run), limit, "pending child workflow executions", cause)

    event = run.add_event(types.EVENT_TYPE_START_CHILD_WORKFLOW_EXECUTION_INITIATED)
    attributes = event.start_child_workflow_execution_initiated_event_attributes
    attributes.namespace, attributes.namespace_id = namespace.name, namespace.id
    attributes.workflow_id, attributes.control = command.workflow_id, command.control
    attributes.task_queue.name = checks.check_task_queue(run, command.task_queue.name, _COMMAND)
    attributes.task_queue.kind = queues.TASK_QUEUE_KIND_NORMAL
    attributes.cron_schedule = command.cron_schedule
    attributes.inherit_build_id = command.inherit_build_id
    attributes.parent_close_policy = (
        command.parent_close_policy or enums.PARENT_CLOSE_POLICY_TERMINATE
    )
    attributes.workflow_id_reuse_policy = (
        command.workflow_id_reuse_policy or enums.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE
    )
    set_ns(attributes.workflow_run_timeout, run_ns)
    set_ns(attributes.workflow_task_timeout, task_ns)
    copy_set(attributes, command, "workflow_type", "priority", "workflow_execution_timeout")
    copy_set(attributes, command, "input", "retry_policy", "header", "memo")
    if command.HasField("retry_policy"):
        fill_retry_defaults(attributes.retry_policy)
    if command.HasField("search_attributes"):
        typed = checks.typed_search_attributes(run, command.search_attributes, namespace)
        attributes.search_attributes.CopyFrom(typed)
    checks.drop_empty(attributes)
    run.apply(event)
    _choose_run_id(run, event.event_id)
    JUST_INITIATED.of(run).add(command.workflow_id)
    run.intents.append(WorkflowIntent(start_child=event.event_id))
    return event


def _apply_initiated(run: WorkflowRun, event: HistoryEvent) -> None:
    attributes = event.start_child_workflow_execution_initiated_event_attributes
    child = PendingChild(
        namespace=attributes.namespace,
        namespace_id=attributes.namespace_id,
        workflow_id=attributes.workflow_id,
        workflow_type=attributes.workflow_type.name,
        close_policy=attributes.parent_close_policy,
    )
    CHILDREN.of(run).put(event.event_id, child)


def _choose_run_id(run: WorkflowRun, initiated_event_id: int) -> None:
    child = CHILDREN.of(run).edit(initiated_event_id)
    assert child is not None
    child.first_run_id = run.step.new_id()


def start_request(run: WorkflowRun, initiated_event_id: int) -> StartOnBehalfRequest | None:
    """Return the request that starts the child, unless it has started or the parent has closed."""
    child = CHILDREN.of(run).get(initiated_event_id)
    if child is None or child.started or not run.is_open:
        return None
    event = run.events.get(initiated_event_id)
    initiated = event.start_child_workflow_execution_initiated_event_attributes
    request = convert(initiated, api.StartWorkflowExecutionRequest)
    request.request_id = f"{run.run_id}:{initiated_event_id}:0"
    if request.workflow_id_reuse_policy == enums.WORKFLOW_ID_REUSE_POLICY_TERMINATE_IF_RUNNING:
        request.workflow_id_conflict_policy = enums.WORKFLOW_ID_CONFLICT_POLICY_TERMINATE_EXISTING
    copy_set(request, event, "user_metadata")
    if initiated.HasField("priority") or run.state.HasField("priority"):
        request.priority.CopyFrom(fields.inherited_priority(run.state.priority, initiated.priority))
    parent = waiters.to_parent(run, initiated_event_id)
    parent.namespace = run.step.namespace.name
    is_root = not run.state.HasField("parent")
    parent.root.CopyFrom(parent.execution if is_root else run.state.parent.root)
    call = StartOnBehalfRequest(request=request, run_id=child.first_run_id, parent=parent)
    if run.state.is_versioned and child.namespace_id == run.key.namespace_id:
        call.versioning.CopyFrom(inheritance.bequest_of(run))
        call.changes_task_queue = request.task_queue.name != run.state.task_queue
    return call


def record_started(run: WorkflowRun, initiated_event_id: int) -> None:
    child = CHILDREN.of(run).get(initiated_event_id)
    if child is None or child.started or not run.is_open:
        return
    initiated = attributes_of(run.events.get(initiated_event_id))
    event = buffer.add_outside_event(run, _STARTED)
    attributes = event.child_workflow_execution_started_event_attributes
    execution = attributes.workflow_execution
    execution.workflow_id, execution.run_id = child.workflow_id, child.first_run_id
    copy_set(attributes, initiated, "header")
    _name_child(event, child, initiated_event_id)
    run.apply(event)


def _apply_started(run: WorkflowRun, event: HistoryEvent) -> None:
    attributes = event.child_workflow_execution_started_event_attributes
    # When the event leaves the buffer and gets its ID, the child may have closed.
    if (child := CHILDREN.of(run).edit(attributes.initiated_event_id)) is not None:
        child.started, child.started_event_id = True, event.event_id
        child.first_run_id = attributes.workflow_execution.run_id


def record_not_started(run: WorkflowRun, initiated_event_id: int, cause: StartFailure) -> None:
    child = CHILDREN.of(run).get(initiated_event_id)
    if child is None or child.started or not run.is_open:
        return
    initiated = attributes_of(run.events.get(initiated_event_id))
    event = buffer.add_outside_event(run, types.EVENT_TYPE_START_CHILD_WORKFLOW_EXECUTION_FAILED)
    attributes = event.start_child_workflow_execution_failed_event_attributes
    attributes.workflow_id, attributes.cause = child.workflow_id, cause
    attributes.control = initiated.control
    _name_child(event, child, initiated_event_id)
    run.apply(event)


def awaits(run: WorkflowRun, request: RecordChildClosedRequest) -> bool:
    """Say whether the run is waiting for the child that has closed."""
    child = CHILDREN.of(run).get(request.initiated_event_id)
    return run.is_open and child is not None and child.first_run_id == request.child_first_run_id


def record_closed(run: WorkflowRun, request: RecordChildClosedRequest) -> None:
    if not awaits(run, request):
        return
    # A child can be terminated, or time out, before its start has been recorded.
    record_started(run, request.initiated_event_id)
    child = CHILDREN.of(run).get(request.initiated_event_id)
    assert child is not None
    closing = request.closing_event
    # The parent's event is named after the child's, and shares its result, failure or details.
    name = EventType.Name(closing.event_type).replace("EVENT_TYPE_", "EVENT_TYPE_CHILD_")
    event = buffer.add_outside_event(run, EventType.Value(name))
    attributes = attributes_of(event)
    attributes.CopyFrom(convert(attributes_of(closing), type(attributes)))
    attributes.workflow_execution.CopyFrom(request.child)
    attributes.started_event_id = child.started_event_id
    _name_child(event, child, request.initiated_event_id)
    run.apply(event)


def _apply_ended(run: WorkflowRun, event: HistoryEvent) -> None:
    CHILDREN.of(run).remove(attributes_of(event).initiated_event_id)


def _name_child(event: HistoryEvent, child: PendingChild, initiated_event_id: int) -> None:
    attributes = attributes_of(event)
    attributes.namespace, attributes.namespace_id = child.namespace, child.namespace_id
    attributes.workflow_type.name = child.workflow_type
    attributes.initiated_event_id = initiated_event_id


def inquiry(run: WorkflowRun, initiated_event_id: int, pending: PendingChild) -> WorkflowIntent:
    """Return the transfer task that tells the run how a started child has ended, if it has."""
    key = WorkflowKey(pending.namespace_id, pending.workflow_id)
    parent = waiters.to_parent(run, initiated_event_id)
    return waiters.inquiry(key, pending.first_run_id, parent=parent)


def _reapply(run: WorkflowRun, source: HistoryEvent) -> None:
    """Repeat the start or the close of a child that was pending at the reset point."""
    attributes, is_start = attributes_of(source), source.event_type == _STARTED
    child = CHILDREN.of(run).get(attributes.initiated_event_id)
    if child is None or child.workflow_id != attributes.workflow_execution.workflow_id:
        return
    if child.started != is_start:
        source = copy.deepcopy(source)
        if not is_start:
            attributes_of(source).started_event_id = child.started_event_id
        reset.repeat(run, source)


def _resume(run: WorkflowRun) -> None:
    for event_id, child in CHILDREN.of(run).numbered():
        if child.started:
            # A child that closed while no run waited for it will not report again.
            run.intents.append(inquiry(run, event_id, child))
        else:
            _choose_run_id(run, event_id)


def _owed(run: WorkflowRun) -> list[WorkflowIntent]:
    pending = CHILDREN.of(run).numbered()
    return [WorkflowIntent(start_child=event_id) for event_id, each in pending if not each.started]


def _enforce_close_policies(run: WorkflowRun) -> None:
    # After a reset, the new run stands in this one's place towards its children.
    for _, child in () if run.state.reset_run_id else CHILDREN.of(run).numbered():
        if child.close_policy != enums.PARENT_CLOSE_POLICY_ABANDON:
            run.intents.append(WorkflowIntent(close_child=child))


def _release_unstarted(run: WorkflowRun) -> None:
    for _, child in CHILDREN.of(run).items():
        if not child.started:
            # It may exist, and be waiting for this run to record its start. The run's close has
            # enforced its policy, so this task only lets it begin.
            release = WorkflowIntent(close_child=child)
            release.close_child.close_policy = enums.PARENT_CLOSE_POLICY_ABANDON
            run.intents.append(release)


def _describe(run: WorkflowRun, response: api.DescribeWorkflowExecutionResponse) -> None:
    for initiated_event_id, child in CHILDREN.of(run).numbered():
        response.pending_children.add(
            workflow_id=child.workflow_id,
            run_id=child.first_run_id if child.started else "",
            workflow_type_name=child.workflow_type,
            initiated_id=initiated_event_id,
            parent_close_policy=child.close_policy,
        )


COMPONENT = Component(
    collections=[CHILDREN],
    lifecycle=Lifecycle("child workflow", _MOVES, "initiated_event_id"),
    commands=[_initiate],
    events={
        types.EVENT_TYPE_START_CHILD_WORKFLOW_EXECUTION_INITIATED: _apply_initiated,
        types.EVENT_TYPE_START_CHILD_WORKFLOW_EXECUTION_FAILED: _apply_ended,
        _STARTED: _apply_started,
        **dict.fromkeys(_ENDINGS, _apply_ended),
    },
    starts=[_STARTED],
    endings=_ENDINGS,
    on_numbered={_STARTED: _apply_started},
    reapply=dict.fromkeys((_STARTED, *_ENDINGS), Reapply(_reapply)),
    owed=_owed,
    resume=_resume,
    on_close=_enforce_close_policies,
    on_delete=_release_unstarted,
    describe=_describe,
    awaits_other_runs=lambda run: bool(CHILDREN.of(run)),
)
