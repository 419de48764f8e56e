"""One database's stores."""

from dataclasses import dataclass

from tt_persist.execution import ExecutionStore
from tt_persist.hosts import ClockStore, HostStore
from tt_persist.namespaces import NamespaceStore
from tt_persist.outbox import OutboxStore
from tt_persist.tasks import TaskStore
from tt_persist.visibility import VisibilityStore

__all__ = [
    "ClockStore",
    "ExecutionStore",
    "HostStore",
    "NamespaceStore",
    "OutboxStore",
    "Stores",
    "TaskStore",
    "VisibilityStore",
]


@dataclass(frozen=True, slots=True)
class Stores:
    """The open stores of one database, which is all that a backend has to supply."""

    executions: ExecutionStore
    tasks: TaskStore
    namespaces: NamespaceStore
    visibility: VisibilityStore
    hosts: HostStore
    outbox: OutboxStore | None = None
    """The outbox, or None where no application can share a transaction, as in memory."""
    clock: ClockStore | None = None
    """The record of workflow time, or None where nothing outlives the process, as in memory."""
    may_be_served: bool = True
    """Whether a `Server` may run on them. A SQLite file must be opened with `serving=True`."""
