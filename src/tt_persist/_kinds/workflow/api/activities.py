"""The RPCs that report on an activity, by its task token or by its ID.

A report that is too large succeeds as a call, and fails the activity without a retry.
"""

from typing import Any

from temporalio.api.workflowservice import v1 as api

from tt_persist._api import checks
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.failures import chain_of
from tt_persist._api.fields import Fields
from tt_persist._api.newer_fields import newer_fields, set_newer_fields
from tt_persist._api.times import duration_ns
from tt_persist._api.tokens import encode_token
from tt_persist._api.tokens_pb2 import ActivityTaskToken
from tt_persist._kinds.base.rpcs import Call, Permission, Rpc
from tt_persist._kinds.workflow.api import reports
from tt_persist._kinds.workflow.api.reports import BUILD, BUILD_DETAILS, check_identity
from tt_persist._kinds.workflow.components.activities import outcome
from tt_persist._kinds.workflow.machine.fields import convert

_HEARTBEAT_TOO_LARGE = "Heartbeat details exceed size limit."


async def _heartbeat(
    call: Call, request: api.RecordActivityTaskHeartbeatRequest
) -> api.RecordActivityTaskHeartbeatResponse:
    if request.details.ByteSize() <= call.limits.payload_bytes:
        return await call.forward(HEARTBEAT_ACTIVITY, request)
    await _fail_instead(call, request, _HEARTBEAT_TOO_LARGE)
    return api.RecordActivityTaskHeartbeatResponse(cancel_requested=True)


async def _complete(
    call: Call, request: api.RespondActivityTaskCompletedRequest
) -> api.RespondActivityTaskCompletedResponse:
    if request.result.ByteSize() <= call.limits.payload_bytes:
        return await call.forward(COMPLETE_ACTIVITY, request)
    await _fail_instead(call, request, "Complete result exceeds size limit.")
    return api.RespondActivityTaskCompletedResponse()


async def _cancel(
    call: Call, request: api.RespondActivityTaskCanceledRequest
) -> api.RespondActivityTaskCanceledResponse:
    if request.details.ByteSize() <= call.limits.payload_bytes:
        return await call.forward(CANCEL_ACTIVITY, request)
    await _fail_instead(call, request, "Cancel details exceed size limit.")
    return api.RespondActivityTaskCanceledResponse()


async def _fail_instead(call: Call, report: Any, message: str) -> None:
    request = api.RespondActivityTaskFailedRequest(failure=reports.server_failure(message))
    request.task_token, request.identity = report.task_token, report.identity
    await call.forward(FAIL_ACTIVITY, request)


def _check_failure(call: Call, request: api.RespondActivityTaskFailedRequest) -> None:
    if request.HasField("failure") and not request.failure.HasField("application_failure_info"):
        raise InvalidArgument("Failure must have ApplicationFailureInfo.")
    check_identity(call, request)


async def _fail(
    call: Call, request: api.RespondActivityTaskFailedRequest
) -> api.RespondActivityTaskFailedResponse:
    for failure in chain_of(request.failure):
        if duration_ns(failure.application_failure_info.next_retry_delay) < 0:
            raise InvalidArgument("NextRetryDelay is not a valid duration: it is negative.")
    response = api.RespondActivityTaskFailedResponse()
    if request.last_heartbeat_details.ByteSize() > call.limits.payload_bytes:
        request.ClearField("last_heartbeat_details")
        response.failures.append(reports.server_failure(_HEARTBEAT_TOO_LARGE))
    if reports.fit_failure(request.failure, call.limits):
        response.failures.append(request.failure)
    await call.forward(FAIL_ACTIVITY, request)
    return response


