"""Reports on activities, by task token or by ID."""

from typing import Any, TypeVar

from temporalio.api.workflowservice import v1 as api

from tt_persist._api import checks
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.failures import chain_of
from tt_persist._api.times import duration_ns
from tt_persist._api.tokens import encode_token
from tt_persist._api.tokens_pb2 import ActivityTaskToken
from tt_persist._cluster import history
from tt_persist._cluster.calls import Target
from tt_persist._kinds.base.legacy import route
from tt_persist._kinds.base.rpcs import FrontendDependencies, Permission
from tt_persist._kinds.workflow.api.failures import fit_failure, server_failure
from tt_persist.namespaces import Namespace

_Report = TypeVar(
    "_Report",
    api.RecordActivityTaskHeartbeatRequest,
    api.RespondActivityTaskCompletedRequest,
    api.RespondActivityTaskFailedRequest,
    api.RespondActivityTaskCanceledRequest,
)
_HEARTBEAT_TOO_LARGE = "Heartbeat details exceed size limit."


class ActivityHandlers:
    """A report that is too large succeeds as a call, and fails the activity for good."""

    def __init__(self, deps: FrontendDependencies) -> None:
        self._history = deps.history
        self._limits = deps.limits

    @route("RecordActivityTaskHeartbeat", Permission.WRITER, token_type=ActivityTaskToken)
    async def heartbeat(
        self,
        namespace: Namespace,
        token: ActivityTaskToken,
        request: api.RecordActivityTaskHeartbeatRequest,
    ) -> api.RecordActivityTaskHeartbeatResponse:
        target = self._target(namespace, token, request.identity)
        if request.details.ByteSize() > self._limits.payload_bytes:
            await self._fail_instead(target, request, _HEARTBEAT_TOO_LARGE)
            return api.RecordActivityTaskHeartbeatResponse(cancel_requested=True)
        return await self._history.call(history.HEARTBEAT_ACTIVITY, target, request)

    @route("RespondActivityTaskCompleted", Permission.WRITER, token_type=ActivityTaskToken)
    async def complete(
        self,
        namespace: Namespace,
        token: ActivityTaskToken,
        request: api.RespondActivityTaskCompletedRequest,
    ) -> api.RespondActivityTaskCompletedResponse:
        target = self._target(namespace, token, request.identity)
        if request.result.ByteSize() > self._limits.payload_bytes:
            await self._fail_instead(target, request, "Complete result exceeds size limit.")
            return api.RespondActivityTaskCompletedResponse()
        return await self._history.call(history.COMPLETE_ACTIVITY, target, request)

    @route("RespondActivityTaskCanceled", Permission.WRITER, token_type=ActivityTaskToken)
    async def cancel(
        self,
        namespace: Namespace,
        token: ActivityTaskToken,
        request: api.RespondActivityTaskCanceledRequest,
    ) -> api.RespondActivityTaskCanceledResponse:
        target = self._target(namespace, token, request.identity)
        if request.details.ByteSize() > self._limits.payload_bytes:
            await self._fail_instead(target, request, "Cancel details exceed size limit.")
            return api.RespondActivityTaskCanceledResponse()
        return await self._history.call(history.CANCEL_ACTIVITY, target, request)

    @route("RespondActivityTaskFailed", Permission.WRITER, token_type=ActivityTaskToken)
    async def fail(
        self,
        namespace: Namespace,
        token: ActivityTaskToken,
        request: api.RespondActivityTaskFailedRequest,
    ) -> api.RespondActivityTaskFailedResponse:
        if request.HasField("failure") and not request.failure.HasField("application_failure_info"):
            raise InvalidArgument("Failure must have ApplicationFailureInfo.")
        return await self._fail(namespace, token, request)

    @route("RecordActivityTaskHeartbeatById", Permission.WRITER)
    async def heartbeat_by_id(
        self, namespace: Namespace, request: api.RecordActivityTaskHeartbeatByIdRequest
    ) -> api.RecordActivityTaskHeartbeatByIdResponse:
        report = self._with_token(namespace, request, api.RecordActivityTaskHeartbeatRequest)
        response = await self.heartbeat(namespace, *report)
        return api.RecordActivityTaskHeartbeatByIdResponse(
            cancel_requested=response.cancel_requested,
            activity_paused=response.activity_paused,
            activity_reset=response.activity_reset,
        )

    @route("RespondActivityTaskCompletedById", Permission.WRITER)
    async def complete_by_id(
        self, namespace: Namespace, request: api.RespondActivityTaskCompletedByIdRequest
    ) -> api.RespondActivityTaskCompletedByIdResponse:
        report = self._with_token(namespace, request, api.RespondActivityTaskCompletedRequest)
        await self.complete(namespace, *report)
        return api.RespondActivityTaskCompletedByIdResponse()

    @route("RespondActivityTaskCanceledById", Permission.WRITER)
    async def cancel_by_id(
        self, namespace: Namespace, request: api.RespondActivityTaskCanceledByIdRequest
    ) -> api.RespondActivityTaskCanceledByIdResponse:
        report = self._with_token(namespace, request, api.RespondActivityTaskCanceledRequest)
        await self.cancel(namespace, *report)
        return api.RespondActivityTaskCanceledByIdResponse()

    @route("RespondActivityTaskFailedById", Permission.WRITER)
    async def fail_by_id(
        self, namespace: Namespace, request: api.RespondActivityTaskFailedByIdRequest
    ) -> api.RespondActivityTaskFailedByIdResponse:
        report = self._with_token(namespace, request, api.RespondActivityTaskFailedRequest)
        response = await self._fail(namespace, *report)
        return api.RespondActivityTaskFailedByIdResponse(failures=response.failures)

    async def _fail(
        self,
        namespace: Namespace,
        token: ActivityTaskToken,
        request: api.RespondActivityTaskFailedRequest,
    ) -> api.RespondActivityTaskFailedResponse:
        target = self._target(namespace, token, request.identity)
        for failure in chain_of(request.failure):
            if duration_ns(failure.application_failure_info.next_retry_delay) < 0:
                raise InvalidArgument("NextRetryDelay is not a valid duration: it is negative.")
        response = api.RespondActivityTaskFailedResponse()
        if request.last_heartbeat_details.ByteSize() > self._limits.payload_bytes:
            request.ClearField("last_heartbeat_details")
            response.failures.append(server_failure(_HEARTBEAT_TOO_LARGE))
        if fit_failure(request.failure, self._limits):
            response.failures.append(request.failure)
        await self._history.call(history.FAIL_ACTIVITY, target, request)
        return response

    async def _fail_instead(self, target: Target, report: _Report, message: str) -> None:
        request = api.RespondActivityTaskFailedRequest(
            namespace=report.namespace,
            task_token=report.task_token,
            identity=report.identity,
            failure=server_failure(message),
        )
        await self._history.call(history.FAIL_ACTIVITY, target, request)

    def _target(self, namespace: Namespace, token: ActivityTaskToken, identity: str) -> Target:
        checks.check_length(identity, "Identity", self._limits)
        return Target(namespace.id, token.workflow_id)

    def _with_token(
        self, namespace: Namespace, by_id: Any, report_type: type[_Report]
    ) -> tuple[ActivityTaskToken, _Report]:
        """The same report, as a worker that held a token for the activity would send it."""
        checks.check_required(by_id.workflow_id, "WorkflowId", self._limits)
        checks.check_required(by_id.activity_id, "ActivityId", self._limits)
        token = ActivityTaskToken(
            namespace_id=namespace.id,
            workflow_id=by_id.workflow_id,
            run_id=checks.canonical_run_id(by_id.run_id),
            activity_id=by_id.activity_id,
        )
        shared = report_type.DESCRIPTOR.fields_by_name
        fields = {field.name: value for field, value in by_id.ListFields() if field.name in shared}
        return token, report_type(task_token=encode_token(token), **fields)
