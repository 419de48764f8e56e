"""What the task store keeps."""

import enum
from collections.abc import Mapping
from typing import NamedTuple


class TaskType(enum.IntEnum):
    """What a task queue holds, numbered as in Temporal's `TaskQueueType`."""

    WORKFLOW = 1
    ACTIVITY = 2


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
