"""Starting, stopping, describing and listing batch operations."""

from temporalio.api.batch.v1 import BatchOperationReset
from temporalio.api.enums.v1 import ExecutionType, ResetType
from temporalio.api.workflowservice import v1 as api

from tt_persist._api import checks
from tt_persist._api.errors import InvalidArgument
from tt_persist._cluster.calls import Target
from tt_persist._kinds.base import listing
from tt_persist._kinds.base.rpcs import Dependencies, Role, route
from tt_persist._kinds.batch import calls as methods
from tt_persist._kinds.batch.machine import OPERATION_TYPES
from tt_persist.execution.records import Kind
from tt_persist.namespaces import Namespace
from tt_persist.visibility import Query

_WORKFLOW = ExecutionType.EXECUTION_TYPE_WORKFLOW


class BatchHandlers:
    def __init__(self, deps: Dependencies) -> None:
        self._deps = deps
        self._call = deps.history.call

    @route("StartBatchOperation", Role.WRITER)
    async def start(
        self, namespace: Namespace, request: api.StartBatchOperationRequest
    ) -> api.StartBatchOperationResponse:
        target = self._target(namespace, request.job_id)
        checks.check_payloads(request, self._deps.limits)
        _check_reason(request.reason)
        if not request.max_operations_per_second >= 0:
            raise InvalidArgument("MaxOperationsPerSecond must be a number, and not negative.")
        self._prepare_operation(request)
        self._prepare_targets(namespace, request)
        return await self._call(methods.START, target, request)

    @route("StopBatchOperation", Role.WRITER)
    async def stop(
        self, namespace: Namespace, request: api.StopBatchOperationRequest
    ) -> api.StopBatchOperationResponse:
        target = self._target(namespace, request.job_id)
        _check_reason(request.reason)
        return await self._call(methods.STOP, target, request)

    @route("DescribeBatchOperation", Role.READER)
    async def describe(
        self, namespace: Namespace, request: api.DescribeBatchOperationRequest
    ) -> api.DescribeBatchOperationResponse:
        return await self._call(methods.DESCRIBE, self._target(namespace, request.job_id), request)

    @route("ListBatchOperations", Role.READER)
    async def list_batches(
        self, namespace: Namespace, request: api.ListBatchOperationsRequest
    ) -> api.ListBatchOperationsResponse:
        query = Query(namespace.id, kind=Kind.BATCH)
        page = await listing.read(self._deps, query, request.page_size, request.next_page_token)
        response = api.ListBatchOperationsResponse(next_page_token=page.next_token)
        for record in page.records:
            response.operation_info.add().MergeFromString(record.details)
        return response

    def _target(self, namespace: Namespace, job_id: str) -> Target:
        checks.check_required(job_id, "JobId", self._deps.limits)
        return Target(namespace.id, job_id)

    def _prepare_operation(self, request: api.StartBatchOperationRequest) -> None:
        operation = request.WhichOneof("operation")
        if operation is None:
            raise InvalidArgument("Batch operation is not set on request.")
        if operation not in OPERATION_TYPES:
            feature = "batches other than signal, cancel, terminate, delete and reset"
            raise checks.unsupported(feature, operation)
        if operation == "signal_operation":
            checks.check_required(request.signal_operation.signal, "SignalName", self._deps.limits)
        elif operation == "reset_operation":
            _prepare_reset(request.reset_operation)

    def _prepare_targets(
        self, namespace: Namespace, request: api.StartBatchOperationRequest
    ) -> None:
        text = request.visibility_query.strip()
        if sum(map(bool, (text, request.executions, request.target_executions))) != 1:
            raise InvalidArgument(
                "Exactly one of VisibilityQuery, Executions and TargetExecutions must be set."
            )
        query = listing.parse(text, namespace)
        if query.group_by or query.order_by:
            raise InvalidArgument("invalid query: a batch takes no GROUP BY or ORDER BY")
        for each in request.executions:
            request.target_executions.add(
                type=_WORKFLOW, business_id=each.workflow_id, run_id=each.run_id
            )
        del request.executions[:]
        for execution in request.target_executions:
            if execution.type != _WORKFLOW:
                raise InvalidArgument("Each of TargetExecutions must have the type WORKFLOW.")
            checks.check_required(execution.business_id, "WorkflowId", self._deps.limits)
            execution.run_id = checks.canonical_run_id(execution.run_id)


def _check_reason(reason: str) -> None:
    if not reason:
        raise InvalidArgument("Reason is not set on request.")


def _prepare_reset(reset: BatchOperationReset) -> None:
    """Older clients' fields are moved into `options`."""
    options = reset.options
    if not reset.HasField("options"):
        options.reset_reapply_type = reset.reset_reapply_type
        if reset.reset_type == ResetType.RESET_TYPE_FIRST_WORKFLOW_TASK:
            options.first_workflow_task.SetInParent()
        elif reset.reset_type == ResetType.RESET_TYPE_LAST_WORKFLOW_TASK:
            options.last_workflow_task.SetInParent()
    if options.WhichOneof("target") is None:
        raise InvalidArgument("batch reset missing target")
    if options.HasField("build_id"):
        raise checks.unsupported("resetting to a build", "options.build_id")
    if reset.post_reset_operations:
        raise checks.unsupported("operations after a reset", "post_reset_operations")
    checks.check_enum(options, "reset_reapply_type")
