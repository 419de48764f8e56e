"""A task queue's record of its deployments, and the choice of a version's queue for each call.

The root stores the record with its lease, and so no deposed owner can change it. A child stores a
copy, which the root sends at each change and whenever it wakes the child.
"""

import asyncio
from collections.abc import Awaitable, Iterable, Sequence
from contextlib import suppress

from google.protobuf.empty_pb2 import Empty
from temporalio.api.deployment.v1 import WorkerDeploymentVersion
from temporalio.api.enums.v1 import WorkerDeploymentVersionStatus

from tt_persist._api import errors
from tt_persist._api.versions import version_id
from tt_persist._cluster import history, matching
from tt_persist._cluster import matching_pb2 as pb
from tt_persist._cluster.calls import Target
from tt_persist._cluster.history_pb2 import ReadDeploymentRequest
from tt_persist._cluster.partitions import root_of
from tt_persist._cluster.routing import PINNED, merge_deployments
from tt_persist._roles.matching.dependencies import MatchingDependencies
from tt_persist._roles.matching.directory import Directory
from tt_persist._roles.matching.durable import DurablePartition
from tt_persist._roles.matching.forwarding import RootPartition
from tt_persist._roles.matching.partition import Unloaded
from tt_persist._roles.matching.pollers import WorkerPoll
from tt_persist._roles.matching.versions.destinations import destination, is_independent
from tt_persist._roles.matching.versions.registrations import NOT_READY, Registrations
from tt_persist._roles.matching.versions.routed import RoutedPartition
from tt_persist._roles.matching.versions.sticky_routing import StickyRouting
from tt_persist.errors import OwnershipLost, StoreError
from tt_persist.tasks import TaskType

_DRAINED = WorkerDeploymentVersionStatus.WORKER_DEPLOYMENT_VERSION_STATUS_DRAINED


