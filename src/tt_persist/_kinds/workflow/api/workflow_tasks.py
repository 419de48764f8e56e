"""The RPCs with which workers answer workflow tasks and queries, and give up a sticky queue."""

from collections.abc import Iterator

from temporalio.api.enums.v1 import QueryResultType
from temporalio.api.workflowservice import v1 as api

from tt_persist._api import checks
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.tokens_pb2 import QueryTaskToken, WorkflowTaskToken
from tt_persist._api.versions import (
    VERSIONED_MODE,
    check_version,
    unsupported_build_ids,
    version_of_worker,
)
from tt_persist._cluster import matching
from tt_persist._cluster.calls import Target
from tt_persist._kinds.base import reports
from tt_persist._kinds.base.rpcs import Call, Permission, Rpc, serves
from tt_persist._kinds.workflow.api.eager_activities import decline_limited
from tt_persist._kinds.workflow.components.nexus.commands import endpoints_in
from tt_persist._kinds.workflow.machine import completion, workflow_task
from tt_persist._kinds.workflow.machine.run import WorkflowRun


def _namespaces_in_commands(request: api.RespondWorkflowTaskCompletedRequest) -> Iterator[str]:
    """Yield the namespaces in which the commands start children, signal or cancel."""
    for command in request.commands:
        kind = command.WhichOneof("attributes")
        if kind and (name := getattr(getattr(command, kind), "namespace", "")):
            yield name


def _check_versioning(call: Call, request: api.RespondWorkflowTaskCompletedRequest) -> None:
    checks.check_length(request.deployment_options.deployment_name, "DeploymentName", call.limits)
    checks.check_enum(request, "versioning_behavior")
    if (version := version_of_worker(request.deployment_options)) is not None:
        check_version(version, call.limits)
    elif request.worker_version_stamp.use_versioning:
        # Some SDKs set this beside versioned deployment options, which then decide.
        raise unsupported_build_ids("worker_version_stamp.use_versioning")
    elif request.versioning_behavior:
        raise InvalidArgument(
            "versioning behavior cannot be specified without deployment options being set with "
            "versioned mode"
        )


async def _complete(
    call: Call, request: api.RespondWorkflowTaskCompletedRequest
) -> api.RespondWorkflowTaskCompletedResponse:
    checks.check_length(request.identity, "Identity", call.limits)
    stamp, deployment = request.worker_version_stamp, request.deployment_options
    for build_id in filter(None, (request.binary_checksum, stamp.build_id, deployment.build_id)):
        checks.check_length(build_id, "BuildId", call.limits)
    is_versioned = deployment.worker_versioning_mode == VERSIONED_MODE or stamp.use_versioning
    if is_versioned or deployment.deployment_name or request.versioning_behavior:
        _check_versioning(call, request)
    if sticky_queue := request.sticky_attributes.worker_task_queue.name:
        checks.check_queue_name(sticky_queue, call.limits)
    await decline_limited(call, request)
    return await call.forward(COMPLETE_WORKFLOW_TASK, request)


COMPLETE_WORKFLOW_TASK = Rpc(
    api.RespondWorkflowTaskCompletedRequest,
    api.RespondWorkflowTaskCompletedResponse,
    permission=Permission.WRITER,
    also_acts_in=_namespaces_in_commands,
    calls_endpoints=endpoints_in,
    # Each component sorts the fields of its commands. One that is refused fails the workflow task.
    read="""commands identity query_results return_new_workflow_task binary_checksum
    force_create_new_workflow_task messages.id messages.protocol_instance_id messages.body
    sticky_attributes.worker_task_queue.name sticky_attributes.schedule_to_start_timeout
    worker_version_stamp deployment_options versioning_behavior sdk_metadata
    metering_metadata capabilities.discard_speculative_workflow_task_with_events""",
    # The commands give the messages their order. The sticky queue's kind and normal name are
    # known, `deployment` repeats `deployment_options`, and `resource_id` is a hint for proxies.
    # The last three serve control tasks, which this server never sends to a worker.
    harmless="""messages.event_id messages.command_index
    sticky_attributes.worker_task_queue.kind sticky_attributes.worker_task_queue.normal_name
    deployment resource_id
    worker_instance_key worker_control_task_queue notification_triggered_heartbeat""",
    refused={
        "page_number": "completing a workflow task in pages",
        "intermediate_page": "completing a workflow task in pages",
    },
    token_type=WorkflowTaskToken,
    routing_key="workflow_id",
    serve=_complete,
)


def _check_failure(call: Call, request: api.RespondWorkflowTaskFailedRequest) -> None:
    reports.check_identity(call, request)
    reports.fit_failure(request.failure, call.limits)


FAIL_WORKFLOW_TASK = Rpc(
    api.RespondWorkflowTaskFailedRequest,
    api.RespondWorkflowTaskFailedResponse,
    permission=Permission.WRITER,
    read=f"""cause failure identity binary_checksum messages.protocol_instance_id messages.body
    {reports.BUILD}""",
    # No command refers to these messages, and `resource_id` is a hint for proxies.
    harmless=f"""messages.id messages.event_id messages.command_index resource_id
    {reports.BUILD_DETAILS}""",
    token_type=WorkflowTaskToken,
    routing_key="workflow_id",
    check=_check_failure,
    transition=completion.fail,
)


@serves(
    Permission.WRITER,
    read="completed_type query_result error_message failure cause",
    harmless="poller_group_id",  # It echoes a group that this server never gives out.
    token_type=QueryTaskToken,
)
async def answer_query(
    call: Call, request: api.RespondQueryTaskCompletedRequest
) -> api.RespondQueryTaskCompletedResponse:
    """Hand the answer to the Matching partition in which the query waits for it."""
    if request.query_result.ByteSize() > call.limits.payload_bytes:
        request.ClearField("query_result")
        request.completed_type = QueryResultType.QUERY_RESULT_TYPE_FAILED
        request.error_message = checks.PAYLOAD_TOO_LARGE
    reports.fit_failure(request.failure, call.limits)
    target = Target(call.namespace.id, call.token.task_queue)
    await call.deps.matching.call(matching.ANSWER_QUERY, target, request)
    return api.RespondQueryTaskCompletedResponse()


def _reset_sticky_queue(run: WorkflowRun, _: api.ResetStickyTaskQueueRequest) -> None:
    run.require_open()
    workflow_task.clear_sticky(run)


RESET_STICKY_QUEUE = Rpc(
    api.ResetStickyTaskQueueRequest,
    api.ResetStickyTaskQueueResponse,
    permission=Permission.WRITER,
    execution="execution",
    transition=_reset_sticky_queue,
)
