"""A set of task IDs whose size in memory is bounded."""

import bisect
from typing import Self

_MAX_RANGES = 65_536
"""The bound for one set, or for a number of sets that share it."""


class TaskIds:
    """A set of task IDs, kept as sorted ranges that include both ends.

    When there are too many ranges, it joins the closest. It then holds IDs that were never added,
    which can make a finished task run again, but it never loses one.
    """

    def __init__(self, *, sharers: int = 1) -> None:
        self._max_ranges = max(_MAX_RANGES // sharers, 2)
        self._ranges: list[tuple[int, int]] = []

    def __bool__(self) -> bool:
        return bool(self._ranges)

    def __contains__(self, task_id: int) -> bool:
        after = bisect.bisect_left(self._ranges, (task_id + 1,))
        return after > 0 and task_id <= self._ranges[after - 1][1]

    @property
    def first(self) -> int:
        return self._ranges[0][0]

    @property
    def last(self) -> int:
        return self._ranges[-1][1]

    def count(self) -> int:
        return sum(last - first + 1 for first, last in self._ranges)

    def add(self, first: int, last: int) -> None:
        if first > last:
            return
        ranges = self._ranges
        start = bisect.bisect_left(ranges, first - 1, key=lambda each: each[1])
        stop = bisect.bisect_left(ranges, (last + 2,))
        if start < stop:
            first, last = min(first, ranges[start][0]), max(last, ranges[stop - 1][1])
        ranges[start:stop] = [(first, last)]
        if len(ranges) > self._max_ranges:
            self._join_closest()

    def add_all(self, other: Self, *, above: int = 0) -> None:
        for first, last in other._ranges:
            self.add(max(first, above + 1), last)

    def take_first(self, span: int) -> Self:
        """Remove and return the ranges that begin within `span` of the first ID."""
        stop = bisect.bisect_left(self._ranges, (self.first + span,))
        taken = type(self)()
        taken._ranges = self._ranges[:stop]
        del self._ranges[:stop]
        return taken

    def _join_closest(self) -> None:
        ranges = self._ranges
        by_distance = sorted(range(1, len(ranges)), key=lambda n: ranges[n][0] - ranges[n - 1][1])
        joined = set(by_distance[: len(ranges) // 2])
        self._ranges = []
        for number, (first, last) in enumerate(ranges):
            self._ranges.append((self._ranges.pop()[0] if number in joined else first, last))
