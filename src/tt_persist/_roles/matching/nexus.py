"""Nexus tasks, which travel as queries do: each is in memory for as long as its caller waits.

A Nexus queue has one partition. All that it stores is its lease, its rate limit and its
deployments.
"""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any

from google.protobuf.empty_pb2 import Empty
from temporalio.api.nexus.v1 import Request
from temporalio.api.workflowservice import v1 as api

from tt_persist._api import errors
from tt_persist._api.nexus import timeouts
from tt_persist._api.tokens import decode_token, encode_token
from tt_persist._api.tokens_pb2 import NexusTaskToken
from tt_persist._api.versions import version_id
from tt_persist._cluster import nexus
from tt_persist._cluster.calls import Handlers, Target
from tt_persist._cluster.nexus_pb2 import AnswerNexusTaskRequest, NexusOutcome
from tt_persist._roles.matching.dependencies import MatchingDependencies
from tt_persist._roles.matching.directory import LOADS_PER_CALL, Directory, contested
from tt_persist._roles.matching.partition import Partition, Unloaded
from tt_persist._roles.matching.subqueues import DEFAULT_PRIORITY, QueryTask
from tt_persist._runtime.byte_budget import ByteBudget
from tt_persist._runtime.deadlines import long_poll_seconds
from tt_persist.tasks import TaskType

MAX_WAIT_SECONDS = 60.0
_SHARE_OF_ONE_QUEUE = 0.25
_OVERHEAD_BYTES = 1000
"""What a task takes besides its request, so that the budget also bounds the number of tasks."""
_IDLE_POLLER_SECONDS = 1.0
_LATE_TASK_SECONDS = 0.2

_Poll = Callable[[Target, api.PollNexusTaskQueueRequest], Awaitable[Any]]


@dataclass(slots=True)
class _Pending:
    """A task whose caller waits for the answer."""

    target: Target
    request: Request
    arrived_at: float
    expires_at: float
    queue: Partition | None = None
    is_with_worker: bool = False


