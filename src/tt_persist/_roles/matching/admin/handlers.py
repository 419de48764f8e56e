"""The calls about a task queue as a whole, which describe it, configure it or list partitions."""

import asyncio

from temporalio.api.enums.v1 import task_queue_pb2 as enums
from temporalio.api.taskqueue.v1 import (
    TaskQueuePartitionMetadata,
    TaskQueueStats,
    TaskQueueVersioningInfo,
)
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import InvalidArgument, Unavailable
from tt_persist._api.times import set_ns
from tt_persist._api.versions import legacy_version_id, parse_version, version_id
from tt_persist._cluster import matching
from tt_persist._cluster.calls import Target
from tt_persist._cluster.matching_pb2 import (
    DescribeVersionRequest,
    DescribeVersionResponse,
    QueueSettings,
)
from tt_persist._cluster.partitions import partition_of, root_of
from tt_persist._cluster.routing import Routing
from tt_persist._roles.matching.admin.configuration import (
    SERVED_TYPES,
    change_config,
    check_config_update,
    is_change,
)
from tt_persist._roles.matching.admin.statistics import (
    Report,
    add_reports,
    add_stats,
    share_of,
    stats_by_priority,
)
from tt_persist._roles.matching.dependencies import MatchingDependencies
from tt_persist._roles.matching.directory import Directory, contested, task_type_of
from tt_persist._roles.matching.durable import DurablePartition
from tt_persist._roles.matching.forwarding import RootPartition
from tt_persist._roles.matching.partition import Partition, Unloaded
from tt_persist._roles.matching.subqueues import DEFAULT_PRIORITY
from tt_persist._roles.matching.versions.routed import RoutedPartition
from tt_persist.errors import StoreError
from tt_persist.ownership._task_queues.keeper import IDS_PER_RANGE, RANGE_BITS
from tt_persist.tasks import TaskType

_WORKFLOW = enums.TASK_QUEUE_TYPE_WORKFLOW
_ACTIVITY = enums.TASK_QUEUE_TYPE_ACTIVITY


