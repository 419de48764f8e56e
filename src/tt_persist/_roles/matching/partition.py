"""What callers can ask of any loaded partition, and the sticky queue, which needs no more."""

import asyncio
import contextlib
import copy
import math
from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf.message import Message
from temporalio.api.workflowservice import v1 as api

from tt_persist._api import errors
from tt_persist._api.tokens import encode_token
from tt_persist._api.tokens_pb2 import QueryTaskToken
from tt_persist._cluster.calls import Target
from tt_persist._cluster.matching_pb2 import AddTaskRequest, QueueDeployment
from tt_persist._cluster.partitions import home_of
from tt_persist._cluster.routing import Routing, merge_deployments
from tt_persist._roles.matching.dependencies import MatchingDependencies
from tt_persist._roles.matching.loans import Loans
from tt_persist._roles.matching.matcher import Matcher
from tt_persist._roles.matching.pollers import MAX_POLL_SECONDS, Poller, WorkerPoll
from tt_persist._roles.matching.subqueues import QueryTask, Subqueue, Task
from tt_persist._runtime.deadlines import long_poll_seconds, seconds_left
from tt_persist.tasks import TaskType

STICKY_WORKER_GONE_SECONDS = 10.0
STICKY_TASKS = 10_000
QUERIES_PER_QUEUE = 10_000
QUERY_WORKER_GONE_SECONDS = 20.0
_LAST_CHANCE_SECONDS = 1.0
_IDLE_POLLER_SECONDS = 1.0
_LATE_TASK_NS = 200_000_000
_SCALE_UP_EVERY_SECONDS = 0.1
_NO_WORKER = "no poller seen for task queue recently, worker may be down"


class Unloaded(Exception):
    """The partition was unloaded during the call, which should look for it again."""


class Partition(Matcher):
    """A loaded partition of a task queue, which serves polls and queries."""

    def __init__(self, deps: MatchingDependencies, target: Target, task_type: TaskType) -> None:
        super().__init__(deps, target, task_type)
        self.used_at = self._loop.time()
        self._scale_up_at = 0.0
        self._loans = Loans(deps, target, task_type, self._pump)

    async def poll(self, poller: WorkerPoll, now: float) -> Message | None:
        """Return a poll response, or None if there was nothing to do."""
        if len(self.pollers.present) >= self._deps.limits.pollers_per_queue:
            raise self._too_many(f"{self._deps.limits.pollers_per_queue} polls")
        self.pollers.enter(poller, now)
        limited = poller.rate is not None or self.rate_limit.per_second is not None
        if limited and self.rate_limit.note_poll(poller.rate, now):
            self._pump_now()
        try:
            response: Message | None = await self._serve(poller)
        finally:
            now = self._loop.time()
            self.pollers.leave(poller, now)
        if response is None and self.closed:
            raise Unloaded
        if isinstance(poller.work, Task):
            self._advise_scaling(response, poller, poller.work, now)
        return response

    async def _serve(self, poller: Poller) -> Any:
        """Return the response for a poll that has just come, or None when its time is up."""
        while not self.closed:
            if self._unsent_queries and self._may_send_query():
                return self._unsent_queries.popleft().task
            if (task := self._next_task()) is not None:
                if (response := await self._match(task, poller, is_claimed=False)) is not None:
                    poller.work = task
                    return response
            elif not self._loans.wanted_at or not self._can_spare_poller():
                return await self.wait(poller)
            elif (response := await self._loans.lend(poller, self.routing)) is not None:
                subqueue = self.subqueues[poller.work.task.priority]
                subqueue.added += 1
                subqueue.dispatched += 1
                return response
            if self._loop.time() >= poller.expires_at:
                break
        return None

    def _can_spare_poller(self) -> bool:
        return self.pollers.any_waiting() and not self._pollers_needed()

    def _pollers_needed(self) -> float:
        """Count the polls that must be here and not lent. Only here does a rate limit hold."""
        if self.rate_limit.is_set:
            return math.inf
        waiting = (each for each in self.subqueues.by_urgency if not each.is_empty())
        return len(self._unsent_queries) + sum(max(each.waiting_count(), 1) for each in waiting)

    def _pump(self) -> None:
        super()._pump()
        if self._loans.away:
            self._loans.recall(self._pollers_needed())

    def _claim_poller_for(self, request: AddTaskRequest, subqueue: Subqueue) -> Poller | None:
        """Claim a poller for an added task, and note where one could have been reserved instead."""
        poller = self._claim_poller(subqueue)
        if poller is not None and request.beside not in ("", self._deps.address):
            self._loans.wanted_at.append(request.beside)
        return poller

    def dismiss(self, worker_instance_key: str, identity: str) -> None:
        """End one worker's polls. A poll whose task is being started still gets it."""
        self.pollers.dismiss(worker_instance_key, identity)
        self._loans.recall()

    async def loans_returned(self) -> None:
        """Wait for the recalled polls, which may still be reserved under earlier routing."""
        await self._loans.returned()

    def close(self) -> None:
        super().close()
        self._loans.recall()

    async def query(
        self, task: api.PollWorkflowTaskQueueResponse
    ) -> api.RespondQueryTaskCompletedRequest:
        if not self._deps.query_budget.try_take(size_bytes := task.ByteSize()):
            raise errors.overloaded("The queries that wait for workers have filled their memory.")
        query = QueryTask(self._deps.new_id(), copy.deepcopy(task), self._loop.create_future())
        namespace_id, name = home_of(self.target)
        token = QueryTaskToken(namespace_id=namespace_id, task_queue=name, query_id=query.id)
        query.task.task_token = encode_token(token)
        try:
            with self.offering(query, "queries"):
                await asyncio.wait([query.answer], timeout=long_poll_seconds(MAX_POLL_SECONDS))
                if not query.answer.done():
                    self._check_for_worker(query)
                    await asyncio.wait([query.answer], timeout=seconds_left(_LAST_CHANCE_SECONDS))
        finally:
            self._deps.query_budget.give_back(size_bytes)
        if not query.answer.done():
            raise errors.DeadlineExceeded("No worker answered the query in time.")
        answer: api.RespondQueryTaskCompletedRequest | None = query.answer.result()
        if answer is None:
            raise Unloaded
        return answer

    def _check_for_worker(self, query: QueryTask) -> None:
        is_polled = self.pollers.seen_within(QUERY_WORKER_GONE_SECONDS, self._loop.time())
        # The caller of a sticky queue tries the normal one next.
        if query in self._unsent_queries and not (is_polled or self.is_sticky):
            raise errors.FailedPrecondition(_NO_WORKER)

    @contextlib.contextmanager
    def offering(self, query: QueryTask, what: str) -> Iterator[None]:
        """Let a poller take the query, and its worker answer it, until the block ends."""
        if len(self.unanswered_queries) >= QUERIES_PER_QUEUE:
            raise self._too_many(f"{QUERIES_PER_QUEUE} {what}")
        self.used_at = self._loop.time()
        self.unanswered_queries[query.id] = query
        self._unsent_queries.append(query)
        try:
            self._pump()
            yield
        finally:
            self.unanswered_queries.pop(query.id, None)
            if query in self._unsent_queries:
                self._unsent_queries.remove(query)

    def answer_query(self, query_id: str, answer: Message) -> bool:
        """Pass a worker's answer on, and say whether the query was waiting here."""
        if query := self.unanswered_queries.pop(query_id, None):
            query.answer.set_result(answer)
        return query is not None

    def heads(self, subqueue: Subqueue) -> list[Task]:
        """Return some tasks, among which is the subqueue's oldest."""
        return subqueue.heads()

    def is_idle(self, seconds: float, now: float) -> bool:
        was_used = now - self.used_at < seconds or self.pollers.seen_within(seconds, now)
        return not (was_used or self.unanswered_queries)

    def _too_many(self, what: str) -> errors.ServiceError:
        name = home_of(self.target).name
        return errors.concurrency_limit(f"Task queue {name!r} already has {what} waiting.")

    def _advise_scaling(self, response: Any, poller: WorkerPoll, task: Task, now: float) -> None:
        """Tell a worker that scales its pollers whether it has too many or too few."""
        if task.subqueue.is_empty():
            if now - poller.began_at >= _IDLE_POLLER_SECONDS and not task.task_id:
                response.poller_scaling_decision.poll_request_delta_suggestion = -1
            return
        if self.task_type is TaskType.WORKFLOW:
            response.backlog_count_hint = task.subqueue.waiting_count()
        is_late = self._deps.clock.now_ns() - task.queued.scheduled_at_ns > _LATE_TASK_NS
        if is_late and self.may_advise_more_pollers(now):
            response.poller_scaling_decision.poll_request_delta_suggestion = 1

    def may_advise_more_pollers(self, now: float) -> bool:
        """Take the turn to give that advice, which is spaced out, and vain under a rate limit."""
        if now < self._scale_up_at or self.rate_limit.is_active(now):
            return False
        self._scale_up_at = now + _SCALE_UP_EVERY_SECONDS
        return True


