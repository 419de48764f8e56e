"""History's methods for workflows that are not public RPCs. The target's name is a workflow ID."""

from google.protobuf.empty_pb2 import Empty
from temporalio.api.workflowservice import v1 as api

from tt_persist._cluster.calls import Method
from tt_persist._cluster.history import SERVICE
from tt_persist._cluster.history_pb2 import RunReference
from tt_persist._kinds.workflow import calls_pb2 as pb
from tt_persist._kinds.workflow.nexus_pb2 import RecordAttemptRequest

GET_HISTORY = Method(
    SERVICE, "GetHistory", pb.GetHistoryRequest, api.GetWorkflowExecutionHistoryResponse
)

# Other runs call these from their transfer tasks, so a repeat must have no further effect.
START_ON_BEHALF = Method(
    SERVICE, "StartOnBehalf", pb.StartOnBehalfRequest, api.StartWorkflowExecutionResponse
)
RELEASE_CHILD = Method(SERVICE, "ReleaseChild", RunReference, Empty)
RECORD_CHILD_CLOSED = Method(SERVICE, "RecordChildClosed", pb.RecordChildClosedRequest, Empty)
SIGNAL_FROM_WORKFLOW = Method(SERVICE, "SignalFromWorkflow", pb.SignalFromWorkflowRequest, Empty)
CANCEL_FROM_WORKFLOW = Method(SERVICE, "CancelFromWorkflow", pb.CancelFromWorkflowRequest, Empty)
CONTROL_ACTIVITIES = Method(SERVICE, "ControlActivities", pb.ControlActivitiesRequest, Empty)
FIND_CHAIN_ENDING = Method(SERVICE, "FindChainEnding", pb.ChainReference, pb.ChainEnding)
DELETE_CHAIN_FROM = Method(SERVICE, "DeleteChainFrom", pb.ChainReference, Empty)
RECORD_NEXUS_ATTEMPT = Method(SERVICE, "RecordNexusAttempt", RecordAttemptRequest, Empty)

RECORD_SCHEDULED_CHAIN_CLOSED = Method(
    SERVICE, "RecordScheduledChainClosed", pb.ScheduledChainClosed, Empty
)
"""The schedule that started the chain serves this, so the target's name is a schedule ID."""
