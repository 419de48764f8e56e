"""The visibility store on SQL. Its batched writes are in each backend's `visibility` module."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from tt_persist.backends import visibility_rules as rules
from tt_persist.backends.codec import uuid_to_find
from tt_persist.backends.sql.database import Database
from tt_persist.backends.sql.visibility import plans, rows
from tt_persist.visibility.paging import page_length
from tt_persist.visibility.query import Group, Position, Query
from tt_persist.visibility.records import VisibilityDelete, VisibilityRecord

Rows = Sequence[Sequence[Any]]

SEARCHES_AT_ONCE = 2
"""How many searches run together: fewer than a backend's readers, to leave some for workflows."""

_FEW_MATCHES = 10_000
"""The count below which sorting a source's runs beats walking an index until a page is full."""

_SMALL_DETAILS_BYTES = 8192

_GET = f"""
SELECT {rows.RUN_COLUMNS} FROM tt_visibility
WHERE run_id = $1 AND namespace_id = $2 AND kind <> {rows.TOMBSTONE}"""


class SqlVisibilityStore:
    """A `VisibilityStore` that picks each search's index itself.

    It counts a bounded number of index entries, so no plan depends on the database's statistics.
    """

    def __init__(self, db: Database) -> None:
        self._db = db
        self._searches = asyncio.Semaphore(SEARCHES_AT_ONCE)

    async def write(self, changes: Sequence[VisibilityRecord | VisibilityDelete]) -> None:
        if writes := rows.writes_for(changes):
            size_bytes = sum(200 + len(run.details) + 100 * len(terms) for run, terms in writes)
            await self._db.write(self._db.dialect.write_visibility, writes, size_bytes)

    async def purge_tombstones(self, age_seconds: float, limit: int) -> int:
        rules.check_purge(age_seconds, limit)
        cutoff_ns = max(time.time_ns() - int(age_seconds * 1e9), 0)
        return int(await self._db.write(self._db.dialect.purge_tombstones, (cutoff_ns, limit)))

    async def get(self, namespace_id: str, run_id: str) -> VisibilityRecord | None:
        found = await self._db.query(_GET, uuid_to_find(run_id), uuid_to_find(namespace_id))
        return rows.record_from(found[0]) if found else None

    async def select(
        self, query: Query, limit: int, after: Position | None = None
    ) -> list[VisibilityRecord]:
        rules.check_select(query, limit, after)
        source = await self._source(query, wants_default_order=not query.order_by)
        walks = not query.order_by and plans.is_in_default_order(source)

        async def fetch(count: int, details_bytes: int | None) -> Rows:
            plan = plans.PagePlan(query, source, count, after, details_bytes)
            return await self._run(plan, walks=walks)

        # A thousand memos can come to gigabytes, so large ones are measured before they are read.
        found = await fetch(limit, _SMALL_DETAILS_BYTES)
        if any(row[-1] > _SMALL_DETAILS_BYTES for row in found):
            count = 0
            while len(found) >= count and count < (needed := _rows_needed(found, limit)):
                count = needed
                found = await fetch(count, None)
        return [rows.record_from(row[:-1]) for row in found]

    async def count(self, query: Query) -> int:
        rules.check_query(query)
        source = await self._source(query)
        found = await self._run(plans.CountPlan(query, source))
        return int(found[0][0])

    async def count_groups(self, query: Query, limit: int) -> list[Group]:
        field = rules.check_grouping(query, limit)
        source = await self._source(query)
        found = await self._run(plans.GroupsPlan(query, source, limit))
        return [Group(rows.loaded(field, value), runs) for value, runs in found]

    async def _source(self, query: Query, *, wants_default_order: bool = False) -> plans.Source:
        sources = plans.candidates(query)
        if len(sources) == 1 and (not wants_default_order or plans.is_in_default_order(sources[0])):
            return sources[0]
        [sizes] = await self._run(plans.SizesPlan(query, sources, _FEW_MATCHES), walks=True)
        size, smallest = min(zip(sizes, sources, strict=True), key=lambda pair: pair[0])
        if size < _FEW_MATCHES or not wants_default_order:
            return smallest
        return next(filter(plans.is_in_default_order, sources), None)

    async def _run(self, plan: plans.Plan, *, walks: bool = False) -> Rows:
        async with self._searches:
            sql, parameters = await asyncio.to_thread(self._compile, plan)
            return await self._db.search(sql, parameters, walks=walks)

    def _compile(self, plan: plans.Plan) -> tuple[str, Sequence[Any]]:
        # SQLAlchemy takes a while to import: not at start-up, and not on the event loop.
        from tt_persist.backends.sql.visibility.statements import compile_plan

        return compile_plan(plan, self._db.dialect.sqlalchemy_url)


def _rows_needed(found: Rows, limit: int) -> int:
    return min(page_length((row[-1] for row in found), limit) + 1, limit)
