"""History's methods for batch operations. The target's name is a job ID."""

from temporalio.api.workflowservice import v1 as api

from tt_persist._cluster.calls import Method
from tt_persist._cluster.history import SERVICE
from tt_persist._kinds.batch.batch_pb2 import ListingLag, ListingLagRequest

START = Method(
    SERVICE, "StartBatch", api.StartBatchOperationRequest, api.StartBatchOperationResponse
)
STOP = Method(SERVICE, "StopBatch", api.StopBatchOperationRequest, api.StopBatchOperationResponse)
DESCRIBE = Method(
    SERVICE, "DescribeBatch", api.DescribeBatchOperationRequest, api.DescribeBatchOperationResponse
)
FIND_LISTING_LAG = Method(SERVICE, "FindListingLag", ListingLagRequest, ListingLag)
"""Asks about a whole shard. The target's name is any that belongs to it."""
