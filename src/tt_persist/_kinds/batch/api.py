"""The RPCs that start, stop, describe and list batch operations."""

from temporalio.api.batch.v1 import BatchOperationReset
from temporalio.api.enums.v1 import ExecutionType, ResetType
from temporalio.api.workflowservice import v1 as api

from tt_persist._api import checks
from tt_persist._api.errors import InvalidArgument
from tt_persist._kinds.base import search
from tt_persist._kinds.base.rpcs import Call, Permission, Rpc, serves
from tt_persist._kinds.batch import activities, machine
from tt_persist._kinds.workflow.api.activity_control import check_for_batch
from tt_persist._kinds.workflow.api.options import check_after_reset, check_change
from tt_persist.visibility import Query

_WORKFLOW = ExecutionType.EXECUTION_TYPE_WORKFLOW
_OTHER_BATCHES = "batches on standalone activities or Nexus operations"
_OTHER_OPERATIONS = """cancel_activities_operation terminate_activities_operation
delete_activities_operation cancel_nexus_operations_operation
terminate_nexus_operations_operation delete_nexus_operations_operation"""


def _check_start(call: Call, request: api.StartBatchOperationRequest) -> None:
    checks.check_required(request.job_id, "JobId", call.limits)
    checks.check_payloads(request, call.limits)
    _check_reason(request.reason)
    if not request.max_operations_per_second >= 0:
        raise InvalidArgument("MaxOperationsPerSecond must be a number, and not negative.")
    operation = request.WhichOneof("operation")
    if operation is None:
        raise InvalidArgument("Batch operation is not set on request.")
    if operation not in machine.OPERATION_TYPES:
        raise checks.unsupported(_OTHER_BATCHES, operation)
    if operation == "signal_operation":
        checks.check_required(request.signal_operation.signal, "SignalName", call.limits)
    elif operation == "reset_operation":
        _prepare_reset(request.reset_operation)
        check_after_reset(request.reset_operation.post_reset_operations, call.limits)
    elif operation == "update_workflow_options_operation":
        check_change(request.update_workflow_options_operation, call.limits)
    elif operation in activities.OPERATIONS:
        check_for_batch(call, activities.control_request(request))
    _prepare_targets(call, request)


START = Rpc(
    api.StartBatchOperationRequest,
    api.StartBatchOperationResponse,
    permission=Permission.WRITER,
    read="""job_id reason visibility_query executions target_executions
    max_operations_per_second termination_operation signal_operation cancellation_operation
    deletion_operation reset_operation.identity reset_operation.reset_type
    reset_operation.reset_reapply_type reset_operation.options.first_workflow_task
    reset_operation.options.last_workflow_task reset_operation.options.workflow_task_id
    reset_operation.options.build_id reset_operation.options.current_run_only
    reset_operation.options.reset_reapply_type
    reset_operation.options.reset_reapply_exclude_types
    reset_operation.post_reset_operations update_workflow_options_operation
    unpause_activities_operation reset_activities_operation update_activity_options_operation""",
    refused=dict.fromkeys(_OTHER_OPERATIONS.split(), _OTHER_BATCHES),
    routing_key="job_id",
    check=_check_start,
)


def _check_stop(call: Call, request: api.StopBatchOperationRequest) -> None:
    checks.check_required(request.job_id, "JobId", call.limits)
    _check_reason(request.reason)


STOP = Rpc(
    api.StopBatchOperationRequest,
    api.StopBatchOperationResponse,
    permission=Permission.WRITER,
    read="job_id reason identity",
    routing_key="job_id",
    check=_check_stop,
)

DESCRIBE = Rpc(
    api.DescribeBatchOperationRequest,
    api.DescribeBatchOperationResponse,
    permission=Permission.READER,
    read="job_id",
    routing_key="job_id",
    check=lambda call, request: checks.check_required(request.job_id, "JobId", call.limits),
    transition=machine.describe,
)


@serves(Permission.READER, read="page_size next_page_token")
async def list_page(
    call: Call, request: api.ListBatchOperationsRequest
) -> api.ListBatchOperationsResponse:
    query = Query(call.namespace.id, kind=machine.BatchRun.kind)
    page = await search.read(call.deps, query, request.page_size, request.next_page_token)
    response = api.ListBatchOperationsResponse(next_page_token=page.next_token)
    for record in page.records:
        response.operation_info.add().MergeFromString(record.details)
    return response


def _prepare_targets(call: Call, request: api.StartBatchOperationRequest) -> None:
    text = request.visibility_query.strip()
    if sum(map(bool, (text, request.executions, request.target_executions))) != 1:
        raise InvalidArgument(
            "Exactly one of VisibilityQuery, Executions and TargetExecutions must be set."
        )
    query = search.parse(text, call.namespace)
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
        checks.check_required(execution.business_id, "WorkflowId", call.limits)
        execution.run_id = checks.canonical_run_id(execution.run_id)


def _check_reason(reason: str) -> None:
    if not reason:
        raise InvalidArgument("Reason is not set on request.")


def _prepare_reset(reset: BatchOperationReset) -> None:
    """Check a reset, after moving the fields of older clients into its `options`."""
    options = reset.options
    if not reset.HasField("options"):
        options.reset_reapply_type = reset.reset_reapply_type
        if reset.reset_type == ResetType.RESET_TYPE_FIRST_WORKFLOW_TASK:
            options.first_workflow_task.SetInParent()
        elif reset.reset_type == ResetType.RESET_TYPE_LAST_WORKFLOW_TASK:
            options.last_workflow_task.SetInParent()
    if options.WhichOneof("target") is None:
        raise InvalidArgument("batch reset missing target")
    if options.HasField("build_id") and not options.build_id:
        raise InvalidArgument("BuildId is not set on request.")
    checks.check_enum(options, "reset_reapply_type")
