"""The RPCs that poll, describe and configure task queues, which Matching answers."""

import asyncio
import functools
import logging
from collections.abc import Awaitable

from temporalio.api.enums.v1 import DescribeTaskQueueMode, TaskQueueKind, TaskQueueType
from temporalio.api.workflowservice import v1 as api

from tt_persist._api import checks
from tt_persist._api.errors import FailedPrecondition, InvalidArgument
from tt_persist._api.fields import Fields
from tt_persist._api.versions import (
    VERSIONED_MODE,
    check_build_id,
    check_deployment_name,
    unsupported_build_ids,
)
from tt_persist._cluster import matching
from tt_persist._cluster.calls import Target
from tt_persist._cluster.matching import PollRequest
from tt_persist._kinds.base.rpcs import Call, Permission, serves
from tt_persist._roles.frontend.workers import record_in_passing
from tt_persist._runtime.deadlines import deadline

_log = logging.getLogger(__name__)


_MIN_POLL_SECONDS = 2.0
_WORKFLOW = TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW
_ACTIVITY = TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY
_POLL = """task_queue identity worker_instance_key worker_version_capabilities deployment_options
session_options"""
# These offer or describe features that the server never uses and does not advertise.
_POLL_HINTS = "poller_group_id worker_control_task_queue poller_pool_info"
_NOT_BUILT = Fields(refused={"session_options": "worker sessions"})


@serves(
    Permission.WRITER,
    read=_POLL,
    # The checksum that a history records is that of the task's completion.
    harmless=f"{_POLL_HINTS} capabilities binary_checksum",
    long_poll=True,
    on_stop=api.PollWorkflowTaskQueueResponse,
    is_repeated=True,
)
def poll_workflow_task(
    call: Call, request: api.PollWorkflowTaskQueueRequest
) -> Awaitable[api.PollWorkflowTaskQueueResponse]:
    target = Target(call.namespace.id, check_poll(call, request))
    return call.deps.matching.call(matching.POLL_WORKFLOW_TASK, target, request)


@serves(
    Permission.WRITER,
    read=f"{_POLL} task_queue_metadata",
    harmless=_POLL_HINTS,
    long_poll=True,
    on_stop=api.PollActivityTaskQueueResponse,
    is_repeated=True,
)
def poll_activity_task(
    call: Call, request: api.PollActivityTaskQueueRequest
) -> Awaitable[api.PollActivityTaskQueueResponse]:
    target = Target(call.namespace.id, check_poll(call, request))
    return call.deps.matching.call(matching.POLL_ACTIVITY_TASK, target, request)


@serves(
    Permission.READER,
    read="""task_queue task_queue_type report_stats report_config include_task_queue_status
    api_mode versions task_queue_types report_pollers report_task_reachability""",
)
async def describe(
    call: Call, request: api.DescribeTaskQueueRequest
) -> api.DescribeTaskQueueResponse:
    enhanced = request.api_mode == DescribeTaskQueueMode.DESCRIBE_TASK_QUEUE_MODE_ENHANCED
    name = checks.check_task_queue(request, call.limits, partition_allowed=not enhanced)
    checks.check_enum(request, "task_queue_type")
    if enhanced and request.task_queue.kind == TaskQueueKind.TASK_QUEUE_KIND_STICKY:
        raise InvalidArgument(
            "Enhanced DescribeTaskQueue is not valid for a sticky queue, "
            "use api_mode=UNSPECIFIED or a normal queue."
        )
    if enhanced or not request.task_queue_type:
        request.task_queue_type = _WORKFLOW
    if not request.task_queue_types:
        request.task_queue_types.extend((_WORKFLOW, _ACTIVITY))
    target = Target(call.namespace.id, name)
    return await call.deps.matching.call(matching.DESCRIBE_TASK_QUEUE, target, request)


@serves(Permission.READER, read="task_queue")
async def list_partitions(
    call: Call, request: api.ListTaskQueuePartitionsRequest
) -> api.ListTaskQueuePartitionsResponse:
    target = Target(call.namespace.id, checks.check_task_queue(request, call.limits))
    return await call.deps.matching.call(matching.LIST_PARTITIONS, target, request)


@serves(
    Permission.WRITER,
    # Matching refuses the last as unimplemented, unless it only removes a limit.
    read="""identity task_queue task_queue_type update_queue_rate_limit
    update_fairness_key_rate_limit_default set_fairness_weight_overrides
    unset_fairness_weight_overrides update_queue_concurrency_limit""",
)
async def update_config(
    call: Call, request: api.UpdateTaskQueueConfigRequest
) -> api.UpdateTaskQueueConfigResponse:
    checks.check_queue_name(request.task_queue, call.limits)
    checks.check_length(request.identity, "Identity", call.limits)
    target = Target(call.namespace.id, request.task_queue)
    return await call.deps.matching.call(matching.UPDATE_TASK_QUEUE_CONFIG, target, request)


@serves(
    Permission.WRITER,
    read="""sticky_task_queue task_queue task_queue_types identity worker_instance_key
    worker_heartbeat""",
    harmless="reason",
)
async def shutdown_worker(
    call: Call, request: api.ShutdownWorkerRequest
) -> api.ShutdownWorkerResponse:
    for name in (request.sticky_task_queue, request.task_queue):
        if name:
            checks.check_queue_name(name, call.limits)
            target = Target(call.namespace.id, name)
            await call.deps.matching.call(matching.SHUTDOWN_WORKER, target, request)
    if request.HasField("worker_heartbeat"):
        await record_in_passing(call, [request.worker_heartbeat])
    return api.ShutdownWorkerResponse()


def check_poll(call: Call, request: PollRequest) -> str:
    """Refuse a poll that cannot be served, and return the name of its queue."""
    if (expires_at := deadline.get()) is None:
        raise InvalidArgument("Context timeout is not set.")
    if expires_at - asyncio.get_running_loop().time() < _MIN_POLL_SECONDS:
        raise FailedPrecondition("Context timeout is too short.")
    if call.is_repeat:
        return request.task_queue.name
    checks.check_length(request.identity, "Identity", call.limits)
    name = checks.check_task_queue(request, call.limits)
    try:
        if request.deployment_options.worker_versioning_mode == VERSIONED_MODE:
            _check_versioned_poll(call, request)
        elif request.worker_version_capabilities.use_versioning:
            # The Go SDK sets this beside versioned deployment options, which then decide.
            raise unsupported_build_ids("worker_version_capabilities.use_versioning")
        _NOT_BUILT.check(request)
    except InvalidArgument as error:
        _warn_once(request.namespace, request.task_queue.normal_name or name, error.message)
        raise
    return name


def _check_versioned_poll(call: Call, request: PollRequest) -> None:
    queue, options = request.task_queue, request.deployment_options
    if queue.kind == TaskQueueKind.TASK_QUEUE_KIND_STICKY and not queue.normal_name:
        raise InvalidArgument(
            "NormalName must be set on sticky queue when UseVersioning is true or "
            "DeploymentOptions are set."
        )
    if not (options.deployment_name and options.build_id):
        raise InvalidArgument(
            "Both deployment name and build id must be set when versioning is enabled."
        )
    check_deployment_name(options.deployment_name, call.limits)
    check_build_id(options.build_id, call.limits)


@functools.lru_cache(maxsize=256)
def _warn_once(namespace: str, task_queue: str, cause: str) -> None:
    """Log a refused poll. SDKs retry it for a minute in silence, like an idle worker."""
    _log.warning(
        "Refusing a worker's polls",
        extra={"namespace": namespace, "task_queue": task_queue, "cause": cause},
    )
