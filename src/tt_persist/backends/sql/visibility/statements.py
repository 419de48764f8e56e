"""Whole statements for a query, each written so that it can only start from one index.

That is the index of the `source`. Every other condition is hidden from the planner.
"""

import functools
from collections.abc import Sequence
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Dialect,
    FromClause,
    Select,
    and_,
    case,
    false,
    func,
    literal_column,
    make_url,
    or_,
    select,
    tuple_,
)

from tt_persist.backends.codec import uuid_to_find
from tt_persist.backends.sql.visibility.conditions import (
    Test,
    holds,
    is_field,
    matches,
    opaque,
    parameter,
    value_expression,
)
from tt_persist.backends.sql.visibility.plans import (
    CountPlan,
    GroupsPlan,
    PagePlan,
    Plan,
    SizesPlan,
    Source,
    is_in_default_order,
)
from tt_persist.backends.sql.visibility.rows import stored
from tt_persist.backends.visibility_tables import runs, terms
from tt_persist.visibility.fields import CLOSE_TIME, RECORD_FIELDS, START_TIME, STATUS
from tt_persist.visibility.query import And, In, Not, Position, Query, Range, conjuncts
from tt_persist.visibility.records import OPEN_NS


def compile_plan(plan: Plan, dialect_url: str) -> tuple[str, Sequence[Any]]:
    """The statement's text and its parameters in order."""
    match plan:
        case PagePlan():
            statement = _page(*plan)
        case CountPlan():
            statement = _count(*plan)
        case GroupsPlan():
            statement = _groups(*plan)
        case SizesPlan():
            statement = _sizes(*plan)
    state = statement.compile(dialect=_dialect(dialect_url)).construct_expanded_state()
    return state.statement, state.positional_parameters


def _page(
    query: Query, source: Source, limit: int, after: Position | None, details_bytes: int | None
) -> Select[Any]:
    size = func.length(runs.c.details)
    details: ColumnElement[Any] = runs.c.details
    if details_bytes is not None:
        details = case((size <= parameter(details_bytes), runs.c.details))
    statement, ordered = _matching(query, source, *list(runs.c)[:-1], details, size)
    if query.order_by:
        return _in_stated_order(statement, query, after).limit(parameter(limit))
    keys = (ordered.c.close_time_ns, ordered.c.start_time_ns, ordered.c.run_id)
    return (
        statement.where(*_close_time_bounds(query, keys, after))
        .order_by(*(key.desc() for key in keys))
        .limit(parameter(limit))
    )


def _count(query: Query, source: Source) -> Select[Any]:
    statement, ordered = _matching(query, source, func.count())
    return statement.where(*_close_time_bounds(query, [ordered.c.close_time_ns]))


def _groups(query: Query, source: Source, limit: int) -> Select[Any]:
    assert query.group_by is not None
    statement, ordered = _matching(query, source, value_expression(query.group_by, query))
    first: ColumnElement[Any] = literal_column("1")
    return (
        statement.add_columns(func.count())
        .where(*_close_time_bounds(query, [ordered.c.close_time_ns]))
        .group_by(first)
        .order_by(first.asc().nulls_last())
        .limit(parameter(limit))
    )


def _sizes(query: Query, sources: Sequence[In | Range], limit: int) -> Select[Any]:
    entries = (
        select(literal_column("1")).where(_in_index(query, source)).limit(parameter(limit))
        for source in sources
    )
    return select(
        *(select(func.count()).select_from(each.subquery()).scalar_subquery() for each in entries)
    )


@functools.cache
def _dialect(url: str) -> Dialect:
    dialect = make_url(url).get_dialect()
    return dialect(paramstyle="qmark" if dialect.name == "sqlite" else "numeric_dollar")  # type: ignore[call-arg]


def _matching(query: Query, source: Source, *columns: Any) -> tuple[Select[Any], FromClause]:
    """A select over the query's matches, and the table from which to take their default order."""
    in_namespace = runs.c.namespace_id == parameter(uuid_to_find(query.namespace_id))
    of_kind = runs.c.kind == parameter(int(query.kind))
    rest = tuple(each for each in conjuncts(query.where) if each != source)
    statement = select(*columns)
    if rest:
        statement = statement.where(opaque(holds(And(rest), query)))

    if source is None:
        indexed = [
            matches(value_expression(each.field, query), each)
            for each in rest
            if isinstance(each, In | Range) and each.field in (STATUS, START_TIME)
        ]
        return statement.select_from(runs).where(of_kind, in_namespace, *indexed), runs
    if source.field in RECORD_FIELDS:
        return statement.select_from(runs).where(_in_index(query, source), opaque(of_kind)), runs
    if is_in_default_order(source):
        joined = terms.join(runs, and_(runs.c.run_id == terms.c.run_id, in_namespace))
        return statement.select_from(joined).where(_in_index(query, source)), terms
    # A run may have several of the values. The field's key already stands for the kind.
    found = select(terms.c.run_id).where(_in_index(query, source)).distinct().subquery()
    joined = found.join(runs, and_(runs.c.run_id == found.c.run_id, in_namespace))
    return statement.select_from(joined), runs


def _in_index(query: Query, source: In | Range) -> Test:
    if source.field in RECORD_FIELDS:
        in_namespace = runs.c.namespace_id == parameter(uuid_to_find(query.namespace_id))
        return and_(matches(value_expression(source.field, query), source), in_namespace)
    return and_(is_field(terms, source.field, query), matches(terms.c.value, source))


def _close_time_bounds(
    query: Query, keys: Sequence[ColumnElement[Any]], after: Position | None = None
) -> list[Test]:
    """Where to enter and leave an index in the default order.

    Only the tightest bound at each end is given: a planner would choose among several blindly.
    """
    low: Any = 0
    high: Any = OPEN_NS + 1
    for each in conjuncts(query.where):
        if isinstance(each, Range) and each.field == CLOSE_TIME:
            low = max(low, each.low or 0)
            high = min(high, OPEN_NS, OPEN_NS if each.high is None else each.high)
        elif each == Not(Range(CLOSE_TIME)):
            low = max(low, OPEN_NS)
    bounds = [keys[0] >= parameter(min(low, OPEN_NS))] if low else []
    place: Any = after
    if place and place[0] < high:
        values = (place[0], place[1], uuid_to_find(place[2]))
        bounds.append(tuple_(*keys) < tuple_(*map(parameter, values)))
    elif high <= OPEN_NS:
        bounds.append(keys[0] < parameter(max(high, 0)))
    return bounds


def _in_stated_order(statement: Select[Any], query: Query, after: Position | None) -> Select[Any]:
    keys = [(value_expression(order.field, query), order) for order in query.order_by]
    statement = statement.order_by(
        *((key.desc() if order.descending else key.asc()).nulls_last() for key, order in keys),
        # Through an expression, or a planner might read every namespace's runs in key order.
        func.substr(runs.c.run_id, literal_column("1")).desc(),
    )
    if after is None:
        return statement
    later: Test = runs.c.run_id < parameter(uuid_to_find(str(after[-1])))
    for (key, order), value in reversed(list(zip(keys, after, strict=False))):
        if value is None:
            later = and_(key.is_(None), later)
        elif (last := stored(order.field, value)) is None:
            later = false()  # No run has this value, so the position was not one of ours.
        else:
            beyond = key < parameter(last) if order.descending else key > parameter(last)
            later = or_(beyond.is_not(false()), and_(key == parameter(last), later))
    return statement.where(opaque(later))
