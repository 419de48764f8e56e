"""History's methods. The target's name is a workflow ID."""

from google.protobuf.empty_pb2 import Empty
from temporalio.api.workflowservice import v1 as api

from tt_persist._api import outbox_pb2
from tt_persist._cluster import matching_pb2
from tt_persist._cluster.calls import Method, RequestT, ResponseT
from tt_persist._kinds.workflow import calls_pb2 as history_pb2

SERVICE = "history"


def _method(
    name: str, request: type[RequestT], response: type[ResponseT]
) -> Method[RequestT, ResponseT]:
    return Method(SERVICE, name, request, response)


# From the frontend, which has checked what can be checked without the run.
START_WORKFLOW = _method(
    "StartWorkflow", api.StartWorkflowExecutionRequest, api.StartWorkflowExecutionResponse
)
SIGNAL_WITH_START = _method(
    "SignalWithStart",
    api.SignalWithStartWorkflowExecutionRequest,
    api.SignalWithStartWorkflowExecutionResponse,
)
UPDATE_WITH_START = _method(
    "UpdateWithStart", api.ExecuteMultiOperationRequest, api.ExecuteMultiOperationResponse
)
SIGNAL_WORKFLOW = _method(
    "SignalWorkflow", api.SignalWorkflowExecutionRequest, api.SignalWorkflowExecutionResponse
)
CANCEL_WORKFLOW = _method(
    "CancelWorkflow",
    api.RequestCancelWorkflowExecutionRequest,
    api.RequestCancelWorkflowExecutionResponse,
)
TERMINATE_WORKFLOW = _method(
    "TerminateWorkflow",
    api.TerminateWorkflowExecutionRequest,
    api.TerminateWorkflowExecutionResponse,
)
RESET_WORKFLOW = _method(
    "ResetWorkflow", api.ResetWorkflowExecutionRequest, api.ResetWorkflowExecutionResponse
)
DELETE_WORKFLOW = _method(
    "DeleteWorkflow", api.DeleteWorkflowExecutionRequest, api.DeleteWorkflowExecutionResponse
)
DESCRIBE_WORKFLOW = _method(
    "DescribeWorkflow", api.DescribeWorkflowExecutionRequest, api.DescribeWorkflowExecutionResponse
)
QUERY_WORKFLOW = _method("QueryWorkflow", api.QueryWorkflowRequest, api.QueryWorkflowResponse)
UPDATE_WORKFLOW = _method(
    "UpdateWorkflow", api.UpdateWorkflowExecutionRequest, api.UpdateWorkflowExecutionResponse
)
POLL_UPDATE = _method(
    "PollUpdate", api.PollWorkflowExecutionUpdateRequest, api.PollWorkflowExecutionUpdateResponse
)
RESET_STICKY_QUEUE = _method(
    "ResetStickyQueue", api.ResetStickyTaskQueueRequest, api.ResetStickyTaskQueueResponse
)
GET_HISTORY_REVERSE = _method(
    "GetHistoryReverse",
    api.GetWorkflowExecutionHistoryReverseRequest,
    api.GetWorkflowExecutionHistoryReverseResponse,
)
COMPLETE_WORKFLOW_TASK = _method(
    "CompleteWorkflowTask",
    api.RespondWorkflowTaskCompletedRequest,
    api.RespondWorkflowTaskCompletedResponse,
)
FAIL_WORKFLOW_TASK = _method(
    "FailWorkflowTask", api.RespondWorkflowTaskFailedRequest, api.RespondWorkflowTaskFailedResponse
)
HEARTBEAT_ACTIVITY = _method(
    "HeartbeatActivity",
    api.RecordActivityTaskHeartbeatRequest,
    api.RecordActivityTaskHeartbeatResponse,
)
COMPLETE_ACTIVITY = _method(
    "CompleteActivity",
    api.RespondActivityTaskCompletedRequest,
    api.RespondActivityTaskCompletedResponse,
)
FAIL_ACTIVITY = _method(
    "FailActivity", api.RespondActivityTaskFailedRequest, api.RespondActivityTaskFailedResponse
)
CANCEL_ACTIVITY = _method(
    "CancelActivity",
    api.RespondActivityTaskCanceledRequest,
    api.RespondActivityTaskCanceledResponse,
)
PAUSE_ACTIVITY = _method("PauseActivity", api.PauseActivityRequest, api.PauseActivityResponse)
UNPAUSE_ACTIVITY = _method(
    "UnpauseActivity", api.UnpauseActivityRequest, api.UnpauseActivityResponse
)
RESET_ACTIVITY = _method("ResetActivity", api.ResetActivityRequest, api.ResetActivityResponse)
UPDATE_ACTIVITY_OPTIONS = _method(
    "UpdateActivityOptions", api.UpdateActivityOptionsRequest, api.UpdateActivityOptionsResponse
)
GET_HISTORY = _method(
    "GetHistory", history_pb2.GetHistoryRequest, api.GetWorkflowExecutionHistoryResponse
)

# From Matching. `NotFound` means that the task is no longer wanted.
START_WORKFLOW_TASK = _method(
    "StartWorkflowTask", matching_pb2.StartTaskRequest, api.PollWorkflowTaskQueueResponse
)
START_ACTIVITY_TASK = _method(
    "StartActivityTask", matching_pb2.StartTaskRequest, api.PollActivityTaskQueueResponse
)

# From other runs. A repeat has no further effect.
START_ON_BEHALF = _method(
    "StartOnBehalf", history_pb2.StartOnBehalfRequest, api.StartWorkflowExecutionResponse
)
RELEASE_CHILD = _method("ReleaseChild", history_pb2.RunReference, Empty)
RECORD_CHILD_CLOSED = _method("RecordChildClosed", history_pb2.RecordChildClosedRequest, Empty)
SIGNAL_FROM_WORKFLOW = _method("SignalFromWorkflow", history_pb2.SignalFromWorkflowRequest, Empty)
CANCEL_FROM_WORKFLOW = _method("CancelFromWorkflow", history_pb2.CancelFromWorkflowRequest, Empty)
TERMINATE_FROM_WORKFLOW = _method(
    "TerminateFromWorkflow", history_pb2.TerminateFromWorkflowRequest, Empty
)
FIND_CHAIN_ENDING = _method("FindChainEnding", history_pb2.ChainReference, history_pb2.ChainEnding)
DELETE_CHAIN_FROM = _method("DeleteChainFrom", history_pb2.ChainReference, Empty)

# From the Worker role.
APPLY_OUTBOX = _method("ApplyOutbox", outbox_pb2.ApplyOutboxRequest, outbox_pb2.ApplyOutboxResponse)
PURGE_RUN = _method("PurgeRun", history_pb2.RunReference, Empty)
"""Removes every row of a run of any kind, open or closed. A workflow tells its family."""
