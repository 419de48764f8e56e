"""The two headers that tell a Nexus handler how much time it has."""

import math

from tt_persist._api.times import MAX_DURATION_NS, SECOND_NS
from tt_persist._runtime.durations import DurationFormat

REQUEST = "request-timeout"
OPERATION = "operation-timeout"

_FORMAT = DurationFormat(number=r"[0-9]{1,20}(?:\.[0-9]{1,20})?")
_MAX_LENGTH = 100


def read(text: str) -> float | None:
    """Return the seconds in a header such as `1500ms`, or None if it is no duration."""
    duration_ns = _FORMAT.parse_ns(text) if len(text) <= _MAX_LENGTH else None
    return None if duration_ns is None else min(int(duration_ns), MAX_DURATION_NS) / SECOND_NS


def write(seconds: float) -> str:
    """Return whole milliseconds, and at least one, since a zero would mean no timeout."""
    return f"{max(math.floor(seconds * 1000), 1)}ms"
