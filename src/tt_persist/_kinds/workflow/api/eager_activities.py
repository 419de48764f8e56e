"""Declining to start an activity eagerly when its task queue has a rate limit.

An eager activity goes straight back to the worker that scheduled it, so it would evade the limit,
and run even on a queue that an operator has paused.
"""

import asyncio
from typing import NamedTuple

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import ServiceError
from tt_persist._cluster import matching
from tt_persist._cluster.calls import Caller, Target

_FRESH_SECONDS = 1.0
_LOOKUP_TIMEOUT_SECONDS = 2.0
# Longer than a lookup may take, so that an outage of Matching delays few completions.
_AFTER_FAILURE_SECONDS = 10.0
_REMEMBERED_QUEUES = 10_000
_QUEUES_PER_TASK = 10
"""An SDK asks for its own queue's activities only. Those of further queues are not eager."""


class _Answer(NamedTuple):
    is_unlimited: bool
    expires_at: float


class EagerActivities:
    """Asks Matching about each queue's limit, and remembers the answer for a second."""

    def __init__(self, matching_caller: Caller, id_bytes: int) -> None:
        self._id_bytes = id_bytes
        self._matching = matching_caller
        self._answers: dict[Target, _Answer] = {}

    async def decline_limited(
        self, namespace_id: str, request: api.RespondWorkflowTaskCompletedRequest
    ) -> None:
        """Send through its queue each eager activity that is not known to be free of a limit."""
        is_unlimited: dict[str, bool] = {}
        for command in request.commands:
            activity = command.schedule_activity_task_command_attributes
            if not activity.request_eager_execution:
                continue
            name = activity.task_queue.name
            may_ask = 0 < len(name) <= self._id_bytes and len(is_unlimited) < _QUEUES_PER_TASK
            if may_ask and name not in is_unlimited:
                is_unlimited[name] = await self._is_unlimited(Target(namespace_id, name))
            activity.request_eager_execution = is_unlimited.get(name, False)

    async def _is_unlimited(self, queue: Target) -> bool:
        answer = self._answers.get(queue)
        if answer is None or answer.expires_at <= asyncio.get_running_loop().time():
            answer = await self._ask(queue)
            if len(self._answers) >= _REMEMBERED_QUEUES:
                self._answers.clear()
            self._answers[queue] = answer
        return answer.is_unlimited

    async def _ask(self, queue: Target) -> _Answer:
        loop = asyncio.get_running_loop()
        request = api.DescribeTaskQueueRequest(
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY
        )
        try:
            async with asyncio.timeout(_LOOKUP_TIMEOUT_SECONDS):
                described = await self._matching.call(matching.DESCRIBE_TASK_QUEUE, queue, request)
        except (ServiceError, TimeoutError):
            return _Answer(False, loop.time() + _AFTER_FAILURE_SECONDS)
        is_unlimited = not described.HasField("effective_rate_limit")
        return _Answer(is_unlimited, loop.time() + _FRESH_SECONDS)
