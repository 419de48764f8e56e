"""A query as stores receive it: names resolved, values typed, and plain two-valued logic."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tt_persist.execution import Kind
from tt_persist.visibility.fields import Field

# These keep a query within SQLite's limits: a parser stack of 100, expressions 1,000 deep, and
# 32,766 parameters.
MAX_LOGIC_DEPTH = 16
MAX_CONDITIONS = 250
MAX_VALUES = 5000

Scalar = str | int | float | bool


@dataclass(frozen=True, slots=True)
class In:
    """The run has one of these values: for a KeywordList an item, and for Text a word."""

    field: Field
    values: tuple[Scalar, ...]


@dataclass(frozen=True, slots=True)
class Range:
    """The run has a value from `low` up to, and not including, `high`.

    With neither bound it has any value. Strings are ordered by code point.
    """

    field: Field
    low: Scalar | None = None
    high: Scalar | None = None


@dataclass(frozen=True, slots=True)
class Not:
    """The run fails this test. Only single tests are negated."""

    condition: In | Range


@dataclass(frozen=True, slots=True)
class And:
    """The run meets all of these conditions."""

    conditions: tuple["Condition", ...]


@dataclass(frozen=True, slots=True)
class Or:
    """The run meets at least one of these conditions."""

    conditions: tuple["Condition", ...]


Condition = In | Range | Not | And | Or

EVERYTHING = And(())


class Order(NamedTuple):
    """One attribute to sort by. Runs with no value come last in either direction."""

    field: Field
    descending: bool = False


class Query(NamedTuple):
    """A search of one namespace's runs of one kind. Ties in `order_by` go to the higher run ID.

    With no `order_by`, open runs come first, then the latest to close, then the latest to start.
    """

    namespace_id: str
    where: Condition = EVERYTHING
    order_by: tuple[Order, ...] = ()
    group_by: Field | None = None
    kind: int = Kind.WORKFLOW


Position = tuple[Scalar | None, ...]
"""A place in a query's order, as `position_of` gives it."""


class Group(NamedTuple):
    """One value of the attribute in GROUP BY, and how many runs have it."""

    value: Scalar | None
    runs: int


class BadQuery(ValueError):
    """The refusal of a query. The message gives the cause and, if it has one, its position."""


def all_of(*conditions: Condition) -> Condition:
    """Return the conjunction of the conditions, flattened."""
    flat = [part for each in conditions for part in conjuncts(each)]
    # Each negated comparison brings a test that its field is present; one of each is enough.
    ranges = dict.fromkeys(part for part in flat if isinstance(part, Range))
    parts = (*(part for part in flat if not isinstance(part, Range)), *ranges)
    return parts[0] if len(parts) == 1 else And(parts)


def any_of(*conditions: Condition) -> Condition:
    """Return the disjunction, flattened. Equalities on one field become one `In`, for its index."""
    values: dict[Field, list[Scalar]] = {}
    others: list[Condition] = []
    for each in conditions:
        for part in each.conditions if isinstance(each, Or) else (each,):
            if isinstance(part, In):
                values.setdefault(part.field, []).extend(part.values)
            else:
                others.append(part)
    parts = (*(In(field, tuple(found)) for field, found in values.items()), *others)
    return parts[0] if len(parts) == 1 else Or(parts)


def conjuncts(condition: Condition) -> tuple[Condition, ...]:
    return condition.conditions if isinstance(condition, And) else (condition,)


def tests_in(condition: Condition) -> Iterator[In | Range]:
    """Yield every test that the condition makes, whether or not it is negated."""
    if isinstance(condition, And | Or):
        for each in condition.conditions:
            yield from tests_in(each)
    else:
        yield condition.condition if isinstance(condition, Not) else condition


def checked(condition: Condition) -> Condition:
    """Return the condition, or refuse it if it is too large."""
    if _depth(condition) > MAX_LOGIC_DEPTH:
        raise BadQuery(f"AND and OR are nested within each other more than {MAX_LOGIC_DEPTH} deep")
    every_test = list(tests_in(condition))
    # The test for presence that comes with a negation is not one that the user wrote.
    tests = [test for test in every_test if test != Range(test.field)]
    if len(tests) > MAX_CONDITIONS or len(every_test) > 2 * MAX_CONDITIONS:
        raise BadQuery(f"a query has at most {MAX_CONDITIONS} conditions; IN (...) counts as one")
    if sum(len(test.values) for test in tests if isinstance(test, In)) > MAX_VALUES:
        raise BadQuery(f"a query has at most {MAX_VALUES:,} values")
    return condition


def _depth(condition: Condition) -> int:
    if not isinstance(condition, And | Or):
        return 0
    return 1 + max(map(_depth, condition.conditions), default=0)
