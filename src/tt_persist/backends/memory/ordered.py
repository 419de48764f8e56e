"""Reads and removes ranges of sorted dictionaries."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from sortedcontainers import SortedDict

from tt_persist.backends.arguments import check_limit


def keys_after(mapping: "SortedDict[Any, Any]", after: Any, limit: int) -> Iterator[Any]:
    """Return up to `limit` keys in order: those above `after`, or from the first if it is None."""
    check_limit(limit)
    return islice(mapping.irange(after, inclusive=(False, True)), limit)


def remove_through(
    mapping: "SortedDict[int, Any]", last_key: int, after: int | None = None
) -> None:
    for key in list(mapping.irange(after, last_key, inclusive=(False, True))):
        del mapping[key]
