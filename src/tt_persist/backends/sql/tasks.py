"""The task store on SQL. Its batched writes are in each backend's `queues` module."""

import functools
import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from tt_persist.backends import rules
from tt_persist.backends.arguments import check_limit
from tt_persist.backends.codec import id_bytes, id_to_find, uuid_text, uuid_to_find
from tt_persist.backends.sql.database import Database, Row, clamp
from tt_persist.errors import OutcomeUnknown, StoreUnavailable
from tt_persist.tasks import BacklogTask, TakenQueue, TaskQueueKey, TaskQueueLease, TaskType

_IS_QUEUE = "namespace_id = $1 AND name = $2 AND task_type = $3"

_READ_LEASE = f"SELECT range_id, owner FROM tt_task_queues WHERE {_IS_QUEUE}"

_READ_CONTENTS = f"""
SELECT priority, count(*), NULL FROM tt_backlog WHERE queue_id = $4 GROUP BY priority
UNION ALL
SELECT NULL, NULL, settings FROM tt_task_queues WHERE {_IS_QUEUE}"""

_READ_BACKLOG = """
SELECT task_id, data FROM tt_backlog
WHERE queue_id = $1 AND priority = $2 AND task_id > $3 ORDER BY task_id LIMIT $4"""

_SAVE_SETTINGS = f"""
UPDATE tt_task_queues SET settings = $5 WHERE {_IS_QUEUE} AND range_id = $4 RETURNING range_id"""

_LIST_QUEUES = """
SELECT namespace_id, name, task_type FROM tt_task_queues
WHERE (namespace_id, name, task_type) > ($1, $2, $3)
ORDER BY namespace_id, name, task_type LIMIT $4"""


class QueueFence(NamedTuple):
    """A task queue's lease as it is stored."""

    namespace_id: bytes
    name: bytes
    task_type: int
    range_id: int
    queue_id: bytes


BacklogWrite = tuple[QueueFence, list[Row]]
"""A lease, and the tasks to append or the ranges of task IDs to acknowledge under it."""


class SqlTaskStore:
    """A `TaskStore` on SQLite or Postgres."""

    def __init__(self, db: Database) -> None:
        self._db = db

    async def take_queue(self, key: TaskQueueKey, owner: str) -> TakenQueue:
        rules.check_queue_key(key)
        stored_key, queue_id = _stored_key(key)
        item = (*stored_key, id_bytes(owner))
        range_id = await self._db.write(self._db.dialect.take_queue, item, key=key)
        try:
            # This is a statement of its own, to see the appends that the take-over waited for.
            rows = await self._db.query(_READ_CONTENTS, *stored_key, queue_id)
        except StoreUnavailable as error:
            raise OutcomeUnknown(f"the task queue was taken but not read: {error}") from error
        settings = next((row[2] for row in rows if row[0] is None), b"")
        backlog = dict(sorted((row[0], row[1]) for row in rows if row[0] is not None))
        return TakenQueue(TaskQueueLease(key, range_id, owner), settings, backlog)

    async def confirm_lease(self, lease: TaskQueueLease) -> None:
        rules.check_queue_lease(lease)
        stored = await self._stored_lease(lease.key)
        if stored.range_id != lease.range_id:
            raise rules.queue_lost(lease.key, stored.owner)

    async def append(self, lease: TaskQueueLease, tasks: Sequence[BacklogTask]) -> None:
        size_bytes = rules.check_append(lease, tasks)
        item = (_fence(lease), [(task.priority, task.task_id, task.data) for task in tasks])
        if await self._db.write(self._db.dialect.append_backlog, item, size_bytes):
            raise await self._lost(lease)

    async def read(
        self, key: TaskQueueKey, priority: int, after_task_id: int, limit: int
    ) -> list[BacklogTask]:
        rules.check_backlog_read(key, priority, after_task_id)
        check_limit(limit)
        _, queue_id = _stored_key(key)
        rows = await self._db.query(_READ_BACKLOG, queue_id, priority, clamp(after_task_id), limit)
        return [BacklogTask(priority, task_id, data) for task_id, data in rows]

    async def acknowledge(
        self, lease: TaskQueueLease, priority: int, through_task_id: int, *, after_task_id: int = 0
    ) -> None:
        rules.check_backlog_range(priority, after_task_id, through_task_id)
        item = (_fence(lease), [(priority, after_task_id, through_task_id)])
        if await self._db.write(self._db.dialect.acknowledge_backlog, item):
            raise await self._lost(lease)

    async def save_settings(self, lease: TaskQueueLease, settings: bytes) -> None:
        rules.check_settings(settings)
        if not await self._db.change(_SAVE_SETTINGS, *_fence(lease)[:4], settings):
            raise await self._lost(lease)

    async def list_queues(self, after: TaskQueueKey | None, limit: int) -> list[TaskQueueKey]:
        check_limit(limit)
        bound = (b"", b"", 0)
        if after is not None:
            rules.check_queue_key(after)
            bound, _ = _stored_key(after)
        return [
            TaskQueueKey(uuid_text(namespace_id), name.decode(), TaskType(task_type))
            for namespace_id, name, task_type in await self._db.query(_LIST_QUEUES, *bound, limit)
        ]

    async def delete_queue(self, lease: TaskQueueLease) -> None:
        if await self._db.write(self._db.dialect.delete_queue, _fence(lease), key=lease.key):
            raise await self._lost(lease)

    async def _stored_lease(self, key: TaskQueueKey) -> TaskQueueLease:
        rows = await self._db.query(_READ_LEASE, *_stored_key(key)[0])
        range_id, owner = rows[0] if rows else (0, b"")
        return TaskQueueLease(key, range_id, owner.decode())

    async def _lost(self, lease: TaskQueueLease) -> Exception:
        return rules.queue_lost(lease.key, (await self._stored_lease(lease.key)).owner)


@functools.lru_cache(maxsize=1024)
def _stored_key(key: TaskQueueKey) -> tuple[tuple[bytes, bytes, int], bytes]:
    """Return the key's columns, and its ID in the backlog."""
    columns = uuid_to_find(key.namespace_id), id_to_find(key.name), int(key.task_type)
    return columns, queue_id_of(*columns)


def queue_id_of(namespace_id: bytes, name: bytes, task_type: int) -> bytes:
    """Return the digest that stands for a queue in the backlog. It is a stored format."""
    return hashlib.blake2b(namespace_id + bytes([task_type]) + name, digest_size=16).digest()


def _fence(lease: TaskQueueLease) -> QueueFence:
    rules.check_queue_lease(lease)
    stored_key, queue_id = _stored_key(lease.key)
    return QueueFence(*stored_key, lease.range_id, queue_id)
