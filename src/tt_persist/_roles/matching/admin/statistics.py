"""The pollers and the figures of a loaded partition, in the messages that describe a task queue."""

import math
from collections.abc import Iterable, Mapping

from temporalio.api.taskqueue.v1 import PollerInfo, TaskQueueStats
from temporalio.api.workflowservice.v1 import DescribeTaskQueueResponse

from tt_persist._api.times import duration_ns, set_ns, timestamp_ns
from tt_persist._api.versions import version_id
from tt_persist._cluster.matching_pb2 import DescribeVersionResponse
from tt_persist._cluster.routing import Routing
from tt_persist._roles.matching.partition import Partition
from tt_persist._roles.matching.subqueues import DEFAULT_PRIORITY

Report = DescribeTaskQueueResponse | DescribeVersionResponse


def stats_by_priority(partition: Partition, now: float, now_ns: int) -> dict[int, TaskQueueStats]:
    by_priority = {DEFAULT_PRIORITY: TaskQueueStats()}
    for subqueue in partition.subqueues.by_urgency:
        stats = TaskQueueStats(approximate_backlog_count=subqueue.waiting_count())
        stats.rate_limiting_active = partition.rate_limit.is_active(now)
        stats.tasks_add_rate, stats.tasks_dispatch_rate = subqueue.rates(now)
        ages_ns = [now_ns - task.queued.scheduled_at_ns for task in partition.heads(subqueue)]
        set_ns(stats.approximate_backlog_age, max([0, *ages_ns]))
        by_priority[subqueue.priority] = stats
    return by_priority


def share_of(routing: Routing, version: str) -> float:
    """Return the percentage of the tasks that are not pinned that goes to a version."""
    ramp = routing.ramp_percentage
    is_current = version == version_id(routing.current.version)
    return (100 - ramp) * is_current + ramp * (version == version_id(routing.ramping.version))


def add_stats(report: Report, parts: Mapping[int, TaskQueueStats], percentage: float = 100) -> None:
    """Add a share of some figures. As in Temporal, a share of a backlog is rounded up."""
    for priority, part in parts.items():
        count = math.ceil(part.approximate_backlog_count * percentage / 100)
        age_ns = duration_ns(part.approximate_backlog_age) if percentage else 0
        for total in (report.stats, report.stats_by_priority_key[priority]):
            total.approximate_backlog_count += count
            total.tasks_add_rate += part.tasks_add_rate * percentage / 100
            total.tasks_dispatch_rate += part.tasks_dispatch_rate * percentage / 100
            total.rate_limiting_active |= part.rate_limiting_active
            oldest_ns = max(duration_ns(total.approximate_backlog_age), age_ns)
            set_ns(total.approximate_backlog_age, oldest_ns)


def add_reports(report: Report, others: Iterable[Report]) -> None:
    """Add what other partitions report. A worker is listed once, with its latest poll."""
    pollers = list(report.pollers)
    for other in others:
        pollers.extend(other.pollers)
        add_stats(report, other.stats_by_priority_key)
    pollers.sort(key=lambda poller: timestamp_ns(poller.last_access_time))
    del report.pollers[:]
    report.pollers.extend({_worker_of(poller): poller for poller in pollers}.values())


def _worker_of(poller: PollerInfo) -> tuple[str, ...]:
    options = poller.deployment_options
    return poller.identity, options.deployment_name, options.build_id
