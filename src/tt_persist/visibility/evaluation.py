"""The evaluation of a query's condition in memory, on runs or on anything else that has fields."""

from collections.abc import Callable, Collection
from typing import Any, TypeVar

from tt_persist.visibility.fields import Field
from tt_persist.visibility.query import And, Condition, In, Not, Or, Range, Scalar, tests_in

_TESTS_BETWEEN_PAUSES = 2000

_T = TypeVar("_T")


def predicate(
    condition: Condition, values_of: Callable[[_T, Field], Collection[Scalar]]
) -> Callable[[_T], bool]:
    """Return a function that says whether an item, whose fields `values_of` reads, matches."""
    match condition:
        case In(field, values):
            wanted = frozenset(values)
            return lambda item: not wanted.isdisjoint(values_of(item, field))
        case Range(field, low, high):
            return lambda item: any(_within(value, low, high) for value in values_of(item, field))
        case Not(inner):
            test = predicate(inner, values_of)
            return lambda item: not test(item)
        case And(conditions) | Or(conditions):
            combine = all if isinstance(condition, And) else any
            tests = [predicate(each, values_of) for each in conditions]
            return lambda item: combine(test(item) for test in tests)


def items_between_pauses(condition: Condition) -> int:
    """Return how many items a search may test before it lets other tasks run."""
    return max(1, _TESTS_BETWEEN_PAUSES // (1 + len(list(tests_in(condition)))))


def _within(value: Any, low: Any, high: Any) -> bool:
    return (low is None or low <= value) and (high is None or value < high)
