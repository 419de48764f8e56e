"""The RPCs that send an update, alone or with a start, and wait for its outcome."""

from collections.abc import Callable
from typing import Any

from temporalio.api.enums.v1 import UpdateWorkflowExecutionLifecycleStage as Stage
from temporalio.api.errordetails.v1 import PermissionDeniedFailure
from temporalio.api.workflowservice import v1 as api

from tt_persist._api import checks
from tt_persist._api.errors import InvalidArgument, PermissionDenied, ServiceError, joint_failure
from tt_persist._api.nexus import serialization_context
from tt_persist._api.times import duration_ns
from tt_persist._kinds.base.rpcs import Call, Permission, Rpc
from tt_persist._kinds.workflow.api import starts

_ADMITTED = Stage.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_ADMITTED
_COMPLETED = Stage.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_COMPLETED


def _check_update(call: Call, request: api.UpdateWorkflowExecutionRequest) -> None:
    limits, update, policy = call.limits, request.request, request.wait_policy
    checks.check_present(update, "meta", "Update meta")
    checks.check_length(update.meta.update_id, "UpdateId", limits)
    if not update.meta.update_id:
        update.meta.update_id = call.deps.new_id()
    checks.check_present(update, "input", "Update input")
    checks.check_required(update.input.name, "Update name", limits)
    checks.check_payloads(update.input.args, limits)
    checks.check_links(update.links)
    serialization_context.checked(serialization_context.read(update))
    checks.check_enum(policy, "lifecycle_stage")
    if policy.lifecycle_stage == _ADMITTED:
        raise PermissionDenied(
            "UpdateWorkflowExecution issued asynchronously and waiting on update admitted "
            "is not supported.",
            PermissionDeniedFailure(),
        )
    policy.lifecycle_stage = policy.lifecycle_stage or _COMPLETED


UPDATE_WORKFLOW = Rpc(
    api.UpdateWorkflowExecutionRequest,
    api.UpdateWorkflowExecutionResponse,
    permission=Permission.WRITER,
    # The whole of `request` goes to the worker, and into the Accepted event.
    read="""first_execution_run_id wait_policy.lifecycle_stage
    request.meta request.input request.request_id request.links
    request.propagated_nexus_serialization_context""",
    refused={"request.completion_callbacks": "completion callbacks on updates"},
    allow_empty=True,
    execution="workflow_execution",
    check=_check_update,
    long_poll=True,
)


def _check_poll(call: Call, request: api.PollWorkflowExecutionUpdateRequest) -> None:
    checks.check_present(request, "update_ref", "UpdateRef")
    checks.check_execution(request.update_ref, "workflow_execution", call.limits)
    checks.check_length(request.update_ref.update_id, "UpdateId", call.limits)
    checks.check_enum(request.wait_policy, "lifecycle_stage")


POLL_UPDATE = Rpc(
    api.PollWorkflowExecutionUpdateRequest,
    api.PollWorkflowExecutionUpdateResponse,
    permission=Permission.READER,
    # A poll leaves no record in which to name its caller.
    read="update_ref wait_policy.lifecycle_stage",
    harmless="identity",
    routing_key="update_ref.workflow_execution.workflow_id",
    check=_check_poll,
    long_poll=True,
)


def _check_update_with_start(call: Call, request: api.ExecuteMultiOperationRequest) -> None:
    kinds = [operation.WhichOneof("operation") for operation in request.operations]
    if kinds != ["start_workflow", "update_workflow"]:
        raise InvalidArgument("Operations have to be exactly [Start, Update].")
    start, update = request.operations[0].start_workflow, request.operations[1].update_workflow
    start_error = _error_in(call, start, _check_joint_start)
    update_error = _error_in(call, update, _check_joint_update)
    if start_error or update_error:
        raise joint_failure(start_error, update_error)
    if update.workflow_execution.workflow_id != start.workflow_id:
        raise joint_failure(
            None, InvalidArgument("WorkflowId is not consistent with previous operation(s).")
        )


UPDATE_WITH_START = Rpc(
    api.ExecuteMultiOperationRequest,
    api.ExecuteMultiOperationResponse,
    permission=Permission.WRITER,
    # Each operation is validated by its own RPC's table. `resource_id` is a hint for proxies.
    read="operations.start_workflow operations.update_workflow",
    harmless="resource_id",
    routing_key=lambda request: request.operations[0].start_workflow.workflow_id,
    check=_check_update_with_start,
    long_poll=True,
)


def _check_joint_start(call: Call, start: api.StartWorkflowExecutionRequest) -> None:
    starts.START_WORKFLOW.validate(call, start)
    if start.cron_schedule:
        raise InvalidArgument("CronSchedule is not allowed.")
    if start.request_eager_execution:
        raise InvalidArgument("RequestEagerExecution is not supported.")
    if duration_ns(start.workflow_start_delay):
        raise InvalidArgument("WorkflowStartDelay is not supported.")
    if start.on_conflict_options.ByteSize():
        raise checks.unsupported(
            "attaching to a run in an update-with-start", "on_conflict_options"
        )


def _check_joint_update(call: Call, update: api.UpdateWorkflowExecutionRequest) -> None:
    UPDATE_WORKFLOW.validate(call, update)
    if update.first_execution_run_id:
        raise InvalidArgument("FirstExecutionRunId is not allowed.")
    if update.workflow_execution.run_id:
        raise InvalidArgument("RunId is not allowed.")


def _error_in(
    call: Call, operation: Any, check: Callable[[Call, Any], None]
) -> ServiceError | None:
    """Give one operation the call's namespace and check it. Return its error, if it has one."""
    if operation.namespace not in ("", call.namespace.name):
        return InvalidArgument("Operation namespace did not match request's namespace.")
    operation.namespace = call.namespace.name
    try:
        check(call, operation)
    except ServiceError as error:
        return error.with_traceback(None)  # It would hold the caller's frame in a cycle.
    return None
