"""A partition of a task queue that routes by version, and so serves no polls itself.

Each version has a `VersionQueue` beside the partition, where its polls wait and its pinned tasks
are stored. The unversioned workers have one too. The partition keeps the backlog of tasks that are
not pinned, and chooses each one's version only when a poll asks for it. So that backlog follows
every change of the current or the ramping version.
"""

import asyncio
from collections import defaultdict
from typing import TYPE_CHECKING

from tt_persist._api.versions import version_id
from tt_persist._cluster.matching_pb2 import VersionDirective
from tt_persist._cluster.routing import Routing
from tt_persist._roles.matching.dependencies import MatchingDependencies
from tt_persist._roles.matching.durable import BUSY_POLLER_SECONDS, DurablePartition, Unload
from tt_persist._roles.matching.forwarding import ChildPartition, RootPartition
from tt_persist._roles.matching.matcher import ReservedTask
from tt_persist._roles.matching.subqueues import Subqueue, Task
from tt_persist._roles.matching.versions.destinations import destination
from tt_persist._roles.matching.versions.lines import Line
from tt_persist.tasks import TakenQueue, TaskType

if TYPE_CHECKING:
    from tt_persist._roles.matching.versions.version_queue import VersionQueue

PASSED_OVER_TASKS = 1000
"""How many tasks of one priority may wait in memory for one version while another's go on."""
PASSED_OVER_KEY_TASKS = 50
"""How many of those may be of one fairness key that has to wait, during a ramp."""
ABSENT_SECONDS = 10.0
"""How long a version may neither poll nor take a task, before its tasks must make way."""
_RECHECK_SECONDS = 1.0


