"""The task store's contract: the leases, settings and backlogs of Matching's task queues."""

import enum
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

__all__ = ["BacklogTask", "TakenQueue", "TaskQueueKey", "TaskQueueLease", "TaskStore", "TaskType"]


class TaskType(enum.IntEnum):
    """What a task queue holds, numbered as in Temporal's `TaskQueueType`."""

    WORKFLOW = 1
    ACTIVITY = 2
    NEXUS = 3
    """Such a queue has a lease and settings, and never a stored task."""


class TaskQueueKey(NamedTuple):
    """The name of one partition of a task queue."""

    namespace_id: str
    name: str
    task_type: TaskType


class TaskQueueLease(NamedTuple):
    """The right to write to a task queue, which lasts until its range ID is raised again."""

    key: TaskQueueKey
    range_id: int
    owner: str


class TakenQueue(NamedTuple):
    """A fresh lease, the queue's opaque settings, and how many tasks wait at each priority."""

    lease: TaskQueueLease
    settings: bytes
    backlog: Mapping[int, int]


class BacklogTask(NamedTuple):
    """A task that no poller was ready for. Its ID comes from the lease: `range_id << 20` and up."""

    priority: int
    task_id: int
    data: bytes


class TaskStore(Protocol):
    """Task queues, with their settings and backlogs, that one owner writes at a time.

    Every write names a lease and raises `OwnershipLost` unless its range ID is the stored one,
    `OutcomeUnknown` if the connection is lost, or `StoreUnavailable` if it could not be made. A
    write that returns is durable. Names and owners are anything up to 2,000 bytes, and one write is
    at most 256 MiB. A value beyond that, or of the wrong type, is an `InvalidRequest`.
    """

    async def take_queue(self, key: TaskQueueKey, owner: str) -> TakenQueue:
        """Create the queue if it is new, and raise its range ID by one.

        Once this returns, no write under an older range ID can commit, and every write
        acknowledged before is visible.
        """

    async def confirm_lease(self, lease: TaskQueueLease) -> None:
        """Raise `OwnershipLost` if the queue has been taken since. Writes nothing."""

    async def append(self, lease: TaskQueueLease, tasks: Sequence[BacklogTask]) -> None:
        """Add all of the tasks or none. An ID outside the lease's range is an `InvalidRequest`.

        Priorities run from 0 to 32,767. A task that is stored already is a `VersionConflict`.
        """

    async def read(
        self, key: TaskQueueKey, priority: int, after_task_id: int, limit: int
    ) -> list[BacklogTask]:
        """Return up to `limit` tasks of one priority above `after_task_id`, in ID order."""

    async def acknowledge(
        self, lease: TaskQueueLease, priority: int, through_task_id: int, *, after_task_id: int = 0
    ) -> None:
        """Remove the tasks of one priority above `after_task_id`, through `through_task_id`."""

    async def save_settings(self, lease: TaskQueueLease, settings: bytes) -> None:
        """Replace the queue's opaque settings, which `take_queue` returns."""

    async def list_queues(self, after: TaskQueueKey | None, limit: int) -> list[TaskQueueKey]:
        """Return up to `limit` keys after this one, by namespace ID, the name's bytes and type."""

    async def delete_queue(self, lease: TaskQueueLease) -> None:
        """Remove the queue and its backlog. No lease taken before is ever valid again."""
