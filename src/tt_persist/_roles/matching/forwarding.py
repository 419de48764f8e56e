"""The root and the child partitions of a task queue, and the forwarding between them.

While any poll waits at a child, one waits at the root, and while any task waits at a child, some
are offered to the root. So a task and a poller on any two partitions meet.
"""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tt_persist._api.errors import ServiceError
from tt_persist._cluster import matching
from tt_persist._cluster.calls import Method, Target
from tt_persist._cluster.matching_pb2 import (
    AddTaskRequest,
    PollOutcome,
    QueueSettings,
    WakePartitionRequest,
)
from tt_persist._cluster.partitions import partition_of, root_of
from tt_persist._roles.matching import durable
from tt_persist._roles.matching.dependencies import MatchingDependencies
from tt_persist._roles.matching.durable import DurablePartition, Unload
from tt_persist._roles.matching.outcomes import response_in
from tt_persist._roles.matching.pollers import Poller, WorkerPoll
from tt_persist._roles.matching.starts import START_SECONDS
from tt_persist._roles.matching.subqueues import Outcome, Subqueue, Task
from tt_persist._runtime.deadlines import deadline, seconds_left
from tt_persist.tasks import TakenQueue, TaskType

logger = logging.getLogger(__name__)

WAKE_EVERY_SECONDS = 5.0
OFFERS_IN_FLIGHT = 4
KEYED_OFFERS_IN_FLIGHT = 256
"""While the root starts every task, each key has its own offers, up to this many in all."""
OFFER_SECONDS = 10.0
_FIRST_OFFER_SECONDS = 2.0
_ROOT_RETRY_SECONDS = 0.25
_OFFER_RECHECK_SECONDS = 1.0
_POLL_METHODS: dict[TaskType, Method[Any, PollOutcome]] = {
    TaskType.WORKFLOW: matching.FORWARD_WORKFLOW_POLL,
    TaskType.ACTIVITY: matching.FORWARD_ACTIVITY_POLL,
}


class RootPartition(DurablePartition):
    """Partition 0 of a task queue, which also keeps the queue's settings."""

    def __init__(self, deps: MatchingDependencies, taken: TakenQueue, unload: Unload) -> None:
        super().__init__(deps, taken, unload)
        self._woke_children_at = -math.inf
        self._configured_from: QueueSettings | None = None
        self._on_stored()

    def needs_children(self, now: float) -> bool:
        return bool(self.children) and self.pollers.seen_within(WAKE_EVERY_SECONDS, now)

    async def wake_children(self, *, confirm_lease: bool = False) -> None:
        """Have each child loaded, since one that is not offers nothing from its backlog."""
        self._woke_children_at = self._loop.time()
        request = self._wake_request()
        request.confirm_lease = confirm_lease
        await asyncio.gather(*(self._wake(child, request) for child in self.children))

    def _wake_request(self) -> WakePartitionRequest:
        return WakePartitionRequest(
            task_type=self.task_type,  # type: ignore[arg-type]
            rate_limited=self.rate_limit.is_set,
            fairness_weights=self.rate_limit.keys.overrides,
            deployments=None if self.routing is None else self.routing.deployments,
        )

    async def _wake(self, child: Target, request: WakePartitionRequest) -> None:
        deadline.set(self._loop.time() + WAKE_EVERY_SECONDS)
        try:
            await self._deps.matching.call(matching.WAKE_PARTITION, child, request)
        except ServiceError as error:
            extra = {"task_queue": child.name, "error": str(error)}
            logger.info("A task queue partition could not be reached", extra=extra)

    def _on_waiting_poller(self) -> None:
        if self.children and self._loop.time() - self._woke_children_at >= WAKE_EVERY_SECONDS:
            self._woke_children_at = self._loop.time()
            self._deps.jobs.start(self.wake_children())

    def _on_stored(self) -> None:
        settings = self.backlog.settings
        self.children = [partition_of(self.target, n) for n in range(1, settings.partitions)]
        is_new, self._configured_from = settings is not self._configured_from, settings
        if is_new and self.rate_limit.configure(settings.config, self._loop.time()):
            self._pump_now()
        else:
            self._pump()

    async def _leave_waiting(self, task: Task, request: AddTaskRequest) -> bool:
        if not task.offered:
            return await super()._leave_waiting(task, request)
        self.used_at = self._loop.time()
        if task.request_id:
            self._put_back(task)
        if task.request_id or not request.wait_seconds:
            return False
        timer = self._loop.call_later(request.wait_seconds, self._decline, task)
        task.adder = self._loop.create_future()
        task.adder.add_done_callback(lambda _: timer.cancel())
        task.subqueue.offer(task)
        self._pump()
        return True

    def _decline(self, task: Task) -> None:
        if task.subqueue.withdraw(task):
            task.answer(Outcome.DECLINED)


