"""The record of workflow time in the database, by which it carries on across restarts."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack, asynccontextmanager

from tt_persist._runtime.background import Background
from tt_persist._runtime.clock import WorkflowTime
from tt_persist.errors import StoreError
from tt_persist.hosts import ClockRecord, ClockStore
from tt_persist.ownership._membership import HOST_TTL_SECONDS

logger = logging.getLogger(__name__)

_PERIOD_SECONDS = 5.0
_NOTABLE_DIFFERENCE_NS = 5 * 10**9
_NOTABLE_LEAD_NS = 10**8
"""The minimum lead that is recorded. A smaller one is only the drift between two clocks."""


@asynccontextmanager
async def kept_time(
    store: ClockStore | None, *, follows_database: bool, ttl_seconds: float = HOST_TTL_SECONDS
) -> AsyncIterator[WorkflowTime]:
    """Give the workflow time, carried on from the store's record, and keep that record current.

    If it `follows_database`, time comes from the database's clock, which all hosts share.
    `ttl_seconds` is how long their heartbeats last.
    """
    workflow_time = WorkflowTime()
    async with AsyncExitStack() as stack:
        if store is not None:
            keeper = _Timekeeper(store, workflow_time, follows_database, ttl_seconds)
            await stack.enter_async_context(keeper)
        yield workflow_time


class _Timekeeper:
    def __init__(
        self, store: ClockStore, kept: WorkflowTime, follows_database: bool, ttl_seconds: float
    ) -> None:
        self._store, self._time, self._follows_database = store, kept, follows_database
        self._ttl_seconds, self._work = ttl_seconds, Background()

    async def __aenter__(self) -> None:
        self._time.skipped_ns = (await self._read()).skipped_ns
        self._log_difference()
        self._time.on_skip = self._write_now
        self._work.start(self._cover_commits())
        self._work.start(self._watch_for_steps())

    async def __aexit__(self, *_: object) -> None:
        self._time.on_skip = None
        await self._work.stop()
        # A database server may not answer, and a slightly newer record is not worth a slow stop.
        if not self._follows_database:
            await _tolerating_outages(self._write())

    async def _cover_commits(self) -> None:
        """Keep the record within a period of the last commit, and write nothing while idle."""
        while True:
            await self._store.wait_for_commit()
            await _tolerating_outages(self._write())
            await asyncio.sleep(_PERIOD_SECONDS)

    async def _watch_for_steps(self) -> None:
        """Notice when the clock is set back, and record the lead while it lasts."""
        while True:
            await asyncio.sleep(_PERIOD_SECONDS)
            if self._follows_database:
                await _tolerating_outages(self._read())
            _, lead_ns = self._time.read()
            if lead_ns > _NOTABLE_LEAD_NS:
                await _tolerating_outages(self._write())

    async def _read(self) -> ClockRecord:
        asked_at_ns = time.monotonic_ns()
        database_ns, served_until_ns, record = await self._store.read()
        if self._follows_database:
            self._time.follow(database_ns, asked_at_ns)
        self._time.carry_on(record.reference_ns, record.lead_ns)
        set_back_ns = max(record.reference_ns, served_until_ns) - database_ns
        if self._follows_database and set_back_ns > _NOTABLE_DIFFERENCE_NS:
            # A host that died before the clock was set back would keep its shards for as long.
            await self._store.shorten_heartbeats(self._ttl_seconds)
            await self._store.write(ClockRecord(*self._time.read(), record.skipped_ns))
        return record

    def _write(self) -> Awaitable[object]:
        return self._store.write(ClockRecord(*self._time.read(), self._time.skipped_ns))

    def _write_now(self) -> None:
        # SQLite commits in order, so a skip is stored no later than anything done after it.
        self._work.start(_tolerating_outages(self._write()))

    def _log_difference(self) -> None:
        ahead_ns = self._time.now_ns() - time.time_ns()
        if abs(ahead_ns) > _NOTABLE_DIFFERENCE_NS:
            ahead, skipped = round(ahead_ns / 1e9), round(self._time.skipped_ns / 1e9)
            extra = {"ahead_seconds": ahead, "skipped_seconds": skipped}
            logger.warning("workflow time differs from this machine's clock", extra=extra)


async def _tolerating_outages(work: Awaitable[object]) -> None:
    try:
        await work
    except StoreError as error:
        logger.debug("workflow time could not be stored", extra={"cause": str(error)})
