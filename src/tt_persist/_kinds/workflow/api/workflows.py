"""The RPCs that signal, query, describe, cancel, terminate, reset and delete a workflow."""

from temporalio.api.enums.v1 import QueryRejectCondition, ResetReapplyType
from temporalio.api.workflowservice import v1 as api

from tt_persist._api import checks
from tt_persist._api.errors import InvalidArgument
from tt_persist._kinds.base.rpcs import Call, Permission, Rpc
from tt_persist._kinds.workflow.api.options import check_after_reset
from tt_persist._kinds.workflow.components import signals
from tt_persist._kinds.workflow.machine import closing, describe

_Stop = api.RequestCancelWorkflowExecutionRequest | api.TerminateWorkflowExecutionRequest


def _check_signal(call: Call, request: api.SignalWorkflowExecutionRequest) -> None:
    checks.check_required(request.signal_name, "SignalName", call.limits)
    checks.check_length(request.request_id, "RequestId", call.limits)
    checks.check_links(request.links)
    checks.check_payloads(request.input, call.limits)


SIGNAL_WORKFLOW = Rpc(
    api.SignalWorkflowExecutionRequest,
    api.SignalWorkflowExecutionResponse,
    permission=Permission.WRITER,
    read="signal_name input identity request_id header links",
    harmless="control",  # It is deprecated, and the Signaled event has no place for it.
    execution="workflow_execution",
    check=_check_signal,
    transition=signals.receive,
)


def _check_query(call: Call, request: api.QueryWorkflowRequest) -> None:
    checks.check_present(request, "query", "WorkflowQuery")
    checks.check_required(request.query.query_type, "QueryType", call.limits)
    checks.check_payloads(request.query.query_args, call.limits)
    checks.check_enum(request, "query_reject_condition")
    if not request.query_reject_condition:
        request.query_reject_condition = QueryRejectCondition.QUERY_REJECT_CONDITION_NONE


QUERY_WORKFLOW = Rpc(
    api.QueryWorkflowRequest,
    api.QueryWorkflowResponse,
    permission=Permission.READER,
    read="query query_reject_condition",
    execution="execution",
    check=_check_query,
    long_poll=True,
)

DESCRIBE_WORKFLOW = Rpc(
    api.DescribeWorkflowExecutionRequest,
    api.DescribeWorkflowExecutionResponse,
    permission=Permission.READER,
    execution="execution",
    transition=lambda run, _: describe.describe(run),
)


def _run_to_stop(request: _Stop) -> str:
    """Return the ID of the run to load. A request that names a chain means its current run."""
    return "" if request.first_execution_run_id else request.workflow_execution.run_id


def _check_cancel(call: Call, request: api.RequestCancelWorkflowExecutionRequest) -> None:
    checks.check_length(request.request_id, "RequestId", call.limits)
    checks.check_links(request.links)
    _check_reason(call, request.reason)


CANCEL_WORKFLOW = Rpc(
    api.RequestCancelWorkflowExecutionRequest,
    api.RequestCancelWorkflowExecutionResponse,
    permission=Permission.WRITER,
    read="first_execution_run_id identity request_id reason links",
    execution="workflow_execution",
    run_id=_run_to_stop,
    check=_check_cancel,
    transition=signals.request_cancel,
)


def _check_terminate(call: Call, request: api.TerminateWorkflowExecutionRequest) -> None:
    checks.check_links(request.links)
    checks.check_payloads(request.details, call.limits)
    _check_reason(call, request.reason)
    request.reason = request.reason or "terminated by user via frontend"
    request.identity = request.identity or "frontend-service"


TERMINATE_WORKFLOW = Rpc(
    api.TerminateWorkflowExecutionRequest,
    api.TerminateWorkflowExecutionResponse,
    permission=Permission.WRITER,
    read="first_execution_run_id identity reason details links",
    execution="workflow_execution",
    run_id=_run_to_stop,
    check=_check_terminate,
    transition=closing.terminate_on_request,
)


def _check_reset(call: Call, request: api.ResetWorkflowExecutionRequest) -> None:
    checks.check_required(request.request_id, "RequestId", call.limits)
    checks.check_execution(request, "workflow_execution", call.limits)
    checks.check_enum(request, "reset_reapply_type")
    _check_reason(call, request.reason)
    check_after_reset(request.post_reset_operations, call.limits)
    if not request.reset_reapply_type:
        request.reset_reapply_type = ResetReapplyType.RESET_REAPPLY_TYPE_ALL_ELIGIBLE


RESET_WORKFLOW = Rpc(
    api.ResetWorkflowExecutionRequest,
    api.ResetWorkflowExecutionResponse,
    permission=Permission.WRITER,
    read="""workflow_execution workflow_task_finish_event_id identity request_id reason
    reset_reapply_type reset_reapply_exclude_types post_reset_operations""",
    routing_key="workflow_execution.workflow_id",
    check=_check_reset,
)

DELETE_WORKFLOW = Rpc(
    api.DeleteWorkflowExecutionRequest,
    api.DeleteWorkflowExecutionResponse,
    permission=Permission.WRITER,
    execution="workflow_execution",
    transition=lambda run, _: closing.delete(run),
)


def _check_reason(call: Call, reason: str) -> None:
    if len(reason.encode()) > call.limits.payload_bytes:
        raise InvalidArgument("Reason length exceeds limit.")
