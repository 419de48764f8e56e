"""Shard leases, runs, histories and the transfer, timer and visibility queues."""

from tt_persist.execution.records import (
    TASK_ID_RANGE_BITS,
    Commit,
    CurrentRun,
    EventBatch,
    Kind,
    PointerMove,
    Queue,
    QueueTask,
    RunDelete,
    RunWrite,
    ShardLease,
    StoredRun,
    TimerKey,
    TimerTask,
    WorkflowKey,
    shard_of,
)
from tt_persist.execution.store import ExecutionStore

__all__ = [
    "TASK_ID_RANGE_BITS",
    "Commit",
    "CurrentRun",
    "EventBatch",
    "ExecutionStore",
    "Kind",
    "PointerMove",
    "Queue",
    "QueueTask",
    "RunDelete",
    "RunWrite",
    "ShardLease",
    "StoredRun",
    "TimerKey",
    "TimerTask",
    "WorkflowKey",
    "shard_of",
]