class RoutedPartition(DurablePartition):
    """The backlog that all versions share, and the routing that divides it among them."""

    is_routed = True
    routing: Routing

    def __init__(self, deps: MatchingDependencies, taken: TakenQueue, unload: Unload) -> None:
        self.queues: dict[str, VersionQueue] = {}
        """The versions' queues that are loaded, in the order in which they get their turns."""
        self._sorted: defaultdict[Subqueue, dict[str, Line]] = defaultdict(dict)
        """The tasks that have left the head of each subqueue, by the version that they wait for."""
        self._held_up: set[tuple[Subqueue, str]] = set()
        """The subqueues and versions for which a call of `_make_way` is due."""
        self._unseen: dict[tuple[Subqueue, str], int] = {}
        """How many more tasks must make way for a version to have seen the whole subqueue."""
        self._is_pump_due = False
        self._set_routing(Routing([]))
        super().__init__(deps, taken, unload)
        self._read_routing()

    def destination_of(self, task: Task) -> str:
        queued = task.queued
        return destination(self.routing, self.task_type, queued.workflow_id, queued.directive)

    def reserve_by_version(
        self, priority: int, workflow_id: str, directive: VersionDirective
    ) -> ReservedTask | None:
        queue = self.queues.get(destination(self.routing, self.task_type, workflow_id, directive))
        return None if queue is None else queue.reserve_by_version(priority, workflow_id, directive)

    def next_subqueue_for(self, version: str) -> Subqueue | None:
        """Return the most urgent subqueue that has a task for a version, or may have one soon."""
        for subqueue in self.subqueues.by_urgency:
            if self.is_ready(version, subqueue) or self._look_for(version, subqueue):
                return subqueue
        return None

    def is_ready(self, version: str, subqueue: Subqueue) -> bool:
        """Say whether the version's next task there is in memory, and its key need not wait."""
        if (line := self._sorted[subqueue].get(version)) is None:
            return False
        flow = line.turns.first(self._loop.time(), self.queues[version]._key_wait_seconds)
        if line.turns.has_resting():
            self._pump_by(line.turns.wakes_at())
        return flow is not None

    def take(self, version: str, subqueue: Subqueue) -> Task:
        """Hand out a task that is ready. It is finished, put back or retried at this partition."""
        if self._is_full(subqueue):
            self._pump_soon()
        now, keys, line = self._loop.time(), self.rate_limit.keys, self._sorted[subqueue][version]
        task = line.take(now, self.queues[version]._key_wait_seconds)
        assert task is not None
        if keys.per_second:
            keys.charge(task.queued, now)
        if not line.count:
            del self._sorted[subqueue][version]
        if keys.is_in_use:
            subqueue.wake(task)
            if line.count:
                # Or a key that is new to the backlog would wait until the whole line had gone.
                self._look_for(version, subqueue)
        return task

    def weight_for(self, version: str, subqueue: Subqueue) -> int:
        """Return the weight of the keys that are ready for a version, in the units of `Turns`."""
        places = (subqueue, self._sorted[subqueue].get(version))
        return max((each.turns.ready_weight for each in places if each and each.turns), default=0)

    def wake_key(self, task: Task) -> None:
        subqueue = self.subqueues[task.subqueue.priority]
        subqueue.wake(task)
        for line in self._sorted[subqueue].values():
            line.wake(task.queued.fairness_key)

    def count_waiting_for(self, version: str) -> int:
        """Count the tasks that may go to a version. Those that are not sorted yet all may."""
        count = 0
        for subqueue in self.subqueues.by_urgency:
            if (line := self._sorted[subqueue].get(version)) is not None:
                count += line.count
            if version in self._targets and not (subqueue.is_empty() or self._is_full(subqueue)):
                count += max(subqueue.waiting_count() - self._count_sorted(subqueue), 1)
        return count

    def heads(self, subqueue: Subqueue) -> list[Task]:
        lines = self._sorted[subqueue].values()
        return super().heads(subqueue) + [task for line in lines for task in line.heads()]

    def is_idle(self, seconds: float, now: float) -> bool:
        return not self.queues and super().is_idle(seconds, now)

    def dismiss(self, worker_instance_key: str, identity: str) -> None:
        for queue in self.queues.values():
            queue.dismiss(worker_instance_key, identity)

    async def loans_returned(self) -> None:
        await asyncio.gather(*(queue.loans_returned() for queue in self.queues.values()))

    def close(self) -> None:
        super().close()
        for queue in list(self.queues.values()):
            self._unload(queue)

    def _look_for(self, version: str, subqueue: Subqueue) -> bool:
        """Sort tasks until one is for the version. Say whether one is, or more are on their way."""
        if subqueue.is_empty() or not self._may_look(version):
            return False
        keys = self.rate_limit.keys
        while not self._is_full(subqueue) and not subqueue.is_empty():
            flow = self._next_flow(subqueue) if keys.is_in_use else subqueue.plain
            if flow is None or not (source := flow.next_source()):
                return flow is not None
            task = subqueue.take(flow, source)
            if flow.has_unread:
                self._on_unread(flow)
            if self._sort(subqueue, task) != version:
                self._pump_soon()
            elif self.is_ready(version, subqueue):
                return True
        if self._is_held_up(version, subqueue) and (subqueue, version) not in self._held_up:
            self._held_up.add((subqueue, version))
            self._loop.call_later(_RECHECK_SECONDS, self._make_way, version, subqueue)
        return False

    def _is_held_up(self, version: str, subqueue: Subqueue) -> bool:
        """Say whether other versions' tasks fill the lines, and this one's may be behind them."""
        if not self._is_full(subqueue) or version in self._sorted[subqueue]:
            return False
        return not subqueue.is_empty() and self._unseen.get((subqueue, version), 1) > 0

    def _make_way(self, version: str, subqueue: Subqueue) -> None:
        """Move the lines of the versions that have no workers to the back of the backlog."""
        self._held_up.remove(key := (subqueue, version))
        if self.closed or not self._is_held_up(version, subqueue):
            return
        lines = self._sorted[subqueue]
        self._unseen.setdefault(key, subqueue.waiting_count())
        for absent in list(filter(self._is_absent, lines)):
            for task in lines.pop(absent):
                self._unseen[key] -= 1
                self._move_to_back(task)
        self._pump()

    def _is_absent(self, version: str) -> bool:
        queue = self.queues.get(version)
        return queue is None or not queue.has_worked_within(ABSENT_SECONDS, self._loop.time())

    def _store(self, task: Task) -> None:
        if self._unseen:
            self._unseen.pop((task.subqueue, self.destination_of(task)), None)
        super()._store(task)

    def _sort(self, subqueue: Subqueue, task: Task) -> str:
        """Put a task into the line of its version, and return that version."""
        by_version, version = self._sorted[subqueue], self.destination_of(task)
        if version not in by_version:
            by_version[version] = Line(self.rate_limit.keys)
        by_version[version].add(task)
        return version

    def _key_wait_seconds(self, task: Task, now: float) -> float:
        # A key that has to wait in a line must not fill it, which would hold up every other key.
        most = PASSED_OVER_KEY_TASKS if self.routing.is_ramping else 1
        for line in self._sorted[task.subqueue].values():
            if line.count_resting(task.queued.fairness_key) >= most:
                return _RECHECK_SECONDS
        return super()._key_wait_seconds(task, now)

    def _may_look(self, version: str) -> bool:
        """Say whether a version's polls sort the backlog, which takes tasks out of their order.

        A version that is no target may still have activities there, from before it first polled
        this queue. It looks for them only while no target's polls would come upon them.
        """
        if version in self._targets:
            return True
        if self.task_type is not TaskType.ACTIVITY or not version:
            return False
        now = self._loop.time()
        targets = filter(None, map(self.queues.get, self._targets))
        return not any(each.pollers.seen_within(BUSY_POLLER_SECONDS, now) for each in targets)

    def _count_sorted(self, subqueue: Subqueue) -> int:
        return sum(line.count for line in self._sorted[subqueue].values())

    def _is_full(self, subqueue: Subqueue) -> bool:
        return self._count_sorted(subqueue) >= PASSED_OVER_TASKS

    def _pump(self) -> None:
        self._is_pump_due = False
        if not self.closed:
            for queue in list(self.queues.values()):
                queue.pump()

    def _pump_soon(self) -> None:
        if not self._is_pump_due:
            self._is_pump_due = True
            self._loop.call_soon(self._pump)

    def _on_stored(self) -> None:
        self._read_routing()
        super()._on_stored()

    def _read_routing(self) -> None:
        deployments = self.backlog.settings.deployments
        if list(deployments) == self.routing.deployments:
            return
        self._set_routing(Routing(deployments))
        self._unseen.clear()
        for subqueue, by_version in self._sorted.items():
            tasks = [task for line in by_version.values() for task in line]
            by_version.clear()
            for task in sorted(tasks, key=lambda task: task.task_id):
                self._sort(subqueue, task)
        for queue in self.queues.values():
            queue.reroute(self.routing)

    def _set_routing(self, routing: Routing) -> None:
        self.routing = routing
        self._targets = [version_id(routing.current.version)]
        if routing.is_ramping:
            self._targets.append(version_id(routing.ramping.version))


class RoutedRoot(RoutedPartition, RootPartition):
    """The root of a routed task queue. Its settings are the queue's record of its deployments."""


class RoutedChild(RoutedPartition, ChildPartition):
    """Another partition of a routed task queue. Its settings hold a copy of that record."""
