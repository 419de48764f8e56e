"""Exponential backoff between the attempts of something that keeps failing."""

from typing import NamedTuple


class Backoff(NamedTuple):
    """A wait that doubles with each failed attempt, up to a maximum."""

    first_seconds: float
    max_seconds: float

    def seconds_after(self, attempt: int) -> float:
        """Return how long to wait after this failed attempt, counted from 1."""
        # The exponent is capped, or a long outage would overflow the float.
        return min(self.first_seconds * 2.0 ** min(attempt - 1, 64), self.max_seconds)

    def ns_after(self, attempt: int) -> int:
        """Return the same in nanoseconds, in which a run keeps its deadlines."""
        return int(self.seconds_after(attempt) * 1e9)
