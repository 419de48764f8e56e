"""The Worker role's chores, and when each is done."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from tt_persist._cluster.calls import Caller
from tt_persist._roles.housekeeping.backlogs import BacklogPruner
from tt_persist._roles.housekeeping.checks import Finding, check_shard
from tt_persist._roles.housekeeping.cleaner import Cleaner
from tt_persist._roles.housekeeping.metrics import FINDINGS, SCANS
from tt_persist._roles.housekeeping.paging import Pace
from tt_persist._roles.housekeeping.relay import Relay
from tt_persist._runtime.background import Background
from tt_persist._runtime.clock import Clock
from tt_persist.errors import StoreError
from tt_persist.execution import ExecutionStore
from tt_persist.hosts import HostStore
from tt_persist.namespaces import Namespace, NamespaceState
from tt_persist.namespaces.registry import NamespaceRegistry
from tt_persist.tasks import TaskStore
from tt_persist.visibility import VisibilityStore

logger = logging.getLogger(__name__)

LOOK_FOR_DELETIONS_SECONDS = 60.0
SETTLE_SECONDS = 3.0
"""Longer than a registry caches a namespace, after which no frontend admits calls for it."""
FIRST_SCAN_SECONDS = 600.0
BETWEEN_SCANS_SECONDS = 6 * 3600.0
BETWEEN_TOMBSTONE_PURGES_SECONDS = 30.0
BETWEEN_PRUNINGS_SECONDS = 600.0
BETWEEN_OUTBOX_COUNTS_SECONDS = 15.0
SCANNED_ROWS_PER_SECOND = 100.0
PRUNED_ROWS_PER_SECOND = 500.0
LISTED_ROWS_PER_SECOND = 20_000.0


class WorkerService:
    """Paced by the event loop's time, so a clock that skips never sets off a scan."""

    def __init__(
        self,
        *,
        executions: ExecutionStore,
        tasks: TaskStore,
        hosts: HostStore,
        visibility: VisibilityStore,
        namespaces: NamespaceRegistry,
        history: Caller,
        matching: Caller,
        clock: Clock,
        relay: Relay | None = None,
        background: bool = True,
    ) -> None:
        self._executions = executions
        self._namespaces = namespaces
        self._clock = clock
        self._relay = relay
        self._background = background
        self._cleaner = Cleaner(
            executions=executions,
            tasks=tasks,
            hosts=hosts,
            visibility=visibility,
            namespaces=namespaces,
            history=history,
        )
        self._pruner = BacklogPruner(
            executions=executions, tasks=tasks, hosts=hosts, matching=matching
        )
        self._deletion_seen = asyncio.Event()
        self._loops = Background()

    def start(self) -> None:
        if not self._background:
            return
        self._namespaces.watch(self._note_change)
        for chores in (
            self._purge_for_ever(),
            _repeat(
                lambda: self._scan(Pace(SCANNED_ROWS_PER_SECOND)),
                FIRST_SCAN_SECONDS,
                BETWEEN_SCANS_SECONDS,
            ),
            _repeat(
                lambda: self._cleaner.clear_tombstones(Pace(LISTED_ROWS_PER_SECOND)),
                BETWEEN_TOMBSTONE_PURGES_SECONDS,
                BETWEEN_TOMBSTONE_PURGES_SECONDS,
            ),
            _repeat(
                lambda: self._pruner.prune_all(Pace(PRUNED_ROWS_PER_SECOND)),
                BETWEEN_PRUNINGS_SECONDS,
                BETWEEN_PRUNINGS_SECONDS,
            ),
        ):
            self._loops.start(chores)
        if relay := self._relay:
            seconds = BETWEEN_OUTBOX_COUNTS_SECONDS
            self._loops.start(relay.run())
            self._loops.start(_repeat(relay.measure, seconds, seconds))

    async def step(self) -> int:
        """Do every chore once, at full speed, and count what was removed."""
        cleaner, pace = self._cleaner, Pace(None)
        removed = await cleaner.purge_namespaces(await cleaner.deleted_namespaces(), pace)
        if self._relay is not None:
            removed += await self._relay.step()
        removed += await self._scan(pace) + await self._pruner.prune_all(pace)
        return removed + await cleaner.clear_tombstones(pace)

    async def stop(self) -> None:
        await self._loops.stop()

    def _note_change(self, namespace: Namespace) -> None:
        if namespace.state is NamespaceState.DELETED:
            self._deletion_seen.set()

    async def _purge_for_ever(self) -> None:
        while True:
            self._deletion_seen.clear()
            await _attempt(self._purge)
            with suppress(TimeoutError):
                async with asyncio.timeout(LOOK_FOR_DELETIONS_SECONDS):
                    await self._deletion_seen.wait()

    async def _purge(self) -> int:
        total = 0
        while doomed := await self._cleaner.deleted_namespaces():
            await asyncio.sleep(SETTLE_SECONDS)
            removed = await self._cleaner.purge_namespaces(doomed, Pace(LISTED_ROWS_PER_SECOND))
            if not removed:
                break
            total += removed
        return total

    async def _scan(self, pace: Pace) -> int:
        began_ns, findings = self._clock.now_ns(), 0
        for shard_id in range(1, self._executions.shard_count + 1):
            async for finding in check_shard(self._executions, shard_id, pace):
                _report(finding)
                findings += 1
            await pace.after()
        removed = await self._cleaner.clear_orphan_visibility(pace)
        removed += await self._cleaner.clear_orphan_queues(pace)
        SCANS.inc()
        seconds = round((self._clock.now_ns() - began_ns) / 1e9, 1)
        extra = {"findings": findings, "orphans_removed": removed, "seconds": seconds}
        logger.log(logging.INFO if findings or removed else logging.DEBUG, "Scanned", extra=extra)
        return removed


def _report(finding: Finding) -> None:
    FINDINGS.labels(finding.problem).inc()
    logger.error(
        "Stored data breaks an invariant",
        extra={
            "problem": finding.problem.value,
            "detail": finding.detail,
            "shard_id": finding.shard_id,
            "namespace_id": finding.key.namespace_id,
            "workflow_id": finding.key.workflow_id,
            "run_id": finding.run_id,
        },
    )


async def _repeat(
    chore: Callable[[], Awaitable[int]], first_seconds: float, between_seconds: float
) -> None:
    await asyncio.sleep(first_seconds)
    while True:
        await asyncio.sleep(between_seconds if await _attempt(chore) else first_seconds)


async def _attempt(chore: Callable[[], Awaitable[int]]) -> bool:
    try:
        await chore()
    except Exception as error:
        logger.warning(
            "A background chore failed, and will be tried again",
            extra={"error": str(error)},
            exc_info=not isinstance(error, StoreError),
        )
        return False
    return True
