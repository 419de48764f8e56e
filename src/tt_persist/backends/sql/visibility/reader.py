"""The reading half of the visibility store on either SQL backend.

It picks each search's index itself, by counting a bounded number of index entries, so a plan
does not depend on the database's statistics being there or being fresh.
"""

import abc
import asyncio
from collections.abc import Sequence
from typing import Any, ClassVar

from tt_persist.backends.codec import uuid_to_find
from tt_persist.backends.sql.visibility.plans import (
    CountPlan,
    GroupsPlan,
    PagePlan,
    Plan,
    SizesPlan,
    Source,
    candidates,
    is_in_default_order,
)
from tt_persist.backends.sql.visibility.rows import loaded, record_from
from tt_persist.backends.visibility_rules import check_grouping, check_query, check_select
from tt_persist.visibility.paging import page_length
from tt_persist.visibility.query import Group, Position, Query
from tt_persist.visibility.records import VisibilityRecord

Rows = Sequence[Sequence[Any]]

SEARCHES_AT_ONCE = 2
"""Fewer than a backend has readers, so that slow searches leave some for workflows."""

_FEW_MATCHES = 10_000
"""Below this, sorting a source's runs beats walking an index in order until a page is full."""

_SMALL_DETAILS_BYTES = 8192


class SqlVisibilityReader(abc.ABC):
    dialect_url: ClassVar[str]

    def __init__(self) -> None:
        self._searches = asyncio.Semaphore(SEARCHES_AT_ONCE)

    @abc.abstractmethod
    async def _fetch_run(self, run_id: bytes, namespace_id: bytes) -> Rows:
        """The run's row, unless it is a tombstone."""

    @abc.abstractmethod
    async def _fetch_search(self, sql: str, parameters: Sequence[Any], *, walks: bool) -> Rows:
        """`walks` says that it must read an index in order, and stop at its LIMIT."""

    async def get(self, namespace_id: str, run_id: str) -> VisibilityRecord | None:
        rows = await self._fetch_run(uuid_to_find(run_id), uuid_to_find(namespace_id))
        return record_from(rows[0]) if rows else None

    async def select(
        self, query: Query, limit: int, after: Position | None = None
    ) -> list[VisibilityRecord]:
        check_select(query, limit, after)
        source = await self._source(query, wants_default_order=not query.order_by)
        walks = not query.order_by and is_in_default_order(source)

        async def fetch(count: int, details_bytes: int | None) -> Rows:
            plan = PagePlan(query, source, count, after, details_bytes)
            return await self._run(plan, walks=walks)

        # A thousand memos can come to gigabytes, so large ones are measured before they are read.
        rows = await fetch(limit, _SMALL_DETAILS_BYTES)
        if any(row[-1] > _SMALL_DETAILS_BYTES for row in rows):
            count = 0
            while len(rows) >= count and count < (needed := _rows_needed(rows, limit)):
                count = needed
                rows = await fetch(count, None)
        return [record_from(row[:-1]) for row in rows]

    async def count(self, query: Query) -> int:
        check_query(query)
        source = await self._source(query)
        rows = await self._run(CountPlan(query, source))
        return int(rows[0][0])

    async def count_groups(self, query: Query, limit: int) -> list[Group]:
        field = check_grouping(query, limit)
        source = await self._source(query)
        rows = await self._run(GroupsPlan(query, source, limit))
        return [Group(loaded(field, value), runs) for value, runs in rows]

    async def _source(self, query: Query, *, wants_default_order: bool = False) -> Source:
        sources = candidates(query)
        if len(sources) == 1 and (not wants_default_order or is_in_default_order(sources[0])):
            return sources[0]
        [sizes] = await self._run(SizesPlan(query, sources, _FEW_MATCHES), walks=True)
        size, smallest = min(zip(sizes, sources, strict=True), key=lambda pair: pair[0])
        if size < _FEW_MATCHES or not wants_default_order:
            return smallest
        return next(filter(is_in_default_order, sources), None)

    async def _run(self, plan: Plan, *, walks: bool = False) -> Rows:
        async with self._searches:
            sql, parameters = await asyncio.to_thread(self._compile, plan)
            return await self._fetch_search(sql, parameters, walks=walks)

    def _compile(self, plan: Plan) -> tuple[str, Sequence[Any]]:
        # SQLAlchemy takes a while to import: not at start-up, and not on the event loop.
        from tt_persist.backends.sql.visibility.statements import compile_plan

        return compile_plan(plan, self.dialect_url)


def _rows_needed(rows: Rows, limit: int) -> int:
    return min(page_length((row[-1] for row in rows), limit) + 1, limit)
