"""A query's fields and conditions as SQLAlchemy expressions. Every value is a bound parameter."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy import ColumnElement, and_, false, func, or_, select, true

from tt_persist.backends.codec import uuid_text
from tt_persist.backends.schema import visibility as runs
from tt_persist.backends.schema import visibility_terms as terms
from tt_persist.backends.sql.visibility.rows import UUID_FIELDS, stored, term_prefix
from tt_persist.visibility.fields import CLOSE_TIME, DIVISION, DURATION, RECORD_FIELDS, Field
from tt_persist.visibility.query import And, Condition, In, Not, Or, Query, Range, Scalar
from tt_persist.visibility.records import OPEN_NS

Test = ColumnElement[bool]

_CLOSE_TIME = func.nullif(
    runs.c.close_time_ns, sa.literal_column(str(OPEN_NS)), type_=sa.BigInteger
)
ONE: ColumnElement[int] = sa.literal_column("1")
_OWN = terms.alias("own")
_OF_THIS_RUN = and_(_OWN.c.run_id == runs.c.run_id, _OWN.c.namespace_id == runs.c.namespace_id)


def opaque(test: Test) -> Test:
    """Return the same test, in a form that neither database will try to serve from an index."""
    return test.is_(true())


def holds(condition: Condition, query: Query) -> Test:
    """Return a test of whether the current row of `runs` meets the condition. NULL is false."""
    match condition:
        case And(conditions):
            return and_(true(), *(holds(each, query) for each in conditions))
        case Or(conditions):
            return or_(false(), *(holds(each, query) for each in conditions))
        case Not(inner):
            return holds(inner, query).is_not(true())
        case Range(field, None, None) if field == DIVISION:
            return runs.c.has_division == ONE
    if condition.field in RECORD_FIELDS:
        return matches(value_expression(condition.field, query), condition, query)
    # Unlike EXISTS, this cannot be turned into a scan of every run that has the term.
    return _own_term(condition, query).is_not(None)


def value_expression(field: Field, query: Query) -> ColumnElement[Any]:
    """Return the current run's stored value, for a field that holds at most one."""
    if field == CLOSE_TIME:
        return _CLOSE_TIME
    if field == DURATION:
        return _CLOSE_TIME - runs.c.execution_time_ns
    if field in RECORD_FIELDS:
        return runs.c[RECORD_FIELDS[field]]
    return _own_term(Range(field), query)


def matches(column: ColumnElement[Any], test: In | Range, query: Query) -> Test:
    """Return the test, applied to the column or expression that holds the field's values."""
    if isinstance(test, In):
        values = [v for value in test.values if (v := stored(query, test.field, value)) is not None]
        if len(values) > 1:
            return column.in_(sa.bindparam(None, values, _type_of(values[0]), expanding=True))
        return column == parameter(values[0]) if values else false()
    low, high = _stored_ends(query, test.field)
    if test.low is not None and (low := _stored_bound(query, test.field, test.low)) is None:
        return false()
    if test.high is not None:
        high = _stored_bound(query, test.field, test.high)
    tests = [] if low is None else [column >= parameter(low)]
    tests += [] if high is None else [column < parameter(high)]
    return and_(*tests) if tests else column.is_not(None)


def parameter(value: int | bytes) -> ColumnElement[Any]:
    return sa.literal(value, _type_of(value))


def _own_term(test: In | Range, query: Query) -> ColumnElement[Any]:
    found = select(_OWN.c.term).where(_OF_THIS_RUN, opaque(matches(_OWN.c.term, test, query)))
    return found.limit(ONE).correlate(runs).scalar_subquery()


def _stored_ends(query: Query, field: Field) -> tuple[int | bytes | None, int | bytes | None]:
    """Return bounds around all of a field's values, if it shares its column with other fields."""
    if field in RECORD_FIELDS:
        return None, None
    prefix = term_prefix(query.namespace_id, query.kind, *field)
    # No value reaches this: UTF-8 never has the byte FF, and numbers are shorter.
    return prefix, prefix + b"\xff" * 10


def _stored_bound(query: Query, field: Field, bound: Scalar) -> int | bytes | None:
    """Return the least value that the column can hold and that is not below this one, if any."""
    if field in UUID_FIELDS:
        return _least_uuid_from(str(bound))
    if field in RECORD_FIELDS and isinstance(bound, int):
        bound = max(bound, -OPEN_NS)
    return stored(query, field, bound)


def _least_uuid_from(text: str) -> bytes | None:
    # UUIDs sort alike as text and as bytes. There are too many of them for `bisect`.
    end = 1 << 128
    low, high = 0, end
    while low < high:
        middle = (low + high) // 2
        if uuid_text(middle.to_bytes(16)) < text:
            low = middle + 1
        else:
            high = middle
    return None if low == end else low.to_bytes(16)


def _type_of(value: int | bytes) -> Any:
    return sa.LargeBinary() if isinstance(value, bytes) else sa.BigInteger()
