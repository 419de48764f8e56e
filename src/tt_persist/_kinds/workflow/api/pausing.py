"""The RPCs with which operators pause and unpause a whole workflow."""

from temporalio.api.workflowservice import v1 as api

from tt_persist._api import checks
from tt_persist._api.errors import InvalidArgument
from tt_persist._kinds.base.rpcs import Call, Permission, Rpc
from tt_persist._kinds.workflow.components import pausing

_FIELDS = "workflow_id run_id identity reason request_id"


def _check(call: Call, request: pausing.PauseRequest) -> None:
    checks.check_required(request.workflow_id, "WorkflowId", call.limits)
    request.run_id = checks.canonical_run_id(request.run_id)
    for name, text in (
        ("reason", request.reason),
        ("request id", request.request_id),
        ("identity", request.identity),
    ):
        if len(text.encode()) > call.limits.id_bytes:
            raise InvalidArgument(f"{name} is too long.")


PAUSE_WORKFLOW = Rpc(
    api.PauseWorkflowExecutionRequest,
    api.PauseWorkflowExecutionResponse,
    permission=Permission.WRITER,
    read=_FIELDS,
    routing_key="workflow_id",
    run_id="run_id",
    check=_check,
    transition=pausing.pause,
)
UNPAUSE_WORKFLOW = Rpc(
    api.UnpauseWorkflowExecutionRequest,
    api.UnpauseWorkflowExecutionResponse,
    permission=Permission.WRITER,
    read=_FIELDS,
    routing_key="workflow_id",
    run_id="run_id",
    check=_check,
    transition=pausing.unpause,
)
