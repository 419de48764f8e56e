"""Starting a workflow, alone or with a signal."""

from google.protobuf.duration_pb2 import Duration
from temporalio.api.common.v1 import Priority
from temporalio.api.enums.v1 import WorkflowIdConflictPolicy, WorkflowIdReusePolicy
from temporalio.api.workflowservice import v1 as api

from tt_persist._api import checks
from tt_persist._api.cron import check_cron
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.fields import is_repeated
from tt_persist._api.retry import check_retry_policy
from tt_persist._api.search_attributes import check_search_attributes
from tt_persist._api.task_queues import refuse_internal_queue
from tt_persist._cluster import history
from tt_persist._cluster.calls import Target
from tt_persist._kinds.base.legacy import route
from tt_persist._kinds.base.lookup import invalid_state
from tt_persist._kinds.base.rpcs import FrontendDependencies, Permission
from tt_persist.namespaces import Namespace, NamespaceState

_AnyStart = api.StartWorkflowExecutionRequest | api.SignalWithStartWorkflowExecutionRequest

_ALLOW_DUPLICATE = WorkflowIdReusePolicy.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE
_REJECT_DUPLICATE = WorkflowIdReusePolicy.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE
_TERMINATE_IF_RUNNING = WorkflowIdReusePolicy.WORKFLOW_ID_REUSE_POLICY_TERMINATE_IF_RUNNING
_FAIL = WorkflowIdConflictPolicy.WORKFLOW_ID_CONFLICT_POLICY_FAIL
_USE_EXISTING = WorkflowIdConflictPolicy.WORKFLOW_ID_CONFLICT_POLICY_USE_EXISTING
_TERMINATE_EXISTING = WorkflowIdConflictPolicy.WORKFLOW_ID_CONFLICT_POLICY_TERMINATE_EXISTING

_FAIRNESS_KEY_BYTES = 64
_DURATIONS = {
    "workflow_execution_timeout": "WorkflowExecutionTimeoutSeconds",
    "workflow_run_timeout": "WorkflowRunTimeoutSeconds",
    "workflow_task_timeout": "WorkflowTaskTimeoutSeconds",
    "workflow_start_delay": "WorkflowStartDelaySeconds",
}
_OPTIONS_LEFT_OUT = {
    "completion_callbacks": "completion callbacks",
    "versioning_override": "worker versioning",
    "time_skipping_config": "time skipping for one workflow",
    "time_skipping_state_propagation": "time skipping for one workflow",
    "propagated_nexus_serialization_context": "Nexus",
    "continued_failure": "a client continuing an earlier run",
    "last_completion_result": "a client continuing an earlier run",
}


class StartHandlers:
    def __init__(self, deps: FrontendDependencies) -> None:
        self._deps = deps

    @route("StartWorkflowExecution", Permission.WRITER)
    async def start(
        self, namespace: Namespace, request: api.StartWorkflowExecutionRequest
    ) -> api.StartWorkflowExecutionResponse:
        prepare_start(request, namespace, self._deps)
        target = Target(namespace.id, request.workflow_id)
        return await self._deps.history.call(history.START_WORKFLOW, target, request)

    @route("SignalWithStartWorkflowExecution", Permission.WRITER)
    async def signal_with_start(
        self, namespace: Namespace, request: api.SignalWithStartWorkflowExecutionRequest
    ) -> api.SignalWithStartWorkflowExecutionResponse:
        limits = self._deps.limits
        checks.check_required(request.signal_name, "SignalName", limits)
        if request.workflow_id_conflict_policy == _FAIL:
            raise InvalidArgument(
                "Invalid WorkflowIDConflictPolicy: WORKFLOW_ID_CONFLICT_POLICY_FAIL "
                "is not supported for this operation."
            )
        _prepare(request, namespace, self._deps, _USE_EXISTING)
        checks.check_payloads(request.signal_input, limits)
        target = Target(namespace.id, request.workflow_id)
        return await self._deps.history.call(history.SIGNAL_WITH_START, target, request)


def prepare_start(
    request: api.StartWorkflowExecutionRequest, namespace: Namespace, deps: FrontendDependencies
) -> None:
    """Check a start and fill in its defaults, so that it is fit for History."""
    _prepare(request, namespace, deps, _FAIL)
    if request.request_eager_execution:
        checks.check_unversioned(request.eager_worker_deployment_options)


def _prepare(
    request: _AnyStart,
    namespace: Namespace,
    deps: FrontendDependencies,
    default_conflict_policy: WorkflowIdConflictPolicy.ValueType,
) -> None:
    limits = deps.limits
    if namespace.state is not NamespaceState.REGISTERED:
        raise invalid_state(namespace, NamespaceState.REGISTERED)
    checks.check_required(request.workflow_id, "WorkflowId", limits)
    checks.check_required(request.workflow_type.name, "WorkflowType", limits)
    refuse_internal_queue(checks.check_task_queue(request, limits))
    checks.check_length(request.request_id, "RequestId", limits)
    if not request.request_id:
        request.request_id = deps.new_id()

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
                _check_priority(value)
            case "workflow_id_reuse_policy" | "workflow_id_conflict_policy":
                checks.check_enum(request, name)
            case _ if name in _DURATIONS:
                _check_duration(value, _DURATIONS[name])
            case _ if name in _OPTIONS_LEFT_OUT and (is_repeated(field) or value.ByteSize()):
                raise checks.unsupported(_OPTIONS_LEFT_OUT[name], name)
    _settle_id_policies(request, default_conflict_policy)


def _settle_id_policies(
    request: _AnyStart, default_conflict_policy: WorkflowIdConflictPolicy.ValueType
) -> None:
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


def _check_duration(duration: Duration, name: str) -> None:
    if duration.seconds < 0 or duration.nanos < 0:
        raise InvalidArgument(f"An invalid {name} is set on request. cause: negative duration")


def _check_priority(priority: Priority) -> None:
    if priority.priority_key < 0:
        raise InvalidArgument("priority key can't be negative")
    if len(priority.fairness_key.encode()) > _FAIRNESS_KEY_BYTES:
        raise InvalidArgument("fairness key length exceeds limit")
    if priority.fairness_weight < 0:
        raise InvalidArgument("fairness weight must be greater than zero")
