"""Declining an eager activity when its task queue, or each fairness key, has a limit.

An eager activity goes straight back to the worker that scheduled it, so it would evade the limit,
and run even on a queue that an operator has paused.
"""

import asyncio

from temporalio.api.enums.v1.task_queue_pb2 import TASK_QUEUE_TYPE_ACTIVITY
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import ServiceError
from tt_persist._cluster import matching
from tt_persist._cluster.calls import Target
from tt_persist._kinds.base.rpcs import Call, FrontendDependencies

_FRESH_SECONDS = 1.0
_LOOKUP_TIMEOUT_SECONDS = 2.0
# This is longer than a lookup may take, so that an outage of Matching delays few completions.
_AFTER_FAILURE_SECONDS = 10.0
_MAX_CACHED_QUEUES = 10_000
_MAX_QUEUES_PER_TASK = 10
"""An SDK asks for its own queue's activities only. Those of further queues are not eager."""


async def decline_limited(call: Call, request: api.RespondWorkflowTaskCompletedRequest) -> None:
    """Send through its queue each eager activity that is not known to be free of a limit."""
    is_unlimited: dict[str, bool] = {}
    for command in request.commands:
        activity = command.schedule_activity_task_command_attributes
        if not activity.request_eager_execution:
            continue
        name = activity.task_queue.name
        may_ask = 0 < len(name) <= call.limits.id_bytes and len(is_unlimited) < _MAX_QUEUES_PER_TASK
        if may_ask and name not in is_unlimited:
            rate_limits = call.deps.per_host(_RateLimits)
            is_unlimited[name] = await rate_limits.is_unlimited(Target(call.namespace.id, name))
        activity.request_eager_execution = is_unlimited.get(name, False)


class _RateLimits:
    """One frontend's cache of whether each task queue has a rate limit, as Matching has said."""

    def __init__(self, deps: FrontendDependencies) -> None:
        self._matching = deps.matching
        self._answers: dict[Target, tuple[bool, float]] = {}

    async def is_unlimited(self, queue: Target) -> bool:
        now = asyncio.get_running_loop().time
        is_unlimited, expires_at = self._answers.get(queue, (False, now()))
        if expires_at <= now():
            is_unlimited, fresh_seconds = await self._ask(queue)
            if len(self._answers) >= _MAX_CACHED_QUEUES:
                self._answers.clear()
            self._answers[queue] = is_unlimited, now() + fresh_seconds
        return is_unlimited

    async def _ask(self, queue: Target) -> tuple[bool, float]:
        request = api.DescribeTaskQueueRequest(
            task_queue_type=TASK_QUEUE_TYPE_ACTIVITY, report_config=True
        )
        try:
            async with asyncio.timeout(_LOOKUP_TIMEOUT_SECONDS):
                described = await self._matching.call(matching.DESCRIBE_TASK_QUEUE, queue, request)
        except (ServiceError, TimeoutError):
            return False, _AFTER_FAILURE_SECONDS
        has_key_limit = described.config.fairness_keys_rate_limit_default.HasField("rate_limit")
        return not (has_key_limit or described.HasField("effective_rate_limit")), _FRESH_SECONDS
