"""The RPCs that start a workflow, alone or with a signal."""

from temporalio.api.enums.v1 import WorkflowIdConflictPolicy, WorkflowIdReusePolicy
from temporalio.api.workflowservice import v1 as api

from tt_persist._api import checks
from tt_persist._api.cron import check_cron
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.retry import check_retry_policy
from tt_persist._api.search_attributes import check_search_attributes
from tt_persist._api.versions import check_version, version_of_worker
from tt_persist._kinds.base.lookup import invalid_state
from tt_persist._kinds.base.rpcs import Call, Permission, Rpc
from tt_persist._kinds.workflow.api.callbacks import check_callbacks
from tt_persist._kinds.workflow.components.versioning import overrides
from tt_persist.namespaces import NamespaceState

_AnyStart = api.StartWorkflowExecutionRequest | api.SignalWithStartWorkflowExecutionRequest

_ALLOW_DUPLICATE = WorkflowIdReusePolicy.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE
_REJECT_DUPLICATE = WorkflowIdReusePolicy.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE
_TERMINATE_IF_RUNNING = WorkflowIdReusePolicy.WORKFLOW_ID_REUSE_POLICY_TERMINATE_IF_RUNNING
_FAIL = WorkflowIdConflictPolicy.WORKFLOW_ID_CONFLICT_POLICY_FAIL
_USE_EXISTING = WorkflowIdConflictPolicy.WORKFLOW_ID_CONFLICT_POLICY_USE_EXISTING
_TERMINATE_EXISTING = WorkflowIdConflictPolicy.WORKFLOW_ID_CONFLICT_POLICY_TERMINATE_EXISTING

_DURATIONS = {
    "workflow_execution_timeout": "WorkflowExecutionTimeoutSeconds",
    "workflow_run_timeout": "WorkflowRunTimeoutSeconds",
    "workflow_task_timeout": "WorkflowTaskTimeoutSeconds",
    "workflow_start_delay": "WorkflowStartDelaySeconds",
}
_OPTIONS = """workflow_id workflow_type task_queue input identity request_id header memo
workflow_execution_timeout workflow_run_timeout workflow_task_timeout workflow_start_delay
workflow_id_reuse_policy workflow_id_conflict_policy retry_policy cron_schedule search_attributes
user_metadata links priority versioning_override"""
"""The fields that are read in both a start and a signal-with-start."""
_REFUSED_OPTIONS = {"time_skipping_config": "time skipping for one workflow"}


def _check_start(call: Call, request: api.StartWorkflowExecutionRequest) -> None:
    if request.completion_callbacks:
        check_callbacks(call, request)
    _check_options(call, request, _FAIL)
    if request.request_eager_execution:
        worker = version_of_worker(request.eager_worker_deployment_options)
        if worker is not None:
            check_version(worker, call.limits)


START_WORKFLOW = Rpc(
    api.StartWorkflowExecutionRequest,
    api.StartWorkflowExecutionResponse,
    permission=Permission.WRITER,
    read=f"""{_OPTIONS} request_eager_execution on_conflict_options.attach_request_id
    on_conflict_options.attach_completion_callbacks on_conflict_options.attach_links
    eager_worker_deployment_options completion_callbacks
    propagated_nexus_serialization_context""",
    # These offer the server ways to reach the worker, which works as usual if they are not used.
    harmless="eager_worker_control_task_queue eager_worker_capabilities",
    refused={
        **_REFUSED_OPTIONS,
        "time_skipping_state_propagation": "time skipping for one workflow",
        "continued_failure": "a client continuing an earlier run",
        "last_completion_result": "a client continuing an earlier run",
    },
    allow_empty=True,
    routing_key="workflow_id",
    check=_check_start,
)


