"""What a housekeeping host is given at its start."""

from collections.abc import Collection
from dataclasses import dataclass

from tt_persist._cluster.dependencies import Dependencies
from tt_persist.execution import ExecutionStore
from tt_persist.hosts import HostStore
from tt_persist.namespaces import NamespaceRegistry
from tt_persist.tasks import TaskStore
from tt_persist.visibility import VisibilityStore


@dataclass(slots=True, kw_only=True)
class HousekeepingDependencies(Dependencies):
    """What a housekeeping host can reach. It reads runs, and changes them only through History."""

    executions: ExecutionStore
    tasks: TaskStore
    hosts: HostStore
    visibility: VisibilityStore
    namespaces: NamespaceRegistry
    kinds: Collection[int]
    """The number of every kind of run that the server has."""
