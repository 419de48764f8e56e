"""What a search asks of the database, and which index it can start from."""

from collections.abc import Sequence
from typing import NamedTuple

from tt_persist.visibility.fields import (
    CLOSE_TIME,
    PARENT_WORKFLOW_ID,
    RECORD_FIELDS,
    RUN_ID,
    WORKFLOW_ID,
)
from tt_persist.visibility.query import In, Not, Position, Query, Range, conjuncts

Source = In | Range | None
"""An indexed condition that every match meets, or None for the index of the default order."""

_INDEXED_RECORD_FIELDS = (RUN_ID, WORKFLOW_ID, PARENT_WORKFLOW_ID)
_MAX_CANDIDATES = 4


class PagePlan(NamedTuple):
    """A request for rows of `tt_visibility`, each followed by the length of its details."""

    query: Query
    source: Source
    limit: int
    after: Position | None
    details_bytes: int | None
    """The size above which details are replaced by NULL."""


class CountPlan(NamedTuple):
    """A request for the number of matches."""

    query: Query
    source: Source


class GroupsPlan(NamedTuple):
    """A request for rows of a stored value and the number of matches that have it."""

    query: Query
    source: Source
    limit: int


class SizesPlan(NamedTuple):
    """A request for one row: the entries in each source's index, counted up to `limit`."""

    query: Query
    sources: Sequence[Source]
    limit: int


Plan = PagePlan | CountPlan | GroupsPlan | SizesPlan


def candidates(query: Query) -> list[Source]:
    """Return the query's most promising sources, likeliest first."""
    found = [
        condition
        for condition in conjuncts(query.where)
        if isinstance(condition, In | Range) and _is_indexed(condition)
    ]
    found.sort(key=lambda each: (isinstance(each, Range), each == Range(each.field)))
    for each in found:
        if isinstance(each, In) and each.field == RUN_ID:
            return [each]
    sources: list[Source] = [*found[:_MAX_CANDIDATES]]
    # A source that is in the default order can itself be narrowed by close time.
    if not found or (_limits_close_time(query) and not any(map(is_in_default_order, found))):
        sources.append(None)
    return sources


def is_in_default_order(source: Source) -> bool:
    """Say whether the source's index yields runs in the default order, so a page needs no sort."""
    if source is None:
        return True
    return isinstance(source, In) and len(source.values) == 1 and source.field not in RECORD_FIELDS


def _is_indexed(condition: In | Range) -> bool:
    if condition.field not in RECORD_FIELDS:
        return True
    return condition.field in _INDEXED_RECORD_FIELDS and condition != Range(condition.field)


def _limits_close_time(query: Query) -> bool:
    return any(
        each == Not(Range(CLOSE_TIME)) or (isinstance(each, Range) and each.field == CLOSE_TIME)
        for each in conjuncts(query.where)
    )
