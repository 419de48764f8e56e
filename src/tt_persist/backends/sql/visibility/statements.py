"""Whole statements for a query, each written so that it can only start from one index.

That is the index of the `source`. Every other condition is hidden from the planner.
"""

import functools
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy import ColumnElement, Select, and_, false, func, or_, select
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from tt_persist.backends.codec import uuid_to_find
from tt_persist.backends.schema import visibility as runs
from tt_persist.backends.schema import visibility_terms as terms
from tt_persist.backends.sql.visibility import plans
from tt_persist.backends.sql.visibility.conditions import (
    ONE,
    Test,
    holds,
    matches,
    opaque,
    parameter,
    value_expression,
)
from tt_persist.backends.sql.visibility.plans import Source, is_in_default_order
from tt_persist.backends.sql.visibility.rows import stored
from tt_persist.visibility.fields import CLOSE_TIME, RECORD_FIELDS, START_TIME, STATUS
from tt_persist.visibility.query import And, In, Not, Position, Query, Range, conjuncts
from tt_persist.visibility.records import OPEN_NS


class _AmongRuns(FunctionElement[bool]):
    """A test of whether the current run's ID is among those of a subquery, which runs first."""

    inherit_cache = True


@compiles(_AmongRuns)
def _among_runs(element: _AmongRuns, compiler: SQLCompiler, **options: Any) -> str:
    # Postgres would make IN a join, and might then scan the runs.
    test = "IN {}" if compiler.dialect.name == "sqlite" else "= ANY (ARRAY{})"
    run_id, found = (compiler.process(part, **options) for part in (runs.c.run_id, element.clauses))
    return f"{run_id} {test.format(found)}"


def compile_plan(plan: plans.Plan, dialect_url: str) -> tuple[str, Sequence[Any]]:
    """Return the text of the plan's statement, and its parameters in order."""
    match plan:
        case plans.PagePlan():
            statement = _page(*plan)
        case plans.CountPlan():
            statement = _matching(plan.query, plan.source, func.count())
        case plans.GroupsPlan():
            statement = _groups(*plan)
        case plans.SizesPlan():
            statement = _sizes(*plan)
    state = statement.compile(dialect=_dialect(dialect_url)).construct_expanded_state()
    return state.statement, state.positional_parameters


def _page(
    query: Query, source: Source, limit: int, after: Position | None, details_bytes: int | None
) -> Select[Any]:
    size = func.length(runs.c.details)
    details: ColumnElement[Any] = runs.c.details
    if details_bytes is not None:
        details = sa.case((size <= parameter(details_bytes), runs.c.details))
    columns = (*list(runs.c)[:-1], details, size)
    if query.order_by:
        # Sorting IDs and then fetching a page of rows is far cheaper than sorting rows.
        ids = _in_stated_order(_matching(query, source, runs.c.run_id), query, after)
        first = _AmongRuns(ids.limit(parameter(limit)).correlate(None).scalar_subquery())
        statement = select(*columns).where(first, opaque(_in_namespace(query)))
        statement = _in_stated_order(statement, query, None)
    elif is_in_default_order(source):
        joined = terms.join(runs, runs.c.run_id == _unindexed(terms.c.run_id))
        statement = (
            _selecting(query, source, *columns)
            .select_from(joined if source else runs)
            .where(*_in_index(query, source, after))
            .order_by(*(key.desc() for key in _default_order(terms if source else runs)))
        )
    else:
        statement = (
            _matching(query, source, *columns)
            .where(*map(opaque, _close_time_bounds(query, runs, after)))
            .order_by(*(key.desc() for key in _default_order(runs)))
        )
    return statement.limit(parameter(limit))


def _groups(query: Query, source: Source, limit: int) -> Select[Any]:
    assert query.group_by is not None
    return (
        _matching(query, source, value_expression(query.group_by, query), func.count())
        .group_by(ONE)
        .order_by(ONE.asc().nulls_last())
        .limit(parameter(limit))
    )


