"""Checks of single values. Each raises `InvalidRequest`, so no driver converts or rejects one."""

import enum
import math
from collections.abc import Sequence
from typing import TypeVar

from tt_persist.errors import InvalidRequest
from tt_persist.execution.records import MAX_KIND

MAX_INT64 = (1 << 63) - 1
MAX_SECONDS = 10**9
"""The maximum duration, about 31 years. From now, it still fits in 64 bits of nanoseconds."""

_Item = TypeVar("_Item")


def wrong_type(value: object, expected: type, what: str) -> InvalidRequest:
    return InvalidRequest(f"{what} must be {expected.__name__}, not {type(value).__name__}")


def wrong_number(
    value: object, what: str, lowest: int = -MAX_INT64, highest: int = MAX_INT64
) -> InvalidRequest:
    """Return the error for a value that is not an integer from `lowest` to `highest`."""
    if not isinstance(value, int):
        return wrong_type(value, int, what)
    if abs(value) > MAX_INT64:
        return InvalidRequest(f"{what} does not fit in 64 bits")
    return InvalidRequest(f"{what} must be from {lowest} to {highest}, not {value}")


def check_type(value: object, expected: type, what: str) -> None:
    if not isinstance(value, expected):
        raise wrong_type(value, expected, what)


def checked_items(items: Sequence[_Item], expected: type, what: str) -> Sequence[_Item]:
    """Check each item's type and return `items`. Refuse an iterator, which a check would use up."""
    # The abstract class is slow to test, and this is on the path of every commit.
    if not isinstance(items, (list, tuple)):
        check_type(items, Sequence, what)
    for item in items:
        if not isinstance(item, expected):
            raise wrong_type(item, expected, f"each of {what}")
    return items


def check_member(value: int, members: type[enum.IntEnum]) -> None:
    if type(value) is not members and not (isinstance(value, int) and value in list(members)):
        raise InvalidRequest(f"{value!r:.80} is not a {members.__name__}")


def check_kind(kind: int) -> None:
    if not (isinstance(kind, int) and 0 <= kind <= MAX_KIND):
        raise wrong_number(kind, "a kind of run", 0, MAX_KIND)


def check_int64(number: int, what: str) -> None:
    if not (isinstance(number, int) and abs(number) <= MAX_INT64):
        raise wrong_number(number, what)


def check_bounds(*bounds: int) -> None:
    """Check the bounds of a read, which may be integers of any size."""
    for bound in bounds:
        check_type(bound, int, "a bound of a read")


def check_limit(limit: int) -> None:
    check_int64(limit, "a limit")
    if limit < 0:
        raise InvalidRequest(f"{limit} is not a number of rows to read")


def check_seconds(seconds: float, what: str) -> None:
    if not isinstance(seconds, int | float):
        raise wrong_type(seconds, float, what)
    if abs(seconds) > MAX_SECONDS or math.isnan(seconds):
        raise InvalidRequest(f"{what} must be a number of seconds, at most {MAX_SECONDS}")


def payload_size(payload: object) -> int:
    if not isinstance(payload, bytes):
        raise wrong_type(payload, bytes, "a payload")
    return len(payload)
