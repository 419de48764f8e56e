"""The RPC that changes a workflow's options, and its checks, which resets and batches share."""

from collections.abc import Sequence
from typing import Any

from temporalio.api.workflow.v1 import PostResetOperation
from temporalio.api.workflowservice import v1 as api

from tt_persist._api import checks
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.limits import Limits
from tt_persist._kinds.base.rpcs import Call, Permission, Rpc
from tt_persist._kinds.workflow.components.versioning import overrides

MAX_POST_RESET_OPERATIONS = 100

_PRIORITY_PARTS = {"priority.priority_key", "priority.fairness_key", "priority.fairness_weight"}
_OLD_OVERRIDE_PARTS = {"versioning_override.behavior", "versioning_override.deployment"}
_PATHS = {"versioning_override", "priority", *_PRIORITY_PARTS, *_OLD_OVERRIDE_PARTS}


def check_change(change: Any, limits: Limits, *, may_omit_version: bool = True) -> None:
    """Check the `workflow_execution_options` and the `update_mask` of a message."""
    for field, name in (
        ("update_mask", "UpdateMask"),
        ("workflow_execution_options", "WorkflowExecutionOptions"),
    ):
        if not change.HasField(field):
            raise InvalidArgument(f"{name} is required")
    options, paths = change.workflow_execution_options, set(change.update_mask.paths)
    if unknown := paths - _PATHS:
        raise InvalidArgument(
            f'error parsing UpdateMask: invalid path "{min(unknown)[:200]}". '
            "The options that can be changed are versioning_override, priority and its fields."
        )
    if len(paths & _OLD_OVERRIDE_PARTS) == 1:
        raise InvalidArgument(
            "error applying update_options: versioning_override fields must be updated together"
        )
    if options.HasField("time_skipping_config"):
        raise checks.unsupported("time skipping for one workflow", "time_skipping_config")
    checks.check_priority(options.priority)
    if options.HasField("versioning_override"):
        overrides.check(options.versioning_override, limits, may_omit_version=may_omit_version)


def check_after_reset(operations: Sequence[PostResetOperation], limits: Limits) -> None:
    if len(operations) > MAX_POST_RESET_OPERATIONS:
        raise InvalidArgument(f"A reset takes at most {MAX_POST_RESET_OPERATIONS} operations.")
    for operation in operations:
        if not operation.HasField("update_workflow_options"):
            variant = operation.WhichOneof("variant")
            raise InvalidArgument(f"unsupported post reset operation: {variant}")
        check_change(operation.update_workflow_options, limits, may_omit_version=False)


def _check_update(call: Call, request: api.UpdateWorkflowExecutionOptionsRequest) -> None:
    checks.check_length(request.identity, "Identity", call.limits)
    check_change(request, call.limits)


UPDATE_OPTIONS = Rpc(
    api.UpdateWorkflowExecutionOptionsRequest,
    api.UpdateWorkflowExecutionOptionsResponse,
    permission=Permission.WRITER,
    read="workflow_execution_options update_mask identity",
    execution="workflow_execution",
    check=_check_update,
)
