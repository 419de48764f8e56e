"""The checks for malformed requests to the visibility store, which every backend shares."""

import math
from collections.abc import Sequence
from operator import attrgetter

from tt_persist.backends import arguments
from tt_persist.backends.codec import check_uuid
from tt_persist.errors import InvalidRequest
from tt_persist.namespaces import AttributeType
from tt_persist.visibility.fields import Field
from tt_persist.visibility.query import Condition, Order, Position, Query
from tt_persist.visibility.records import (
    MAX_KEYWORD_BYTES,
    OPEN_NS,
    Attribute,
    VisibilityDelete,
    VisibilityRecord,
)
from tt_persist.visibility.values import fits, is_text

_OPTIONAL_NUMBERS = attrgetter(
    "close_time_ns", "history_length", "history_size_bytes", "state_transition_count"
)


def check_changes(changes: Sequence[VisibilityRecord | VisibilityDelete]) -> None:
    for change in arguments.checked_items(changes, tuple, "the changes"):
        if not isinstance(change, VisibilityDelete):
            _check_record(change)
        check_uuid(change.namespace_id)
        check_uuid(change.run_id)
        if not (isinstance(change.version, int) and 0 <= change.version <= arguments.MAX_INT64):
            raise arguments.wrong_number(change.version, "a version", lowest=0)


def _check_record(record: VisibilityRecord) -> None:
    arguments.check_type(record, VisibilityRecord, "a change")
    arguments.check_kind(record.kind)
    arguments.check_type(record.details, bytes, "the details")
    for run_id in (record.parent_run_id, record.root_run_id):
        if run_id is not None:
            check_uuid(run_id)
    names = [record.workflow_id, record.workflow_type, record.task_queue]
    for related in (record.parent_workflow_id, record.root_workflow_id):
        if related is not None:
            names.append(related)
    for name in names:
        if not is_text(name, MAX_KEYWORD_BYTES):
            raise InvalidRequest(f"IDs and names must be text of at most {MAX_KEYWORD_BYTES} bytes")
    numbers = [record.start_time_ns, record.execution_time_ns]
    for optional in _OPTIONAL_NUMBERS(record):
        if optional is not None:
            numbers.append(optional)
    for number in numbers:
        if not (isinstance(number, int) and 0 <= number < OPEN_NS):
            raise arguments.wrong_number(number, "a time or a count", 0, OPEN_NS - 1)
    if not (isinstance(record.status, int) and 0 <= record.status < 2**15):
        raise arguments.wrong_number(record.status, "a status", 0, 2**15 - 1)
    seen = set()
    for attribute in arguments.checked_items(record.attributes, Attribute, "the attributes"):
        name, type_ = attribute.name, attribute.type
        arguments.check_type(type_, AttributeType, "an attribute's type")
        if not is_text(name, math.inf) or name in seen or not fits(attribute.value, type_):
            raise InvalidRequest(f"attribute {name!r} is repeated or does not fit its type")
        seen.add(name)


def check_purge(age_seconds: float, limit: int) -> None:
    arguments.check_seconds(age_seconds, "an age")
    arguments.check_limit(limit)


def check_query(query: Query) -> None:
    """Check a query's outline. `parse_query` has checked the inside of its condition and fields."""
    arguments.check_type(query, Query, "a query")
    arguments.check_type(query.namespace_id, str, "a UUID")
    arguments.check_kind(query.kind)
    if not isinstance(query.where, Condition):
        raise InvalidRequest("a query's condition must come from parse_query")
    arguments.checked_items(query.order_by, Order, "the orders")
    if query.group_by is not None:
        arguments.check_type(query.group_by, Field, "a field to group by")


def check_select(query: Query, limit: int, after: Position | None) -> None:
    check_query(query)
    arguments.check_limit(limit)
    if after is not None:
        arguments.check_type(after, tuple, "a position")


def check_grouping(query: Query, limit: int) -> Field:
    """Check a request to count groups, and return the field to group by."""
    check_query(query)
    arguments.check_limit(limit)
    if query.group_by is None:
        raise InvalidRequest("the query has no GROUP BY")
    return query.group_by
