"""The RPCs with which clients start, follow, stop and find standalone activities.

Their workers use the RPCs of any activity, which are in `base.activity_reports`.
"""

from typing import Any

from temporalio.api.workflowservice import v1 as api

from tt_persist._api import checks
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.limits import Limits
from tt_persist._api.retry import check_retry_policy, fill_retry_defaults
from tt_persist._api.search_attributes import check_search_attributes
from tt_persist._api.times import duration_ns
from tt_persist._kinds.activity.machine import describe, stopping
from tt_persist._kinds.base import activity_options, search
from tt_persist._kinds.base.lookup import invalid_state
from tt_persist._kinds.base.rpcs import Call, Permission, Rpc, serves
from tt_persist.execution.records import Kind
from tt_persist.namespaces import NamespaceState

_Stop = api.RequestCancelActivityExecutionRequest | api.TerminateActivityExecutionRequest


def _check_lengths(limits: Limits, *named_texts: tuple[str, str]) -> None:
    for name, text in named_texts:
        if (length := len(text.encode())) > limits.id_bytes:
            raise InvalidArgument(
                f"{name} exceeds length limit. Length={length} Limit={limits.id_bytes}"
            )


def _check_start(call: Call, request: api.StartActivityExecutionRequest) -> None:
    """Check a start, and fill in its request ID, its timeouts and its retry policy."""
    namespace, limits = call.namespace, call.limits
    if namespace.state is not NamespaceState.REGISTERED:
        raise invalid_state(namespace, NamespaceState.REGISTERED)
    checks.refuse_internal_queue(checks.check_task_queue(request, limits))
    if not request.activity_id:
        raise InvalidArgument("activityId is not set")
    if not request.activity_type.name:
        raise InvalidArgument("activityType is not set")
    _check_lengths(
        limits,
        ("activityId", request.activity_id),
        ("activityType", request.activity_type.name),
        ("request ID", request.request_id),
        ("identity", request.identity),
    )
    if request.HasField("retry_policy"):
        check_retry_policy(request.retry_policy)
        fill_retry_defaults(request.retry_policy)
    else:
        request.retry_policy.CopyFrom(activity_options.DEFAULT_RETRY_POLICY)
    if request.HasField("priority"):
        checks.check_priority(request.priority, "invalid priorities: ")
    activity_options.set_timeouts(request, activity_options.checked_timeouts(request))
    if request.HasField("start_delay") and duration_ns(request.start_delay) < 0:
        raise InvalidArgument("invalid StartDelay: negative duration")
    if request.links:
        checks.check_links(request.links)
    checks.check_enum(request, "id_reuse_policy")
    checks.check_enum(request, "id_conflict_policy")
    if request.input.ByteSize() > limits.payload_bytes:
        raise InvalidArgument("input exceeds length limit")
    if request.HasField("search_attributes"):
        check_search_attributes(request.search_attributes, namespace, limits)
    if not request.request_id:
        request.request_id = call.deps.new_id()


START = Rpc(
    api.StartActivityExecutionRequest,
    api.StartActivityExecutionResponse,
    permission=Permission.WRITER,
    read="""activity_id activity_type task_queue input header user_metadata request_id priority
    schedule_to_close_timeout schedule_to_start_timeout start_to_close_timeout heartbeat_timeout
    retry_policy id_reuse_policy id_conflict_policy search_attributes start_delay links
    on_conflict_options.attach_request_id on_conflict_options.attach_links
    propagated_nexus_serialization_context""",
    # A description has no place for the first. The second has nothing to attach.
    harmless="identity on_conflict_options.attach_completion_callbacks",
    refused={
        "request_eager_execution": "the eager start of a standalone activity",
        "completion_callbacks": "completion callbacks on a standalone activity",
    },
    routing_key="activity_id",
    check=_check_start,
)


def _check_run(call: Call, request: Any) -> None:
    """Check the run that a request names, and make its run ID canonical."""
    if not request.activity_id:
        raise InvalidArgument("activity ID is required")
    _check_lengths(call.limits, ("activity ID", request.activity_id))
    try:
        request.run_id = checks.canonical_run_id(request.run_id)
    except InvalidArgument:
        raise InvalidArgument("invalid run id: must be a valid UUID") from None


def _check_describe(call: Call, request: api.DescribeActivityExecutionRequest) -> None:
    _check_run(call, request)
    if request.long_poll_token and not request.run_id:
        raise InvalidArgument("run id is required when long poll token is provided")


DESCRIBE = Rpc(
    api.DescribeActivityExecutionRequest,
    api.DescribeActivityExecutionResponse,
    permission=Permission.READER,
    read="activity_id run_id include_input include_outcome long_poll_token",
    # Both are always included, as Temporal 1.31 does and as the clients of its time expect.
    harmless="include_heartbeat_details include_last_failure",
    routing_key="activity_id",
    check=_check_describe,
    long_poll=lambda request: bool(request.long_poll_token),
    on_stop=api.DescribeActivityExecutionResponse,
)

POLL_OUTCOME = Rpc(
    api.PollActivityExecutionRequest,
    api.PollActivityExecutionResponse,
    permission=Permission.READER,
    read="activity_id run_id",
    routing_key="activity_id",
    check=_check_run,
    long_poll=True,
    on_stop=api.PollActivityExecutionResponse,
)


def _check_stop(call: Call, request: _Stop) -> None:
    _check_run(call, request)
    _check_lengths(call.limits, ("request ID", request.request_id), ("identity", request.identity))
    if len(request.reason.encode()) > call.limits.payload_bytes:
        raise InvalidArgument("reason exceeds length limit")
    if not request.request_id:
        request.request_id = call.deps.new_id()


REQUEST_CANCEL = Rpc(
    api.RequestCancelActivityExecutionRequest,
    api.RequestCancelActivityExecutionResponse,
    permission=Permission.WRITER,
    read="activity_id run_id identity request_id reason",
    routing_key="activity_id",
    run_id="run_id",
    check=_check_stop,
    transition=stopping.request_cancel,
)

TERMINATE = Rpc(
    api.TerminateActivityExecutionRequest,
    api.TerminateActivityExecutionResponse,
    permission=Permission.WRITER,
    read="activity_id run_id identity request_id reason",
    routing_key="activity_id",
    run_id="run_id",
    check=_check_stop,
    transition=stopping.terminate,
)

DELETE = Rpc(
    api.DeleteActivityExecutionRequest,
    api.DeleteActivityExecutionResponse,
    permission=Permission.WRITER,
    read="activity_id run_id",
    routing_key="activity_id",
    run_id="run_id",
    check=_check_run,
    transition=stopping.delete,
)


@serves(Permission.READER, read="query page_size next_page_token")
async def list_activities(
    call: Call, request: api.ListActivityExecutionsRequest
) -> api.ListActivityExecutionsResponse:
    query = search.parse(request.query, call.namespace, Kind.ACTIVITY)
    page = await search.read(call.deps, query, request.page_size, request.next_page_token)
    response = api.ListActivityExecutionsResponse(next_page_token=page.next_token)
    for record in page.records:
        describe.fill_listing(response.executions.add(), record, call.namespace)
    return response


@serves(Permission.READER, read="query")
async def count_activities(
    call: Call, request: api.CountActivityExecutionsRequest
) -> api.CountActivityExecutionsResponse:
    query = search.parse(request.query, call.namespace, Kind.ACTIVITY)
    return await search.count(call.deps, query, api.CountActivityExecutionsResponse)
