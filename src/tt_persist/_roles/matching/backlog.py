"""A partition's stored tasks and settings, as the messages that Matching keeps in a backlog."""

import logging
from collections.abc import Callable

from google.protobuf.message import DecodeError

from tt_persist._cluster.matching_pb2 import QueuedTask, QueueSettings
from tt_persist._roles.matching import metrics
from tt_persist._roles.matching.dependencies import MatchingDependencies
from tt_persist._roles.matching.subqueues import Outcome, Subqueues, Task
from tt_persist.errors import OwnershipLost, StoreError
from tt_persist.ownership._backlog import BacklogKeeper
from tt_persist.ownership._backlog_lanes import Lane
from tt_persist.tasks import BacklogTask, TakenQueue

logger = logging.getLogger(__name__)

_REMEMBERED_REQUEST_IDS = 1000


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
        self._gauge = metrics.BY_TYPE[taken.lease.key.task_type].backlog
        self._reported_count = 0
        super().__init__(deps.tasks, taken, deps.jobs, deps.read_ahead)

    def append(self, task: Task) -> None:
        """Store the task, then answer its adder."""
        self.write(task.subqueue, task)

    def finish(self, task: Task) -> None:
        self.release(task.subqueue, task.task_id)

    async def change_settings(self, change: Callable[[QueueSettings], None]) -> None:
        def changed(stored: bytes) -> bytes:
            settings = QueueSettings.FromString(stored)
            change(settings)
            return settings.SerializeToString()

        await self.replace_settings(changed)

    def close(self) -> None:
        super().close()
        self._report()

    def _lane(self, number: int) -> Lane[Task]:
        return self._subqueues[number]

    def _encode(self, entry: Task) -> bytes:
        return entry.queued.SerializeToString()

    def _decode(self, lane: Lane[Task], row: BacklogTask) -> Task | None:
        try:
            task = Task(QueuedTask.FromString(row.data), self._subqueues[lane.number])
        except DecodeError:
            extra = {"task_queue": self.lease.key.name, "task_id": row.task_id}
            logger.error("Skipping a stored task that cannot be decoded", extra=extra)
            return None
        task.request_id = self._request_ids.pop(row.task_id, "")
        return task

    def _settle(self, entry: Task, error: StoreError | None) -> None:
        if error is None:
            entry.answer(Outcome.TAKEN)
            is_left_unread = entry.request_id and entry.task_id not in entry.subqueue.unfinished
            if is_left_unread and len(self._request_ids) < _REMEMBERED_REQUEST_IDS:
                self._request_ids[entry.task_id] = entry.request_id
        elif isinstance(error, OwnershipLost):
            entry.answer(Outcome.UNLOADED)
        else:
            entry.answer(Outcome.FAILED)
            if entry.request_id:
                # History may have started it, and would then turn away the adder's next try.
                entry.subqueue.requeued.append(entry)

    def _on_change(self) -> None:
        if self.stored_settings is not self._parsed_settings:
            self._parsed_settings = self.stored_settings
            self.settings = QueueSettings.FromString(self.stored_settings)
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
