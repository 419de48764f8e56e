"""The pairing of a partition's tasks with its pollers, for which History starts them.

Of a task and a poll, the one that comes second makes the start inside its own call, so the usual
match spawns nothing. A start that fails is made again under the same request ID. A task whose
poller has gone is returned to History, which undoes the start.
"""

import asyncio
import logging
import math
from collections import deque
from typing import Any

from google.protobuf.message import Message

from tt_persist._api.errors import DataLoss, NotFound, ServiceError
from tt_persist._cluster.calls import Target
from tt_persist._cluster.history import START_STANDALONE_TASK
from tt_persist._cluster.matching_pb2 import StartTaskRequest, VersionDirective
from tt_persist._cluster.routing import Routing
from tt_persist._roles.matching import metrics
from tt_persist._roles.matching.dependencies import MatchingDependencies
from tt_persist._roles.matching.fairness.flows import Flow
from tt_persist._roles.matching.pollers import Poller, Pollers
from tt_persist._roles.matching.rate_limit import RateLimit
from tt_persist._roles.matching.starts import START_METHODS, START_SECONDS, return_task
from tt_persist._roles.matching.subqueues import Outcome, QueryTask, Subqueue, Subqueues, Task
from tt_persist._roles.matching.versions import destinations
from tt_persist._runtime.backoff import Backoff
from tt_persist._runtime.deadlines import deadline
from tt_persist.tasks import TaskType

logger = logging.getLogger(__name__)

START_ATTEMPTS = 5
_START_BACKOFF = Backoff(first_seconds=0.1, max_seconds=0.8)
# When every start fails, the fault is History's, and running through the backlog would not help.
_FAILURES_BEFORE_PAUSE = 4
_PAUSE_SECONDS = 0.05
_MIN_WAIT_SECONDS = 0.001
_NO_ROUTING = Routing([])


class ReservedTask(Task):
    """A task that History is starting for a claimed poller. It is that poller's `Reservation`."""

    def __init__(
        self, matcher: "Matcher", poller: Poller, subqueue: Subqueue, request_id: str
    ) -> None:
        self.start = start = poller.start_request(request_id)
        super().__init__(start.task, subqueue)
        self._matcher, self._poller = matcher, poller
        self.request_id = request_id
        matcher.unsettled_starts.add(request_id)

    def deliver(self, response: Message) -> None:
        self._matcher.unsettled_starts.discard(self.request_id)
        if self._poller.give(response, self):
            self.subqueue.added += 1
            self._matcher.count_dispatch(self)
        else:
            self._matcher.give_back(self)
        del self._poller  # The poller refers to this task.

    def cancel(self) -> None:
        self._matcher.unsettled_starts.discard(self.request_id)
        self._matcher.rate_limit.refund()
        self._matcher.resume(self._poller)

    def abandon(self) -> None:
        self.cancel()
        self._matcher.give_back(self)


