"""Removes deleted namespaces and orphans. Every step may be repeated, by any number of hosts."""

import asyncio
import logging
from dataclasses import dataclass

from tt_persist._api.errors import NotFound, ServiceError
from tt_persist._cluster import history
from tt_persist._cluster.calls import Caller, Target
from tt_persist._kinds.workflow.calls_pb2 import RunReference
from tt_persist._roles.housekeeping.checks import run_exists
from tt_persist._roles.housekeeping.metrics import REMOVED
from tt_persist._roles.housekeeping.paging import (
    PAGE_ROWS,
    Pace,
    all_namespaces,
    all_queues,
    run_pages,
)
from tt_persist._runtime.deadlines import deadline
from tt_persist.errors import OwnershipLost
from tt_persist.execution import ExecutionStore, WorkflowKey, shard_of
from tt_persist.hosts import HostStore, confirm_shard_count
from tt_persist.namespaces import Namespace, NamespaceState
from tt_persist.namespaces.registry import NamespaceRegistry
from tt_persist.tasks import TaskQueueKey, TaskStore
from tt_persist.visibility import (
    VisibilityDelete,
    VisibilityRecord,
    VisibilityStore,
    scan_namespace,
)

logger = logging.getLogger(__name__)

TOMBSTONE_SECONDS = 120.0
"""Twice the delay after which History checks that a listing it wrote has not outlived its run."""
_PURGES_AT_ONCE = 16
_PURGE_SECONDS = 30.0
_ROWS_PER_REMOVAL = 20
"""Removing something costs about as much as listing this many rows."""
_FINAL_VERSION = 1 << 62
"""Above any run's, so that a late write cannot bring a row of a deleted namespace back."""
_QUEUE_OWNER = "worker"


@dataclass(frozen=True, kw_only=True)
class Cleaner:
    """Each method returns how many things it removed."""

    executions: ExecutionStore
    tasks: TaskStore
    hosts: HostStore
    visibility: VisibilityStore
    namespaces: NamespaceRegistry
    history: Caller

    async def deleted_namespaces(self) -> list[Namespace]:
        return [
            namespace
            async for namespace in all_namespaces(self.namespaces)
            if namespace.state is NamespaceState.DELETED
        ]

    async def purge_namespaces(self, doomed: list[Namespace], pace: Pace) -> int:
        """A namespace stays until a whole pass finds no run of it, for runs start other runs."""
        ids = {namespace.id for namespace in doomed}
        in_use: set[str] = set()
        removed = 0
        for shard_id in range(1, self.executions.shard_count + 1) if doomed else ():
            async for page in run_pages(self.executions, shard_id):
                runs = [(key, run_id) for key, run_id in page if key.namespace_id in ids]
                in_use.update(key.namespace_id for key, _ in runs)
                for start in range(0, len(runs), _PURGES_AT_ONCE):
                    some = runs[start : start + _PURGES_AT_ONCE]
                    removed += sum(await asyncio.gather(*(self._purge_run(*run) for run in some)))
                await pace.after(len(page) + _ROWS_PER_REMOVAL * len(runs))
        for namespace in doomed:
            if namespace.id not in in_use:
                removed += await self._remove_empty(namespace, pace)
        return removed

    async def clear_orphan_queues(self, pace: Pace) -> int:
        removed = 0
        async for key in all_queues(self.tasks):
            if await self.namespaces.get_by_id(key.namespace_id) is None:
                removed += await self._delete_queue(key)
            await pace.after()
        return removed

    async def clear_orphan_visibility(self, pace: Pace) -> int:
        """A run is stored before its row is written, so a row without one will never have one."""
        removed = 0
        async for namespace in all_namespaces(self.namespaces):
            async for records in scan_namespace(self.visibility, namespace.id, PAGE_ROWS):
                orphans = []
                for record in records:
                    if not await self._has_run(record):
                        orphans.append(
                            VisibilityDelete(namespace.id, record.run_id, record.version)
                        )
                    await pace.after()
                removed += await self._delete_rows(orphans)
        return removed

    async def clear_tombstones(self, pace: Pace) -> int:
        removed, count = 0, PAGE_ROWS
        while count == PAGE_ROWS:
            count = await self.visibility.purge_tombstones(TOMBSTONE_SECONDS, PAGE_ROWS)
            REMOVED.labels("tombstone").inc(count)
            removed += count
            await pace.after(count)
        return removed

    async def _purge_run(self, key: WorkflowKey, run_id: str) -> bool:
        deadline.set(asyncio.get_running_loop().time() + _PURGE_SECONDS)
        target = Target(key.namespace_id, key.workflow_id)
        try:
            await self.history.call(
                history.PURGE_RUN, target, RunReference(run_id=run_id, kind=key.kind)
            )
        except NotFound:
            return False
        except ServiceError as error:
            extra = {"workflow_id": key.workflow_id, "run_id": run_id, "error": str(error)}
            logger.warning("A run of a deleted namespace could not be removed", extra=extra)
            return False
        REMOVED.labels("run").inc()
        return True

    async def _remove_empty(self, namespace: Namespace, pace: Pace) -> int:
        removed = 0
        async for key in all_queues(self.tasks):
            if key.namespace_id == namespace.id:
                removed += await self._delete_queue(key)
                await pace.after(_ROWS_PER_REMOVAL)
            await pace.after()
        async for records in scan_namespace(self.visibility, namespace.id, PAGE_ROWS):
            removed += await self._delete_rows(
                [VisibilityDelete(namespace.id, each.run_id, _FINAL_VERSION) for each in records]
            )
            await pace.after(len(records))
        await self.namespaces.delete(namespace.id)
        REMOVED.labels("namespace").inc()
        logger.info("Removed a deleted namespace", extra={"namespace": namespace.name})
        return removed + 1

    async def _delete_queue(self, key: TaskQueueKey) -> bool:
        try:
            await self.tasks.delete_queue((await self.tasks.take_queue(key, _QUEUE_OWNER)).lease)
        except OwnershipLost:
            return False  # Another host is removing it, or else the next scan will.
        REMOVED.labels("task_queue").inc()
        return True

    async def _delete_rows(self, deletes: list[VisibilityDelete]) -> int:
        if deletes:
            await confirm_shard_count(self.executions, self.hosts)
            await self.visibility.write(deletes)
            REMOVED.labels("visibility_row").inc(len(deletes))
        return len(deletes)

    async def _has_run(self, record: VisibilityRecord) -> bool:
        key = WorkflowKey(record.namespace_id, record.workflow_id, record.kind)
        shard_id = shard_of(key.namespace_id, key.workflow_id, self.executions.shard_count)
        return await run_exists(self.executions, shard_id, key, record.run_id)
