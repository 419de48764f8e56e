"""Visibility queries for the List and Count RPCs of every kind of run."""

import contextlib
from collections.abc import Iterator
from typing import TypeVar

from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.search_attributes import encode_value
from tt_persist._kinds.base.rpcs import FrontendDependencies
from tt_persist.execution.records import Kind
from tt_persist.namespaces import AttributeType, Namespace
from tt_persist.visibility import BadQuery, Page, Query, parse_query, read_page
from tt_persist.visibility.fields import STATUS, STATUS_NAMES

MAX_GROUPS = 10_000
_Count = TypeVar(
    "_Count",
    api.CountWorkflowExecutionsResponse,
    api.CountActivityExecutionsResponse,
    api.CountSchedulesResponse,
)


def parse(text: str, namespace: Namespace, kind: Kind = Kind.WORKFLOW) -> Query:
    with _refusing_bad_queries():
        return parse_query(text, namespace, kind)


async def read(deps: FrontendDependencies, query: Query, size: int, token: bytes) -> Page:
    if query.group_by is not None:
        raise InvalidArgument("invalid query: GROUP BY can be used only to count")
    max_size = deps.limits.visibility_page_size
    size = size if 0 < size < max_size else max_size
    with _refusing_bad_queries():
        return await read_page(deps.visibility, query, size, token)


async def count(deps: FrontendDependencies, query: Query, response_type: type[_Count]) -> _Count:
    field = query.group_by
    if field is None:
        return response_type(count=await deps.visibility.count(query))
    groups = await deps.visibility.count_groups(query, MAX_GROUPS + 1)
    if len(groups) > MAX_GROUPS:
        raise InvalidArgument(f"GROUP BY {field.name} makes more than {MAX_GROUPS:,} groups")
    response = response_type()
    for value, runs in groups:
        if field == STATUS:
            payload = encode_value(STATUS_NAMES[int(value or 0)], AttributeType.KEYWORD)
        else:
            payload = encode_value(value, field.type)
        response.count += runs
        response.groups.add(group_values=[payload], count=runs)
    return response


@contextlib.contextmanager
def _refusing_bad_queries() -> Iterator[None]:
    try:
        yield
    except BadQuery as error:
        raise InvalidArgument(f"invalid query: {error}") from None
