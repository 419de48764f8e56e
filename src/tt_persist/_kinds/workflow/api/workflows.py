"""Calls on a workflow that has started: signal, query, describe, cancel, end and reset."""

from temporalio.api.enums.v1 import QueryRejectCondition, ResetReapplyType
from temporalio.api.workflowservice import v1 as api

from tt_persist._api import checks
from tt_persist._api.errors import InvalidArgument
from tt_persist._cluster import history
from tt_persist._cluster.calls import Target
from tt_persist._kinds.base.legacy import route
from tt_persist._kinds.base.rpcs import FrontendDependencies, Permission
from tt_persist.namespaces import Namespace


class WorkflowHandlers:
    def __init__(self, deps: FrontendDependencies) -> None:
        self._history = deps.history
        self._limits = deps.limits

    @route("SignalWorkflowExecution", Permission.WRITER)
    async def signal(
        self, namespace: Namespace, request: api.SignalWorkflowExecutionRequest
    ) -> api.SignalWorkflowExecutionResponse:
        workflow_id = checks.check_execution(request, "workflow_execution", self._limits)
        checks.check_required(request.signal_name, "SignalName", self._limits)
        checks.check_length(request.request_id, "RequestId", self._limits)
        checks.check_links(request.links)
        checks.check_payloads(request.input, self._limits)
        target = Target(namespace.id, workflow_id)
        return await self._history.call(history.SIGNAL_WORKFLOW, target, request)

    @route("QueryWorkflow", Permission.READER, long_poll=True)
    async def query(
        self, namespace: Namespace, request: api.QueryWorkflowRequest
    ) -> api.QueryWorkflowResponse:
        workflow_id = checks.check_execution(request, "execution", self._limits)
        checks.check_present(request, "query", "WorkflowQuery")
        checks.check_required(request.query.query_type, "QueryType", self._limits)
        checks.check_payloads(request.query.query_args, self._limits)
        checks.check_enum(request, "query_reject_condition")
        if not request.query_reject_condition:
            request.query_reject_condition = QueryRejectCondition.QUERY_REJECT_CONDITION_NONE
        target = Target(namespace.id, workflow_id)
        return await self._history.call(history.QUERY_WORKFLOW, target, request)

    @route("DescribeWorkflowExecution", Permission.READER)
    async def describe(
        self, namespace: Namespace, request: api.DescribeWorkflowExecutionRequest
    ) -> api.DescribeWorkflowExecutionResponse:
        target = Target(namespace.id, checks.check_execution(request, "execution", self._limits))
        return await self._history.call(history.DESCRIBE_WORKFLOW, target, request)

    @route("RequestCancelWorkflowExecution", Permission.WRITER)
    async def cancel(
        self, namespace: Namespace, request: api.RequestCancelWorkflowExecutionRequest
    ) -> api.RequestCancelWorkflowExecutionResponse:
        workflow_id = checks.check_execution(request, "workflow_execution", self._limits)
        checks.check_length(request.request_id, "RequestId", self._limits)
        checks.check_links(request.links)
        self._check_reason(request.reason)
        target = Target(namespace.id, workflow_id)
        return await self._history.call(history.CANCEL_WORKFLOW, target, request)

    @route("TerminateWorkflowExecution", Permission.WRITER)
    async def terminate(
        self, namespace: Namespace, request: api.TerminateWorkflowExecutionRequest
    ) -> api.TerminateWorkflowExecutionResponse:
        workflow_id = checks.check_execution(request, "workflow_execution", self._limits)
        checks.check_links(request.links)
        checks.check_payloads(request.details, self._limits)
        self._check_reason(request.reason)
        request.reason = request.reason or "terminated by user via frontend"
        request.identity = request.identity or "frontend-service"
        target = Target(namespace.id, workflow_id)
        return await self._history.call(history.TERMINATE_WORKFLOW, target, request)

    @route("ResetWorkflowExecution", Permission.WRITER)
    async def reset(
        self, namespace: Namespace, request: api.ResetWorkflowExecutionRequest
    ) -> api.ResetWorkflowExecutionResponse:
        checks.check_required(request.request_id, "RequestId", self._limits)
        workflow_id = checks.check_execution(request, "workflow_execution", self._limits)
        checks.check_enum(request, "reset_reapply_type")
        self._check_reason(request.reason)
        if request.post_reset_operations:
            raise checks.unsupported("operations after a reset", "post_reset_operations")
        if not request.reset_reapply_type:
            request.reset_reapply_type = ResetReapplyType.RESET_REAPPLY_TYPE_ALL_ELIGIBLE
        target = Target(namespace.id, workflow_id)
        return await self._history.call(history.RESET_WORKFLOW, target, request)

    @route("DeleteWorkflowExecution", Permission.WRITER)
    async def delete(
        self, namespace: Namespace, request: api.DeleteWorkflowExecutionRequest
    ) -> api.DeleteWorkflowExecutionResponse:
        workflow_id = checks.check_execution(request, "workflow_execution", self._limits)
        target = Target(namespace.id, workflow_id)
        return await self._history.call(history.DELETE_WORKFLOW, target, request)

    @route("ResetStickyTaskQueue", Permission.WRITER)
    async def reset_sticky_queue(
        self, namespace: Namespace, request: api.ResetStickyTaskQueueRequest
    ) -> api.ResetStickyTaskQueueResponse:
        target = Target(namespace.id, checks.check_execution(request, "execution", self._limits))
        return await self._history.call(history.RESET_STICKY_QUEUE, target, request)

    def _check_reason(self, reason: str) -> None:
        if len(reason.encode()) > self._limits.payload_bytes:
            raise InvalidArgument("Reason length exceeds limit.")
