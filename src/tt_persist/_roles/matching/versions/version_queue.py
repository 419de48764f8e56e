"""One version's part of a routed partition: its polls, and the tasks that are pinned to it."""

import asyncio
import math

from google.protobuf.message import Message

from tt_persist._cluster.matching_pb2 import WakePartitionRequest
from tt_persist._cluster.routing import Routing
from tt_persist._roles.matching import durable
from tt_persist._roles.matching.durable import DurablePartition
from tt_persist._roles.matching.forwarding import ChildPartition, RootPartition
from tt_persist._roles.matching.pollers import Poller, WorkerPoll
from tt_persist._roles.matching.subqueues import Outcome, Subqueue, Task
from tt_persist._roles.matching.versions.destinations import is_pinned
from tt_persist._roles.matching.versions.routed import RoutedChild, RoutedPartition, RoutedRoot


class VersionQueue(DurablePartition):
    """A queue with a lease and a backlog of its own, which also draws on its partition's backlog.

    A new task comes here whether or not it is pinned. If it has to be stored and is not pinned, it
    goes to the partition's backlog, from which it may come to another version.
    """

    routing: Routing
    shared: RoutedPartition
    _own_credit = 0
    """While it is positive, the tasks here are owed a turn against those of the shared backlog."""
    _finished_shared_at = -math.inf

    def attach(self, shared: RoutedPartition, version: str) -> None:
        """Become the queue of a version. One rate limit covers all the versions together."""
        self.shared, self.version = shared, version
        self.routing, self.rate_limit = shared.routing, shared.rate_limit
        self.subqueues.follow(self.rate_limit.keys)
        shared.queues[version] = self

    def close(self) -> None:
        del self.shared.queues[self.version]
        super().close()

    def reroute(self, routing: Routing) -> None:
        """Take up new routing, and have the waiting queries and the lent polls routed again."""
        self.routing = routing
        self._loans.recall()
        while self._unsent_queries:
            query = self._unsent_queries.pop()
            del self.unanswered_queries[query.id]
            query.answer.set_result(None)

    def pump(self) -> None:
        self._pump()

    def has_worked_within(self, seconds: float, now: float) -> bool:
        """Say whether a worker has polled here, or has taken a shared task by way of the root."""
        return self.pollers.seen_within(seconds, now) or now - self._finished_shared_at < seconds

    async def poll(self, poller: WorkerPoll, now: float) -> Message | None:
        # Polls are what keeps the partition loaded, and has its lease confirmed.
        pollers = self.shared.pollers
        pollers.present[poller], pollers.seen_at = None, now
        try:
            return await super().poll(poller, now)
        finally:
            pollers.leave(poller, self._loop.time())

    def _claim_poller(self, subqueue: Subqueue) -> Poller | None:
        if not self.pollers.any_waiting():
            return None
        ahead = self.shared.next_subqueue_for(self.version)
        if ahead is not None and ahead.priority <= subqueue.priority:
            return None
        return super()._claim_poller(subqueue)

    def _next_task(self) -> Task | None:
        """Take the more urgent of the next task here and the next in the shared backlog."""
        own = next(filter(self._may_give, self.subqueues.by_urgency), None)
        shared = self.shared.next_subqueue_for(self.version)
        own_weight, shared_weight = self._weights(own, shared)
        if shared is None or (own is not None and self._goes_first(own, shared)):
            task = self._next_own_task()
        elif self.shared.is_ready(self.version, shared) and self._may_dispatch():
            task = self.shared.take(self.version, shared)
        else:
            return None
        if task is not None:
            credit = self._own_credit + (-shared_weight if self._is_own(task) else own_weight)
            self._own_credit = min(max(credit, 1 - shared_weight), own_weight)
            # The version that has waited longest gets the rate limit's next token.
            self.shared.queues[self.version] = self.shared.queues.pop(self.version)
        return task

    def _may_give(self, subqueue: Subqueue) -> bool:
        """Say whether a task waits there whose key is not at its limit."""
        if subqueue.is_empty():
            return False
        return not self.rate_limit.keys.is_in_use or self._next_flow(subqueue) is not None

    def _weights(self, own: Subqueue | None, shared: Subqueue | None) -> tuple[int, int]:
        """Return the proportion in which two backlogs take turns: that of their keys' weights."""
        if own is None or own.turns is None or shared is None:
            return 1, 1
        return own.turns.ready_weight or 1, self.shared.weight_for(self.version, shared) or 1

    def _goes_first(self, own: Subqueue, shared: Subqueue) -> bool:
        if own.priority != shared.priority:
            return own.priority < shared.priority
        # Two backlogs take turns, and so do offers. A task that is only held is newer than they.
        is_older = any(flow.has_backlog() or flow.offers or flow.requeued for flow in own.occupied)
        return is_older and self._own_credit > 0

    def _next_own_task(self) -> Task | None:
        while (task := super()._next_task()) is not None:
            if task.task_id or self.shared.destination_of(task) == self.version:
                break
            # The routing has changed while it waited in memory. Its caller adds it again.
            self._refund(task)
            task.answer(Outcome.UNLOADED)
        return task

    def _wake_key(self, task: Task) -> None:
        self.subqueues[task.subqueue.priority].wake(task)
        self.shared.wake_key(task)

    def _pollers_needed(self) -> float:
        return super()._pollers_needed() + self.shared.count_waiting_for(self.version)

    def _pump_now(self) -> None:
        if self._pump_timer is not None:
            self._pump_timer.cancel()
            self._pump_timer = None
        self.shared._pump()

    def _may_hold(self, task: Task, now: float) -> bool:
        # A held task stands behind the whole shared backlog, so among keys it must join that.
        most = 1 if self.rate_limit.keys.is_in_use else durable.SHORT_BACKLOG_TASKS
        is_short = self.shared.count_waiting_for(self.version) < most
        return is_short and super()._may_hold(task, now)

    def _store(self, task: Task) -> None:
        # An activity that came here as an independent one may since have had its version join.
        is_for_here = self.shared.destination_of(task) == self.version
        if is_for_here and is_pinned(self.routing, self.task_type, task.queued.directive):
            super()._store(task)
        else:
            task.subqueue, task.flow = self.shared.subqueues[task.subqueue.priority], None
            self.shared._store(task)

    def _is_own(self, task: Task) -> bool:
        return self.subqueues.get(task.subqueue.priority) is task.subqueue

    def _finish(self, task: Task) -> None:
        if self._is_own(task):
            super()._finish(task)
        else:
            self._finished_shared_at = self._loop.time()
            self.shared._finish(task)

    def _put_back(self, task: Task) -> None:
        if self._is_own(task):
            super()._put_back(task)
        else:
            self.shared._put_back(task)

    def _retry(self, task: Task) -> None:
        if self._is_own(task):
            super()._retry(task)
        else:
            self.shared._retry(task)


class VersionRoot(RootPartition, VersionQueue):
    """A version's queue at the root, which wakes that version's queues at the children."""

    def attach(self, shared: RoutedPartition, version: str) -> None:
        assert isinstance(shared, RoutedRoot)
        super().attach(shared, version)
        self.children = shared.children

    def _on_stored(self) -> None:
        self._pump()  # The settings that count are the partition's.

    def _wake_request(self) -> WakePartitionRequest:
        request = super()._wake_request()
        request.version = self.version
        return request


class VersionChild(ChildPartition, VersionQueue):
    """A version's queue at a child, which forwards to that version's queue at the root."""

    shared: RoutedChild

    @property
    def _matches_here(self) -> bool:
        return self.shared._matches_here

    def reroute(self, routing: Routing) -> None:
        super().reroute(routing)
        # An offer would otherwise go on waiting at the root for a poller of the old version.
        for task, offer in self._offers.items():
            if self.shared.destination_of(task) != self.version:
                asyncio.get_running_loop().call_soon(offer.cancel)
