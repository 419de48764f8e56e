"""The outcome of a poll that has waited away from its partition, on its way back there."""

from typing import Any

from temporalio.api.workflowservice import v1 as api

from tt_persist._cluster.matching_pb2 import PollOutcome, StartTaskRequest
from tt_persist._roles.matching.pollers import Poller
from tt_persist._roles.matching.subqueues import Task


def outcome_of(poller: Poller, response: Any) -> PollOutcome:
    start = poller.work.start if isinstance(poller.work, Task) else poller.work
    outcome = PollOutcome(start=start if isinstance(start, StartTaskRequest) else None)
    if isinstance(response, api.PollWorkflowTaskQueueResponse):
        outcome.workflow_task.CopyFrom(response)
    elif response is not None:
        outcome.activity_task.CopyFrom(response)
    return outcome


def response_in(outcome: PollOutcome) -> Any:
    """Return the response for the worker, or None if the poll has come back with nothing."""
    which = outcome.WhichOneof("response")
    return None if which is None else getattr(outcome, which)
