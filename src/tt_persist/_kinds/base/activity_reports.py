"""The RPCs that report on an activity, by its task token or by its ID.

One that names no workflow is for a standalone activity. A report that is too large succeeds as a
call, and fails the activity without a retry.
"""

from collections.abc import Awaitable
from typing import Any

from temporalio.api.workflowservice import v1 as api

from tt_persist._api import checks
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.failures import chain_of
from tt_persist._api.fields import convert
from tt_persist._api.newer_fields import newer_fields, set_newer_fields
from tt_persist._api.times import duration_ns
from tt_persist._api.tokens import encode_token
from tt_persist._api.tokens_pb2 import ActivityTaskToken
from tt_persist._cluster.calls import Method, RequestT, ResponseT, Target
from tt_persist._kinds.base import reports
from tt_persist._kinds.base.reports import BUILD, BUILD_DETAILS, check_identity
from tt_persist._kinds.base.rpcs import AnyRpc, Call, Permission, Rpc

_HEARTBEAT_TOO_LARGE = "Heartbeat details exceed size limit."


def _forward(call: Call, rpc: Rpc[RequestT, ResponseT], request: RequestT) -> Awaitable[ResponseT]:
    """Send a report to the run that holds the activity: its workflow, or else its own."""
    token, send = call.token, call.deps.history.call
    if token.workflow_id:
        return send(rpc, Target(call.namespace.id, token.workflow_id), request)
    return send(IF_STANDALONE[rpc], Target(call.namespace.id, token.activity_id), request)


def _report(
    request_type: type[RequestT],
    response_type: type[ResponseT],
    payloads: str,
    too_large: str,
    names_build: bool = True,
) -> Rpc[RequestT, ResponseT]:
    """Declare a report that fails the activity if its field `payloads` is over the limit."""

    def serve(call: Call, request: Any) -> Awaitable[ResponseT]:
        fits = getattr(request, payloads).ByteSize() <= call.limits.payload_bytes
        return _forward(call, rpc, request) if fits else fail(call, request)

    async def fail(call: Call, request: Any) -> ResponseT:
        failed = api.RespondActivityTaskFailedRequest(failure=reports.server_failure(too_large))
        failed.task_token, failed.identity = request.task_token, request.identity
        await _forward(call, FAIL_ACTIVITY, failed)
        # Of these responses, only a heartbeat's can tell the worker to stop.
        stop = api.RecordActivityTaskHeartbeatResponse(cancel_requested=True)
        return convert(stop, response_type)

    rpc = Rpc(
        request_type,
        response_type,
        permission=Permission.WRITER,
        read=f"identity {payloads} {BUILD if names_build else ''}",
        # In every report, `resource_id` repeats the workflow ID as a hint for proxies.
        harmless=f"resource_id {BUILD_DETAILS if names_build else ''}",
        token_type=ActivityTaskToken,
        check=check_identity,
        serve=serve,
    )
    return rpc


HEARTBEAT_ACTIVITY = _report(
    api.RecordActivityTaskHeartbeatRequest,
    api.RecordActivityTaskHeartbeatResponse,
    payloads="details",
    too_large=_HEARTBEAT_TOO_LARGE,
    names_build=False,
)
COMPLETE_ACTIVITY = _report(
    api.RespondActivityTaskCompletedRequest,
    api.RespondActivityTaskCompletedResponse,
    payloads="result",
    too_large="Complete result exceeds size limit.",
)
CANCEL_ACTIVITY = _report(
    api.RespondActivityTaskCanceledRequest,
    api.RespondActivityTaskCanceledResponse,
    payloads="details",
    too_large="Cancel details exceed size limit.",
)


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
    await _forward(call, FAIL_ACTIVITY, request)
    return response


FAIL_ACTIVITY = Rpc(
    api.RespondActivityTaskFailedRequest,
    api.RespondActivityTaskFailedResponse,
    permission=Permission.WRITER,
    read=f"identity failure cause last_heartbeat_details {BUILD}",
    harmless=f"resource_id {BUILD_DETAILS}",
    token_type=ActivityTaskToken,
    check=_check_failure,
    serve=_fail,
)

IF_STANDALONE: dict[AnyRpc, Method[Any, Any]] = {
    rpc: Method(rpc.service, f"{rpc.name}Standalone", rpc.request_type, rpc.response_type)
    for rpc in (HEARTBEAT_ACTIVITY, COMPLETE_ACTIVITY, CANCEL_ACTIVITY, FAIL_ACTIVITY)
}
"""The method by which History gets each report, if the activity is not a workflow's."""


def _by_id(
    by_token: AnyRpc, request_type: Any, response_type: Any, read: str, harmless: str = ""
) -> AnyRpc:
    """Declare the RPC that makes the same report for an activity that it names by ID."""

    async def serve(call: Call, request: Any) -> Any:
        checks.check_length(request.workflow_id, "WorkflowId", call.limits)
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

    return Rpc(
        request_type,
        response_type,
        permission=Permission.WRITER,
        read=f"workflow_id run_id activity_id identity {read}",
        harmless=f"resource_id {harmless}",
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
    read="details deployment_options.build_id deployment_options.worker_versioning_mode",
    # As in `BUILD_DETAILS`, the event has no place for it.
    harmless="deployment_options.deployment_name",
)
FAIL_ACTIVITY_BY_ID = _by_id(
    FAIL_ACTIVITY,
    api.RespondActivityTaskFailedByIdRequest,
    api.RespondActivityTaskFailedByIdResponse,
    read="failure cause last_heartbeat_details",
)
