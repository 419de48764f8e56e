"""A partition's stored tasks and settings, as the messages that Matching keeps in a backlog."""

import logging
from collections.abc import Callable

from google.protobuf.message import DecodeError

from tt_persist._cluster import lanes
from tt_persist._cluster.matching import PRIORITIES
from tt_persist._cluster.matching_pb2 import QueuedTask, QueueSettings
from tt_persist._roles.matching import metrics
from tt_persist._roles.matching.dependencies import MatchingDependencies
from tt_persist._roles.matching.fairness.flows import Flow
from tt_persist._roles.matching.subqueues import Outcome, Subqueues, Task
from tt_persist.errors import OwnershipLost, StoreError
from tt_persist.ownership._task_queues.keeper import BacklogKeeper
from tt_persist.ownership._task_queues.lanes import Lane, Tally
from tt_persist.tasks import BacklogTask, TakenQueue

logger = logging.getLogger(__name__)

_REMEMBERED_REQUEST_IDS = 1000
_MIN_NOTICED_SLOTS = 4


class Backlog(BacklogKeeper[Task]):
    """The stored tasks of one partition."""

    def __init__(
        self,
        deps: MatchingDependencies,
        taken: TakenQueue,
        subqueues: Subqueues,
        on_change: Callable[[], None],
        on_lost: Callable[[], None],
    ) -> None:
        self.settings = QueueSettings.FromString(taken.settings)
        self._parsed_settings = taken.settings
        self._subqueues = subqueues
        self._notify, self._unload = on_change, on_lost
        self._request_ids: dict[int, str] = {}
        self._notices = Lane[Task](lanes.NOTICE_LANE, Tally())
        self._noticed_slots: dict[int, int] = {}
        """For each priority, how many slots a notice covers that is stored or is being written."""
        self._deferred: list[Task] = []
        """The tasks that were appended while the keys of the stored lanes were still unknown."""
        self._gauge = metrics.BY_TYPE[taken.lease.key.task_type].backlog
        self._reported_count = 0
        self._checks_begun = self._last_passed_check = 0
        super().__init__(deps.tasks, taken, deps.jobs, deps.read_ahead)

    def append(self, task: Task) -> None:
        """Store the task, then answer its adder."""
        if self._deferred or not task.subqueue.knows_its_keys():
            self._deferred.append(task)
            return
        flow = task.subqueue.join(task)
        if flow is not task.subqueue.plain:
            self._give_notice(task.subqueue.priority, lanes.slot_of(flow.number))
        self.write(flow, task)

    def finish(self, task: Task) -> None:
        assert task.flow is not None
        self.release(task.flow, task.task_id)

    async def change_settings(self, change: Callable[[QueueSettings], None]) -> None:
        def changed(stored: bytes) -> bytes:
            settings = QueueSettings.FromString(stored)
            change(settings)
            return settings.SerializeToString()

        await self.replace_settings(changed)

    async def check_lease(self) -> None:
        """Raise unless the lease is held at some moment of this call. Callers share one read."""
        earlier_checks = self._checks_begun
        async with self._leased():
            if self._last_passed_check <= earlier_checks:
                self._checks_begun += 1
                await self._store.confirm_lease(self.lease)
                self._last_passed_check = self._checks_begun

    def close(self) -> None:
        super().close()
        self._report()

    def _give_notice(self, priority: int, slot: int) -> None:
        """See that a notice covers the slot. Writes keep their order, and fail together."""
        if slot >= self._noticed_slots.get(priority, 1):
            slots = self._noticed_slots[priority] = max(2 * slot, _MIN_NOTICED_SLOTS)
            notice = QueuedTask(priority=priority, slots=slots)
            self.write(self._notices, Task(notice, self._subqueues[priority]))

    def _withdraw_notices(self) -> None:
        """Remove the notices, if the store is known to hold no task that needs one."""
        notices = self._notices
        if self._lease_in_doubt or notices.unwritten_count or notices.has_unread:
            return
        if all(lane <= len(PRIORITIES) for lane in self.lanes):
            self._noticed_slots.clear()
            for task_id in list(notices.unfinished):
                self.release(notices, task_id)

    def _lane(self, number: int) -> Lane[Task]:
        if number == lanes.NOTICE_LANE:
            return self._notices
        return self._subqueues[lanes.priority_of(number)].stored_in(number)

    def _encode(self, entry: Task) -> bytes:
        if entry.queued.fairness_key:
            entry.queued.fairness_turn = entry.turn
        return entry.queued.SerializeToString()

    def _decode(self, lane: Lane[Task], row: BacklogTask) -> Task | None:
        try:
            queued = QueuedTask.FromString(row.data)
        except DecodeError:
            extra = {"task_queue": self.lease.key.name, "task_id": row.task_id}
            logger.error("Skipping a stored task that cannot be decoded", extra=extra)
            return None
        if not isinstance(lane, Flow):
            noticed = self._noticed_slots
            noticed[queued.priority] = max(queued.slots, noticed.get(queued.priority, 1))
            return Task(queued, self._subqueues[queued.priority])
        subqueue = self._subqueues[lanes.priority_of(lane.number)]
        task = Task(queued, subqueue)
        task.flow, task.turn = lane, queued.fairness_turn
        task.request_id = self._request_ids.pop(row.task_id, "")
        if subqueue.keyed is not None and lane is not subqueue.plain:
            subqueue.keyed.note_read(lane, task)
        return task

    def _settle(self, entry: Task, error: StoreError | None) -> None:
        if error is None:
            entry.answer(Outcome.TAKEN)
            flow = entry.flow
            is_left_unread = entry.request_id and flow and entry.task_id not in flow.unfinished
            if is_left_unread and len(self._request_ids) < _REMEMBERED_REQUEST_IDS:
                self._request_ids[entry.task_id] = entry.request_id
        elif isinstance(error, OwnershipLost):
            entry.answer(Outcome.UNLOADED)
        elif entry.queued.slots:
            self._noticed_slots.clear()
        else:
            entry.answer(Outcome.FAILED)
            if entry.request_id:
                # History may have started it, and would then turn away the adder's next try.
                entry.subqueue.requeue(entry)

    def _refuse_unwritten(self, error: StoreError) -> None:
        super()._refuse_unwritten(error)
        deferred, self._deferred = self._deferred, []
        for task in deferred:
            self._settle(task, error)

    def _on_lane_change(self, lane: Lane[Task]) -> None:
        if isinstance(lane, Flow):
            self._subqueues[lanes.priority_of(lane.number)].refresh(lane)
        elif lane.buffer:
            lane.buffer.clear()
            self.read_on(lane)

    def _on_change(self) -> None:
        if self.stored_settings is not self._parsed_settings:
            self._parsed_settings = self.stored_settings
            self.settings = QueueSettings.FromString(self.stored_settings)
        if self._deferred and all(each.knows_its_keys() for each in self._subqueues.by_urgency):
            deferred, self._deferred = self._deferred, []
            for task in deferred:
                self.append(task)
        if self._notices.unfinished and not self.closed:
            self._withdraw_notices()
        self._report()
        self._notify()

    def _on_lost(self, lost: OwnershipLost) -> None:
        metrics.LEASES_LOST.inc()
        self._unload()

    def _on_retaken(self) -> None:
        metrics.LEASES_RETAKEN.inc()

    def _report(self) -> None:
        """Bring this backlog's share of the gauge up to date."""
        subqueues = [] if self.closed else self._subqueues.by_urgency
        count = sum(subqueue.tally.stored for subqueue in subqueues)
        self._gauge.inc(count - self._reported_count)
        self._reported_count = count
