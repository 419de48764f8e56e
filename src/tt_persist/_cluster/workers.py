"""The methods of the worker registry, which Matching serves."""

from temporalio.api.workflowservice import v1 as api

from tt_persist._cluster.calls import Method, Target
from tt_persist._cluster.matching import SERVICE


def registry_of(namespace_id: str) -> Target:
    """Return the target whose owner has all of a namespace's workers. No queue has its name."""
    return Target(namespace_id, "/_sys/workers")


RECORD_HEARTBEATS = Method(
    SERVICE,
    "RecordWorkerHeartbeat",
    api.RecordWorkerHeartbeatRequest,
    api.RecordWorkerHeartbeatResponse,
)
LIST_WORKERS = Method(SERVICE, "ListWorkers", api.ListWorkersRequest, api.ListWorkersResponse)
COUNT_WORKERS = Method(SERVICE, "CountWorkers", api.CountWorkersRequest, api.CountWorkersResponse)
DESCRIBE_WORKER = Method(
    SERVICE, "DescribeWorker", api.DescribeWorkerRequest, api.DescribeWorkerResponse
)
