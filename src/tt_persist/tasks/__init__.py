"""The task store: the leases, settings and backlogs of Matching's task queues."""

from tt_persist.tasks.records import BacklogTask, TakenQueue, TaskQueueKey, TaskQueueLease, TaskType
from tt_persist.tasks.store import TaskStore

__all__ = ["BacklogTask", "TakenQueue", "TaskQueueKey", "TaskQueueLease", "TaskStore", "TaskType"]
