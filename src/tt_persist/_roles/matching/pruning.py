"""The removal of stored tasks that no run wants, and of task queues that hold nothing."""

import asyncio
import functools

from tt_persist._cluster.calls import Target
from tt_persist._cluster.matching import PRIORITIES
from tt_persist._cluster.matching_pb2 import PruneQueueRequest, PruneQueueResponse, QueueSettings
from tt_persist._cluster.partitions import partition_of
from tt_persist._roles.matching.dependencies import MatchingDependencies
from tt_persist._roles.matching.directory import IDLE_SECONDS, Directory
from tt_persist.tasks import TaskQueueKey, TaskType


async def prune(
    deps: MatchingDependencies, directory: Directory, key: TaskQueueKey, request: PruneQueueRequest
) -> PruneQueueResponse:
    """Remove what the request names, unless workers are polling and will empty the backlog."""
    target, response = Target(key.namespace_id, key.name), PruneQueueResponse()
    directory.check_owner(target)
    if (loaded := directory.normal.get((target, key.task_type))) is not None:
        is_polled = loaded.pollers.seen_within(IDLE_SECONDS, asyncio.get_running_loop().time())
        response.declined = is_polled and loaded.rate_limit.per_second != 0
        if response.declined or not request.unwanted:
            return response
    # Only a queue that was not loaded is known to have been out of use.
    work = functools.partial(_remove, deps, key, request, response, may_delete=loaded is None)
    response.declined = not await directory.while_unloaded(target, key.task_type, work)
    return response


async def _remove(
    deps: MatchingDependencies,
    key: TaskQueueKey,
    request: PruneQueueRequest,
    response: PruneQueueResponse,
    *,
    may_delete: bool,
) -> None:
    lease, stored_settings, _ = await deps.tasks.take_queue(key, deps.address)
    await asyncio.gather(
        *(
            deps.tasks.acknowledge(
                lease, each.priority, each.through_task_id, after_task_id=each.after_task_id
            )
            for each in request.unwanted
        )
    )
    settings = QueueSettings.FromString(stored_settings)
    if not may_delete or settings.config.ByteSize():
        return
    # A root is the only record of how many partitions may hold a backlog.
    for number in range(max(settings.partitions, 1)):
        partition = partition_of(Target(key.namespace_id, key.name), number)
        if await _has_backlog(deps, partition, key.task_type):
            return
    await deps.tasks.delete_queue(lease)
    response.deleted = True


async def _has_backlog(deps: MatchingDependencies, partition: Target, task_type: TaskType) -> bool:
    key = TaskQueueKey(*partition, task_type)
    for priority in PRIORITIES:
        if await deps.tasks.read(key, priority, 0, 1):
            return True
    return False
