"""History's methods for workflows that are not public RPCs. The target's name is a workflow ID."""

from google.protobuf.empty_pb2 import Empty
from temporalio.api.workflowservice import v1 as api

from tt_persist._cluster.calls import Method
from tt_persist._cluster.history import SERVICE
from tt_persist._cluster.history_pb2 import RunReference
from tt_persist._kinds.workflow import calls_pb2 as messages

GET_HISTORY = Method(
    SERVICE, "GetHistory", messages.GetHistoryRequest, api.GetWorkflowExecutionHistoryResponse
)

# Other runs call these from their transfer tasks, so a repeat must have no further effect.
START_ON_BEHALF = Method(
    SERVICE, "StartOnBehalf", messages.StartOnBehalfRequest, api.StartWorkflowExecutionResponse
)
RELEASE_CHILD = Method(SERVICE, "ReleaseChild", RunReference, Empty)
RECORD_CHILD_CLOSED = Method(SERVICE, "RecordChildClosed", messages.RecordChildClosedRequest, Empty)
SIGNAL_FROM_WORKFLOW = Method(
    SERVICE, "SignalFromWorkflow", messages.SignalFromWorkflowRequest, Empty
)
CANCEL_FROM_WORKFLOW = Method(
    SERVICE, "CancelFromWorkflow", messages.CancelFromWorkflowRequest, Empty
)
FIND_CHAIN_ENDING = Method(
    SERVICE, "FindChainEnding", messages.ChainReference, messages.ChainEnding
)
DELETE_CHAIN_FROM = Method(SERVICE, "DeleteChainFrom", messages.ChainReference, Empty)

RECORD_SCHEDULED_CHAIN_CLOSED = Method(
    SERVICE, "RecordScheduledChainClosed", messages.ScheduledChainClosed, Empty
)
"""Is served by the schedule that started the chain, so the target's name is a schedule ID."""
