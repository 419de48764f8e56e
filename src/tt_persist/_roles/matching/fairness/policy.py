"""What an operator has set for a task queue's fairness keys: their weights and their rate limit."""

import math
from collections import OrderedDict
from collections.abc import Mapping

from tt_persist._cluster.matching_pb2 import QueuedTask

ROUND = 1_000_000
"""The virtual time in which a key of weight 1 gets one task dispatched."""
MIN_WEIGHT = 0.001
MAX_WEIGHT = 1000.0
LIMITED_KEYS = 100_000
"""How many keys' recent dispatches are remembered. A key that is forgotten may burst again."""
_BURST_SECONDS = 1.0
_ROUNDING_SECONDS = 1e-6


class KeyPolicy:
    """The weights of a task queue's keys, and the rate limit that each of them has."""

    def __init__(self) -> None:
        self.overrides: Mapping[str, float] = {}
        self.per_second: float | None = None
        """The limit of a key of weight 1."""
        self.is_in_use = False
        """Whether a task has had a key, or keys have had a limit. Until then, no turns are kept."""
        self.revision = 0
        """A number that rises whenever the weights or the limit change."""
        self._paid_until: OrderedDict[str, float] = OrderedDict()
        """When each key will have earned what it has been given, least recently served first."""

    def configure(self, overrides: Mapping[str, float], per_second: float | None) -> bool:
        """Set the weights and the limit, and say whether either has changed."""
        overrides, per_second = dict(overrides), None if per_second == math.inf else per_second
        if (overrides, per_second) == (self.overrides, self.per_second):
            return False
        # A debt that was run up at a lower rate would delay the effect of a higher one.
        if per_second != self.per_second:
            self._paid_until.clear()
        for key, _ in overrides.items() ^ self.overrides.items():
            self._paid_until.pop(key, None)
        self.overrides, self.per_second = overrides, per_second
        self.is_in_use |= per_second is not None
        self.revision += 1
        return True

    def stride(self, task: QueuedTask) -> int:
        """Return the virtual time that a task costs its key."""
        return round(ROUND / self._weight(task))

    def wait_seconds(self, task: QueuedTask, now: float) -> float:
        """Return how long the task's key must wait before the limit lets the task go."""
        if not self.per_second:
            return 0.0 if self.per_second is None else math.inf
        credit_seconds = max(0.0, _BURST_SECONDS - self._interval_seconds(task))
        seconds = self._paid_until.get(task.fairness_key, now) - credit_seconds - now
        return seconds if seconds > _ROUNDING_SECONDS else 0.0

    def charge(self, task: QueuedTask, now: float) -> None:
        paid_until, key = self._paid_until, task.fairness_key
        paid_until[key] = max(paid_until.pop(key, now), now) + self._interval_seconds(task)
        while len(paid_until) > LIMITED_KEYS or next(iter(paid_until.values()), now) < now:
            paid_until.popitem(last=False)

    def refund(self, task: QueuedTask) -> None:
        if task.fairness_key in self._paid_until:
            self._paid_until[task.fairness_key] -= self._interval_seconds(task)

    def _interval_seconds(self, task: QueuedTask) -> float:
        assert self.per_second
        return 1 / (self.per_second * self._weight(task))

    def _weight(self, task: QueuedTask) -> float:
        weight = self.overrides.get(task.fairness_key, task.fairness_weight)
        return min(max(weight, MIN_WEIGHT), MAX_WEIGHT) if weight > 0 else 1.0
