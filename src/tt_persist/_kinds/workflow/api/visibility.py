"""The RPCs that list and count workflows, which the frontend answers from the visibility store."""

from collections.abc import Callable
from typing import Any

from temporalio.api.enums.v1 import WorkflowExecutionStatus
from temporalio.api.workflow.v1 import WorkflowExecutionInfo
from temporalio.api.workflowservice import v1 as api

from tt_persist._api import checks
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.search_attributes import drop_unlisted
from tt_persist._api.times import set_ns, timestamp_ns
from tt_persist._kinds.base import search
from tt_persist._kinds.base.rpcs import AnyRpc, Call, Permission, Rpc, serves
from tt_persist._kinds.workflow.machine import builds
from tt_persist.namespaces import Namespace
from tt_persist.visibility import Query, VisibilityRecord, fields
from tt_persist.visibility.query import Condition, In, Not, Range, all_of

_Filtered = api.ListOpenWorkflowExecutionsRequest | api.ListClosedWorkflowExecutionsRequest
_FILTERS = "maximum_page_size next_page_token start_time_filter execution_filter type_filter"


def _list_rpc(
    request_type: Any, response_type: Any, read: str, select: Callable[[Any, Namespace], Query]
) -> AnyRpc:
    """Declare an RPC that returns a page of the workflows that `select` asks for."""

    async def serve(call: Call, request: Any) -> Any:
        size = request.maximum_page_size if isinstance(request, _Filtered) else request.page_size
        query = select(request, call.namespace)
        page = await search.read(call.deps, query, size, request.next_page_token)
        response = response_type(next_page_token=page.next_token)
        for record in page.records:
            _describe(response.executions.add(), record, call.namespace)
        return response

    return Rpc(request_type, response_type, permission=Permission.READER, read=read, serve=serve)


def _matching(request: Any, namespace: Namespace) -> Query:
    return search.parse(request.query, namespace)


def _open(request: api.ListOpenWorkflowExecutionsRequest, namespace: Namespace) -> Query:
    is_open = Not(Range(fields.CLOSE_TIME))
    return Query(namespace.id, all_of(is_open, *_filters(request, fields.START_TIME)))


def _closed(request: api.ListClosedWorkflowExecutionsRequest, namespace: Namespace) -> Query:
    # Despite its name, Temporal applies `start_time_filter` to the close time here.
    conditions = _filters(request, fields.CLOSE_TIME)
    if request.HasField("status_filter"):
        status = request.status_filter.status
        if status <= WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_RUNNING:
            raise InvalidArgument("StatusFilter must be specified and must be not Running.")
        conditions.append(In(fields.STATUS, (status,)))
    return Query(namespace.id, all_of(*conditions))


LIST_WORKFLOWS = _list_rpc(
    api.ListWorkflowExecutionsRequest,
    api.ListWorkflowExecutionsResponse,
    read="query page_size next_page_token",
    select=_matching,
)
SCAN_WORKFLOWS = _list_rpc(
    api.ScanWorkflowExecutionsRequest,
    api.ScanWorkflowExecutionsResponse,
    read="query page_size next_page_token",
    select=_matching,
)
LIST_OPEN_WORKFLOWS = _list_rpc(
    api.ListOpenWorkflowExecutionsRequest,
    api.ListOpenWorkflowExecutionsResponse,
    read=_FILTERS,
    select=_open,
)
LIST_CLOSED_WORKFLOWS = _list_rpc(
    api.ListClosedWorkflowExecutionsRequest,
    api.ListClosedWorkflowExecutionsResponse,
    read=f"{_FILTERS} status_filter",
    select=_closed,
)


@serves(Permission.READER, read="query")
async def count(
    call: Call, request: api.CountWorkflowExecutionsRequest
) -> api.CountWorkflowExecutionsResponse:
    query = _matching(request, call.namespace)
    return await search.count(call.deps, query, api.CountWorkflowExecutionsResponse)


def _filters(request: _Filtered, time_field: fields.Field) -> list[Condition]:
    times, execution = request.start_time_filter, request.execution_filter
    low = timestamp_ns(times.earliest_time) if times.HasField("earliest_time") else None
    latest = timestamp_ns(times.latest_time) if times.HasField("latest_time") else -1
    high = None if latest < 0 else latest + 1  # Go's zero time, in the year 1, means no bound.
    if low is not None and high is not None and low >= high:
        raise InvalidArgument(
            "EarliestTime in StartTimeFilter should not be larger than LatestTime."
        )
    conditions: list[Condition] = [Range(time_field, low, high), Not(Range(fields.DIVISION))]
    if request.HasField("execution_filter"):
        conditions.append(In(fields.WORKFLOW_ID, (execution.workflow_id,)))
    if execution.run_id:
        conditions.append(In(fields.RUN_ID, (checks.canonical_run_id(execution.run_id),)))
    if request.HasField("type_filter"):
        conditions.append(In(fields.WORKFLOW_TYPE, (request.type_filter.name,)))
    return conditions


def _describe(info: WorkflowExecutionInfo, record: VisibilityRecord, namespace: Namespace) -> None:
    """Fill an empty `info` from a workflow's record."""
    info.MergeFromString(record.details)
    info.execution.workflow_id = record.workflow_id
    info.execution.run_id = record.run_id
    info.type.name = record.workflow_type
    info.task_queue = record.task_queue
    info.status = WorkflowExecutionStatus.ValueType(record.status)
    set_ns(info.start_time, record.start_time_ns)
    set_ns(info.execution_time, record.execution_time_ns)
    if record.close_time_ns is not None:
        set_ns(info.close_time, record.close_time_ns)
        info.execution_duration.FromNanoseconds(record.duration_ns or 0)
    info.history_length = record.history_length or 0
    info.history_size_bytes = record.history_size_bytes or 0
    info.state_transition_count = record.state_transition_count or 0
    if record.parent_workflow_id is not None:
        info.parent_execution.workflow_id = record.parent_workflow_id
        info.parent_execution.run_id = record.parent_run_id or ""
    if record.root_workflow_id is not None:
        info.root_execution.workflow_id = record.root_workflow_id
        info.root_execution.run_id = record.root_run_id or ""
    if info.search_attributes.indexed_fields:
        drop_unlisted(info.search_attributes, record.attributes, namespace)
    builds.show_attributes(info, record.attributes)
