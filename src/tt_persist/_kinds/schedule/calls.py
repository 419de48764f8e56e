"""History's methods for schedules. The target's name is a schedule ID."""

from google.protobuf.empty_pb2 import Empty

from tt_persist._cluster.calls import Method
from tt_persist._cluster.history import SERVICE
from tt_persist._kinds.workflow.calls_pb2 import ScheduledChainClosed

RECORD_CHAIN_CLOSED = Method(SERVICE, "RecordScheduledChainClosed", ScheduledChainClosed, Empty)
"""From a workflow that the schedule started. A repeat has no further effect."""
