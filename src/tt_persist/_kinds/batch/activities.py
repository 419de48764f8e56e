"""The batch operations that unpause, reset or change the pending activities of workflows."""

from temporalio.api.workflowservice import v1 as api

from tt_persist._api.fields import convert
from tt_persist._kinds.workflow.calls_pb2 import ControlActivitiesRequest

OPERATIONS = (
    "unpause_activities_operation",
    "reset_activities_operation",
    "update_activity_options_operation",
)


def control_request(batch: api.StartBatchOperationRequest) -> ControlActivitiesRequest:
    """Return what a batch with one of `OPERATIONS` asks of each workflow."""
    if batch.HasField("reset_activities_operation"):
        reset = convert(batch.reset_activities_operation, api.ResetActivityRequest)
        return ControlActivitiesRequest(reset=reset)
    if batch.HasField("update_activity_options_operation"):
        update = convert(batch.update_activity_options_operation, api.UpdateActivityOptionsRequest)
        return ControlActivitiesRequest(update_options=update)
    unpause = convert(batch.unpause_activities_operation, api.UnpauseActivityRequest)
    if batch.unpause_activities_operation.match_all:
        unpause.unpause_all = True
    return ControlActivitiesRequest(unpause=unpause)
