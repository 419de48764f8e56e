"""The limits on how fast a task queue dispatches its tasks."""

import math

from temporalio.api.enums.v1 import RateLimitSource
from temporalio.api.taskqueue.v1 import RateLimitConfig, TaskQueueConfig

from tt_persist._api.errors import InvalidArgument
from tt_persist._roles.matching.fairness.policy import KeyPolicy

# This is longer than a long poll, so a limit lapses only when the workers that set it are gone.
_WORKER_RATE_LIFETIME_SECONDS = 120.0
_ACTIVE_WINDOW_SECONDS = 30.0


def check_rate(per_second: float, name: str) -> None:
    if not per_second >= 0:
        raise InvalidArgument(f"{name} must be a number that is not negative; got {per_second}.")


class RateLimit:
    """A token bucket that holds one second's tokens. A configured rate overrides the workers'."""

    def __init__(self) -> None:
        self.per_second: float | None = None
        self.keys = KeyPolicy()
        self._configured: float | None = None
        self._from_worker: float | None = None
        self._from_worker_until = 0.0
        self._tokens = 0.0
        self._filled_at = 0.0
        self._refused_at = -math.inf

    @property
    def source(self) -> RateLimitSource.ValueType:
        if self._configured is not None:
            return RateLimitSource.RATE_LIMIT_SOURCE_API
        return RateLimitSource.RATE_LIMIT_SOURCE_WORKER

    @property
    def is_set(self) -> bool:
        """Whether the queue has a limit, or each of its fairness keys has."""
        return self.per_second is not None or self.keys.per_second is not None

    @property
    def is_paused(self) -> bool:
        return 0 in (self.per_second, self.keys.per_second)

    def is_active(self, now: float) -> bool:
        """Say whether a limit has lately kept a task from a poller."""
        return self.is_set and now - self._refused_at < _ACTIVE_WINDOW_SECONDS

    def configure(self, config: TaskQueueConfig, now: float) -> bool:
        """Take the operator's rates and weights, and say whether those in force have changed."""
        self._configured = _rate_in(config.queue_rate_limit)
        key_rate = _rate_in(config.fairness_keys_rate_limit_default)
        return self.keys.configure(config.fairness_weight_overrides, key_rate) | self._update(now)

    def note_poll(self, per_second: float | None, now: float) -> bool:
        """Take note of the rate that a poll names, and say whether the rate in force changed."""
        if per_second is not None:
            self._from_worker_until = now + _WORKER_RATE_LIFETIME_SECONDS
        elif now < self._from_worker_until:
            return False
        self._from_worker = per_second
        return self._update(now)

    def take(self, now: float) -> float:
        """Take a token and return zero, or return the seconds until there is one."""
        if self.per_second is None:
            return 0.0
        self._fill(self.per_second, now)
        if self.per_second and self._tokens >= 1:
            self._tokens -= 1
            return 0.0
        self._refused_at = now
        return (1 - self._tokens) / self.per_second if self.per_second else math.inf

    def note_refusal(self, now: float) -> None:
        self._refused_at = now

    def refund(self) -> None:
        self._tokens += 1

    def _fill(self, per_second: float, now: float) -> None:
        earned = (now - self._filled_at) * per_second
        self._tokens = min(self._tokens + earned, max(per_second, 1.0))
        self._filled_at = now

    def _update(self, now: float) -> bool:
        per_second = self._from_worker if self._configured is None else self._configured
        if per_second == math.inf:
            per_second = None
        if per_second == self.per_second:
            return False
        if self.per_second is None:
            self._tokens, self._filled_at = math.inf, now
        else:
            self._fill(self.per_second, now)
        self.per_second = per_second
        return True


def _rate_in(limit: RateLimitConfig) -> float | None:
    return limit.rate_limit.requests_per_second if limit.HasField("rate_limit") else None
