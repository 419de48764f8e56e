"""The limit on how fast a task queue dispatches its tasks."""

import math

from temporalio.api.enums.v1 import RateLimitSource

from tt_persist._api.errors import InvalidArgument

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

    def is_active(self, now: float) -> bool:
        """Say whether the limit has lately kept a task from a poller."""
        return self.per_second is not None and now - self._refused_at < _ACTIVE_WINDOW_SECONDS

    def configure(self, per_second: float | None, now: float) -> bool:
        """Set the operator's rate, and say whether the rate in force has changed."""
        self._configured = per_second
        return self._update(now)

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
