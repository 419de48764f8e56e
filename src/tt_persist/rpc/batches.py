"""History's methods for batch operations. The target's name is a job ID."""

from temporalio.api.workflowservice import v1 as api

from tt_persist.proto.batch_pb2 import ListingLag, ListingLagRequest
from tt_persist.rpc.calls import Method
from tt_persist.rpc.history import SERVICE

START = Method(
    SERVICE, "StartBatch", api.StartBatchOperationRequest, api.StartBatchOperationResponse
)
STOP = Method(SERVICE, "StopBatch", api.StopBatchOperationRequest, api.StopBatchOperationResponse)
DESCRIBE = Method(
    SERVICE, "DescribeBatch", api.DescribeBatchOperationRequest, api.DescribeBatchOperationResponse
)
FIND_LISTING_LAG = Method(SERVICE, "FindListingLag", ListingLagRequest, ListingLag)
"""Asks about a whole shard. The target's name is any that belongs to it."""