def _check_with_signal(call: Call, request: api.SignalWithStartWorkflowExecutionRequest) -> None:
    checks.check_required(request.signal_name, "SignalName", call.limits)
    if request.workflow_id_conflict_policy == _FAIL:
        raise InvalidArgument(
            "Invalid WorkflowIDConflictPolicy: WORKFLOW_ID_CONFLICT_POLICY_FAIL "
            "is not supported for this operation."
        )
    _check_options(call, request, _USE_EXISTING)
    checks.check_payloads(request.signal_input, call.limits)


SIGNAL_WITH_START = Rpc(
    api.SignalWithStartWorkflowExecutionRequest,
    api.SignalWithStartWorkflowExecutionResponse,
    permission=Permission.WRITER,
    read=f"{_OPTIONS} signal_name signal_input",
    harmless="control",  # It is deprecated, and the Signaled event has no place for it.
    refused=_REFUSED_OPTIONS,
    allow_empty=True,
    routing_key="workflow_id",
    check=_check_with_signal,
)


def _check_options(
    call: Call, request: _AnyStart, default_conflict_policy: WorkflowIdConflictPolicy.ValueType
) -> None:
    """Check what every start has, and fill in its request ID and its ID policies."""
    namespace, limits = call.namespace, call.limits
    if namespace.state is not NamespaceState.REGISTERED:
        raise invalid_state(namespace, NamespaceState.REGISTERED)
    checks.check_required(request.workflow_id, "WorkflowId", limits)
    checks.check_required(request.workflow_type.name, "WorkflowType", limits)
    checks.refuse_internal_queue(checks.check_task_queue(request, limits))
    checks.check_length(request.request_id, "RequestId", limits)
    if not request.request_id:
        request.request_id = call.deps.new_id()

    # Most options are absent from most starts, so only those that are set are visited.
    for field, value in request.ListFields():
        match name := field.name:
            case "input":
                checks.check_payloads(value, limits)
            case "memo" if value.ByteSize() > limits.memo_bytes:
                raise InvalidArgument("Memo size exceeds limit.")
            case "retry_policy":
                check_retry_policy(value)
            case "cron_schedule":
                if request.HasField("workflow_start_delay"):
                    raise InvalidArgument(
                        "CronSchedule and WorkflowStartDelay may not be used together."
                    )
                check_cron(value)
            case "search_attributes":
                check_search_attributes(value, namespace, limits)
            case "on_conflict_options":
                if value.attach_completion_callbacks and not value.attach_request_id:
                    raise InvalidArgument(
                        "attaching request ID is required for attaching completion callbacks"
                    )
            case "links":
                checks.check_links(value)
            case "priority":
                checks.check_priority(value)
            case "versioning_override":
                if value.ByteSize():
                    overrides.check(value, limits)
                overrides.modernise(request)
            case "workflow_id_reuse_policy" | "workflow_id_conflict_policy":
                checks.check_enum(request, name)
            case _ if name in _DURATIONS and (value.seconds < 0 or value.nanos < 0):
                raise InvalidArgument(
                    f"An invalid {_DURATIONS[name]} is set on request. cause: negative duration"
                )

    reuse, conflict = request.workflow_id_reuse_policy, request.workflow_id_conflict_policy
    if reuse == _TERMINATE_IF_RUNNING:
        if conflict:
            raise InvalidArgument(
                "Invalid WorkflowIDReusePolicy: WORKFLOW_ID_REUSE_POLICY_TERMINATE_IF_RUNNING "
                "cannot be used together with a WorkflowIDConflictPolicy"
            )
        reuse, conflict = _ALLOW_DUPLICATE, _TERMINATE_EXISTING
    elif reuse == _REJECT_DUPLICATE and conflict == _TERMINATE_EXISTING:
        raise InvalidArgument(
            "Invalid WorkflowIDReusePolicy: WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE cannot be "
            "used together with WorkflowIdConflictPolicy "
            "WORKFLOW_ID_CONFLICT_POLICY_TERMINATE_EXISTING"
        )
    request.workflow_id_reuse_policy = reuse or _ALLOW_DUPLICATE
    request.workflow_id_conflict_policy = conflict or default_conflict_policy