class Matcher:
    """The tasks, queries and pollers that one partition has in memory, and their matching.

    It stores nothing. Subclasses decide what becomes of a task that has to wait.
    """

    is_sticky = False
    routing: Routing | None = None
    """The queue's routing, if it routes by version."""
    version = ""
    """The ID of its pollers' version, which is empty if they are unversioned."""

    def __init__(self, deps: MatchingDependencies, target: Target, task_type: TaskType) -> None:
        self.target = target
        self.task_type = task_type
        self.rate_limit = RateLimit()
        self.subqueues = Subqueues(self.rate_limit.keys)
        self.pollers = Pollers()
        self.unanswered_queries: dict[str, QueryTask] = {}
        self._unsent_queries: deque[QueryTask] = deque()
        self.unsettled_starts = deps.unsettled_starts
        self.closed = False
        self._deps = deps
        self._loop = asyncio.get_running_loop()
        self._metrics = metrics.BY_TYPE[task_type]
        self._failures_in_a_row = 0
        self._paused_until = self._pump_at = 0.0
        self._pump_timer: asyncio.TimerHandle | None = None

    def close(self) -> None:
        """Release every caller, except those whose start is in flight."""
        self.closed = True
        if self._pump_timer is not None:
            self._pump_timer.cancel()
        self.pollers.end_waiting()
        for query in self.unanswered_queries.values():
            query.answer.set_result(None)
        self.unanswered_queries.clear()
        for subqueue in self.subqueues.by_urgency:
            for task in subqueue.clear():
                task.answer(Outcome.UNLOADED)

    def _claim_poller(self, subqueue: Subqueue) -> Poller | None:
        """Claim a waiting poller for a new task, if the task may have one at once."""
        if self.rate_limit.keys.per_second is not None:
            return None  # A key's limit is applied as its flow takes its turn.
        is_next = self.pollers.any_waiting() and self.subqueues.is_first(subqueue)
        return self.pollers.claim() if is_next and self._may_dispatch() else None

    def reserve(self, priority: int) -> ReservedTask | None:
        """Claim a poller for a task that History is about to commit, if it may have one at once."""
        subqueue = self.subqueues[priority]
        if (poller := self._claim_poller(subqueue)) is None:
            return None
        return ReservedTask(self, poller, subqueue, self._deps.new_id())

    def reserve_by_version(
        self, priority: int, workflow_id: str, directive: VersionDirective
    ) -> ReservedTask | None:
        """Reserve as `reserve` does, in a queue with routing, if the task is for its pollers."""
        assert self.routing is not None
        if not self.serves(workflow_id, directive):
            return None
        if destinations.is_independent(self.routing, self.task_type, directive):
            return None  # Only a read of the store can make sure of that.
        if self.routing.may_lag(workflow_id, directive):
            return None
        if (task := self.reserve(priority)) is not None:
            destinations.note_route(
                task.start, self.routing, self.task_type, workflow_id, directive
            )
        return task

    def serves(self, workflow_id: str, directive: VersionDirective) -> bool:
        """Say whether a task may go to the version of the pollers that wait here."""
        routing, version = self.routing or _NO_ROUTING, self.version
        if self.is_sticky:
            return destinations.may_stick(routing, version, workflow_id, directive)
        return destinations.destination(routing, self.task_type, workflow_id, directive) == version

    async def wait(self, poller: Poller) -> Any:
        """Return the response that a task or a query brings, or None when the poll's time is up."""
        future = poller.future = self._loop.create_future()
        self.pollers.add_waiting(poller)
        self._on_waiting_poller()
        try:
            return await future
        except asyncio.CancelledError:
            if not future.cancelled() and future.result() is not None:
                self.give_back(poller.work)
            raise

    def _on_waiting_poller(self) -> None:
        """Act on a poll that has found nothing to do. This is a hook for subclasses."""

    def _pump(self) -> None:
        """Pair the waiting pollers with whatever queries and tasks are ready."""
        while not self.closed and self.pollers.any_waiting():
            if self._unsent_queries and self._may_send_query():
                query = self._unsent_queries.popleft()
                self.pollers.claim().give(query.task, query)
            elif (task := self._next_task()) is not None:
                self._deps.jobs.start(self._match(task, self.pollers.claim()))
            else:
                break

    def _may_send_query(self) -> bool:
        """Say whether the next query may go. A rate limit holds only for Nexus tasks."""
        return self.task_type is not TaskType.NEXUS or self._may_dispatch()

    def _next_task(self) -> Task | None:
        """Take the task that a poller should get next, if it is in memory and may be started."""
        for subqueue in self.subqueues.by_urgency:
            if subqueue.is_empty():
                continue
            keys = self.rate_limit.keys
            flow = self._next_flow(subqueue) if keys.is_in_use else subqueue.plain
            if flow is None:
                continue  # Keys that are at their limit hold up no lower priority.
            # Without a source, its next task is still being read or written.
            if not (source := flow.next_source()) or not self._may_dispatch():
                return None
            task = subqueue.take(flow, source)
            if keys.per_second:
                keys.charge(task.queued, self._loop.time())
            if flow.has_unread:
                self._on_unread(flow)
            return task
        return None

    def _next_flow(self, subqueue: Subqueue) -> Flow | None:
        """Return the flow whose turn it is, or else arrange to pump when a key may go on."""
        flow = subqueue.next_flow(self._loop.time(), self._key_wait_seconds)
        if subqueue.turns is not None and subqueue.turns.has_resting():
            self._pump_by(subqueue.turns.wakes_at())
        return flow

    def _key_wait_seconds(self, task: Task, now: float) -> float:
        """Return how long a task has to wait for the sake of its fairness key alone."""
        if wait_seconds := self.rate_limit.keys.wait_seconds(task.queued, now):
            self.rate_limit.note_refusal(now)
        return wait_seconds

    def _wake_key(self, task: Task) -> None:
        """Have a task's key looked at again, since it may no longer have to wait."""
        task.subqueue.wake(task)

    def _refund(self, task: Task) -> None:
        """Give the rate limits back what they took for a task that is not dispatched after all."""
        self.rate_limit.refund()
        if self.rate_limit.keys.per_second:
            self.rate_limit.keys.refund(task.queued)
            self._wake_key(task)

    def _on_unread(self, flow: Flow) -> None:
        """Read ahead in a backlog that is being consumed. This is a hook for subclasses."""

    def _may_dispatch(self) -> bool:
        """Take a token from the rate limit, or else arrange to pump when there may be one."""
        if self.rate_limit.per_second is None and not self._failures_in_a_row:
            return True
        now = self._loop.time()
        wait_seconds = max(0.0, self._paused_until - now) or self._take_token(now)
        if wait_seconds:
            self._pump_by(now + wait_seconds)
        return not wait_seconds

    def _pump_by(self, when: float) -> None:
        when = max(when, self._loop.time() + _MIN_WAIT_SECONDS)
        if when < (math.inf if self._pump_timer is None else self._pump_at):
            if self._pump_timer is not None:
                self._pump_timer.cancel()
            self._pump_timer, self._pump_at = self._loop.call_at(when, self._pump_now), when

    def _take_token(self, now: float) -> float:
        return self.rate_limit.take(now)

    def _pump_now(self) -> None:
        if self._pump_timer is not None:
            self._pump_timer.cancel()
            self._pump_timer = None
        self._pump()

    async def _match(
        self, task: Task, poller: Poller, *, is_claimed: bool = True, is_new: bool = False
    ) -> Any:
        """Start a task for a poller. Return the response, or None if the task is stale or failed.

        A claimed poller waits in another call, so the response is also delivered to it. A new task
        is matched inside its own `AddTask` call, which gets an `adder` to await if the start fails.
        """
        response = None
        try:
            response = await self._start(task, poller)
        except asyncio.CancelledError:
            # History may have started it. If not, the copy here keeps its place in the queue.
            self.give_back(task)
            self._put_back(task)
            raise
        except Exception as error:
            self._note_failure(task, error)
            if is_new:
                task.adder = self._loop.create_future()
            self._retry(task)
        else:
            if not is_new:
                self._finish(task)
        finally:
            if is_claimed and response is None:
                self.resume(poller)
            elif is_claimed and not poller.give(response, task):
                self.give_back(task)
        return response

    async def _start(self, task: Task, poller: Poller) -> Any:
        """Have History start the task. Return its response, or None if the task is stale."""
        task.request_id = request_id = task.request_id or self._deps.new_id()
        task.start = request = poller.start_request(request_id)
        request.task.CopyFrom(task.queued)
        if self.routing is not None:
            queued = task.queued
            destinations.note_route(
                request, self.routing, self.task_type, queued.workflow_id, queued.directive
            )
        is_standalone = task.queued.is_standalone
        method = START_STANDALONE_TASK if is_standalone else START_METHODS[self.task_type]
        target = Target(self.target.namespace_id, task.queued.workflow_id)
        ends_at = min(self._loop.time() + START_SECONDS, deadline.get() or math.inf)
        outer_deadline = deadline.set(ends_at)
        self.unsettled_starts.add(request_id)
        try:
            response = await self._deps.history.call(method, target, request)
        except (NotFound, DataLoss):  # A corrupt run's task is dropped too: a repair restores it.
            self._failures_in_a_row = 0
            self._refund(task)
            return None
        finally:
            self.unsettled_starts.discard(request_id)
            deadline.reset(outer_deadline)
        self._failures_in_a_row = 0
        self.count_dispatch(task)
        return response

    def count_dispatch(self, task: Task) -> None:
        task.subqueue.dispatched += not task.offered
        source = "forwarded" if task.offered else "backlog" if task.task_id else "sync"
        self._metrics.matches[source].inc()

    def resume(self, poller: Poller) -> None:
        """Let a claimed poller go on waiting."""
        if self.closed or self._loop.time() >= poller.expires_at:
            poller.give(None)
        elif poller.future is not None and not poller.future.done():
            self.pollers.add_waiting(poller)
            self.pollers.waiting.move_to_end(poller, last=False)
            self._pump()

    def give_back(self, work: Task | QueryTask | StartTaskRequest | None) -> None:
        """Find another poller for a task or a query that will not reach its own."""
        if isinstance(work, QueryTask):
            if work.id in self.unanswered_queries:
                self._unsent_queries.appendleft(work)
            self._pump()
        elif isinstance(work, Task):
            # A later start under the same ID would be undone too, while a worker had the task.
            work.request_id = ""
            self.give_back(work.start)
        elif work is not None:
            return_task(self._deps, self.target.namespace_id, self.task_type, work)

    def _finish(self, task: Task) -> None:
        task.answer(Outcome.TAKEN)

    def _put_back(self, task: Task) -> None:
        """Return a task to the head of its subqueue, unless the partition has been unloaded."""
        if self.closed:
            task.answer(Outcome.UNLOADED)
            return
        # The child keeps an offered task. This copy stays too, as History may have started it.
        task.answer(Outcome.DECLINED)
        task.subqueue.requeue(task, first=True)
        self._pump()

    def _note_failure(self, task: Task, error: Exception) -> None:
        task.failures += 1
        self._failures_in_a_row += 1
        if self._failures_in_a_row >= _FAILURES_BEFORE_PAUSE:
            self._paused_until = self._loop.time() + _PAUSE_SECONDS
        self._metrics.start_failures.inc()
        expected = isinstance(error, ServiceError)
        level = logging.DEBUG if expected and task.failures < START_ATTEMPTS else logging.WARNING
        workflow_id, bug = task.queued.workflow_id, None if expected else error
        extra = {"task_queue": self.target.name, "workflow_id": workflow_id, "error": str(error)}
        logger.log(level, "A task could not be started", extra=extra, exc_info=bug)

    def _retry(self, task: Task) -> None:
        """Set aside a task whose start failed, so that those behind it can go."""
        task.answer(Outcome.FAILED)
        if task.failures < START_ATTEMPTS:
            self._loop.call_later(_START_BACKOFF.seconds_after(task.failures), self._put_back, task)
