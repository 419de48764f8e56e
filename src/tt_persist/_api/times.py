"""Conversions between nanoseconds and protobuf times, cheaper than protobuf's own methods."""

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

MILLISECOND_NS = 1_000_000
SECOND_NS = 1_000_000_000
MAX_DURATION_NS = 100 * 365 * 86_400 * SECOND_NS
"""The length to which durations are cut, as in Temporal, so that a deadline fits in 64 bits."""


def duration_ns(duration: Duration) -> int:
    """Return the duration, cut to the maximum. A negative one is left for the caller to refuse."""
    total = duration.seconds * SECOND_NS + duration.nanos
    return total if total < MAX_DURATION_NS else MAX_DURATION_NS


def timestamp_ns(timestamp: Timestamp) -> int:
    return timestamp.seconds * SECOND_NS + timestamp.nanos


def set_ns(target: Duration | Timestamp, value_ns: int) -> None:
    target.seconds, target.nanos = divmod(value_ns, SECOND_NS)
