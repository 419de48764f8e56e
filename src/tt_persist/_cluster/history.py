"""The methods that other roles call on History. Each kind of run declares the rest."""

from google.protobuf.empty_pb2 import Empty
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.outbox_pb2 import ApplyOutboxRequest, ApplyOutboxResponse
from tt_persist._cluster.calls import Method
from tt_persist._cluster.history_pb2 import (
    ReadDeploymentRequest,
    RegisterTaskQueueRequest,
    RunReference,
)
from tt_persist._cluster.matching_pb2 import QueueDeployment, StartTaskRequest

SERVICE = "history"

# Matching calls these. `NotFound` means that the task is no longer wanted, or that History
# dispatches it anew because its directive is obsolete. After any other error Matching keeps it.
START_WORKFLOW_TASK = Method(
    SERVICE, "StartWorkflowTask", StartTaskRequest, api.PollWorkflowTaskQueueResponse
)
START_ACTIVITY_TASK = Method(
    SERVICE, "StartActivityTask", StartTaskRequest, api.PollActivityTaskQueueResponse
)
START_STANDALONE_TASK = Method(
    SERVICE, "StartStandaloneTask", StartTaskRequest, api.PollActivityTaskQueueResponse
)
# These undo the start that was made with the same request, whose poller has gone.
RETURN_WORKFLOW_TASK = Method(SERVICE, "ReturnWorkflowTask", StartTaskRequest, Empty)
RETURN_ACTIVITY_TASK = Method(SERVICE, "ReturnActivityTask", StartTaskRequest, Empty)
RETURN_STANDALONE_TASK = Method(SERVICE, "ReturnStandaloneTask", StartTaskRequest, Empty)
REGISTER_TASK_QUEUE = Method(
    SERVICE, "RegisterTaskQueue", RegisterTaskQueueRequest, QueueDeployment
)
"""Adds a queue to a version, creating what is missing, and returns what the queue is to store.

It may be repeated. `ResourceExhausted` says that a limit of deployments has been reached.
"""
READ_DEPLOYMENT = Method(SERVICE, "ReadDeployment", ReadDeploymentRequest, QueueDeployment)

# Housekeeping calls these.
APPLY_OUTBOX = Method(SERVICE, "ApplyOutbox", ApplyOutboxRequest, ApplyOutboxResponse)
PURGE_RUN = Method(SERVICE, "PurgeRun", RunReference, Empty)
"""Removes every row of a run of any kind, open or closed, and tells the runs that wait for it."""
