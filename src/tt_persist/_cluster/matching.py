"""Matching's methods. The target's name is a task queue, or one of its partitions."""

from google.protobuf.empty_pb2 import Empty
from temporalio.api.workflowservice import v1 as api

from tt_persist._cluster import matching_pb2
from tt_persist._cluster.calls import Method, RequestT, ResponseT

SERVICE = "matching"
PRIORITIES = range(1, 6)
"""Those under which Matching stores tasks."""


def _method(
    name: str, request: type[RequestT], response: type[ResponseT]
) -> Method[RequestT, ResponseT]:
    return Method(SERVICE, name, request, response)


ADD_TASK = _method("AddTask", matching_pb2.AddTaskRequest, matching_pb2.AddTaskResponse)
"""Returns once the task has been started, stored or declined. A repeat may deliver it twice."""
DISPATCH_QUERY = _method(
    "DispatchQuery", matching_pb2.DispatchQueryRequest, matching_pb2.DispatchQueryResponse
)
"""Waits, until the deadline, for a poller and then for its answer."""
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
"""Acts on the target queue alone: the frontend calls it for the sticky and the normal queue."""
PRUNE_QUEUE = _method("PruneQueue", matching_pb2.PruneQueueRequest, matching_pb2.PruneQueueResponse)
"""Acts on the target partition alone."""

# Between the partitions of one queue.
FORWARD_WORKFLOW_POLL = _method(
    "ForwardWorkflowPoll", api.PollWorkflowTaskQueueRequest, api.PollWorkflowTaskQueueResponse
)
FORWARD_ACTIVITY_POLL = _method(
    "ForwardActivityPoll", api.PollActivityTaskQueueRequest, api.PollActivityTaskQueueResponse
)
WAKE_PARTITION = _method("WakePartition", matching_pb2.WakePartitionRequest, Empty)
