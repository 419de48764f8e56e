"""What callers can ask of any loaded partition, and the sticky queue, which needs no more."""

import asyncio
from typing import Any

from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import (
    DeadlineExceeded,
    FailedPrecondition,
    concurrency_limit,
    overloaded,
)
from tt_persist._cluster.calls import Target
from tt_persist._cluster.matching_pb2 import AddTaskRequest
from tt_persist._roles.matching.dependencies import MatchingDependencies
from tt_persist._roles.matching.matcher import Matcher
from tt_persist._roles.matching.pollers import Poller, max_wait_seconds
from tt_persist._roles.matching.queries import QueryTask
from tt_persist._roles.matching.subqueues import Subqueue, Task
from tt_persist._runtime.deadlines import seconds_left
from tt_persist.tasks import TaskType

STICKY_WORKER_GONE_SECONDS = 10.0
STICKY_TASKS = 10_000
QUERIES_PER_QUEUE = 10_000
QUERY_WORKER_GONE_SECONDS = 20.0
_LAST_CHANCE_SECONDS = 1.0
_IDLE_POLLER_SECONDS = 1.0
_LATE_TASK_NS = 200_000_000
_SCALE_UP_EVERY_SECONDS = 0.1


class Unloaded(Exception):
    """The partition was unloaded during the call, which should look for it again."""


class Partition(Matcher):
    """A loaded partition of a task queue, which serves polls and queries."""

    def __init__(self, deps: MatchingDependencies, target: Target, task_type: TaskType) -> None:
        super().__init__(deps, target, task_type)
        self.used_at = self._loop.time()
        self._scale_up_at = 0.0

    async def poll(self, poller: Poller) -> Any:
        """Return a poll response, or None if there was nothing to do."""
        limit = self._deps.limits.pollers_per_queue
        if len(self.pollers.present) >= limit:
            raise concurrency_limit(
                f"Task queue {self.target.name!r} already has {limit} polls waiting."
            )
        now = self._loop.time()
        self.pollers.enter(poller, now)
        limited = poller.rate is not None or self.rate_limit.per_second is not None
        if limited and self.rate_limit.note_poll(poller.rate, now):
            self._pump_now()
        try:
            response = await self._serve(poller)
        finally:
            now = self._loop.time()
            self.pollers.leave(poller, now)
        if response is None and self.closed:
            raise Unloaded
        if isinstance(poller.work, Task):
            self._advise_scaling(response, poller, poller.work, now)
        return response

    async def query(
        self, task: api.PollWorkflowTaskQueueResponse
    ) -> api.RespondQueryTaskCompletedRequest:
        if len(self.queries.unanswered) >= QUERIES_PER_QUEUE:
            raise concurrency_limit(
                f"Task queue {self.target.name!r} already has {QUERIES_PER_QUEUE} queries waiting."
            )
        size_bytes = task.ByteSize()
        if not self._deps.query_budget.try_take(size_bytes):
            raise overloaded("The queries that wait for workers have filled their memory.")
        self.used_at = self._loop.time()
        query = QueryTask(task, self.target, self._deps.new_id())
        self.queries.add(query)
        try:
            self._pump()
            await asyncio.wait([query.answer], timeout=max_wait_seconds())
            if not query.answer.done():
                if query in self.queries.unsent:
                    self._fail_if_no_worker()
                await asyncio.wait([query.answer], timeout=seconds_left(_LAST_CHANCE_SECONDS))
        finally:
            self.queries.remove(query)
            self._deps.query_budget.give_back(size_bytes)
        if not query.answer.done():
            raise DeadlineExceeded("No worker answered the query in time.")
        if (answer := query.answer.result()) is None:
            raise Unloaded
        return answer

    def heads(self, subqueue: Subqueue) -> list[Task]:
        """Return some tasks, among which is the subqueue's oldest."""
        return [tasks[0] for tasks in (subqueue.requeued, subqueue.buffer, subqueue.held) if tasks]

    def is_idle(self, seconds: float, now: float) -> bool:
        return not (
            now - self.used_at < seconds
            or self.pollers.seen_within(seconds, now)
            or self.queries.unanswered
        )

    def _fail_if_no_worker(self) -> None:
        if not self.pollers.seen_within(QUERY_WORKER_GONE_SECONDS, self._loop.time()):
            raise FailedPrecondition("no poller seen for task queue recently, worker may be down")

    def _advise_scaling(self, response: Any, poller: Poller, task: Task, now: float) -> None:
        """Tell a worker that scales its pollers whether it has too many or too few."""
        if task.subqueue.is_empty():
            if now - poller.began_at >= _IDLE_POLLER_SECONDS and not task.task_id:
                response.poller_scaling_decision.poll_request_delta_suggestion = -1
            return
        if self.task_type is TaskType.WORKFLOW:
            response.backlog_count_hint = task.subqueue.waiting_count()
        if (
            now >= self._scale_up_at
            and not self.rate_limit.is_active(now)
            and self._deps.clock.now_ns() - task.queued.scheduled_at_ns > _LATE_TASK_NS
        ):
            self._scale_up_at = now + _SCALE_UP_EVERY_SECONDS
            response.poller_scaling_decision.poll_request_delta_suggestion = 1


class StickyQueue(Partition):
    """One worker's own queue. It stores nothing, since History moves a task that nobody starts."""

    def __init__(self, deps: MatchingDependencies, target: Target) -> None:
        super().__init__(deps, target, TaskType.WORKFLOW)
        self._sticky_queue = target.name

    def has_worker(self) -> bool:
        return self.pollers.seen_within(STICKY_WORKER_GONE_SECONDS, self._loop.time())

    async def add(self, request: AddTaskRequest) -> bool:
        """Start the task or keep it in memory. Return False if it is declined."""
        subqueue = self.subqueues[request.task.priority]
        task = Task(request.task, subqueue)
        if (poller := self._claim_poller(subqueue)) is not None:
            subqueue.added += 1
            await self._match(task, poller, is_new=True)
            return True
        if not self.has_worker() or len(subqueue.held) >= STICKY_TASKS:
            return False
        subqueue.added += 1
        subqueue.held.append(task)
        self._pump()
        return True

    def _fail_if_no_worker(self) -> None:
        """Raise nothing, because the caller tries the normal queue next."""
