"""Matching's handlers. Each finds its partition, and looks again if it is unloaded meanwhile."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message
from temporalio.api.enums.v1 import TaskQueueKind
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import not_found
from tt_persist._api.tokens import decode_token
from tt_persist._api.tokens_pb2 import QueryTaskToken
from tt_persist._cluster import matching
from tt_persist._cluster import matching_pb2 as pb
from tt_persist._cluster.calls import Handlers, Target
from tt_persist._cluster.matching import PollRequest
from tt_persist._cluster.partitions import partition_of, root_of, version_queue_of
from tt_persist._cluster.reservations import Reservation
from tt_persist._cluster.routing import PINNED
from tt_persist._roles.matching.admin.handlers import Admin
from tt_persist._roles.matching.admin.pruning import prune
from tt_persist._roles.matching.dependencies import MatchingDependencies
from tt_persist._roles.matching.directory import LOADS_PER_CALL, Directory, contested, task_type_of
from tt_persist._roles.matching.durable import DurablePartition
from tt_persist._roles.matching.forwarding import ChildPartition, RootPartition
from tt_persist._roles.matching.matcher import Matcher
from tt_persist._roles.matching.nexus import NexusTasks
from tt_persist._roles.matching.outcomes import outcome_of
from tt_persist._roles.matching.outposts import Outposts
from tt_persist._roles.matching.partition import Partition, StickyQueue, Unloaded
from tt_persist._roles.matching.pollers import MAX_POLL_SECONDS, WorkerPoll
from tt_persist._roles.matching.versions.deployments import Deployments
from tt_persist._roles.matching.versions.routed import RoutedPartition
from tt_persist._roles.matching.versions.sticky_routing import StickyRouting
from tt_persist._roles.matching.workers.registry import WorkerRegistry
from tt_persist.tasks import TaskQueueKey, TaskType

_STICKY = TaskQueueKind.TASK_QUEUE_KIND_STICKY
_EMPTY_RESPONSES: dict[TaskType, type[Message]] = {
    TaskType.WORKFLOW: api.PollWorkflowTaskQueueResponse,
    TaskType.ACTIVITY: api.PollActivityTaskQueueResponse,
    TaskType.NEXUS: api.PollNexusTaskQueueResponse,
}
_STOP_GRACE_SECONDS = 2.0
_SETTLE_CHECK_SECONDS = 0.01
_REMEMBERED_SHUTDOWNS = 10_000


class MatchingService:
    """The Matching role. Its `handlers` serve the task queues that are assigned to this host."""

    def __init__(self, deps: MatchingDependencies) -> None:
        self._deps = deps
        self.address = deps.address
        self._directory = Directory(deps)
        self._outposts = Outposts(deps)
        self._workers = WorkerRegistry(deps.limits, self._directory.check_owner)
        self._sticky_routing = StickyRouting(deps, self._directory)
        self._deployments = Deployments(deps, self._directory, self._sticky_routing)
        self._shut_down_until: dict[tuple[Target, int, str], float] = {}
        admin = Admin(deps, self._directory)
        poll_workflow_task = partial(self._poll, TaskType.WORKFLOW)
        poll_activity_task = partial(self._poll, TaskType.ACTIVITY)
        nexus_tasks = NexusTasks(deps, self._directory, partial(self._poll, TaskType.NEXUS))
        self.handlers: Handlers = {
            matching.ADD_TASK: self._add_task,
            matching.DISPATCH_QUERY: self._dispatch_query,
            matching.ANSWER_QUERY: self._answer_query,
            matching.POLL_WORKFLOW_TASK: poll_workflow_task,
            matching.POLL_ACTIVITY_TASK: poll_activity_task,
            matching.FORWARD_WORKFLOW_POLL: partial(poll_workflow_task, is_forwarded=True),
            matching.FORWARD_ACTIVITY_POLL: partial(poll_activity_task, is_forwarded=True),
            matching.WAKE_PARTITION: self._wake_partition,
            matching.LEND_POLL: self._outposts.host_poll,
            matching.RECALL_POLL: self._outposts.recall,
            matching.PRUNE_QUEUE: self._prune_queue,
            matching.SHUTDOWN_WORKER: self._shut_down_worker,
            matching.DESCRIBE_TASK_QUEUE: admin.describe,
            matching.LIST_PARTITIONS: admin.list_partitions,
            matching.UPDATE_TASK_QUEUE_CONFIG: admin.update_config,
            matching.DESCRIBE_VERSION: admin.describe_version,
            matching.SYNC_DEPLOYMENT: self._deployments.sync,
            matching.GET_ROUTING: self._deployments.get_routing,
            matching.ROUTING_CHANGED: self._sticky_routing.on_change,
            **self._workers.handlers,
            **nexus_tasks.handlers,
        }

    def assign(self, owner_of: Callable[[Target], str | None], hosts: Sequence[str]) -> None:
        """Take note of new membership, and unload what now belongs to another host."""
        self._directory.assign(owner_of)
        self._sticky_routing.follow(hosts)
        self._workers.keep(lambda target: owner_of(target) == self.address)

    async def settle_starts(self) -> None:
        """Give each start that is under way a little time to reach its poller or to be undone."""
        unsettled = self._deps.unsettled_starts
        earlier = unsettled.copy()
        with suppress(TimeoutError):
            async with asyncio.timeout(_STOP_GRACE_SECONDS):
                while not earlier.isdisjoint(unsettled):
                    await asyncio.sleep(_SETTLE_CHECK_SECONDS)

    async def stop(self) -> None:
        self._directory.stop()
        self._outposts.stop()
        await self._deps.jobs.stop(_STOP_GRACE_SECONDS)

    def reserve(
        self,
        queue: Target,
        task_type: int,
        priority: int,
        *,
        sticky: bool,
        workflow_id: str,
        directive: pb.VersionDirective,
    ) -> Reservation | None:
        """Set a poller aside at one of the queue's partitions or outposts on this host."""
        directory = self._directory
        for number in range(1 if sticky else self._deps.partitions):
            target = partition_of(queue, number) if number else queue
            key = (target, task_type)
            place: Matcher | None
            place = directory.sticky.get(target) if sticky else directory.normal.get(key)
            place = place or self._outposts.by_partition.get((*key, sticky))
            if place is None and self._outposts.of_versions and not sticky:
                place = self._outposts.serving(key, workflow_id, directive)
            if place is None or key in directory.arrivals:
                continue
            if place.routing is not None:
                found = place.reserve_by_version(priority, workflow_id, directive)
            else:
                found = None if directive.behavior == PINNED else place.reserve(priority)
            if found is not None:
                return found
        return None

    async def _add_task(self, target: Target, request: pb.AddTaskRequest) -> pb.AddTaskResponse:
        if request.sticky:
            queue = self._sticky_queue(target)
            return pb.AddTaskResponse(declined=queue is None or not await queue.add(request))
        directory, key = self._directory, (target, request.task_type)
        for _ in range(LOADS_PER_CALL):
            partition = directory.normal.get(key)
            if partition is None or key in directory.arrivals:
                partition = await directory.load_in_order(target, task_type_of(request.task_type))
            try:
                if partition.is_routed or request.task.directive.behavior == PINNED:
                    partition = await self._deployments.queue_for_task(partition, request)
                return pb.AddTaskResponse(declined=not await partition.add(request))
            except Unloaded:
                continue
        raise contested(target)

    async def _poll(
        self, task_type: TaskType, target: Target, request: PollRequest, is_forwarded: bool = False
    ) -> Message:
        loop, directory, key = asyncio.get_running_loop(), self._directory, (target, task_type)
        sticky = task_type is TaskType.WORKFLOW and request.task_queue.kind == _STICKY
        now = loop.time()
        poller = WorkerPoll(request, target.name if sticky else "", now)
        partition: Partition
        response, until = None, self._shut_down_until
        while True:
            try:
                if not sticky:
                    if (normal := directory.normal.get(key)) is None:
                        normal, now = await directory.load(target, task_type), loop.time()
                    partition = normal
                    if normal.is_routed or poller.version is not None:
                        partition = await self._deployments.queue_for_poll(normal, poller)
                        now = loop.time()
                if until and now < until.get((*key, request.worker_instance_key), 0.0):
                    break
                if sticky:
                    queue = directory.sticky.get(target) or directory.load_sticky(target)
                    partition = queue
                    if now >= queue.routing_due_at or poller.version is not None:
                        await self._sticky_routing.prepare(queue, poller, now)
                        now = loop.time()
                response = await partition.poll(poller, now)
                break
            except Unloaded:
                stays_here = directory.owner_of(target) == self._deps.address
                is_dismissed = stays_here and (sticky or directory.stopped)
                if is_dismissed or (now := loop.time()) >= poller.expires_at:
                    break
        if is_forwarded:
            return outcome_of(poller, response)
        return _EMPTY_RESPONSES[task_type]() if response is None else response

    async def _dispatch_query(
        self, target: Target, request: pb.DispatchQueryRequest
    ) -> pb.DispatchQueryResponse:
        for _ in range(LOADS_PER_CALL):
            with suppress(Unloaded):
                if (partition := await self._queue_for_query(target, request)) is None:
                    return pb.DispatchQueryResponse()
                return pb.DispatchQueryResponse(answer=await partition.query(request.task))
        raise contested(target)

    async def _queue_for_query(
        self, target: Target, request: pb.DispatchQueryRequest
    ) -> Partition | None:
        if request.sticky:
            if (queue := self._sticky_queue(target)) is None or not queue.has_worker():
                return None
            workflow_id = request.task.workflow_execution.workflow_id
            return queue if queue.serves(workflow_id, request.directive) else None
        partition = await self._directory.load(target, TaskType.WORKFLOW)
        if partition.is_routed or request.directive.behavior == PINNED:
            return await self._deployments.queue_for_query(partition, request)
        return partition

    async def _answer_query(
        self, target: Target, request: api.RespondQueryTaskCompletedRequest
    ) -> Empty:
        query_id = decode_token(QueryTaskToken, request.task_token).query_id
        directory = self._directory
        normal = directory.normal.get((target, TaskType.WORKFLOW))
        versions = normal.queues.values() if isinstance(normal, RoutedPartition) else ()
        for queue in (directory.sticky.get(target), normal, *versions):
            if queue is not None and queue.answer_query(query_id, request):
                return Empty()
        directory.check_owner(target)
        raise not_found("query task not found, or already expired")

    async def _wake_partition(self, target: Target, request: pb.WakePartitionRequest) -> Empty:
        directory, task_type = self._directory, task_type_of(request.task_type)
        version = request.version if request.HasField("version") else None
        if request.confirm_lease:
            leased = target if version is None else version_queue_of(target, version)
            if loaded := directory.normal.get((leased, task_type)):
                await loaded.backlog.confirm_lease()

        async def wake(partition: DurablePartition) -> None:
            if request.deployments or version is not None:
                await self._deployments.adopt(partition, request.deployments)
            if version is not None:
                queue = await directory.load_version(partition, version)
                queue.used_at = asyncio.get_running_loop().time()
            if isinstance(partition, ChildPartition):
                partition.wake(request.rate_limited, request.fairness_weights)

        await directory.with_partition(target, task_type, wake)
        return Empty()

    async def _prune_queue(
        self, target: Target, request: pb.PruneQueueRequest
    ) -> pb.PruneQueueResponse:
        name = request.version_queue or target.name
        key = TaskQueueKey(target.namespace_id, name, task_type_of(request.task_type))
        return await prune(self._deps, self._directory, key, request)

    async def _shut_down_worker(
        self, target: Target, request: api.ShutdownWorkerRequest
    ) -> api.ShutdownWorkerResponse:
        self._directory.check_owner(target)
        if target.name == request.sticky_task_queue:
            self._refuse_late_polls(target, TaskType.WORKFLOW, request.worker_instance_key)
            if queue := self._directory.sticky.get(target):
                self._directory.unload(queue)
            return api.ShutdownWorkerResponse()
        count = self._deps.partitions
        named_types: list[int] = list(request.task_queue_types)
        for task_type in TaskType:
            if named_types and task_type not in named_types:
                continue
            self._refuse_late_polls(target, task_type, request.worker_instance_key)
            if partition := self._directory.normal.get((target, task_type)):
                partition.dismiss(request.worker_instance_key, request.identity)
                if isinstance(partition, RootPartition):
                    count = max(count, len(partition.children) + 1)
        if root_of(target) == target:
            children = (partition_of(target, number) for number in range(1, count))
            call, method = self._deps.matching.call, matching.SHUTDOWN_WORKER
            await asyncio.gather(*(call(method, child, request) for child in children))
        return api.ShutdownWorkerResponse()

    def _refuse_late_polls(self, target: Target, task_type: TaskType, worker_key: str) -> None:
        """Make a poll return at once if it was sent before the shutdown but arrives after it."""
        if not worker_key:
            return
        now, until = asyncio.get_running_loop().time(), self._shut_down_until
        until.pop((target, task_type, worker_key), None)
        while until and (len(until) >= _REMEMBERED_SHUTDOWNS or next(iter(until.values())) < now):
            del until[next(iter(until))]
        until[target, task_type, worker_key] = now + MAX_POLL_SECONDS

    def _sticky_queue(self, target: Target) -> StickyQueue | None:
        if (queue := self._directory.sticky.get(target)) is None:
            self._directory.check_owner(target)
        return queue
