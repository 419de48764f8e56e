"""History's methods for schedules. The target's name is a schedule ID."""

from google.protobuf.empty_pb2 import Empty
from temporalio.api.workflowservice import v1 as api

from tt_persist._cluster.calls import Method
from tt_persist._cluster.history import SERVICE
from tt_persist._kinds.workflow.calls_pb2 import ScheduledChainClosed

CREATE = Method(SERVICE, "CreateSchedule", api.CreateScheduleRequest, api.CreateScheduleResponse)
UPDATE = Method(SERVICE, "UpdateSchedule", api.UpdateScheduleRequest, api.UpdateScheduleResponse)
PATCH = Method(SERVICE, "PatchSchedule", api.PatchScheduleRequest, api.PatchScheduleResponse)
DELETE = Method(SERVICE, "DeleteSchedule", api.DeleteScheduleRequest, api.DeleteScheduleResponse)
DESCRIBE = Method(
    SERVICE, "DescribeSchedule", api.DescribeScheduleRequest, api.DescribeScheduleResponse
)
LIST_MATCHING_TIMES = Method(
    SERVICE,
    "ListScheduleMatchingTimes",
    api.ListScheduleMatchingTimesRequest,
    api.ListScheduleMatchingTimesResponse,
)

RECORD_CHAIN_CLOSED = Method(SERVICE, "RecordScheduledChainClosed", ScheduledChainClosed, Empty)
"""From a workflow that the schedule started. A repeat has no further effect."""
