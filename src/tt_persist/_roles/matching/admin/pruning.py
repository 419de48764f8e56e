"""The removal of stored tasks that no run wants, and of task queues that hold nothing."""

import asyncio
import functools

from tt_persist._cluster.calls import Target
from tt_persist._cluster.lanes import NOTICE_LANE, lanes_of
from tt_persist._cluster.matching_pb2 import PruneQueueRequest, PruneQueueResponse, QueueSettings
from tt_persist._cluster.partitions import partition_of, root_of
from tt_persist._roles.matching.dependencies import MatchingDependencies
from tt_persist._roles.matching.directory import Directory
from tt_persist.ownership._task_queues.upkeep import IDLE_SECONDS
from tt_persist.tasks import TaskQueueKey


async def prune(
    deps: MatchingDependencies, directory: Directory, key: TaskQueueKey, request: PruneQueueRequest
) -> PruneQueueResponse:
    """Remove what the request names, unless workers are polling and will empty the backlog."""
    target, response = Target(key.namespace_id, key.name), PruneQueueResponse()
    directory.check_owner(target)
    if (loaded := directory.normal.get((target, key.task_type))) is not None:
        is_polled = loaded.pollers.seen_within(IDLE_SECONDS, asyncio.get_running_loop().time())
        response.declined = is_polled and not loaded.rate_limit.is_paused
        if response.declined or not request.unwanted:
            return response

    async def remove() -> None:
        lease, stored_settings, counts = await deps.tasks.take_queue(key, deps.address)
        acknowledge = functools.partial(deps.tasks.acknowledge, lease)
        removals = [
            acknowledge(each.priority, each.through_task_id, after_task_id=each.after_task_id)
            for each in request.unwanted
        ]
        await asyncio.gather(*removals)
        settings = QueueSettings.FromString(stored_settings)
        # Only a queue that was not loaded is known to have been out of use.
        if loaded is not None or _is_configured(target, settings):
            return
        # A root is the only record of how many partitions may hold a backlog.
        for number in range(max(settings.partitions, 1)):
            partition = TaskQueueKey(*partition_of(target, number), key.task_type)
            found = await lanes_of(deps.tasks, partition) if number else counts
            for lane in found:
                if lane != NOTICE_LANE and await deps.tasks.read(partition, lane, 0, 1):
                    return
        await deps.tasks.delete_queue(lease)
        response.deleted = True

    response.declined = not await directory.while_unloaded(target, key.task_type, remove)
    return response


def _is_configured(partition: Target, settings: QueueSettings) -> bool:
    """Say whether a partition has settings of which there is no other record."""
    has_versions = any(deployment.versions for deployment in settings.deployments)
    # Versions' queues may hold tasks at any partition, and do not show in its own backlog.
    is_routing = has_versions or (settings.is_routed and settings.partitions > 1)
    return bool(settings.config.ByteSize()) or (is_routing and root_of(partition) == partition)
