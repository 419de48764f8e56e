"""The pruning of backlogs: Matching is asked to remove the tasks of closed and deleted runs."""

import asyncio
import logging

from google.protobuf.message import DecodeError

from tt_persist._api.errors import ServiceError
from tt_persist._cluster import matching
from tt_persist._cluster.calls import Target
from tt_persist._cluster.matching_pb2 import PruneQueueRequest, QueuedTask
from tt_persist._cluster.partitions import home_of
from tt_persist._roles.housekeeping.dependencies import HousekeepingDependencies
from tt_persist._roles.housekeeping.foreign import holds_foreign_tasks
from tt_persist._roles.housekeeping.metrics import REMOVED
from tt_persist._roles.housekeeping.paging import PAGE_ROWS, Pace, all_queues, backlog_of
from tt_persist._runtime.deadlines import deadline
from tt_persist.execution import CurrentRun, Kind, WorkflowKey, shard_of
from tt_persist.hosts import confirm_shard_count
from tt_persist.tasks import BacklogTask, TaskQueueKey

logger = logging.getLogger(__name__)

_ROWS_PER_CALL = 10_000
"""How many tasks are read between calls to Matching, which counts the whole backlog at each."""
_CALL_SECONDS = 30.0


async def prune_backlogs(deps: HousekeepingDependencies, pace: Pace) -> int:
    """Prune every task queue, and return how many tasks and queues were removed."""
    removed = 0
    async for key in all_queues(deps.tasks):
        try:
            if not await holds_foreign_tasks(deps.tasks, key):
                removed += await _prune(deps, key, pace)
        except ServiceError as error:
            extra = {"task_queue": key.name, "error": str(error)}
            logger.info("A task queue will be pruned later", extra=extra)
        await pace.after(len(matching.PRIORITIES))
    return removed


async def _prune(deps: HousekeepingDependencies, key: TaskQueueKey, pace: Pace) -> int:
    removed = seen = 0
    holds_wanted, before, unwanted = False, None, _Unwanted(key)
    async for task in backlog_of(deps.tasks, key):
        seen += 1
        if await _is_wanted(deps, key, task):
            holds_wanted = True
        else:
            unwanted.add(task, before)
        before = task
        await pace.after()
        # The early call spares reading all of a backlog that workers are emptying.
        if seen == PAGE_ROWS or (unwanted.count and seen % _ROWS_PER_CALL == 0):
            removed += await unwanted.remove(deps)
            if unwanted.is_finished:
                return removed
    if unwanted.count or not holds_wanted:
        removed += await unwanted.remove(deps)
    return removed


async def _is_wanted(deps: HousekeepingDependencies, key: TaskQueueKey, task: BacklogTask) -> bool:
    """Say whether a task's run is open. A run is stored before its tasks, and never reopens."""
    try:
        queued = QueuedTask.FromString(task.data)
    except DecodeError:
        return True  # It is damage, for `db check` to report.
    kind = Kind.ACTIVITY if queued.is_standalone else Kind.WORKFLOW
    owner = WorkflowKey(key.namespace_id, queued.workflow_id, kind)
    shard_id = shard_of(key.namespace_id, queued.workflow_id, deps.executions.shard_count)
    return await deps.executions.current_run(shard_id, owner) == CurrentRun(queued.run_id, True)


class _Unwanted:
    """The tasks of one queue that the next call to Matching removes."""

    def __init__(self, key: TaskQueueKey) -> None:
        self._target = home_of(Target(key.namespace_id, key.name))
        self._request = PruneQueueRequest(
            task_type=key.task_type,  # type: ignore[arg-type]
            version_queue="" if self._target.name == key.name else key.name,
        )
        self.count = 0
        self.is_finished = False
        """Whether Matching has declined to prune the queue, or has deleted it."""

    def add(self, task: BacklogTask, before: BacklogTask | None) -> None:
        """Add a task, extending the last range if that ends with the task `before` it."""
        # IDs commit in order, so no task can appear between two that were read one after the other.
        ranges, (priority, task_id, _) = self._request.unwanted, task
        last = ranges[-1] if ranges else None
        if last and before and (last.priority, last.through_task_id) == (priority, before.task_id):
            last.through_task_id = task_id
        else:
            ranges.add(priority=priority, after_task_id=task_id - 1, through_task_id=task_id)
        self.count += 1

    async def remove(self, deps: HousekeepingDependencies) -> int:
        """Call Matching, and return how many tasks and queues it removed."""
        if self.count:
            await confirm_shard_count(deps.executions, deps.hosts)
        deadline.set(asyncio.get_running_loop().time() + _CALL_SECONDS)
        response = await deps.matching.call(matching.PRUNE_QUEUE, self._target, self._request)
        self.is_finished = response.declined or response.deleted
        if response.declined:
            return 0
        count, self.count = self.count, 0
        self._request = PruneQueueRequest(
            task_type=self._request.task_type, version_queue=self._request.version_queue
        )
        REMOVED.labels("backlog_task").inc(count)
        REMOVED.labels("task_queue").inc(response.deleted)
        return count + response.deleted