def _sizes(query: Query, sources: Sequence[Source], limit: int) -> Select[Any]:
    entries = (
        select(ONE).where(*_in_index(query, source)).limit(parameter(limit)) for source in sources
    )
    return select(
        *(select(func.count()).select_from(each.subquery()).scalar_subquery() for each in entries)
    )


@functools.cache
def _dialect(url: str) -> sa.Dialect:
    dialect: Any = sa.make_url(url).get_dialect()
    made: sa.Dialect = dialect(paramstyle="qmark" if dialect.name == "sqlite" else "numeric_dollar")
    return made


def _selecting(query: Query, source: Source, *columns: Any) -> Select[Any]:
    """Return a select with every test that the source's index does not make."""
    rest = And(tuple(each for each in conjuncts(query.where) if each != source))
    if source is not None:
        everything = and_(_in_namespace(query), _of_kind(query), holds(rest, query))
        return select(*columns).where(opaque(everything))
    # The index of the default order holds these columns, so it can test them without the row.
    in_index = [
        matches(value_expression(each.field, query), each, query)
        for each in rest.conditions
        if isinstance(each, In | Range) and each.field in (STATUS, START_TIME)
    ]
    return select(*columns).where(*in_index, opaque(holds(rest, query)))


def _matching(query: Query, source: Source, *columns: Any) -> Select[Any]:
    """Return a select over the query's matches, in no order."""
    statement = _selecting(query, source, *columns).select_from(runs)
    if source is None or source.field in RECORD_FIELDS:
        return statement.where(*_in_index(query, source))
    found = select(_unindexed(terms.c.run_id)).where(*_in_index(query, source))
    return statement.where(_AmongRuns(found.scalar_subquery()))


def _in_index(query: Query, source: Source, after: Position | None = None) -> list[Test]:
    if source is None:
        return [_of_kind(query), _in_namespace(query), *_close_time_bounds(query, runs, after)]
    if source.field in RECORD_FIELDS:
        return [
            matches(value_expression(source.field, query), source, query),
            opaque(_in_namespace(query)),
        ]
    bounds = _close_time_bounds(query, terms, after) if is_in_default_order(source) else []
    return [matches(terms.c.term, source, query), *bounds]


def _in_namespace(query: Query) -> Test:
    return runs.c.namespace_id == parameter(uuid_to_find(query.namespace_id))


def _of_kind(query: Query) -> Test:
    return runs.c.kind == parameter(int(query.kind))


def _unindexed(column: ColumnElement[bytes]) -> ColumnElement[bytes]:
    """Wrap a column in an expression, so that no planner reads a whole table by its index."""
    return func.substr(column, ONE)


def _default_order(table: sa.FromClause) -> tuple[ColumnElement[Any], ...]:
    return table.c.close_time_ns, table.c.start_time_ns, table.c.run_id


def _close_time_bounds(query: Query, table: sa.FromClause, after: Position | None) -> list[Test]:
    """Return where to enter and leave an index in the default order.

    Only the tightest bound at each end is given: a planner would choose among several blindly.
    """
    keys = _default_order(table)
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
        bounds.append(sa.tuple_(*keys) < sa.tuple_(*map(parameter, values)))
    elif high <= OPEN_NS:
        bounds.append(keys[0] < parameter(max(high, 0)))
    return bounds


def _in_stated_order(statement: Select[Any], query: Query, after: Position | None) -> Select[Any]:
    keys = [(value_expression(order.field, query), order) for order in query.order_by]
    statement = statement.order_by(
        *((key.desc() if order.descending else key.asc()).nulls_last() for key, order in keys),
        _unindexed(runs.c.run_id).desc(),
    )
    if after is None:
        return statement
    later: Test = runs.c.run_id < parameter(uuid_to_find(str(after[-1])))
    for (key, order), value in reversed(list(zip(keys, after, strict=False))):
        if value is None:
            later = and_(key.is_(None), later)
        elif (last := stored(query, order.field, value)) is None:
            later = false()  # No run has this value, so the position was not one of ours.
        else:
            beyond = key < parameter(last) if order.descending else key > parameter(last)
            later = or_(beyond.is_not(false()), and_(key == parameter(last), later))
    return statement.where(opaque(later))