class NexusTasks:
    """The handlers of Nexus task queues. `poll` waits for a task as for one of any other type."""

    def __init__(self, deps: MatchingDependencies, directory: Directory, poll: _Poll) -> None:
        self._deps, self._directory, self._wait_for_task = deps, directory, poll
        self._budget = ByteBudget(deps.limits.waiting_nexus_tasks_bytes)
        self._bytes_by_queue: Counter[Target] = Counter()
        self._pending: dict[str, _Pending] = {}
        self.handlers: Handlers = {
            nexus.DISPATCH_NEXUS_TASK: self._dispatch,
            nexus.POLL_NEXUS_TASK: self._poll,
            nexus.ANSWER_NEXUS_TASK: self._answer,
        }

    async def _dispatch(self, target: Target, request: Request) -> NexusOutcome:
        self._directory.check_owner(target)
        task_id, now = self._deps.new_id(), asyncio.get_running_loop().time()
        task = _Pending(target, request, now, now + long_poll_seconds(MAX_WAIT_SECONDS))
        try:
            with self._holding(task_id, task):
                async with asyncio.timeout_at(task.expires_at):
                    return await self._send(task_id, task)
        except TimeoutError:
            return NexusOutcome(timed_out=True)

    @contextlib.contextmanager
    def _holding(self, task_id: str, task: _Pending) -> Iterator[None]:
        """Keep a task in memory, or refuse it. A queue with no worker leaves room for others."""
        queue, size_bytes = task.target, task.request.ByteSize() + _OVERHEAD_BYTES
        queue_limit_bytes = self._deps.limits.waiting_nexus_tasks_bytes * _SHARE_OF_ONE_QUEUE
        if (
            held_bytes := self._bytes_by_queue[queue]
        ) and held_bytes + size_bytes > queue_limit_bytes:
            raise errors.concurrency_limit(
                f"The Nexus tasks of {queue.name!r} have filled their queue's share of memory."
            )
        if not self._budget.try_take(size_bytes):
            raise errors.overloaded("The Nexus tasks that wait have filled their memory.")
        self._pending[task_id] = task
        self._bytes_by_queue[queue] += size_bytes
        try:
            yield
        finally:
            del self._pending[task_id]
            self._budget.give_back(size_bytes)
            self._bytes_by_queue[queue] -= size_bytes
            if not self._bytes_by_queue[queue]:
                del self._bytes_by_queue[queue]

    async def _send(self, task_id: str, task: _Pending) -> NexusOutcome:
        """Wait at the task's queue, and choose the queue anew when it is rerouted or unloaded."""
        namespace_id, name = task.target
        token = NexusTaskToken(namespace_id=namespace_id, task_queue=name, task_id=task_id)
        response = api.PollNexusTaskQueueResponse(task_token=encode_token(token))
        while True:
            task.queue = await self._queue_for(task.target, task_id)
            query = QueryTask(task_id, response, asyncio.get_running_loop().create_future())
            with task.queue.offering(query, "Nexus tasks"):
                task.queue.subqueues[DEFAULT_PRIORITY].added += 1
                await asyncio.wait([query.answer])
            outcome: NexusOutcome | None = query.answer.result()
            if outcome is not None:
                return outcome
            if task.is_with_worker:
                # Only the caller may decide to have a handler run again.
                raise errors.Unavailable(f"Task queue {name!r} moved while a worker had the task.")

    async def _queue_for(self, target: Target, task_id: str) -> Partition:
        for _ in range(LOADS_PER_CALL):
            partition = await self._directory.load(target, TaskType.NEXUS)
            if (routing := partition.routing) is None:
                return partition
            # A ramp takes its share of tasks by their IDs, as it does of workflows by theirs.
            version = version_id(routing.target(task_id).version)
            try:
                queue = await self._directory.load_version(partition, version)
            except Unloaded:
                continue
            if partition.routing is routing:
                return queue
        raise contested(target)

    async def _poll(
        self, target: Target, request: api.PollNexusTaskQueueRequest
    ) -> api.PollNexusTaskQueueResponse:
        loop = asyncio.get_running_loop()
        began_at = loop.time()
        # The queue's message is only the token, and stays as it is in case this poll is dropped.
        token = (await self._wait_for_task(target, request)).task_token
        response = api.PollNexusTaskQueueResponse(task_token=token)
        if not token:
            return response
        task = self._pending.get(decode_token(NexusTaskToken, token).task_id)
        if task is None or task.queue is None:
            return api.PollNexusTaskQueueResponse()  # Its caller has just given up.
        task.is_with_worker, now = True, loop.time()
        task.queue.subqueues[DEFAULT_PRIORITY].dispatched += 1
        response.request.CopyFrom(task.request)
        _set_timeouts(response.request, task, now)
        if now - task.arrived_at > _LATE_TASK_SECONDS:
            if task.queue.may_advise_more_pollers(now):
                response.poller_scaling_decision.poll_request_delta_suggestion = 1
        elif now - began_at >= _IDLE_POLLER_SECONDS:
            response.poller_scaling_decision.poll_request_delta_suggestion = -1
        return response

    async def _answer(self, target: Target, request: AnswerNexusTaskRequest) -> Empty:
        task = self._pending.get(request.task_id)
        # Anyone can make a token, so the task must be of the namespace that was authorised.
        queue = task.queue if task is not None and task.target == target else None
        if queue is None or not queue.answer_query(request.task_id, request.outcome):
            self._directory.check_owner(target)
            raise errors.not_found("Nexus task not found or already expired")
        return Empty()


def _set_timeouts(request: Request, task: _Pending, now: float) -> None:
    """Tell the handler how much time is left for this request, and for the whole operation."""
    header = request.header
    # The Java SDK reads the second spelling.
    header[timeouts.REQUEST] = header["Request-Timeout"] = timeouts.write(task.expires_at - now)
    if (seconds := timeouts.read(header.get(timeouts.OPERATION, ""))) is not None:
        header[timeouts.OPERATION] = timeouts.write(seconds - (now - task.arrived_at))