class Deployments:
    """The handlers of calls about routing. Those that take a partition may raise `Unloaded`."""

    def __init__(
        self, deps: MatchingDependencies, directory: Directory, sticky_routing: StickyRouting
    ) -> None:
        self._deps, self._directory, self._sticky_routing = deps, directory, sticky_routing
        self._registrations = Registrations(deps)

    async def sync(self, target: Target, request: pb.SyncDeploymentRequest) -> Empty:
        partition = await self._directory.with_partition(
            target, request.task_type, lambda each: self.adopt(each, [request.deployment])
        )
        spreading: list[Awaitable[object]] = [partition.loans_returned()]
        if isinstance(partition, RootPartition):
            call, method = self._deps.matching.call, matching.SYNC_DEPLOYMENT
            spreading += [call(method, child, request) for child in partition.children]
            if partition.task_type is TaskType.WORKFLOW:
                spreading.append(self._sticky_routing.announce(target, partition.routing))
        await asyncio.gather(*spreading)
        return Empty()

    async def get_routing(self, target: Target, request: pb.GetRoutingRequest) -> pb.QueueRouting:
        async def read(root: DurablePartition) -> pb.QueueRouting:
            if request.HasField("join"):
                root = await self._join(root, request.join)
            elif not request.allow_stale:
                await self._stored(root.backlog.check_lease(), root)
            return pb.QueueRouting(deployments=root.backlog.settings.deployments)

        return await self._directory.with_partition(target, request.task_type, read)

    async def adopt(
        self, partition: DurablePartition, news: Sequence[pb.QueueDeployment]
    ) -> RoutedPartition:
        """Store what is new about the deployments, and make the partition a routed one."""

        def change(settings: pb.QueueSettings) -> None:
            merged = merge_deployments(settings.deployments, news)
            settings.ClearField("deployments")
            settings.deployments.extend(merged)
            settings.is_routed = True

        known = list(partition.backlog.settings.deployments)
        if not partition.is_routed or merge_deployments(known, news) != known:
            await self._stored(partition.backlog.change_settings(change), partition)
        # A partition that has just become routed has unloaded itself, to be loaded as such.
        assert isinstance(partition, RoutedPartition)
        return partition

    async def queue_for_poll(
        self, partition: DurablePartition, poller: WorkerPoll
    ) -> DurablePartition:
        """Return the queue of a poller's version, and first join that version if need be."""
        if poller.version is None:
            return await self._directory.load_version(partition, "")
        routed = await self._join(partition, poller.version)
        return await self._directory.load_version(routed, version_id(poller.version))

    async def queue_for_task(
        self, partition: DurablePartition, request: pb.AddTaskRequest
    ) -> DurablePartition:
        routed, task = await self._routed(partition), request.task
        # Stale routing may be slow to upgrade a workflow, but must not unpin its activity.
        if is_independent(routed.routing, routed.task_type, task.directive):
            await self._refresh(routed)
        elif routed.routing.may_lag(task.workflow_id, task.directive):
            await self._catch_up(routed, task.directive.version.deployment_name)
        version = destination(routed.routing, routed.task_type, task.workflow_id, task.directive)
        return await self._directory.load_version(routed, version, in_order=True)

    async def queue_for_query(
        self, partition: DurablePartition, request: pb.DispatchQueryRequest
    ) -> DurablePartition:
        routed, directive = await self._routed(partition), request.directive
        workflow_id = request.task.workflow_execution.workflow_id
        if routed.routing.may_lag(workflow_id, directive):
            await self._catch_up(routed, directive.version.deployment_name)
        version = destination(routed.routing, routed.task_type, workflow_id, directive)
        if directive.behavior == PINNED and routed.routing.statuses.get(version) == _DRAINED:
            _check_for_pollers(routed.queues.values(), directive.version.build_id)
        return await self._directory.load_version(routed, version)

    async def _routed(self, partition: DurablePartition) -> RoutedPartition:
        if isinstance(partition, RoutedPartition):
            return partition
        return await self._refresh(partition)

    async def _refresh(
        self, partition: DurablePartition, join: WorkerDeploymentVersion | None = None
    ) -> RoutedPartition:
        """Make sure that a partition has every change that was stored before this call."""
        if isinstance(partition, RootPartition):
            await self._stored(partition.backlog.check_lease(), partition)
            return await self.adopt(partition, [])
        request = pb.GetRoutingRequest(task_type=partition.task_type, join=join)  # type: ignore[arg-type]
        root = root_of(partition.target)
        routing = await self._deps.matching.call(matching.GET_ROUTING, root, request)
        return await self.adopt(partition, routing.deployments)

    async def _catch_up(self, partition: RoutedPartition, deployment_name: str) -> None:
        """Fetch a deployment's state, which may still be on its way to the queue."""
        namespace_id, name = root_of(partition.target)
        request = ReadDeploymentRequest(task_queue=name, task_type=partition.task_type)  # type: ignore[arg-type]
        deployment = Target(namespace_id, deployment_name)
        with suppress(errors.NotFound):
            state = await self._deps.history.call(history.READ_DEPLOYMENT, deployment, request)
            await self.adopt(partition, [state])

    async def _join(
        self, partition: DurablePartition, version: WorkerDeploymentVersion
    ) -> RoutedPartition:
        if not _is_in(partition, version):
            if isinstance(partition, RootPartition):
                await self._registrations.register(partition, version)
            else:
                await self._refresh(partition, version)
            if partition.closed:
                raise Unloaded
            if not _is_in(partition, version):
                raise errors.Unavailable(NOT_READY)  # The version has been deleted meanwhile.
        assert isinstance(partition, RoutedPartition)
        return partition

    @staticmethod
    async def _stored(call: Awaitable[None], partition: DurablePartition) -> None:
        """Await a call to the store, after which the partition must still be loaded."""
        try:
            await call
        except OwnershipLost:
            raise Unloaded from None
        except StoreError as error:
            name = partition.target.name
            raise errors.Unavailable(f"The routing of {name!r} is out of reach: {error}") from error
        if partition.closed:
            raise Unloaded


def _is_in(partition: DurablePartition, version: WorkerDeploymentVersion) -> bool:
    return partition.routing is not None and partition.routing.has_version(version)


def _check_for_pollers(queues: Iterable[DurablePartition], build_id: str) -> None:
    """Refuse a query for a drained version at once if, as Temporal counts, nobody polls at all."""
    now = asyncio.get_running_loop().time()
    if not any(queue.pollers.any_listed(now) for queue in queues):
        raise errors.FailedPrecondition(
            "You are trying to query a closed Workflow that is PINNED to Worker Deployment Version "
            f"{build_id}, but {build_id} is drained and has no pollers to answer the query. Start "
            "a worker of that version, or make the workflow AUTO_UPGRADE with `temporal workflow "
            "update-options`."
        )
