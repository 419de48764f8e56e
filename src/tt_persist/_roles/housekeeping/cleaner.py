"""The removal of deleted namespaces, orphans and tombstones.

Each chore returns how many things it removed. Any number of hosts may repeat any part of one.
"""

import asyncio
import logging

from tt_persist._api.errors import NotFound, ServiceError
from tt_persist._cluster import history
from tt_persist._cluster.calls import Target
from tt_persist._cluster.history_pb2 import RunReference
from tt_persist._roles.housekeeping import paging
from tt_persist._roles.housekeeping.checks import run_exists
from tt_persist._roles.housekeeping.dependencies import HousekeepingDependencies
from tt_persist._roles.housekeeping.foreign import holds_foreign_tasks
from tt_persist._roles.housekeeping.metrics import REMOVED
from tt_persist._roles.housekeeping.paging import PAGE_ROWS, Pace
from tt_persist._runtime.deadlines import deadline
from tt_persist.errors import OwnershipLost
from tt_persist.execution import WorkflowKey, shard_of
from tt_persist.hosts import confirm_shard_count
from tt_persist.namespaces import Namespace, NamespaceState
from tt_persist.tasks import TaskQueueLease
from tt_persist.visibility import VisibilityDelete, scan_namespace

logger = logging.getLogger(__name__)

TOMBSTONE_SECONDS = 120.0
"""How long a tombstone keeps a late write from bringing a deleted visibility record back.

History lists a run only under a lease that it has lately confirmed, and after a write that took
half as long it checks that the run still exists.
"""
_PURGES_AT_ONCE = 16
_PURGE_SECONDS = 30.0
_ROWS_PER_REMOVAL = 20
"""The cost of one removal, counted in rows read."""
_FINAL_VERSION = 1 << 62
"""A version above any run's, so that no late write brings back a record of a deleted namespace."""
_QUEUE_OWNER = "worker"


async def deleted_namespaces(deps: HousekeepingDependencies) -> list[Namespace]:
    every = paging.all_namespaces(deps.namespaces)
    return [namespace async for namespace in every if namespace.state is NamespaceState.DELETED]


async def purge_namespaces(
    deps: HousekeepingDependencies, deleted: list[Namespace], pace: Pace
) -> int:
    """Remove the runs of deleted namespaces, and each namespace that turns out to have none."""
    # A namespace stays until a whole pass finds no run of it, since runs start other runs.
    ids = {namespace.id for namespace in deleted}
    removed, in_use = 0, set[str]()
    # The runs gather across shards, which may have only one each, so that purges share commits.
    found: list[tuple[WorkflowKey, str]] = []
    for shard_id in range(1, deps.executions.shard_count + 1):
        async for page in paging.run_pages(deps.executions, shard_id):
            runs = [(key, run_id) for key, run_id in page if key.namespace_id in ids]
            in_use.update(key.namespace_id for key, _ in runs)
            found += runs
            while len(found) >= _PURGES_AT_ONCE:
                removed += await _purge_runs(deps, found[:_PURGES_AT_ONCE])
                del found[:_PURGES_AT_ONCE]
            await pace.after(len(page) + _ROWS_PER_REMOVAL * len(runs))
    removed += await _purge_runs(deps, found)
    for namespace in deleted:
        if namespace.id not in in_use:
            removed += await _remove_empty(deps, namespace, pace)
    return removed


async def clear_orphan_queues(deps: HousekeepingDependencies, pace: Pace) -> int:
    """Remove the task queues whose namespaces are gone. Another program need not register one."""
    removed = 0
    async for key in paging.all_queues(deps.tasks):
        if await deps.namespaces.get_by_id(key.namespace_id) is None:
            taken = await deps.tasks.take_queue(key, _QUEUE_OWNER)
            if not await holds_foreign_tasks(deps.tasks, key, taken.backlog):
                removed += await _delete_queue(deps, taken.lease)
        await pace.after()
    return removed


async def clear_orphan_visibility(deps: HousekeepingDependencies, pace: Pace) -> int:
    """Remove the visibility records whose runs are gone."""
    # A run is stored before its record is written, so a record without one will never have one.
    removed = 0
    async for namespace in paging.all_namespaces(deps.namespaces):
        async for records in scan_namespace(deps.visibility, namespace.id, PAGE_ROWS, deps.kinds):
            orphans = []
            for record in records:
                key = WorkflowKey(namespace.id, record.workflow_id, record.kind)
                shard_id = shard_of(namespace.id, record.workflow_id, deps.executions.shard_count)
                if not await run_exists(deps.executions, shard_id, key, record.run_id):
                    orphans.append(VisibilityDelete(namespace.id, record.run_id, record.version))
                await pace.after()
            removed += await _delete_records(deps, orphans)
    return removed


async def clear_tombstones(deps: HousekeepingDependencies, pace: Pace) -> int:
    removed, count = 0, PAGE_ROWS
    while count == PAGE_ROWS:
        count = await deps.visibility.purge_tombstones(TOMBSTONE_SECONDS, PAGE_ROWS)
        REMOVED.labels("tombstone").inc(count)
        removed += count
        await pace.after(count)
    return removed


async def _purge_runs(deps: HousekeepingDependencies, runs: list[tuple[WorkflowKey, str]]) -> int:
    return sum(await asyncio.gather(*(_purge_run(deps, *run) for run in runs)))


async def _purge_run(deps: HousekeepingDependencies, key: WorkflowKey, run_id: str) -> bool:
    deadline.set(asyncio.get_running_loop().time() + _PURGE_SECONDS)
    run = RunReference(run_id=run_id, kind=key.kind)
    try:
        await deps.history.call(history.PURGE_RUN, Target(key.namespace_id, key.workflow_id), run)
    except NotFound:
        return False
    except ServiceError as error:
        extra = {"workflow_id": key.workflow_id, "run_id": run_id, "error": str(error)}
        logger.warning("A run of a deleted namespace could not be removed", extra=extra)
        return False
    REMOVED.labels("run").inc()
    return True


async def _remove_empty(deps: HousekeepingDependencies, namespace: Namespace, pace: Pace) -> int:
    removed = 0
    async for key in paging.all_queues(deps.tasks):
        if key.namespace_id == namespace.id:
            taken = await deps.tasks.take_queue(key, _QUEUE_OWNER)
            removed += await _delete_queue(deps, taken.lease)
            await pace.after(_ROWS_PER_REMOVAL)
        await pace.after()
    async for records in scan_namespace(deps.visibility, namespace.id, PAGE_ROWS, deps.kinds):
        deletes = [VisibilityDelete(namespace.id, each.run_id, _FINAL_VERSION) for each in records]
        removed += await _delete_records(deps, deletes)
        await pace.after(len(records))
    await deps.namespaces.delete(namespace.id)
    REMOVED.labels("namespace").inc()
    logger.info("Removed a deleted namespace", extra={"namespace": namespace.name})
    return removed + 1


async def _delete_queue(deps: HousekeepingDependencies, lease: TaskQueueLease) -> bool:
    try:
        await deps.tasks.delete_queue(lease)
    except OwnershipLost:
        return False  # Another host is removing it, or else the next scan will.
    REMOVED.labels("task_queue").inc()
    return True


async def _delete_records(deps: HousekeepingDependencies, deletes: list[VisibilityDelete]) -> int:
    if deletes:
        await confirm_shard_count(deps.executions, deps.hosts)
        await deps.visibility.write(deletes)
        REMOVED.labels("visibility_row").inc(len(deletes))
    return len(deletes)
