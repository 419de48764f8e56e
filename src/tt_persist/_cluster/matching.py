"""Matching's methods. The target's name is a task queue, or one of its partitions."""

from typing import Any

from google.protobuf.empty_pb2 import Empty
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.versions import version_id
from tt_persist._cluster import matching_pb2 as pb
from tt_persist._cluster.calls import Method, RequestT, ResponseT

PollRequest = (
    api.PollWorkflowTaskQueueRequest
    | api.PollActivityTaskQueueRequest
    | api.PollNexusTaskQueueRequest
)

SERVICE = "matching"
PRIORITIES = range(1, 6)
"""The priorities under which Matching stores tasks. The most urgent is 1."""


def queued_task_identity(task: Any) -> str:
    """Return a text that names a `QueuedTask`, or the intent that adds it, within its run."""
    # Only an activity's task has an attempt, and only that is always found stale by its time.
    name = f"dispatch {task.scheduled_event_id} {task.scheduled_at_ns if task.attempt else 0}"
    directive = task.directive
    if directive.behavior:
        return f"{name} {directive.behavior} {version_id(directive.version)}"
    return name


def _method(
    name: str, request: type[RequestT], response: type[ResponseT]
) -> Method[RequestT, ResponseT]:
    return Method(SERVICE, name, request, response)


ADD_TASK = _method("AddTask", pb.AddTaskRequest, pb.AddTaskResponse)
"""Add a task, and return once it is started, stored or declined. A repeat may duplicate it."""
DISPATCH_QUERY = _method("DispatchQuery", pb.DispatchQueryRequest, pb.DispatchQueryResponse)
"""Wait, until the deadline, for a poller and then for its answer to a query."""
ANSWER_QUERY = _method("AnswerQuery", api.RespondQueryTaskCompletedRequest, Empty)
POLL_WORKFLOW_TASK = _method(
    "PollWorkflowTask", api.PollWorkflowTaskQueueRequest, api.PollWorkflowTaskQueueResponse
)
POLL_ACTIVITY_TASK = _method(
    "PollActivityTask", api.PollActivityTaskQueueRequest, api.PollActivityTaskQueueResponse
)
DESCRIBE_TASK_QUEUE = _method(
    "DescribeTaskQueue", api.DescribeTaskQueueRequest, api.DescribeTaskQueueResponse
)
LIST_PARTITIONS = _method(
    "ListPartitions", api.ListTaskQueuePartitionsRequest, api.ListTaskQueuePartitionsResponse
)
UPDATE_TASK_QUEUE_CONFIG = _method(
    "UpdateTaskQueueConfig", api.UpdateTaskQueueConfigRequest, api.UpdateTaskQueueConfigResponse
)
SHUTDOWN_WORKER = _method("ShutdownWorker", api.ShutdownWorkerRequest, api.ShutdownWorkerResponse)
"""End a worker's polls on one queue. The frontend calls it for the sticky and the normal one."""
PRUNE_QUEUE = _method("PruneQueue", pb.PruneQueueRequest, pb.PruneQueueResponse)
"""Remove unwanted tasks from one partition, and the partition itself if it is out of use."""

# These go to a queue's root, and so their target is the queue's own name.
SYNC_DEPLOYMENT = _method("SyncDeployment", pb.SyncDeploymentRequest, Empty)
"""Store a deployment's state unless a later one is stored, and return once it is in force."""
GET_ROUTING = _method("GetRouting", pb.GetRoutingRequest, pb.QueueRouting)
"""Return a queue's deployments. The root confirms its lease, so the answer is never stale."""
DESCRIBE_VERSION = _method("DescribeVersion", pb.DescribeVersionRequest, pb.DescribeVersionResponse)
"""Return one version's pollers and statistics, over all the queue's partitions."""

# The partitions of one queue call these on each other. A forwarded poll is not spread again.
FORWARD_WORKFLOW_POLL = _method(
    "ForwardWorkflowPoll", api.PollWorkflowTaskQueueRequest, pb.PollOutcome
)
FORWARD_ACTIVITY_POLL = _method(
    "ForwardActivityPoll", api.PollActivityTaskQueueRequest, pb.PollOutcome
)
WAKE_PARTITION = _method("WakePartition", pb.WakePartitionRequest, Empty)

# A partition calls these on the host to which it lends a poll, and not on the target's owner.
LEND_POLL = _method("LendPoll", pb.LendPollRequest, pb.PollOutcome)
RECALL_POLL = _method("RecallPoll", pb.RecallPollRequest, Empty)
"""End a loan at once, unless a task is being started for its poll."""

ROUTING_CHANGED = _method("RoutingChanged", pb.QueueRouting, Empty)
"""Pass the target's routing on to its sticky queues. The root calls this on every host."""
