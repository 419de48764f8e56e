"""Matching's metrics. No label holds a name that users choose, so the series are few."""

from prometheus_client import Counter, Gauge

from tt_persist.metrics import REGISTRY
from tt_persist.tasks import TaskType

_BACKLOG = Gauge(
    "tt_persist_matching_backlog_tasks",
    "Stored tasks that wait for a poller, in loaded task queues.",
    ["task_type"],
    registry=REGISTRY,
)
_MATCHES = Counter(
    "tt_persist_matching_matches",
    "Tasks started for a poller, by where they came from: sync, backlog or forwarded.",
    ["task_type", "source"],
    registry=REGISTRY,
)
_START_FAILURES = Counter(
    "tt_persist_matching_start_failures",
    "Attempts to start a task that failed and will be repeated.",
    ["task_type"],
    registry=REGISTRY,
)
_LEASE_CHANGES = Counter(
    "tt_persist_matching_lease_changes",
    "Task queue leases taken, retaken and lost.",
    ["change"],
    registry=REGISTRY,
)
LEASES_TAKEN = _LEASE_CHANGES.labels("taken")
LEASES_RETAKEN = _LEASE_CHANGES.labels("retaken")
LEASES_LOST = _LEASE_CHANGES.labels("lost")


class TypeMetrics:
    """The series of one task type, looked up once."""

    def __init__(self, task_type: TaskType) -> None:
        label = task_type.name.lower()
        self.backlog = _BACKLOG.labels(label)
        sources = ("sync", "backlog", "forwarded")
        self.matches = {source: _MATCHES.labels(label, source) for source in sources}
        self.start_failures = _START_FAILURES.labels(label)


BY_TYPE = {task_type: TypeMetrics(task_type) for task_type in TaskType}