class StickyQueue(Partition):
    """One worker's own queue. It stores nothing, since History moves a task that nobody starts."""

    is_sticky = True
    normal: Target | None = None
    """The normal queue whose routing it follows."""
    routing_due_at = -math.inf

    def __init__(self, deps: MatchingDependencies, target: Target) -> None:
        super().__init__(deps, target, TaskType.WORKFLOW)

    def has_worker(self) -> bool:
        return self.pollers.seen_within(STICKY_WORKER_GONE_SECONDS, self._loop.time())

    def learn(self, deployments: Iterable[QueueDeployment]) -> None:
        known = [] if self.routing is None else self.routing.deployments
        if (merged := merge_deployments(known, deployments)) != known:
            self.routing = Routing(merged)
            self._loans.recall()
            self._drop_unserved()

    def _drop_unserved(self) -> None:
        """Leave the waiting tasks that belong to another version to their sticky timeouts."""
        for subqueue in self.subqueues.by_urgency:
            for task in [task for flow in subqueue.holding for task in flow.held]:
                if not self.serves(task.queued.workflow_id, task.queued.directive):
                    subqueue.withdraw(task)

    async def add(self, request: AddTaskRequest) -> bool:
        """Start the task or keep it in memory. Return False if it is declined."""
        directive = request.task.directive
        is_versioned = self.routing is not None or directive.behavior
        if is_versioned and not self.serves(request.task.workflow_id, directive):
            return False
        subqueue = self.subqueues[request.task.priority]
        task = Task(request.task, subqueue)
        poller = self._claim_poller_for(request, subqueue)
        if poller is None and (not self.has_worker() or subqueue.waiting_count() >= STICKY_TASKS):
            return False
        subqueue.added += 1
        if poller is None:
            subqueue.hold(task)
            self._pump()
        else:
            await self._match(task, poller, is_new=True)
        return True
