"""Workers' answers to workflow tasks and queries."""

from collections.abc import Iterator

from temporalio.api.enums.v1 import QueryResultType
from temporalio.api.workflowservice import v1 as api

from tt_persist._api import checks
from tt_persist._api.tokens_pb2 import QueryTaskToken, WorkflowTaskToken
from tt_persist._cluster import history, matching
from tt_persist._cluster.calls import Target
from tt_persist._kinds.base.legacy import route
from tt_persist._kinds.base.rpcs import FrontendDependencies, Permission
from tt_persist._kinds.workflow.api.eager_activities import EagerActivities
from tt_persist._kinds.workflow.api.failures import fit_failure
from tt_persist.namespaces import Namespace


def _namespaces_in_commands(request: api.RespondWorkflowTaskCompletedRequest) -> Iterator[str]:
    """Where the workflow starts children, and sends signals and cancellations."""
    for command in request.commands:
        kind = command.WhichOneof("attributes")
        if kind and (name := getattr(getattr(command, kind), "namespace", "")):
            yield name


class WorkflowTaskHandlers:
    def __init__(self, deps: FrontendDependencies) -> None:
        self._history = deps.history
        self._matching = deps.matching
        self._limits = deps.limits
        self._eager_activities = EagerActivities(deps.matching, deps.limits.id_bytes)

    @route(
        "RespondWorkflowTaskCompleted",
        Permission.WRITER,
        token_type=WorkflowTaskToken,
        also_acts_in=_namespaces_in_commands,
    )
    async def complete(
        self,
        namespace: Namespace,
        token: WorkflowTaskToken,
        request: api.RespondWorkflowTaskCompletedRequest,
    ) -> api.RespondWorkflowTaskCompletedResponse:
        checks.check_length(request.identity, "Identity", self._limits)
        checks.check_unversioned(
            request.deployment_options,
            request.worker_version_stamp.use_versioning or bool(request.versioning_behavior),
        )
        if request.page_number or request.intermediate_page:
            raise checks.unsupported("completing a workflow task in pages", "page_number")
        if sticky_queue := request.sticky_attributes.worker_task_queue.name:
            checks.check_queue_name(sticky_queue, self._limits)
        await self._eager_activities.decline_limited(namespace.id, request)
        target = Target(namespace.id, token.workflow_id)
        return await self._history.call(history.COMPLETE_WORKFLOW_TASK, target, request)

    @route("RespondWorkflowTaskFailed", Permission.WRITER, token_type=WorkflowTaskToken)
    async def fail(
        self,
        namespace: Namespace,
        token: WorkflowTaskToken,
        request: api.RespondWorkflowTaskFailedRequest,
    ) -> api.RespondWorkflowTaskFailedResponse:
        checks.check_length(request.identity, "Identity", self._limits)
        fit_failure(request.failure, self._limits)
        target = Target(namespace.id, token.workflow_id)
        return await self._history.call(history.FAIL_WORKFLOW_TASK, target, request)

    @route("RespondQueryTaskCompleted", Permission.WRITER, token_type=QueryTaskToken)
    async def answer_query(
        self,
        namespace: Namespace,
        token: QueryTaskToken,
        request: api.RespondQueryTaskCompletedRequest,
    ) -> api.RespondQueryTaskCompletedResponse:
        if request.query_result.ByteSize() > self._limits.payload_bytes:
            request.ClearField("query_result")
            request.completed_type = QueryResultType.QUERY_RESULT_TYPE_FAILED
            request.error_message = checks.PAYLOAD_TOO_LARGE
        fit_failure(request.failure, self._limits)
        target = Target(namespace.id, token.task_queue)
        await self._matching.call(matching.ANSWER_QUERY, target, request)
        return api.RespondQueryTaskCompletedResponse()
