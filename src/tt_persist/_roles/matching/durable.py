"""A partition of a normal task queue, which stores the tasks that find no poller."""

import asyncio
from collections.abc import Callable

from tt_persist._api.errors import Unavailable
from tt_persist._cluster.calls import Target
from tt_persist._cluster.matching_pb2 import AddTaskRequest
from tt_persist._roles.matching import matcher
from tt_persist._roles.matching.backlog import Backlog
from tt_persist._roles.matching.dependencies import MatchingDependencies
from tt_persist._roles.matching.fairness.flows import Flow
from tt_persist._roles.matching.partition import Partition, Unloaded
from tt_persist._roles.matching.subqueues import Outcome, Subqueue, Task
from tt_persist.tasks import TakenQueue

# A busy poller is likely to return before a write could finish, so a task is held in memory first.
# That keeps its transfer task running in History. So it is not held for long, and a host holds
# fewer over all its queues than History runs at once for one workflow.
HOLD_SECONDS = 1.0
HELD_TASKS = 128
SHORT_BACKLOG_TASKS = 200
BUSY_POLLER_SECONDS = 2.0

Unload = Callable[[Partition], None]


class DurablePartition(Partition):
    """A partition with a backlog."""

    is_routed = False
    """Whether it is a `RoutedPartition`. If its settings come to differ, it is loaded anew."""

    def __init__(self, deps: MatchingDependencies, taken: TakenQueue, unload: Unload) -> None:
        key = taken.lease.key
        super().__init__(deps, Target(key.namespace_id, key.name), key.task_type)
        self._unload = unload
        self.backlog = Backlog(deps, taken, self.subqueues, self._on_change, lambda: unload(self))
        self.confirmed_at = self._loop.time()
        self._hold_timer: asyncio.TimerHandle | None = None
        self.backlog.wake()

    async def add(self, request: AddTaskRequest) -> bool:
        """Return once the task is started, stale or stored, or with False to decline an offer."""
        subqueue = self.subqueues[request.task.priority]
        task = Task(request.task, subqueue)
        if request.forwarded_from:
            task.offered, task.request_id = True, request.start_request_id
        else:
            subqueue.added += 1
        if (poller := self._claim_poller_for(request, subqueue)) is not None:
            await self._match(task, poller, is_new=True)
            if task.adder is None:
                return True
        elif not await self._leave_waiting(task, request):
            return not task.offered
        adder = task.adder
        assert adder is not None
        try:
            outcome = await adder
        except asyncio.CancelledError:
            if not task.request_id:
                subqueue.withdraw(task)
            raise
        finally:
            self._deps.held_adders.discard(adder)
        if outcome is Outcome.UNLOADED:
            raise Unloaded
        if outcome is Outcome.FAILED:
            raise Unavailable(f"Task queue {self.target.name!r} could not take the task.")
        return outcome is Outcome.TAKEN

    def close(self) -> None:
        super().close()
        if self._hold_timer is not None:
            self._hold_timer.cancel()
        self.backlog.close()

    async def _leave_waiting(self, task: Task, request: AddTaskRequest) -> bool:
        """Queue a task that met no poller. Return whether its caller must await its `adder`."""
        now = self.used_at = self._loop.time()
        task.adder = self._loop.create_future()
        subqueue = task.subqueue
        if self.closed:
            task.answer(Outcome.UNLOADED)
        elif self._may_hold(task, now):
            # It is held behind a short backlog too, or each write would cause the next one.
            task.held_until = now + HOLD_SECONDS
            subqueue.hold(task)
            self._deps.held_adders.add(task.adder)
            self._watch_held()
            self._pump()
        else:
            self._spool_held(subqueue)
            self._store(task)
        return True

    def _may_hold(self, task: Task, now: float) -> bool:
        return (
            self.pollers.seen_within(BUSY_POLLER_SECONDS, now)
            and task.subqueue.waiting_count() < SHORT_BACKLOG_TASKS
            and len(self._deps.held_adders) < HELD_TASKS
            and task.subqueue.knows_its_keys()
        )

    def _store(self, task: Task) -> None:
        self.backlog.append(task)

    def _watch_held(self) -> None:
        if self._hold_timer is None:
            flows = (flow for each in self.subqueues.by_urgency for flow in each.holding)
            due = min(flow.held[0].held_until for flow in flows)
            self._hold_timer = self._loop.call_at(due, self._end_hold, due)

    def _end_hold(self, due: float) -> None:
        self._hold_timer = None
        for subqueue in self.subqueues.by_urgency:
            if any(flow.held[0].held_until <= due for flow in subqueue.holding):
                self._spool_held(subqueue)
        if any(subqueue.holding for subqueue in self.subqueues.by_urgency):
            self._watch_held()

    def _spool_held(self, subqueue: Subqueue) -> None:
        # All are stored, or later tasks, which go straight to the backlog, would overtake them.
        for flow in list(subqueue.holding):
            while flow.held:
                self._store(flow.held.popleft())
            subqueue.refresh(flow)

    def _on_change(self) -> None:
        if self.backlog.settings.is_routed == self.is_routed:
            self._on_stored()
        else:
            self._unload(self)

    def _on_stored(self) -> None:
        self._pump()

    def _on_unread(self, flow: Flow) -> None:
        self.backlog.read_on(flow)

    def _finish(self, task: Task) -> None:
        if task.task_id:
            self.backlog.finish(task)
        else:
            task.answer(Outcome.TAKEN)

    def _put_back(self, task: Task) -> None:
        if self.closed or task.offered or not task.is_awaited:
            super()._put_back(task)
        elif self._loop.time() < task.held_until:
            task.subqueue.hold(task, first=True)
            self._watch_held()
            self._pump()
        else:
            self._store(task)

    def _retry(self, task: Task) -> None:
        if self.closed:
            task.answer(Outcome.UNLOADED)
        elif task.is_awaited and not task.offered:
            self._store(task)
        elif task.task_id and task.failures >= matcher.START_ATTEMPTS:
            self._move_to_back(task)
        else:
            super()._retry(task)

    def _move_to_back(self, task: Task) -> None:
        """Store a task anew, so that its row holds back neither other tasks nor their removal."""

        def settle(stored: asyncio.Future[Outcome]) -> None:
            if stored.result() is Outcome.TAKEN:
                self._finish(task)
            else:
                task.failures = 1
                self._retry(task)

        copy = Task(task.queued, task.subqueue)
        copy.request_id, task.request_id = task.request_id, ""
        copy.adder = self._loop.create_future()
        copy.adder.add_done_callback(settle)
        self._store(copy)