class Admin:
    """The handlers of the calls that operators make."""

    def __init__(self, deps: MatchingDependencies, directory: Directory) -> None:
        self._deps = deps
        self._directory = directory

    async def describe(
        self, target: Target, request: api.DescribeTaskQueueRequest
    ) -> api.DescribeTaskQueueResponse:
        sticky = request.task_queue.kind == enums.TASK_QUEUE_KIND_STICKY
        if request.api_mode == enums.DESCRIBE_TASK_QUEUE_MODE_ENHANCED:
            if sticky or root_of(target) != target:
                raise InvalidArgument(
                    "Enhanced DescribeTaskQueue is not valid for a sticky queue or a partition."
                )
            return await self._describe_by_version(target, request)
        response = await self._describe(target, request, sticky)
        if not request.report_stats:
            response.ClearField("stats")
            response.ClearField("stats_by_priority_key")
        if not request.report_config:
            response.ClearField("config")
        if not request.include_task_queue_status:
            response.ClearField("task_queue_status")
        return response

    async def describe_version(
        self, target: Target, request: DescribeVersionRequest
    ) -> DescribeVersionResponse:
        partition = await self._directory.load(target, task_type_of(request.task_type))
        response, version = DescribeVersionResponse(), version_id(request.version)
        add_stats(response, {DEFAULT_PRIORITY: TaskQueueStats()})
        if (routing := partition.routing) is not None:
            await self._report(await self._version_queue(partition, version), response)
            await self._report(partition, response, share_of(routing, version))
            if routing.current.version.build_id:
                response.current_version.CopyFrom(routing.current.version)
        elif not version:
            await self._report(partition, response)
        if isinstance(partition, RootPartition):
            call, method = self._deps.matching.call, matching.DESCRIBE_VERSION
            calls = [call(method, child, request) for child in partition.children]
            add_reports(response, await asyncio.gather(*calls))
        return response

    async def list_partitions(
        self, target: Target, request: api.ListTaskQueuePartitionsRequest
    ) -> api.ListTaskQueuePartitionsResponse:
        self._directory.check_owner(target)
        owner_of = self._directory.owner_of
        targets = (partition_of(root_of(target), n) for n in range(self._deps.partitions))
        partitions = [
            TaskQueuePartitionMetadata(key=each.name, owner_host_name=owner_of(each))
            for each in targets
        ]
        return api.ListTaskQueuePartitionsResponse(
            activity_task_queue_partitions=partitions, workflow_task_queue_partitions=partitions
        )

    async def update_config(
        self, target: Target, request: api.UpdateTaskQueueConfigRequest
    ) -> api.UpdateTaskQueueConfigResponse:
        check_config_update(request, self._deps.limits.id_bytes)
        root = await self._directory.load(target, TaskType(request.task_queue_type))
        if not isinstance(root, RootPartition):
            raise InvalidArgument("Configure the task queue itself, not one of its partitions.")

        def change(settings: QueueSettings) -> None:
            change_config(settings.config, request, self._deps.clock.now_ns())

        if is_change(request):
            try:
                await root.backlog.change_settings(change)
            except StoreError as error:
                raise Unavailable("The task queue's configuration may not be saved.") from error
            await root.wake_children()
        return api.UpdateTaskQueueConfigResponse(config=root.backlog.settings.config)

    async def _describe_by_version(
        self, target: Target, request: api.DescribeTaskQueueRequest
    ) -> api.DescribeTaskQueueResponse:
        response = api.DescribeTaskQueueResponse()
        build_ids = list(request.versions.build_ids)
        if request.versions.unversioned or request.versions.all_active or not build_ids:
            build_ids.append("")
        task_types = dict.fromkeys(request.task_queue_types or (_WORKFLOW, _ACTIVITY))
        served_types = [each for each in task_types if each in SERVED_TYPES]
        in_use = [""]
        for task_type in served_types:
            root = await self._directory.load(target, TaskType(task_type))
            if isinstance(root, RoutedPartition):
                in_use.extend(root.routing.statuses)
                build_ids.extend(root.queues if request.versions.all_active else ())
        for build_id in dict.fromkeys(build_ids):
            # Here a build ID is a version's ID, or empty for the unversioned workers.
            version = response.versions_info[build_id]
            if request.report_task_reachability:
                version.task_reachability = (
                    enums.BUILD_ID_TASK_REACHABILITY_UNREACHABLE
                    if build_id
                    else enums.BUILD_ID_TASK_REACHABILITY_REACHABLE
                )
            for task_type in task_types:
                info, described = version.types_info[task_type], DescribeVersionResponse()
                if build_id in in_use and task_type in served_types:
                    asked = DescribeVersionRequest(
                        task_type=task_type, version=parse_version(build_id)
                    )
                    described = await self.describe_version(target, asked)
                if request.report_pollers:
                    info.pollers.extend(described.pollers)
                if request.report_stats:
                    info.stats.CopyFrom(described.stats)
        return response

    async def _describe(
        self, target: Target, request: api.DescribeTaskQueueRequest, sticky: bool
    ) -> api.DescribeTaskQueueResponse:
        """Return the whole description of a partition. A root's includes its children."""
        self._directory.check_owner(target)
        response, task_type = api.DescribeTaskQueueResponse(), request.task_queue_type or _WORKFLOW
        response.stats.approximate_backlog_age.SetInParent()
        if sticky:
            if queue := self._directory.sticky.get(target):
                await self._report(queue, response)
                _report_limit(queue, response)
            return response
        _report_routing(Routing([]), response.versioning_info)
        if task_type not in SERVED_TYPES:
            return response
        partition = await self._directory.load(target, TaskType(task_type))
        queues: list[Partition] = [partition]
        with_stats = request.report_stats or request.include_task_queue_status
        if isinstance(partition, RoutedPartition):
            _report_routing(partition.routing, response.versioning_info)
            # A queue that is not loaded has had no pollers lately, but may have a backlog.
            versions = {*partition.queues, *(partition.routing.statuses if with_stats else ())}
            loads = (self._version_queue(partition, each) for each in sorted(versions))
            queues += await asyncio.gather(*loads)
        for each in queues:
            await self._report(each, response)
        _report_limit(partition, response)
        _report_status(partition, response)
        if isinstance(partition, RootPartition):
            if partition.backlog.settings.HasField("config"):
                response.config.CopyFrom(partition.backlog.settings.config)
            asked = api.DescribeTaskQueueRequest(task_queue_type=task_type, report_stats=with_stats)
            call, method = self._deps.matching.call, matching.DESCRIBE_TASK_QUEUE
            calls = [call(method, child, asked) for child in partition.children]
            add_reports(response, await asyncio.gather(*calls))
        response.task_queue_status.backlog_count_hint = response.stats.approximate_backlog_count
        return response

    async def _version_queue(self, partition: DurablePartition, version: str) -> Partition:
        try:
            return await self._directory.load_version(partition, version)
        except Unloaded:
            raise contested(partition.target) from None

    async def _report(self, partition: Partition, report: Report, percentage: float = 100) -> None:
        """Add a partition's pollers, and a share of its figures."""
        try:
            if isinstance(partition, DurablePartition):
                await partition.backlog.read_ahead()
        except StoreError as error:
            raise Unavailable("The task queue's backlog could not be read.") from error
        now, now_ns = asyncio.get_running_loop().time(), self._deps.clock.now_ns()
        report.pollers.extend(partition.pollers.describe(now, now_ns))
        add_stats(report, stats_by_priority(partition, now, now_ns), percentage)


def _report_routing(routing: Routing, info: TaskQueueVersioningInfo) -> None:
    current, ramping = routing.current.version, routing.ramping.version
    info.current_version = legacy_version_id(current)
    if current.build_id:
        info.current_deployment_version.CopyFrom(current)
    if routing.is_ramping:
        info.ramping_version = legacy_version_id(ramping)
        info.ramping_version_percentage = routing.ramp_percentage
        if ramping.build_id:
            info.ramping_deployment_version.CopyFrom(ramping)
    if routing.changed_at_ns:
        set_ns(info.update_time, routing.changed_at_ns)


def _report_limit(partition: Partition, response: api.DescribeTaskQueueResponse) -> None:
    if (limit := partition.rate_limit).per_second is not None:
        response.effective_rate_limit.requests_per_second = limit.per_second
        response.effective_rate_limit.rate_limit_source = limit.source


def _report_status(partition: DurablePartition, response: api.DescribeTaskQueueResponse) -> None:
    status, flow = response.task_queue_status, partition.subqueues[DEFAULT_PRIORITY].plain
    status.read_level, status.ack_level = flow.read_level, flow.finished_level()
    status.rate_per_second = response.effective_rate_limit.requests_per_second
    status.task_id_block.start_id = partition.backlog.lease.range_id << RANGE_BITS
    status.task_id_block.end_id = status.task_id_block.start_id + IDS_PER_RANGE - 1
