"""The RPCs by which a worker takes Nexus tasks and answers them."""

from temporalio.api.failure.v1 import Failure
from temporalio.api.nexus import v1 as nexus_api
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.failures import cut_causes
from tt_persist._api.json_text import read_json
from tt_persist._api.limits import Limits
from tt_persist._api.nexus import failures
from tt_persist._api.tokens_pb2 import NexusTaskToken
from tt_persist._cluster import nexus
from tt_persist._cluster.calls import Target
from tt_persist._cluster.nexus_pb2 import AnswerNexusTaskRequest, NexusOutcome
from tt_persist._kinds.base.rpcs import Call, Permission, serves
from tt_persist._roles.frontend.task_queues import check_poll
from tt_persist._roles.frontend.workers import record_in_passing

# A task's answer is recorded nowhere under its worker's name, and there is one group of pollers.
_OF_THE_WORKER = "identity poller_group_id"


@serves(
    Permission.WRITER,
    read="""task_queue identity worker_instance_key worker_version_capabilities deployment_options
    worker_heartbeat""",
    harmless="poller_group_id poller_pool_info",
    long_poll=True,
    on_stop=api.PollNexusTaskQueueResponse,
)
async def poll(
    call: Call, request: api.PollNexusTaskQueueRequest
) -> api.PollNexusTaskQueueResponse:
    target = Target(call.namespace.id, check_poll(call, request))
    if request.worker_heartbeat:
        await record_in_passing(call, request.worker_heartbeat)
        request.ClearField("worker_heartbeat")
    return await call.deps.matching.call(nexus.POLL_NEXUS_TASK, target, request)


@serves(Permission.WRITER, token_type=NexusTaskToken, read="response", harmless=_OF_THE_WORKER)
async def complete(
    call: Call, request: api.RespondNexusTaskCompletedRequest
) -> api.RespondNexusTaskCompletedResponse:
    answer = AnswerNexusTaskRequest(outcome=NexusOutcome(response=request.response))
    answer.outcome.response.SetInParent()
    start = answer.outcome.response.start_operation
    if start.HasField("async_success"):
        started = start.async_success
        started.operation_token = started.operation_token or started.operation_id
        if not started.operation_token:
            raise InvalidArgument("missing operation token in response")
        check_operation_token(started.operation_token, call.limits)
    elif start.HasField("operation_error"):
        error = request.response.start_operation.operation_error
        if error.operation_state not in ("failed", "canceled"):
            raise InvalidArgument('The state of an operation error is "failed" or "canceled".')
        failure = _convert(error.failure, answer.outcome)
        is_cancelled = error.operation_state == "canceled"
        start.failure.CopyFrom(failures.in_state(failure, is_cancelled=is_cancelled))
    if start.HasField("failure"):
        cut_causes(start.failure)
    await _send(call, answer)
    return api.RespondNexusTaskCompletedResponse()


@serves(Permission.WRITER, token_type=NexusTaskToken, read="error failure", harmless=_OF_THE_WORKER)
async def fail(
    call: Call, request: api.RespondNexusTaskFailedRequest
) -> api.RespondNexusTaskFailedResponse:
    if request.HasField("failure") and not request.failure.HasField("nexus_handler_failure_info"):
        raise InvalidArgument(
            "request Failure must contain error or failure with NexusHandlerFailureInfo"
        )
    answer = AnswerNexusTaskRequest()
    failure = answer.outcome.failure
    if request.HasField("error"):
        failure.cause.CopyFrom(_convert(request.error.failure, answer.outcome))
        failure.nexus_handler_failure_info.type = request.error.error_type
        failure.nexus_handler_failure_info.retry_behavior = request.error.retry_behavior
    elif request.HasField("failure"):
        failure.CopyFrom(request.failure)
    else:
        raise InvalidArgument("request must contain error or failure")
    cut_causes(failure)
    await _send(call, answer)
    return api.RespondNexusTaskFailedResponse()


def check_operation_token(token: str, limits: Limits) -> None:
    if (size_bytes := len(token.encode())) > (limit_bytes := limits.nexus_operation_token_bytes):
        raise InvalidArgument(
            f"operation token length exceeds allowed limit ({size_bytes}/{limit_bytes})"
        )


def _convert(failure: nexus_api.Failure, outcome: NexusOutcome) -> Failure:
    """Convert a failure in Nexus's own form, and keep that form for a caller over HTTP."""
    try:
        read_json(failure.details or b"null")
    except ValueError:
        raise InvalidArgument("failure details must be JSON serializable") from None
    outcome.original_failure.CopyFrom(failure)
    return failures.to_temporal(failure)


async def _send(call: Call, answer: AnswerNexusTaskRequest) -> None:
    answer.task_id = call.token.task_id
    target = Target(call.namespace.id, call.token.task_queue)
    await call.deps.matching.call(nexus.ANSWER_NEXUS_TASK, target, answer)
