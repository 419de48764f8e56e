"""A run as clients see it, in its description and in its visibility record."""

from temporalio.api.enums.v1 import EventType, PendingWorkflowTaskState, TaskQueueKind
from temporalio.api.workflow.v1 import WorkflowExecutionInfo
from temporalio.api.workflowservice.v1 import DescribeWorkflowExecutionResponse

from tt_persist._api.nexus import serialization_context
from tt_persist._api.search_attributes import decode_attributes, encode_value
from tt_persist._api.times import set_ns
from tt_persist._kinds.workflow.machine import builds
from tt_persist._kinds.workflow.machine.fields import copy_set
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist.namespaces import AttributeType
from tt_persist.visibility import VisibilityRecord


def visibility_record(run: WorkflowRun) -> VisibilityRecord:
    state, closed = run.state, not run.is_open
    details = WorkflowExecutionInfo()
    _fill_details(run, details)
    if closed and state.external_payload_count:
        fields = details.search_attributes.indexed_fields
        for name, value in (
            ("TemporalExternalPayloadCount", state.external_payload_count),
            ("TemporalExternalPayloadSizeBytes", state.external_payload_bytes),
        ):
            fields[name].CopyFrom(encode_value(value, AttributeType.INT))
    attributes = []
    if details.HasField("search_attributes"):
        attributes = decode_attributes(details.search_attributes, run.step.namespace)
    if state.HasField("build") or state.has_earlier_builds or state.is_versioned:
        builds.add_attributes(run, attributes)
    parent = state.parent if state.HasField("parent") else None
    return VisibilityRecord(
        namespace_id=run.key.namespace_id,
        run_id=run.run_id,
        version=run.version,
        workflow_id=run.key.workflow_id,
        start_time_ns=state.started_at_ns,
        execution_time_ns=state.started_at_ns + state.backoff_ns,
        workflow_type=state.workflow_type,
        task_queue=state.task_queue,
        status=state.status,
        close_time_ns=state.closed_at_ns if closed else None,
        history_length=run.events.next_id - 1 if closed else None,
        history_size_bytes=state.history_bytes if closed else None,
        state_transition_count=run.version if closed else None,
        parent_workflow_id=parent.execution.workflow_id if parent else None,
        parent_run_id=parent.execution.run_id if parent else None,
        root_workflow_id=(parent and parent.root.workflow_id) or run.key.workflow_id,
        root_run_id=(parent and parent.root.run_id) or run.run_id,
        attributes=attributes,
        details=details.SerializeToString(),
    )


def _fill_details(run: WorkflowRun, info: WorkflowExecutionInfo) -> None:
    info.first_run_id = run.first_run_id
    info.parent_namespace_id = run.state.parent.namespace_id
    copy_set(info, run.state, "priority")
    for component in run.components_in_use():
        if component.summarize:
            component.summarize(run, info)


def describe(run: WorkflowRun) -> DescribeWorkflowExecutionResponse:
    state = run.state
    response = DescribeWorkflowExecutionResponse()
    config = response.execution_config
    config.task_queue.name = state.task_queue
    config.task_queue.kind = TaskQueueKind.TASK_QUEUE_KIND_NORMAL
    first = run.events.get(1)
    started = first.workflow_execution_started_event_attributes
    copy_set(config, started, "workflow_execution_timeout", "workflow_run_timeout")
    set_ns(config.default_workflow_task_timeout, state.task_timeout_ns)
    copy_set(config, first, "user_metadata")
    _fill_info(run, response.workflow_execution_info)
    _fill_extended_info(run, response)
    for component in run.components_in_use():
        if component.describe:
            component.describe(run, response)
    if run.has_task:
        pending = response.pending_workflow_task
        pending.state = PendingWorkflowTaskState.PENDING_WORKFLOW_TASK_STATE_SCHEDULED
        pending.attempt = state.task_failures + 1
        set_ns(pending.scheduled_time, run.task.scheduled_at_ns)
        set_ns(pending.original_scheduled_time, run.task.first_scheduled_at_ns)
        if run.has_started_task:
            pending.state = PendingWorkflowTaskState.PENDING_WORKFLOW_TASK_STATE_STARTED
            set_ns(pending.started_time, run.task.started_at_ns)
    return response


def _fill_info(run: WorkflowRun, info: WorkflowExecutionInfo) -> None:
    state = run.state
    _fill_details(run, info)
    info.memo.SetInParent()
    info.search_attributes.SetInParent()
    builds.describe(run, info)
    info.execution.workflow_id, info.execution.run_id = run.key.workflow_id, run.run_id
    info.type.name, info.task_queue = state.workflow_type, state.task_queue
    info.status = state.status
    info.history_length = run.events.next_id - 1
    info.history_size_bytes = state.history_bytes
    info.external_payload_count = state.external_payload_count
    info.external_payload_size_bytes = state.external_payload_bytes
    info.state_transition_count = run.version
    execution_at_ns = state.started_at_ns + state.backoff_ns
    set_ns(info.start_time, state.started_at_ns)
    set_ns(info.execution_time, execution_at_ns)
    if state.HasField("parent"):
        info.parent_execution.CopyFrom(state.parent.execution)
    info.root_execution.CopyFrom(state.parent.root if state.HasField("parent") else info.execution)
    if not run.is_open:
        set_ns(info.close_time, state.closed_at_ns)
        info.execution_duration.FromNanoseconds(state.closed_at_ns - execution_at_ns)


def _fill_extended_info(run: WorkflowRun, response: DescribeWorkflowExecutionResponse) -> None:
    state, info = run.state, response.workflow_extended_info
    info.cancel_requested, info.reset_run_id = state.cancel_requested, state.reset_run_id
    set_ns(info.original_start_time, state.original_started_at_ns or state.started_at_ns)
    if state.original_started_at_ns:
        set_ns(info.last_reset_time, state.started_at_ns)
    if state.execution_expires_at_ns:
        set_ns(info.execution_expiration_time, state.execution_expires_at_ns)
    if state.run_expires_at_ns:
        set_ns(info.run_expiration_time, state.run_expires_at_ns)
    if state.nexus_context:
        serialization_context.write(info, state.nexus_context)
    started = info.request_id_infos[state.request_id]
    started.event_type, started.event_id = EventType.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED, 1
    for request_id, attached in run.attached_requests.items():
        shown = info.request_id_infos[request_id]
        shown.event_type, shown.event_id = attached.event_type, attached.event_id
        shown.buffered = not attached.event_id
