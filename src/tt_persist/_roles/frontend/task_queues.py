"""Polls, and the calls that describe or configure a task queue."""

import functools
import logging
import math

from temporalio.api.enums.v1 import DescribeTaskQueueMode, TaskQueueKind, TaskQueueType
from temporalio.api.workflowservice import v1 as api

from tt_persist._api import checks
from tt_persist._api.errors import FailedPrecondition, InvalidArgument
from tt_persist._cluster import matching
from tt_persist._cluster.calls import Target, seconds_left
from tt_persist._kinds.base.legacy import route
from tt_persist._kinds.base.rpcs import FrontendDependencies, Permission
from tt_persist.namespaces import Namespace

logger = logging.getLogger(__name__)

_SHORTEST_POLL_SECONDS = 2.0
_WORKFLOW = TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW
_ACTIVITY = TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY
_NEXUS = TaskQueueType.TASK_QUEUE_TYPE_NEXUS


class TaskQueueHandlers:
    def __init__(self, deps: FrontendDependencies) -> None:
        self._matching = deps.matching
        self._limits = deps.limits

    @route(
        "PollWorkflowTaskQueue",
        Permission.WRITER,
        long_poll=True,
        on_stop=api.PollWorkflowTaskQueueResponse,
    )
    async def poll_workflow_task(
        self, namespace: Namespace, request: api.PollWorkflowTaskQueueRequest
    ) -> api.PollWorkflowTaskQueueResponse:
        target = Target(namespace.id, self._check_poll(request))
        return await self._matching.call(matching.POLL_WORKFLOW_TASK, target, request)

    @route(
        "PollActivityTaskQueue",
        Permission.WRITER,
        long_poll=True,
        on_stop=api.PollActivityTaskQueueResponse,
    )
    async def poll_activity_task(
        self, namespace: Namespace, request: api.PollActivityTaskQueueRequest
    ) -> api.PollActivityTaskQueueResponse:
        target = Target(namespace.id, self._check_poll(request))
        return await self._matching.call(matching.POLL_ACTIVITY_TASK, target, request)

    @route("DescribeTaskQueue", Permission.READER)
    async def describe(
        self, namespace: Namespace, request: api.DescribeTaskQueueRequest
    ) -> api.DescribeTaskQueueResponse:
        enhanced = request.api_mode == DescribeTaskQueueMode.DESCRIBE_TASK_QUEUE_MODE_ENHANCED
        name = checks.check_task_queue(request, self._limits, partition_allowed=not enhanced)
        checks.check_enum(request, "task_queue_type")
        if enhanced and request.task_queue.kind == TaskQueueKind.TASK_QUEUE_KIND_STICKY:
            raise InvalidArgument(
                "Enhanced DescribeTaskQueue is not valid for a sticky queue, "
                "use api_mode=UNSPECIFIED or a normal queue."
            )
        if enhanced or not request.task_queue_type:
            request.task_queue_type = _WORKFLOW
        if request.task_queue_type == _NEXUS:
            # The web UI asks about all three types, and there are truly no Nexus pollers.
            return api.DescribeTaskQueueResponse()
        if not request.task_queue_types:
            request.task_queue_types.extend((_WORKFLOW, _ACTIVITY))
        target = Target(namespace.id, name)
        return await self._matching.call(matching.DESCRIBE_TASK_QUEUE, target, request)

    @route("ListTaskQueuePartitions", Permission.READER)
    async def list_partitions(
        self, namespace: Namespace, request: api.ListTaskQueuePartitionsRequest
    ) -> api.ListTaskQueuePartitionsResponse:
        target = Target(namespace.id, checks.check_task_queue(request, self._limits))
        return await self._matching.call(matching.LIST_PARTITIONS, target, request)

    @route("UpdateTaskQueueConfig", Permission.WRITER)
    async def update_config(
        self, namespace: Namespace, request: api.UpdateTaskQueueConfigRequest
    ) -> api.UpdateTaskQueueConfigResponse:
        checks.check_queue_name(request.task_queue, self._limits)
        checks.check_length(request.identity, "Identity", self._limits)
        target = Target(namespace.id, request.task_queue)
        return await self._matching.call(matching.UPDATE_TASK_QUEUE_CONFIG, target, request)

    @route("ShutdownWorker", Permission.WRITER)
    async def shutdown_worker(
        self, namespace: Namespace, request: api.ShutdownWorkerRequest
    ) -> api.ShutdownWorkerResponse:
        for name in (request.sticky_task_queue, request.task_queue):
            if name:
                checks.check_queue_name(name, self._limits)
                target = Target(namespace.id, name)
                await self._matching.call(matching.SHUTDOWN_WORKER, target, request)
        return api.ShutdownWorkerResponse()

    def _check_poll(
        self, request: api.PollWorkflowTaskQueueRequest | api.PollActivityTaskQueueRequest
    ) -> str:
        remaining_seconds = seconds_left(math.inf)
        if remaining_seconds == math.inf:
            raise InvalidArgument("Context timeout is not set.")
        if remaining_seconds < _SHORTEST_POLL_SECONDS:
            raise FailedPrecondition("Context timeout is too short.")
        checks.check_length(request.identity, "Identity", self._limits)
        name = checks.check_task_queue(request, self._limits)
        try:
            checks.check_unversioned(
                request.deployment_options, request.worker_version_capabilities.use_versioning
            )
            if request.HasField("session_options"):
                raise checks.unsupported("worker sessions", "session_options")
        except InvalidArgument as error:
            _warn_once(request.namespace, request.task_queue.normal_name or name, error.message)
            raise
        return name


@functools.lru_cache(maxsize=256)
def _warn_once(namespace: str, task_queue: str, cause: str) -> None:
    """SDKs retry a refused poll for a minute in silence, which looks like an idle worker."""
    logger.warning(
        "Refusing a worker's polls",
        extra={"namespace": namespace, "task_queue": task_queue, "cause": cause},
    )