class ChildPartition(DurablePartition):
    """Any other partition, which matches what it can and forwards the surplus to the root."""

    def __init__(self, deps: MatchingDependencies, taken: TakenQueue, unload: Unload) -> None:
        super().__init__(deps, taken, unload)
        self._root = root_of(self.target)
        self._root_is_limited = True  # This is assumed until the root says otherwise.
        self._offers: dict[Task, asyncio.Task[None]] = {}
        self._offers_by_key: Counter[str] = Counter()
        self._forwarded_poll: asyncio.Task[None] | None = None

    def wake(self, rate_limited: bool, fairness_weights: Mapping[str, float]) -> None:
        self.used_at = self._loop.time()
        self.rate_limit.keys.configure(fairness_weights, None)
        self._root_is_limited = rate_limited
        self._pump()

    def heads(self, subqueue: Subqueue) -> list[Task]:
        offered = [task for task in self._offers if task.subqueue is subqueue]
        return super().heads(subqueue) + offered

    def close(self) -> None:
        super().close()
        for job in filter(None, (*self._offers.values(), self._forwarded_poll)):
            # This is deferred, as a job cancelled before it began would never free its caller.
            self._loop.call_soon(job.cancel)

    @property
    def _matches_here(self) -> bool:
        """Say whether tasks may start here. Under a rate limit only the root starts them."""
        return not self._root_is_limited and self.rate_limit.per_second is None

    def _claim_poller(self, subqueue: Subqueue) -> Poller | None:
        return super()._claim_poller(subqueue) if self._matches_here else None

    def _next_task(self) -> Task | None:
        return super()._next_task() if self._matches_here else None

    def _pollers_needed(self) -> float:
        return super()._pollers_needed() if self._matches_here else math.inf

    def _take_token(self, now: float) -> float:
        return 0.0

    def _may_offer(self) -> bool:
        if len(self._offers) < OFFERS_IN_FLIGHT:
            return True
        # Otherwise the keys that wait at the root would keep all others from getting there.
        is_by_key = self.rate_limit.keys.is_in_use and not self._matches_here
        return is_by_key and len(self._offers) < KEYED_OFFERS_IN_FLIGHT

    def _key_wait_seconds(self, task: Task, now: float) -> float:
        has_enough = self._offers_by_key[task.queued.fairness_key] >= OFFERS_IN_FLIGHT
        return _OFFER_RECHECK_SECONDS if has_enough and not self._matches_here else 0.0

    def _on_waiting_poller(self) -> None:
        self._pump()

    def _pump(self) -> None:
        if self.closed:
            return
        super()._pump()
        while self._may_offer() and (task := super()._next_task()) is not None:
            self._offers_by_key[task.queued.fairness_key] += 1
            self._offers[task] = self._deps.jobs.start(self._offer(task))
        if self._forwarded_poll is None and self.pollers.any_waiting():
            self._forwarded_poll = self._deps.jobs.start(self._forward_poll(self.pollers.claim()))

    async def _leave_waiting(self, task: Task, request: AddTaskRequest) -> bool:
        self.used_at = self._loop.time()
        if not self._offers and self.subqueues.is_first(task.subqueue):
            with suppress(ServiceError):  # The backlog keeps the task until the root is back.
                if await self._forward_task(task, 0.0, seconds_left(_FIRST_OFFER_SECONDS)):
                    return False
        return await super()._leave_waiting(task, request)

    async def _forward_task(self, task: Task, wait_seconds: float, limit_seconds: float) -> bool:
        request = AddTaskRequest(
            task_type=self.task_type,  # type: ignore[arg-type]
            task=task.queued,
            forwarded_from=self.target.name,
            wait_seconds=wait_seconds,
            start_request_id=task.request_id,
        )
        # Two partitions that used one request ID could both deliver the task.
        task.request_id = ""
        outer_deadline = deadline.set(self._loop.time() + limit_seconds)
        try:
            response = await self._deps.matching.call(matching.ADD_TASK, self._root, request)
        finally:
            deadline.reset(outer_deadline)
        task.subqueue.dispatched += not response.declined
        return not response.declined

    async def _offer(self, task: Task) -> None:
        wait_seconds = durable.HOLD_SECONDS if task.is_awaited else OFFER_SECONDS
        settle = self._put_back
        try:
            if await self._forward_task(task, wait_seconds, wait_seconds + START_SECONDS):
                self._failures_in_a_row = 0
                settle = self._finish
        except Exception as error:
            self._note_failure(task, error)
            settle = self._retry
        finally:
            del self._offers[task]
            self._offers_by_key -= Counter([task.queued.fairness_key])
            self._wake_key(task)
            settle(task)
            self._pump()

    async def _forward_poll(self, poller: Poller) -> None:
        job = asyncio.current_task()
        assert job is not None and isinstance(poller, WorkerPoll) and poller.future is not None

        def withdraw(_: object) -> None:
            job.cancel()

        poller.future.add_done_callback(withdraw)
        deadline.set(poller.expires_at)
        method = _POLL_METHODS[self.task_type]
        try:
            outcome = await self._deps.matching.call(method, self._root, poller.request)
        except ServiceError:
            await asyncio.sleep(_ROOT_RETRY_SECONDS)
        else:
            self._pass_on(outcome, poller)
        finally:
            poller.future.remove_done_callback(withdraw)
            self._forwarded_poll = None
            self.resume(poller)
            self._pump()

    def _pass_on(self, outcome: PollOutcome, poller: Poller) -> None:
        """End a forwarded poll as the root has, or else find another poller for its work."""
        start = outcome.start if outcome.HasField("start") else None
        response = response_in(outcome)
        if poller.give(response, start) or response is None:
            return
        if start is not None:
            self.give_back(start)
        elif self.pollers.any_waiting():
            self.pollers.claim().give(response)  # It is a query, which any worker can answer.
