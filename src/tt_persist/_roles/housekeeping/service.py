"""The housekeeping role's chores, and when each is done."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from tt_persist._roles.housekeeping import cleaner
from tt_persist._roles.housekeeping.backlogs import prune_backlogs
from tt_persist._roles.housekeeping.checks import Finding, check_shard
from tt_persist._roles.housekeeping.dependencies import HousekeepingDependencies
from tt_persist._roles.housekeeping.metrics import FINDINGS, SCANS
from tt_persist._roles.housekeeping.paging import Pace
from tt_persist._roles.housekeeping.relay import Relay
from tt_persist._runtime.background import Background
from tt_persist.errors import StoreError
from tt_persist.namespaces import Namespace, NamespaceState

logger = logging.getLogger(__name__)

LOOK_FOR_DELETIONS_SECONDS = 60.0
SETTLE_SECONDS = 3.0
"""The wait before a purge. It outlasts the caches from which frontends could still admit calls."""
FIRST_SCAN_SECONDS = 600.0
BETWEEN_SCANS_SECONDS = 6 * 3600.0
BETWEEN_TOMBSTONE_PURGES_SECONDS = 30.0
BETWEEN_PRUNINGS_SECONDS = 600.0
BETWEEN_OUTBOX_COUNTS_SECONDS = 15.0
SCANNED_ROWS_PER_SECOND = 100.0
PRUNED_ROWS_PER_SECOND = 500.0
PURGED_ROWS_PER_SECOND = 20_000.0

_Chore = Callable[[], Awaitable[int | None]]
"""One pass of a chore. It returns how many things it removed, if it removes any."""


class HousekeepingService:
    """One housekeeping host. It keeps the event loop's time, so skipped time sets off no chore."""

    def __init__(self, deps: HousekeepingDependencies, relay: Relay | None = None) -> None:
        self._deps, self._relay = deps, relay
        self._deletion_seen = asyncio.Event()
        self._loops = Background()

    def start(self) -> None:
        deps = self._deps
        deps.namespaces.watch(self._note_change)
        clear = partial(cleaner.clear_tombstones, deps, Pace(PURGED_ROWS_PER_SECOND, deps.gate))
        prune = partial(prune_backlogs, deps, Pace(PRUNED_ROWS_PER_SECOND, deps.gate))
        start = deps.gate.watch(self._loops.start)
        start(self._purge_for_ever())
        start(self._repeat(self._scan, BETWEEN_SCANS_SECONDS, FIRST_SCAN_SECONDS))
        start(self._repeat(clear, BETWEEN_TOMBSTONE_PURGES_SECONDS))
        start(self._repeat(prune, BETWEEN_PRUNINGS_SECONDS))
        if self._relay is not None:
            start(self._relay.run())
            start(self._repeat(self._relay.measure, BETWEEN_OUTBOX_COUNTS_SECONDS))

    async def stop(self) -> None:
        await self._loops.stop()

    async def _repeat(self, chore: _Chore, seconds: float, first_seconds: float = 0.0) -> None:
        """Do a chore at an interval. `first_seconds` replaces it at first, and after a failure."""
        succeeded = False
        while True:
            await self._deps.gate.sleep(seconds if succeeded else first_seconds or seconds)
            succeeded = await self._attempt(chore)

    async def _attempt(self, chore: _Chore) -> bool:
        try:
            self._deps.gate.count(await chore() or 0)
        except Exception as error:
            message = "A background chore failed, and will be tried again"
            extra = {"error": str(error)}
            logger.warning(message, extra=extra, exc_info=not isinstance(error, StoreError))
            return False
        return True

    def _note_change(self, namespace: Namespace) -> None:
        if namespace.state is NamespaceState.DELETED:
            self._deletion_seen.set()

    async def _purge_for_ever(self) -> None:
        await self._deps.gate.sleep(0)
        while True:
            self._deletion_seen.clear()
            await self._attempt(self._purge)
            await self._deps.gate.sleep(LOOK_FOR_DELETIONS_SECONDS, until=self._deletion_seen)

    async def _purge(self) -> int:
        deps, total = self._deps, 0
        while deleted := await cleaner.deleted_namespaces(deps):
            await deps.gate.pause(SETTLE_SECONDS)
            pace = Pace(PURGED_ROWS_PER_SECOND, deps.gate)
            if not (removed := await cleaner.purge_namespaces(deps, deleted, pace)):
                break
            total += removed
        return total

    async def _scan(self) -> int:
        """Report the damage in every shard, and then remove orphans."""
        deps, pace = self._deps, Pace(SCANNED_ROWS_PER_SECOND, self._deps.gate)
        began_ns, findings = deps.clock.now_ns(), 0
        for shard_id in range(1, deps.executions.shard_count + 1):
            async for finding in check_shard(deps.executions, shard_id, pace):
                _report(finding)
                findings += 1
            await pace.after()
        removed = await cleaner.clear_orphan_visibility(deps, pace)
        removed += await cleaner.clear_orphan_queues(deps, pace)
        SCANS.inc()
        seconds = round((deps.clock.now_ns() - began_ns) / 1e9, 1)
        extra = {"findings": findings, "orphans_removed": removed, "seconds": seconds}
        logger.log(logging.INFO if findings or removed else logging.DEBUG, "Scanned", extra=extra)
        return removed


def _report(finding: Finding) -> None:
    FINDINGS.labels(finding.problem).inc()
    problem, shard_id, key, run_id, detail = finding
    extra = {"problem": problem.value, "detail": detail, "shard_id": shard_id}
    where = {"namespace_id": key.namespace_id, "workflow_id": key.workflow_id, "run_id": run_id}
    logger.error("Stored data breaks an invariant", extra=extra | where)
