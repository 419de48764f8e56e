"""Nanosecond integers to and from protobuf times, cheaper than the well-known types' methods."""

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

SECOND_NS = 1_000_000_000
LONGEST_DURATION_NS = 100 * 365 * 86_400 * SECOND_NS
"""Longer durations are cut to this, as in Temporal, so that a deadline fits in 64 bits."""


def duration_ns(duration: Duration) -> int:
    """Negative durations stay negative, for the caller to refuse."""
    total = duration.seconds * SECOND_NS + duration.nanos
    return total if total < LONGEST_DURATION_NS else LONGEST_DURATION_NS


def timestamp_ns(timestamp: Timestamp) -> int:
    return timestamp.seconds * SECOND_NS + timestamp.nanos


def set_ns(target: Duration | Timestamp, value_ns: int) -> None:
    target.seconds, target.nanos = divmod(value_ns, SECOND_NS)
