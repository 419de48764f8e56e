"""History's methods for batch operations. The target's name is a job ID."""

from temporalio.api.workflowservice import v1 as api

from tt_persist.rpc.calls import Method
from tt_persist.rpc.history import SERVICE

START = Method(
    SERVICE, "StartBatch", api.StartBatchOperationRequest, api.StartBatchOperationResponse
)
STOP = Method(SERVICE, "StopBatch", api.StopBatchOperationRequest, api.StopBatchOperationResponse)
DESCRIBE = Method(
    SERVICE, "DescribeBatch", api.DescribeBatchOperationRequest, api.DescribeBatchOperationResponse
)
