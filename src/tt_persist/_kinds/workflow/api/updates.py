"""Updates, alone or with a start."""

from collections.abc import Callable

from temporalio.api.enums.v1 import UpdateWorkflowExecutionLifecycleStage as Stage
from temporalio.api.errordetails.v1 import PermissionDeniedFailure
from temporalio.api.workflowservice import v1 as api

from tt_persist._api import checks
from tt_persist._api.errors import InvalidArgument, PermissionDenied, ServiceError
from tt_persist._api.multi_operation import joint_failure
from tt_persist._api.times import duration_ns
from tt_persist._cluster import history
from tt_persist._cluster.calls import Target
from tt_persist._kinds.base.legacy import route
from tt_persist._kinds.base.rpcs import FrontendDependencies, Permission
from tt_persist._kinds.workflow.api.starts import prepare_start
from tt_persist.namespaces import Namespace

_ADMITTED = Stage.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_ADMITTED
_COMPLETED = Stage.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_COMPLETED


class UpdateHandlers:
    def __init__(self, deps: FrontendDependencies) -> None:
        self._deps = deps

    @route("UpdateWorkflowExecution", Permission.WRITER, long_poll=True)
    async def update(
        self, namespace: Namespace, request: api.UpdateWorkflowExecutionRequest
    ) -> api.UpdateWorkflowExecutionResponse:
        target = Target(namespace.id, self._prepare_update(request))
        return await self._deps.history.call(history.UPDATE_WORKFLOW, target, request)

    @route("PollWorkflowExecutionUpdate", Permission.READER, long_poll=True)
    async def poll(
        self, namespace: Namespace, request: api.PollWorkflowExecutionUpdateRequest
    ) -> api.PollWorkflowExecutionUpdateResponse:
        checks.check_present(request, "update_ref", "UpdateRef")
        limits = self._deps.limits
        workflow_id = checks.check_execution(request.update_ref, "workflow_execution", limits)
        checks.check_length(request.update_ref.update_id, "UpdateId", limits)
        checks.check_enum(request.wait_policy, "lifecycle_stage")
        target = Target(namespace.id, workflow_id)
        return await self._deps.history.call(history.POLL_UPDATE, target, request)

    @route("ExecuteMultiOperation", Permission.WRITER, long_poll=True)
    async def update_with_start(
        self, namespace: Namespace, request: api.ExecuteMultiOperationRequest
    ) -> api.ExecuteMultiOperationResponse:
        kinds = [operation.WhichOneof("operation") for operation in request.operations]
        if kinds != ["start_workflow", "update_workflow"]:
            raise InvalidArgument("Operations have to be exactly [Start, Update].")
        start, update = request.operations[0].start_workflow, request.operations[1].update_workflow
        start_error = _error_of(lambda: self._prepare_joint_start(start, namespace))
        update_error = _error_of(lambda: self._prepare_joint_update(update, namespace))
        if start_error or update_error:
            raise joint_failure(start_error, update_error)
        if update.workflow_execution.workflow_id != start.workflow_id:
            raise joint_failure(
                None, InvalidArgument("WorkflowId is not consistent with previous operation(s).")
            )
        target = Target(namespace.id, start.workflow_id)
        return await self._deps.history.call(history.UPDATE_WITH_START, target, request)

    def _prepare_update(self, request: api.UpdateWorkflowExecutionRequest) -> str:
        limits, update = self._deps.limits, request.request
        workflow_id = checks.check_execution(request, "workflow_execution", limits)
        checks.check_present(update, "meta", "Update meta")
        checks.check_length(update.meta.update_id, "UpdateId", limits)
        if not update.meta.update_id:
            update.meta.update_id = self._deps.new_id()
        checks.check_present(update, "input", "Update input")
        checks.check_required(update.input.name, "Update name", limits)
        checks.check_payloads(update.input.args, limits)
        checks.check_links(update.links)
        if update.completion_callbacks:
            raise checks.unsupported("completion callbacks", "completion_callbacks")
        if update.propagated_nexus_serialization_context.ByteSize():
            raise checks.unsupported("Nexus", "propagated_nexus_serialization_context")
        policy = request.wait_policy
        checks.check_enum(policy, "lifecycle_stage")
        if policy.lifecycle_stage == _ADMITTED:
            raise PermissionDenied(
                "UpdateWorkflowExecution issued asynchronously and waiting on update admitted "
                "is not supported.",
                PermissionDeniedFailure(),
            )
        policy.lifecycle_stage = policy.lifecycle_stage or _COMPLETED
        return workflow_id

    def _prepare_joint_start(
        self, start: api.StartWorkflowExecutionRequest, namespace: Namespace
    ) -> None:
        _adopt_namespace(start, namespace)
        prepare_start(start, namespace, self._deps)
        if start.cron_schedule:
            raise InvalidArgument("CronSchedule is not allowed.")
        if start.request_eager_execution:
            raise InvalidArgument("RequestEagerExecution is not supported.")
        if duration_ns(start.workflow_start_delay):
            raise InvalidArgument("WorkflowStartDelay is not supported.")

    def _prepare_joint_update(
        self, update: api.UpdateWorkflowExecutionRequest, namespace: Namespace
    ) -> None:
        _adopt_namespace(update, namespace)
        self._prepare_update(update)
        if update.first_execution_run_id:
            raise InvalidArgument("FirstExecutionRunId is not allowed.")
        if update.workflow_execution.run_id:
            raise InvalidArgument("RunId is not allowed.")


def _adopt_namespace(
    operation: api.StartWorkflowExecutionRequest | api.UpdateWorkflowExecutionRequest,
    namespace: Namespace,
) -> None:
    if operation.namespace not in ("", namespace.name):
        raise InvalidArgument("Operation namespace did not match request's namespace.")
    operation.namespace = namespace.name


def _error_of(check: Callable[[], None]) -> ServiceError | None:
    try:
        check()
    except ServiceError as error:
        return error.with_traceback(None)  # It would hold the caller's frame in a cycle.
    return None
