"""A task queue's root partition, where the surplus tasks and polls of its children meet."""

import asyncio
import logging
import math

from tt_persist._api.errors import ServiceError
from tt_persist._cluster import matching
from tt_persist._cluster.calls import Target
from tt_persist._cluster.matching_pb2 import AddTaskRequest, WakePartitionRequest
from tt_persist._cluster.partitions import partition_of
from tt_persist._roles.matching.dependencies import MatchingDependencies
from tt_persist._roles.matching.durable import DurablePartition, Unload
from tt_persist._roles.matching.subqueues import Outcome, Task
from tt_persist._runtime.deadlines import deadline
from tt_persist.tasks import TakenQueue

logger = logging.getLogger(__name__)

WAKE_EVERY_SECONDS = 5.0


class RootPartition(DurablePartition):
    """Partition 0 of a task queue, which also keeps the queue's settings."""

    def __init__(self, deps: MatchingDependencies, taken: TakenQueue, unload: Unload) -> None:
        super().__init__(deps, taken, unload)
        self._woke_children_at = -math.inf
        self._on_stored()

    def needs_children(self, now: float) -> bool:
        return bool(self.children) and self.pollers.seen_within(WAKE_EVERY_SECONDS, now)

    async def wake_children(self, *, confirm_lease: bool = False) -> None:
        """Have each child loaded, since one that is not offers nothing from its backlog."""
        self._woke_children_at = self._loop.time()
        request = WakePartitionRequest(
            task_type=self.task_type,  # type: ignore[arg-type]
            rate_limited=self.rate_limit.per_second is not None,
            confirm_lease=confirm_lease,
        )
        await asyncio.gather(*(self._wake(child, request) for child in self.children))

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
        limit = settings.config.queue_rate_limit
        rate = limit.rate_limit.requests_per_second if limit.HasField("rate_limit") else None
        if self.rate_limit.configure(rate, self._loop.time()):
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
        task.subqueue.offers.append(task)
        self._pump()
        return True

    def _decline(self, task: Task) -> None:
        if task in task.subqueue.offers:
            task.subqueue.offers.remove(task)
            task.answer(Outcome.DECLINED)
