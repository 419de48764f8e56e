"""The task store in memory."""

from collections import defaultdict
from collections.abc import Sequence

from sortedcontainers import SortedDict

from tt_persist.backends import rules
from tt_persist.backends.codec import id_bytes
from tt_persist.backends.memory.ordered import keys_after, remove_through
from tt_persist.tasks import BacklogTask, TakenQueue, TaskQueueKey, TaskQueueLease


class _Queue:
    def __init__(self, range_id: int) -> None:
        self.range_id = range_id
        self.owner = ""
        self.settings = b""
        self.backlog: dict[int, SortedDict[int, BacklogTask]] = defaultdict(SortedDict)


class MemoryTaskStore:
    """A `TaskStore` in sorted dictionaries. No method awaits, so each is atomic."""

    def __init__(self) -> None:
        # Strings sort by code point, which is also the order of their UTF-8 bytes.
        self._queues: SortedDict[TaskQueueKey, _Queue] = SortedDict()
        self._range_floor = 0

    async def take_queue(self, key: TaskQueueKey, owner: str) -> TakenQueue:
        rules.check_queue_key(key)
        id_bytes(owner)
        queue = self._queues.setdefault(key, _Queue(self._range_floor))
        queue.range_id += 1
        queue.owner = owner
        counts = {priority: len(tasks) for priority, tasks in queue.backlog.items() if tasks}
        lease = TaskQueueLease(key, queue.range_id, owner)
        return TakenQueue(lease, queue.settings, dict(sorted(counts.items())))

    async def confirm_lease(self, lease: TaskQueueLease) -> None:
        self._fenced(lease)

    async def append(self, lease: TaskQueueLease, tasks: Sequence[BacklogTask]) -> None:
        rules.check_append(lease, tasks)
        backlog = self._fenced(lease).backlog
        if any(task.task_id in backlog[task.priority] for task in tasks):
            raise rules.KeyTaken
        for task in tasks:
            backlog[task.priority][task.task_id] = task

    async def read(
        self, key: TaskQueueKey, priority: int, after_task_id: int, limit: int
    ) -> list[BacklogTask]:
        rules.check_backlog_read(key, priority, after_task_id)
        tasks = (self._queues.get(key) or _Queue(0)).backlog[priority]
        return [tasks[task_id] for task_id in keys_after(tasks, after_task_id, limit)]

    async def acknowledge(
        self, lease: TaskQueueLease, priority: int, through_task_id: int, *, after_task_id: int = 0
    ) -> None:
        rules.check_backlog_range(priority, after_task_id, through_task_id)
        remove_through(self._fenced(lease).backlog[priority], through_task_id, after_task_id)

    async def save_settings(self, lease: TaskQueueLease, settings: bytes) -> None:
        rules.check_settings(settings)
        self._fenced(lease).settings = settings

    async def list_queues(self, after: TaskQueueKey | None, limit: int) -> list[TaskQueueKey]:
        if after is not None:
            rules.check_queue_key(after)
        return list(keys_after(self._queues, after, limit))

    async def delete_queue(self, lease: TaskQueueLease) -> None:
        self._range_floor = max(self._range_floor, self._fenced(lease).range_id)
        del self._queues[lease.key]

    def _fenced(self, lease: TaskQueueLease) -> _Queue:
        rules.check_queue_lease(lease)
        queue = self._queues.get(lease.key)
        if queue is None or queue.range_id != lease.range_id:
            raise rules.queue_lost(lease.key, queue.owner if queue else "")
        return queue
