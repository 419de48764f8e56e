"""The deadline of the call that the current task is serving."""

import asyncio
from contextvars import ContextVar

LONG_POLL_SECONDS = 20.0
_ANSWER_MARGIN_SECONDS = 1.0

deadline: ContextVar[float | None] = ContextVar("deadline", default=None)
"""When the caller stops waiting, in the event loop's time. Transports carry it over each hop."""


def seconds_left(at_most: float) -> float:
    """Return how long a handler may wait before its deadline."""
    expires_at = deadline.get()
    if expires_at is None:
        return at_most
    return max(0.0, min(at_most, expires_at - asyncio.get_running_loop().time()))


def long_poll_seconds(at_most: float = LONG_POLL_SECONDS) -> float:
    """Return how long a long poll may wait, so that an empty answer still arrives in time."""
    left = seconds_left(at_most + _ANSWER_MARGIN_SECONDS)
    return min(at_most, left - min(_ANSWER_MARGIN_SECONDS, at_most / 4, left / 4))
