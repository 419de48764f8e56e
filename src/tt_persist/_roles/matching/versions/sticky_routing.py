"""How a sticky queue learns the routing of its normal queue, whose root may be on another host.

It asks when it is first polled, and the root tells every host of each change. It asks again now and
then, in case its host was out of reach.
"""

import asyncio
import math
from collections.abc import Sequence
from contextlib import suppress

from google.protobuf.empty_pb2 import Empty
from temporalio.api.deployment.v1 import WorkerDeploymentVersion
from temporalio.api.enums.v1.task_queue_pb2 import TASK_QUEUE_TYPE_WORKFLOW

from tt_persist._api.errors import ServiceError
from tt_persist._api.versions import version_id
from tt_persist._cluster import matching
from tt_persist._cluster.calls import Target
from tt_persist._cluster.matching_pb2 import GetRoutingRequest, QueueRouting
from tt_persist._cluster.partitions import root_of
from tt_persist._cluster.routing import Routing
from tt_persist._roles.matching.dependencies import MatchingDependencies
from tt_persist._roles.matching.directory import Directory
from tt_persist._roles.matching.partition import StickyQueue
from tt_persist._roles.matching.pollers import WorkerPoll
from tt_persist._runtime.deadlines import deadline

ASK_EVERY_SECONDS = 30.0
_CALL_SECONDS = 5.0


class StickyRouting:
    """One host's part in that: it asks for its sticky queues, and tells for its roots."""

    def __init__(self, deps: MatchingDependencies, directory: Directory) -> None:
        self._deps, self._directory = deps, directory
        self._hosts: Sequence[str] = [deps.address]

    async def prepare(self, queue: StickyQueue, poller: WorkerPoll, now: float) -> None:
        """Note a poll's version and normal queue. Only a version's first poll waits for routing."""
        normal_name, version = poller.request.task_queue.normal_name, poller.version
        if not normal_name:
            queue.routing_due_at = math.inf
            return
        queue.normal = normal = root_of(Target(queue.target.namespace_id, normal_name))
        if version is not None and not (queue.routing and queue.routing.has_version(version)):
            await self._ask(queue, normal, version)
        elif now >= queue.routing_due_at:
            self._deps.jobs.start(self._ask_in_background(queue, normal))
        queue.version = "" if version is None else version_id(version)

    async def on_change(self, target: Target, request: QueueRouting) -> Empty:
        queues = [each for each in self._directory.sticky.values() if each.normal == target]
        for queue in queues:
            queue.learn(request.deployments)
        await asyncio.gather(*(queue.loans_returned() for queue in queues))
        return Empty()

    async def announce(self, root: Target, routing: Routing) -> None:
        """Tell every host of a root's routing, since any of them may have its sticky queues."""
        message = QueueRouting(deployments=routing.deployments)
        await asyncio.gather(*(self._tell(host, root, message) for host in self._hosts))

    def follow(self, hosts: Sequence[str]) -> None:
        """Note new membership. Each queue asks again, as its root may not have known this host."""
        self._hosts = hosts
        for queue in self._directory.sticky.values():
            queue.routing_due_at = -math.inf

    async def _ask(
        self, queue: StickyQueue, normal: Target, join: WorkerDeploymentVersion | None = None
    ) -> None:
        queue.routing_due_at = asyncio.get_running_loop().time() + ASK_EVERY_SECONDS
        request = GetRoutingRequest(task_type=TASK_QUEUE_TYPE_WORKFLOW, join=join, allow_stale=True)
        routing = await self._deps.matching.call(matching.GET_ROUTING, normal, request)
        queue.learn(routing.deployments)

    async def _ask_in_background(self, queue: StickyQueue, normal: Target) -> None:
        if (now := asyncio.get_running_loop().time()) >= queue.routing_due_at:
            deadline.set(now + _CALL_SECONDS)
            with suppress(ServiceError):
                await self._ask(queue, normal)

    async def _tell(self, host: str, root: Target, message: QueueRouting) -> None:
        deadline.set(asyncio.get_running_loop().time() + _CALL_SECONDS)
        with suppress(ServiceError):  # A host that misses this asks again by itself.
            await self._deps.matching.call_host(host, matching.ROUTING_CHANGED, root, message)