# In every report, `resource_id` repeats the workflow ID as a hint for proxies.
HEARTBEAT_ACTIVITY = Rpc(
    api.RecordActivityTaskHeartbeatRequest,
    api.RecordActivityTaskHeartbeatResponse,
    permission=Permission.WRITER,
    fields=Fields(read="identity details", harmless="resource_id"),
    token_type=ActivityTaskToken,
    routing_key="workflow_id",
    check=check_identity,
    serve=_heartbeat,
    transition=outcome.heartbeat,
)
COMPLETE_ACTIVITY = Rpc(
    api.RespondActivityTaskCompletedRequest,
    api.RespondActivityTaskCompletedResponse,
    permission=Permission.WRITER,
    fields=Fields(read=f"identity result {BUILD}", harmless=f"resource_id {BUILD_DETAILS}"),
    token_type=ActivityTaskToken,
    routing_key="workflow_id",
    check=check_identity,
    serve=_complete,
    transition=outcome.complete,
)
CANCEL_ACTIVITY = Rpc(
    api.RespondActivityTaskCanceledRequest,
    api.RespondActivityTaskCanceledResponse,
    permission=Permission.WRITER,
    fields=Fields(read=f"identity details {BUILD}", harmless=f"resource_id {BUILD_DETAILS}"),
    token_type=ActivityTaskToken,
    routing_key="workflow_id",
    check=check_identity,
    serve=_cancel,
    transition=outcome.cancel,
)
FAIL_ACTIVITY = Rpc(
    api.RespondActivityTaskFailedRequest,
    api.RespondActivityTaskFailedResponse,
    permission=Permission.WRITER,
    fields=Fields(
        read=f"identity failure cause last_heartbeat_details {BUILD}",
        harmless=f"resource_id {BUILD_DETAILS}",
    ),
    token_type=ActivityTaskToken,
    routing_key="workflow_id",
    check=_check_failure,
    serve=_fail,
    transition=outcome.fail,
)


def _by_id(
    by_token: Rpc[Any, Any], request_type: Any, response_type: Any, read: str, harmless: str = ""
) -> Rpc[Any, Any]:
    """Declare the RPC that makes the same report for an activity that it names by ID."""

    async def serve(call: Call, request: Any) -> Any:
        checks.check_required(request.workflow_id, "WorkflowId", call.limits)
        checks.check_required(request.activity_id, "ActivityId", call.limits)
        call.token = convert(request, ActivityTaskToken)
        call.token.namespace_id = call.namespace.id
        call.token.run_id = checks.canonical_run_id(request.run_id)
        report = convert(request, by_token.request_type)
        report.task_token = encode_token(call.token)
        for field, value in newer_fields(request).ListFields():
            set_newer_fields(report, **{field.name: value})
        assert by_token.serve is not None
        return convert(await by_token.serve(call, report), response_type)

    fields = Fields(f"workflow_id run_id activity_id identity {read}", f"resource_id {harmless}")
    return Rpc(
        request_type,
        response_type,
        permission=Permission.WRITER,
        fields=fields,
        check=check_identity,
        serve=serve,
    )


HEARTBEAT_ACTIVITY_BY_ID = _by_id(
    HEARTBEAT_ACTIVITY,
    api.RecordActivityTaskHeartbeatByIdRequest,
    api.RecordActivityTaskHeartbeatByIdResponse,
    read="details",
)
COMPLETE_ACTIVITY_BY_ID = _by_id(
    COMPLETE_ACTIVITY,
    api.RespondActivityTaskCompletedByIdRequest,
    api.RespondActivityTaskCompletedByIdResponse,
    read="result",
)
CANCEL_ACTIVITY_BY_ID = _by_id(
    CANCEL_ACTIVITY,
    api.RespondActivityTaskCanceledByIdRequest,
    api.RespondActivityTaskCanceledByIdResponse,
    read="details deployment_options.build_id",
    # As in `BUILD_DETAILS`, the event has no place for these.
    harmless="deployment_options.deployment_name deployment_options.worker_versioning_mode",
)
FAIL_ACTIVITY_BY_ID = _by_id(
    FAIL_ACTIVITY,
    api.RespondActivityTaskFailedByIdRequest,
    api.RespondActivityTaskFailedByIdResponse,
    read="failure cause last_heartbeat_details",
)
