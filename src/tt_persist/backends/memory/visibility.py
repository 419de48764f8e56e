"""The visibility store in memory."""

import asyncio
import heapq
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Any

from tt_persist.backends import visibility_rules as rules
from tt_persist.backends.arguments import check_type
from tt_persist.visibility import Group, Query
from tt_persist.visibility.evaluation import items_between_pauses, predicate
from tt_persist.visibility.query import Position
from tt_persist.visibility.records import VisibilityDelete, VisibilityRecord
from tt_persist.visibility.values import position_of, value_of, values_of


class MemoryVisibilityStore:
    """A `VisibilityStore` with no indexes: a search looks at every run of its namespace."""

    def __init__(self) -> None:
        self._records: dict[str, dict[str, VisibilityRecord]] = {}
        # This holds the version and the event loop's time of each delete, oldest first.
        self._tombstones: dict[tuple[str, str], tuple[int, float]] = {}

    async def write(self, changes: Sequence[VisibilityRecord | VisibilityDelete]) -> None:
        rules.check_changes(changes)
        for change in changes:
            self._apply(change)

    async def purge_tombstones(self, age_seconds: float, limit: int) -> int:
        rules.check_purge(age_seconds, limit)
        cutoff = asyncio.get_running_loop().time() - age_seconds
        old = takewhile(lambda key: self._tombstones[key][1] <= cutoff, self._tombstones)
        purged = list(islice(old, limit))
        for key in purged:
            del self._tombstones[key]
        return len(purged)

    async def get(self, namespace_id: str, run_id: str) -> VisibilityRecord | None:
        check_type(namespace_id, str, "a UUID")
        check_type(run_id, str, "a UUID")
        return self._records.get(namespace_id, {}).get(run_id)

    async def select(
        self, query: Query, limit: int, after: Position | None = None
    ) -> list[VisibilityRecord]:
        rules.check_select(query, limit, after)
        floor = () if after is None else _rank(after, query)
        best: list[tuple[tuple[Any, ...], VisibilityRecord]] = []
        async for records in self._matches(query):
            ranked = ((_rank(position_of(record, query), query), record) for record in records)
            best = heapq.nsmallest(limit, [*best, *(pair for pair in ranked if floor < pair[0])])
        return [record for _, record in best]

    async def count(self, query: Query) -> int:
        rules.check_query(query)
        return sum([len(records) async for records in self._matches(query)])

    async def count_groups(self, query: Query, limit: int) -> list[Group]:
        field = rules.check_grouping(query, limit)
        counts: Counter[Any] = Counter()
        async for records in self._matches(query):
            counts.update(value_of(record, field) for record in records)
        values = heapq.nsmallest(limit, counts, key=lambda value: (value is None, value))
        return [Group(value, counts[value]) for value in values]

    def _apply(self, change: VisibilityRecord | VisibilityDelete) -> None:
        key = change.namespace_id, change.run_id
        tombstone = self._tombstones.get(key)
        stored = self._records.get(change.namespace_id, {}).get(change.run_id)
        if (tombstone and tombstone[0] >= change.version) or (
            stored and stored.version > change.version
        ):
            return
        self._tombstones.pop(key, None)
        records = self._records.setdefault(change.namespace_id, {})
        if isinstance(change, VisibilityDelete):
            self._tombstones[key] = change.version, asyncio.get_running_loop().time()
            records.pop(change.run_id, None)
            if not records:
                del self._records[change.namespace_id]
        else:
            records[change.run_id] = change._replace(attributes=tuple(change.attributes))

    async def _matches(self, query: Query) -> AsyncIterator[list[VisibilityRecord]]:
        snapshot = list(self._records.get(query.namespace_id, {}).values())
        test, step = predicate(query.where, values_of), items_between_pauses(query.where)
        for start in range(0, len(snapshot), step):
            if start:
                await asyncio.sleep(0)
            records = snapshot[start : start + step]
            yield [record for record in records if record.kind == query.kind and test(record)]


@dataclass(slots=True)
class _Descending:
    value: Any

    def __lt__(self, other: "_Descending") -> bool:
        return bool(other.value < self.value)


def _rank(position: Position, query: Query) -> tuple[Any, ...]:
    """Return a key that sorts ascending in the query's order."""
    if not query.order_by:
        return (_Descending(position),)
    keys = (
        (value is None, _Descending(value) if order.descending else value)
        for value, order in zip(position, query.order_by, strict=False)
    )
    return (*keys, _Descending(position[-1]))
