"""Names of task queue partitions, and a client that spreads calls over them."""

import hashlib
import re
from typing import Any

from temporalio.api.enums.v1 import TaskQueueKind

from tt_persist._api.checks import PARTITION_PREFIX
from tt_persist._cluster import matching
from tt_persist._cluster.calls import Caller, Method, RequestT, ResponseT, Target

_REMEMBERED_QUEUES = 10_000
_VERSION_QUEUE = re.compile(rf"{PARTITION_PREFIX}(.+)/([0-9]{{1,9}})@[0-9a-f]{{32}}", re.DOTALL)


def partition_of(root: Target, number: int) -> Target:
    """Return a queue's partition. Partition 0 is the root, and bears the queue's own name."""
    if number == 0:
        return root
    return Target(root.namespace_id, f"{PARTITION_PREFIX}{root.name}/{number}")


def root_of(partition: Target) -> Target:
    if not partition.name.startswith(PARTITION_PREFIX):
        return partition
    if found := _VERSION_QUEUE.fullmatch(partition.name):
        return Target(partition.namespace_id, found[1])
    name, _, number = partition.name.removeprefix(PARTITION_PREFIX).rpartition("/")
    return Target(partition.namespace_id, name) if name and number.isdecimal() else partition


def version_queue_of(partition: Target, version: str) -> Target:
    """Return a version's queue at a partition. A digest keeps its name within the stores' limit."""
    is_root = root_of(partition) == partition
    stem = f"{PARTITION_PREFIX}{partition.name}/0" if is_root else partition.name
    digest = hashlib.blake2b(version.encode(), digest_size=16).hexdigest()
    return Target(partition.namespace_id, f"{stem}@{digest}")


def home_of(queue: Target) -> Target:
    """Return the partition whose host has a version's queue. Any other queue is its own home."""
    if found := _VERSION_QUEUE.fullmatch(queue.name):
        return partition_of(Target(queue.namespace_id, found[1]), int(found[2]))
    return queue


class PartitionedCaller:
    """A client that sends a queue's tasks and polls to its partitions in round-robin order."""

    def __init__(self, inner: Caller, partitions: int) -> None:
        self._inner = inner
        self._partitions = partitions
        self._next_number: dict[tuple[Method[Any, Any], int, Target], int] = {}

    async def call(
        self, method: Method[RequestT, ResponseT], target: Target, request: RequestT
    ) -> ResponseT:
        return await self._inner.call(method, self._choose(method, target, request), request)

    async def call_host(
        self, address: str, method: Method[RequestT, ResponseT], target: Target, request: RequestT
    ) -> ResponseT:
        return await self._inner.call_host(address, method, target, request)

    def _choose(self, method: Method[Any, Any], target: Target, request: Any) -> Target:
        if method is matching.ADD_TASK:
            stays = request.sticky or request.forwarded_from
            key = (method, request.task_type, target)
        elif method is matching.POLL_WORKFLOW_TASK or method is matching.POLL_ACTIVITY_TASK:
            stays = request.task_queue.kind == TaskQueueKind.TASK_QUEUE_KIND_STICKY
            key = (method, 0, target)
        else:
            return target
        if stays or target.name.startswith(PARTITION_PREFIX):
            return target
        if len(self._next_number) > _REMEMBERED_QUEUES:
            self._next_number.clear()
        number = self._next_number.get(key, 0)
        self._next_number[key] = (number + 1) % self._partitions
        return partition_of(target, number)
