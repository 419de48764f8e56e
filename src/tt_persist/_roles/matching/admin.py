"""The calls about a task queue as a whole, which describe it, configure it or list partitions."""

import asyncio
from typing import TypeAlias

from temporalio.api.enums.v1 import task_queue_pb2 as enums
from temporalio.api.taskqueue.v1 import TaskQueuePartitionMetadata, TaskQueueStats
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import InvalidArgument, Unavailable
from tt_persist._api.times import duration_ns, set_ns, timestamp_ns
from tt_persist._cluster import matching
from tt_persist._cluster.calls import Target
from tt_persist._cluster.matching_pb2 import QueueSettings
from tt_persist._cluster.partitions import partition_of, root_of
from tt_persist._roles.matching.configuration import change_config, check_config_update, is_change
from tt_persist._roles.matching.dependencies import MatchingDependencies
from tt_persist._roles.matching.directory import Directory
from tt_persist._roles.matching.durable import DurablePartition
from tt_persist._roles.matching.forwarding import RootPartition
from tt_persist._roles.matching.partition import Partition
from tt_persist._roles.matching.subqueues import DEFAULT_PRIORITY
from tt_persist.errors import StoreError
from tt_persist.ownership._backlog import IDS_PER_RANGE, RANGE_BITS
from tt_persist.tasks import TaskType

_QueueType: TypeAlias = enums.TaskQueueType.ValueType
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
        response = await self._describe(target, request.task_queue_type or _WORKFLOW, sticky)
        if not sticky:
            response.versioning_info.current_version = "__unversioned__"
        if not request.report_stats:
            response.ClearField("stats")
            response.ClearField("stats_by_priority_key")
        if not request.report_config:
            response.ClearField("config")
        if not request.include_task_queue_status:
            response.ClearField("task_queue_status")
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
        for build_id in dict.fromkeys(build_ids):
            # Every task goes to unversioned workers, whose build ID is the empty one.
            version = response.versions_info[build_id]
            if request.report_task_reachability:
                version.task_reachability = (
                    enums.BUILD_ID_TASK_REACHABILITY_UNREACHABLE
                    if build_id
                    else enums.BUILD_ID_TASK_REACHABILITY_REACHABLE
                )
            for task_type in dict.fromkeys(request.task_queue_types or (_WORKFLOW, _ACTIVITY)):
                info = version.types_info[task_type]
                described = api.DescribeTaskQueueResponse()
                if not build_id:
                    described = await self._describe(target, task_type, sticky=False)
                if request.report_pollers:
                    info.pollers.extend(described.pollers)
                if request.report_stats:
                    info.stats.CopyFrom(described.stats)
        return response

    async def _describe(
        self, target: Target, task_type: _QueueType, sticky: bool
    ) -> api.DescribeTaskQueueResponse:
        """Return the whole description of a partition. A root's includes its children."""
        self._directory.check_owner(target)
        response = api.DescribeTaskQueueResponse()
        _add_stats(response.stats, TaskQueueStats())
        if sticky:
            if queue := self._directory.sticky.get(target):
                self._report(queue, response)
            return response
        if task_type not in (_WORKFLOW, _ACTIVITY):
            return response
        partition = await self._directory.load(target, TaskType(task_type))
        try:
            await partition.backlog.read_ahead()
        except StoreError as error:
            raise Unavailable("The task queue's backlog could not be read.") from error
        self._report(partition, response)
        _report_status(partition, response)
        if isinstance(partition, RootPartition):
            if partition.backlog.settings.HasField("config"):
                response.config.CopyFrom(partition.backlog.settings.config)
            await self._add_children(partition.children, task_type, response)
        return response

    def _report(self, partition: Partition, response: api.DescribeTaskQueueResponse) -> None:
        now, now_ns = asyncio.get_running_loop().time(), self._deps.clock.now_ns()
        response.pollers.extend(partition.pollers.describe(now, now_ns))
        limit = partition.rate_limit
        if limit.per_second is not None:
            response.effective_rate_limit.requests_per_second = limit.per_second
            response.effective_rate_limit.rate_limit_source = limit.source
        _add_stats(response.stats_by_priority_key[DEFAULT_PRIORITY], TaskQueueStats())
        for subqueue in partition.subqueues.by_urgency:
            stats = TaskQueueStats(approximate_backlog_count=subqueue.waiting_count())
            stats.rate_limiting_active = limit.is_active(now)
            stats.tasks_add_rate, stats.tasks_dispatch_rate = subqueue.rates(now)
            ages_ns = [now_ns - task.queued.scheduled_at_ns for task in partition.heads(subqueue)]
            set_ns(stats.approximate_backlog_age, max([0, *ages_ns]))
            _add_stats(response.stats_by_priority_key[subqueue.priority], stats)
            _add_stats(response.stats, stats)

    async def _add_children(
        self, children: list[Target], task_type: _QueueType, response: api.DescribeTaskQueueResponse
    ) -> None:
        request = api.DescribeTaskQueueRequest(task_queue_type=task_type, report_stats=True)
        call = self._deps.matching.call
        pollers = list(response.pollers)
        calls = [call(matching.DESCRIBE_TASK_QUEUE, child, request) for child in children]
        for described in await asyncio.gather(*calls):
            pollers.extend(described.pollers)
            _add_stats(response.stats, described.stats)
            for priority, stats in described.stats_by_priority_key.items():
                _add_stats(response.stats_by_priority_key[priority], stats)
        del response.pollers[:]
        # A worker that polls several partitions is listed once, with its latest poll.
        pollers.sort(key=lambda poller: timestamp_ns(poller.last_access_time))
        response.pollers.extend({poller.identity: poller for poller in pollers}.values())
        response.task_queue_status.backlog_count_hint = response.stats.approximate_backlog_count


def _report_status(partition: DurablePartition, response: api.DescribeTaskQueueResponse) -> None:
    status, flow = response.task_queue_status, partition.subqueues[DEFAULT_PRIORITY].plain
    status.backlog_count_hint = response.stats.approximate_backlog_count
    status.read_level, status.ack_level = flow.read_level, flow.finished_level()
    status.rate_per_second = response.effective_rate_limit.requests_per_second
    status.task_id_block.start_id = partition.backlog.lease.range_id << RANGE_BITS
    status.task_id_block.end_id = status.task_id_block.start_id + IDS_PER_RANGE - 1


def _add_stats(total: TaskQueueStats, part: TaskQueueStats) -> None:
    total.approximate_backlog_count += part.approximate_backlog_count
    total.tasks_add_rate += part.tasks_add_rate
    total.tasks_dispatch_rate += part.tasks_dispatch_rate
    total.rate_limiting_active |= part.rate_limiting_active
    ages = (total.approximate_backlog_age, part.approximate_backlog_age)
    set_ns(total.approximate_backlog_age, max(map(duration_ns, ages)))
