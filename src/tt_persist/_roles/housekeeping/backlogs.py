"""The pruning of backlogs: Matching is asked to remove the tasks of closed and deleted runs."""

import asyncio
import logging
from collections.abc import AsyncIterator

from google.protobuf.message import DecodeError

from tt_persist._api.errors import ServiceError
from tt_persist._cluster import matching
from tt_persist._cluster.calls import Target
from tt_persist._cluster.matching_pb2 import PruneQueueRequest, PruneQueueResponse, QueuedTask
from tt_persist._roles.housekeeping.dependencies import HousekeepingDependencies
from tt_persist._roles.housekeeping.metrics import REMOVED
from tt_persist._roles.housekeeping.paging import PAGE_ROWS, Pace, all_queues
from tt_persist._runtime.deadlines import deadline
from tt_persist.execution import CurrentRun, WorkflowKey, shard_of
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
            removed += await _prune(deps, key, pace)
        except ServiceError as error:
            extra = {"task_queue": key.name, "error": str(error)}
            logger.info("A task queue will be pruned later", extra=extra)
        await pace.after(len(matching.PRIORITIES))
    return removed


async def _prune(deps: HousekeepingDependencies, key: TaskQueueKey, pace: Pace) -> int:
    removed, holds_wanted = 0, False
    request, unwanted_count = _request_for(key), 0
    seen, before = 0, None
    async for task in _stored(deps, key):
        seen += 1
        if await _is_wanted(deps, key, task):
            holds_wanted = True
        else:
            _add(request, task, before)
            unwanted_count += 1
        before = task
        await pace.after()
        # The early call spares reading all of a backlog that workers are emptying.
        if seen == PAGE_ROWS or (unwanted_count and seen % _ROWS_PER_CALL == 0):
            response = await _send(deps, key, request, unwanted_count)
            if response.declined:
                return removed
            removed += unwanted_count + response.deleted
            if response.deleted:
                return removed
            request, unwanted_count = _request_for(key), 0
    if unwanted_count or not holds_wanted:
        response = await _send(deps, key, request, unwanted_count)
        removed += 0 if response.declined else unwanted_count + response.deleted
    return removed


async def _stored(deps: HousekeepingDependencies, key: TaskQueueKey) -> AsyncIterator[BacklogTask]:
    for priority in matching.PRIORITIES:
        after = 0
        while page := await deps.tasks.read(key, priority, after, PAGE_ROWS):
            after = page[-1].task_id
            for task in page:
                yield task


async def _is_wanted(
    deps: HousekeepingDependencies, queue: TaskQueueKey, task: BacklogTask
) -> bool:
    """Say whether a task's run is open. A run is stored before its tasks, and never reopens."""
    try:
        queued = QueuedTask.FromString(task.data)
    except DecodeError:
        return True  # It is damage, for `db check` to report.
    key = WorkflowKey(queue.namespace_id, queued.workflow_id)
    shard_id = shard_of(key.namespace_id, key.workflow_id, deps.executions.shard_count)
    return await deps.executions.current_run(shard_id, key) == CurrentRun(queued.run_id, True)


async def _send(
    deps: HousekeepingDependencies,
    key: TaskQueueKey,
    request: PruneQueueRequest,
    unwanted_count: int,
) -> PruneQueueResponse:
    if unwanted_count:
        await confirm_shard_count(deps.executions, deps.hosts)
    outer_deadline = deadline.set(asyncio.get_running_loop().time() + _CALL_SECONDS)
    try:
        target = Target(key.namespace_id, key.name)
        response = await deps.matching.call(matching.PRUNE_QUEUE, target, request)
    finally:
        deadline.reset(outer_deadline)
    if not response.declined:
        REMOVED.labels("backlog_task").inc(unwanted_count)
        REMOVED.labels("task_queue").inc(response.deleted)
    return response


def _request_for(key: TaskQueueKey) -> PruneQueueRequest:
    return PruneQueueRequest(task_type=key.task_type)  # type: ignore[arg-type]


def _add(request: PruneQueueRequest, task: BacklogTask, before: BacklogTask | None) -> None:
    """Add a task to those that the request removes, extending the last range if it can."""
    # IDs commit in order, so no task can appear between two that were read one after the other.
    last = request.unwanted[-1] if request.unwanted else None
    if last and before and (last.priority, last.through_task_id) == (task.priority, before.task_id):
        last.through_task_id = task.task_id
    else:
        request.unwanted.add(
            priority=task.priority, after_task_id=task.task_id - 1, through_task_id=task.task_id
        )
