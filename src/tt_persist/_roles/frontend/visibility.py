"""Listing and counting workflows, and managing the search attributes that queries use."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from temporalio.api.enums.v1 import IndexedValueType, WorkflowExecutionStatus
from temporalio.api.filter.v1 import StartTimeFilter
from temporalio.api.operatorservice import v1 as operator
from temporalio.api.workflow.v1 import WorkflowExecutionInfo
from temporalio.api.workflowservice import v1 as service

from tt_persist._api.errors import AlreadyExists, InvalidArgument, namespace_not_found
from tt_persist._api.search_attributes import type_of
from tt_persist._api.times import set_ns, timestamp_ns
from tt_persist._kinds.base import listing
from tt_persist._kinds.base.legacy import route
from tt_persist._kinds.base.rpcs import OPERATOR_SERVICE, FrontendDependencies, Permission, Scope
from tt_persist.namespaces import AttributeType, Namespace
from tt_persist.visibility import Query, VisibilityRecord
from tt_persist.visibility.fields import (
    CLOSE_TIME,
    DIVISION,
    PREDEFINED,
    START_TIME,
    STATUS,
    SYSTEM,
    TYPE_NAMES,
    WORKFLOW_ID,
    WORKFLOW_TYPE,
    Field,
    is_reserved,
)
from tt_persist.visibility.query import Condition, In, Not, Range, all_of

_RUNNING = WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_RUNNING
_BUILT_IN = {**SYSTEM, **PREDEFINED}

_Listing = TypeVar(
    "_Listing",
    service.ListWorkflowExecutionsResponse,
    service.ScanWorkflowExecutionsResponse,
    service.ListOpenWorkflowExecutionsResponse,
    service.ListClosedWorkflowExecutionsResponse,
)


class VisibilityHandlers:
    def __init__(self, deps: FrontendDependencies) -> None:
        self._deps = deps
        self._namespaces = deps.namespaces
        self._limits = deps.limits

    @route("ListWorkflowExecutions", Permission.READER)
    async def list_workflows(
        self, namespace: Namespace, request: service.ListWorkflowExecutionsRequest
    ) -> service.ListWorkflowExecutionsResponse:
        response = service.ListWorkflowExecutionsResponse()
        query = listing.parse(request.query, namespace)
        return await self._fill(response, namespace, query, request.page_size, request)

    @route("ScanWorkflowExecutions", Permission.READER)
    async def scan_workflows(
        self, namespace: Namespace, request: service.ScanWorkflowExecutionsRequest
    ) -> service.ScanWorkflowExecutionsResponse:
        response = service.ScanWorkflowExecutionsResponse()
        query = listing.parse(request.query, namespace)
        return await self._fill(response, namespace, query, request.page_size, request)

    @route("ListOpenWorkflowExecutions", Permission.READER)
    async def list_open(
        self, namespace: Namespace, request: service.ListOpenWorkflowExecutionsRequest
    ) -> service.ListOpenWorkflowExecutionsResponse:
        response = service.ListOpenWorkflowExecutionsResponse()
        started = _within(START_TIME, request.start_time_filter)
        query = Query(namespace.id, all_of(Not(Range(CLOSE_TIME)), started, _filtered(request)))
        return await self._fill(response, namespace, query, request.maximum_page_size, request)

    @route("ListClosedWorkflowExecutions", Permission.READER)
    async def list_closed(
        self, namespace: Namespace, request: service.ListClosedWorkflowExecutionsRequest
    ) -> service.ListClosedWorkflowExecutionsResponse:
        response = service.ListClosedWorkflowExecutionsResponse()
        # Despite its name, Temporal applies this filter to the close time here.
        where = all_of(_within(CLOSE_TIME, request.start_time_filter), _filtered(request))
        if request.HasField("status_filter"):
            if request.status_filter.status <= _RUNNING:
                raise InvalidArgument("StatusFilter must be specified and must be not Running.")
            where = all_of(where, In(STATUS, (request.status_filter.status,)))
        query = Query(namespace.id, where)
        return await self._fill(response, namespace, query, request.maximum_page_size, request)

    @route("CountWorkflowExecutions", Permission.READER)
    async def count_workflows(
        self, namespace: Namespace, request: service.CountWorkflowExecutionsRequest
    ) -> service.CountWorkflowExecutionsResponse:
        response = service.CountWorkflowExecutionsResponse()
        await listing.count_into(response, self._deps, listing.parse(request.query, namespace))
        return response

    @route("GetSearchAttributes", Permission.NONE, scope=Scope.CLUSTER)
    async def get_search_attributes(
        self, request: service.GetSearchAttributesRequest
    ) -> service.GetSearchAttributesResponse:
        """This call names no namespace, so it has no custom attributes to give."""
        return service.GetSearchAttributesResponse(keys=_value_types(_BUILT_IN))

    @route("ListSearchAttributes", Permission.READER, service=OPERATOR_SERVICE)
    async def list_search_attributes(
        self, namespace: Namespace, request: operator.ListSearchAttributesRequest
    ) -> operator.ListSearchAttributesResponse:
        return operator.ListSearchAttributesResponse(
            custom_attributes=_value_types(namespace.search_attributes),
            system_attributes=_value_types(_BUILT_IN),
        )

    @route("AddSearchAttributes", Permission.ADMIN, service=OPERATOR_SERVICE)
    async def add_search_attributes(
        self, namespace: Namespace, request: operator.AddSearchAttributesRequest
    ) -> operator.AddSearchAttributesResponse:
        if not request.search_attributes:
            raise InvalidArgument("SearchAttributes are not set on request.")
        added = {
            name: self._checked_type(name, number)
            for name, number in sorted(request.search_attributes.items())
        }

        def add(existing: Mapping[str, AttributeType]) -> Mapping[str, AttributeType]:
            for name, type_ in added.items():
                if existing.get(name, type_) != type_:
                    raise AlreadyExists(
                        f"Search attribute {name} already exists with type "
                        f"{TYPE_NAMES[existing[name]]}. Remove it first to change its type."
                    )
            return {**existing, **added}

        await self._change_attributes(namespace, add)
        return operator.AddSearchAttributesResponse()

    @route("RemoveSearchAttributes", Permission.ADMIN, service=OPERATOR_SERVICE)
    async def remove_search_attributes(
        self, namespace: Namespace, request: operator.RemoveSearchAttributesRequest
    ) -> operator.RemoveSearchAttributesResponse:
        if not request.search_attributes:
            raise InvalidArgument("SearchAttributes are not set on request.")
        removed = set(request.search_attributes)
        if built_in := ", ".join(sorted(removed & _BUILT_IN.keys())):
            raise InvalidArgument(f"Unable to remove non-custom search attributes: {built_in}.")
        await self._change_attributes(
            namespace,
            lambda existing: {name: existing[name] for name in existing if name not in removed},
        )
        return operator.RemoveSearchAttributesResponse()

    async def _fill(
        self, response: _Listing, namespace: Namespace, query: Query, size: int, request: Any
    ) -> _Listing:
        page = await listing.read(self._deps, query, size, request.next_page_token)
        for record in page.records:
            describe_record(response.executions.add(), record, namespace)
        response.next_page_token = page.next_token
        return response

    async def _change_attributes(
        self,
        namespace: Namespace,
        change: Callable[[Mapping[str, AttributeType]], Mapping[str, AttributeType]],
    ) -> None:
        def changed(stored: Namespace) -> Namespace:
            return dataclasses.replace(stored, search_attributes=change(stored.search_attributes))

        if await self._namespaces.update(namespace.id, changed) is None:
            raise namespace_not_found(namespace.name)

    def _checked_type(self, name: str, number: int) -> AttributeType:
        if not name.strip() or len(name.encode()) > self._limits.id_bytes:
            raise InvalidArgument(
                f"A search attribute's name must have from 1 to {self._limits.id_bytes} bytes."
            )
        if is_reserved(name):
            raise InvalidArgument(f"Search attribute {name} is reserved by system.")
        try:
            return AttributeType(number)
        except ValueError:
            raise InvalidArgument(f"Unknown search attribute type: {number}.") from None


def describe_record(
    info: WorkflowExecutionInfo, record: VisibilityRecord, namespace: Namespace
) -> None:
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
    if payloads := info.search_attributes.indexed_fields:
        # Show what a query would find: not attributes since removed, or given another type.
        live = {name for name, type_, _ in record.attributes if type_ == type_of(name, namespace)}
        for name in payloads.keys() - live:
            del payloads[name]


def _within(field: Field, times: StartTimeFilter) -> Range:
    low = timestamp_ns(times.earliest_time) if times.HasField("earliest_time") else None
    latest = timestamp_ns(times.latest_time) if times.HasField("latest_time") else None
    if latest is None or latest < 0:  # Go's zero time, in the year 1, means no bound.
        return Range(field, low)
    if low is not None and low > latest:
        raise InvalidArgument(
            "EarliestTime in StartTimeFilter should not be larger than LatestTime."
        )
    return Range(field, low, latest + 1)


def _filtered(
    request: service.ListOpenWorkflowExecutionsRequest
    | service.ListClosedWorkflowExecutionsRequest,
) -> Condition:
    undivided = Not(Range(DIVISION))
    if request.HasField("execution_filter"):
        return all_of(undivided, In(WORKFLOW_ID, (request.execution_filter.workflow_id,)))
    if request.HasField("type_filter"):
        return all_of(undivided, In(WORKFLOW_TYPE, (request.type_filter.name,)))
    return undivided


def _value_types(types: Mapping[str, AttributeType]) -> dict[str, IndexedValueType.ValueType]:
    return {name: IndexedValueType.ValueType(type_) for name, type_ in types.items()}
