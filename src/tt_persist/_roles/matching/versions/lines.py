"""The tasks that have left a routed partition's backlog, and wait in memory for one version."""

from collections.abc import Callable, Iterator

from tt_persist._roles.matching.fairness.flows import NO_LANE, Flow
from tt_persist._roles.matching.fairness.policy import KeyPolicy
from tt_persist._roles.matching.fairness.turns import Turns
from tt_persist._roles.matching.subqueues import Task
from tt_persist.ownership._task_queues.lanes import Tally


class Line:
    """One version's tasks of one priority. Their keys take turns here as they do in a backlog."""

    def __init__(self, policy: KeyPolicy) -> None:
        self.turns = Turns(policy)
        self.count = 0
        self._flows: dict[str, Flow] = {}

    def __iter__(self) -> Iterator[Task]:
        return (task for flow in self._flows.values() for task in flow.buffer)

    def add(self, task: Task) -> None:
        key = task.queued.fairness_key
        if key not in self._flows:
            self._flows[key] = Flow(NO_LANE, Tally(), key)
        self._flows[key].buffer.append(task)
        self.turns.enter(self._flows[key])
        self.count += 1

    def take(self, now: float, wait_seconds_of: Callable[[Task, float], float]) -> Task | None:
        if (flow := self.turns.first(now, wait_seconds_of)) is None:
            return None
        task = flow.buffer.popleft()
        self.count -= 1
        self.turns.note_served(flow)
        if flow.buffer:
            self.turns.enter(flow)
        else:
            del self._flows[task.queued.fairness_key]
        return task

    def count_resting(self, key: str) -> int:
        """Count a key's tasks, if it has to wait."""
        flow = self._flows.get(key)
        return len(flow.buffer) if flow is not None and self.turns.is_resting(flow) else 0

    def wake(self, key: str) -> None:
        if key in self._flows:
            self.turns.wake(self._flows[key])

    def heads(self) -> list[Task]:
        return [flow.buffer[0] for flow in self._flows.values()]
