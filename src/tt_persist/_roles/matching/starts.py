"""What Matching asks of History for a poller: to start a task, or to take it back."""

import asyncio
import logging
from typing import Any

from tt_persist._api.errors import DeadlineExceeded, ResourceExhausted, ServiceError, Unavailable
from tt_persist._cluster import history
from tt_persist._cluster.calls import Method, Target
from tt_persist._cluster.matching_pb2 import StartTaskRequest
from tt_persist._roles.matching.dependencies import MatchingDependencies
from tt_persist._runtime.backoff import Backoff
from tt_persist._runtime.deadlines import deadline
from tt_persist.tasks import TaskType

logger = logging.getLogger(__name__)

START_SECONDS = 10.0
START_METHODS: dict[TaskType, Method[StartTaskRequest, Any]] = {
    TaskType.WORKFLOW: history.START_WORKFLOW_TASK,
    TaskType.ACTIVITY: history.START_ACTIVITY_TASK,
}
_RETURN_METHODS = {
    TaskType.WORKFLOW: history.RETURN_WORKFLOW_TASK,
    TaskType.ACTIVITY: history.RETURN_ACTIVITY_TASK,
}
_RETURN_SECONDS = 300.0
"""How long a return is repeated while History is unavailable. Then the task's timeout must do."""
_RETURN_BACKOFF = Backoff(first_seconds=0.05, max_seconds=2.0)


def return_task(
    deps: MatchingDependencies, namespace_id: str, task_type: TaskType, start: StartTaskRequest
) -> None:
    """Have History undo a start that reached no worker, if it was made, and dispatch the task."""
    deps.unsettled_starts.add(start.request_id)
    job = deps.jobs.start(_call_until_returned(deps, namespace_id, task_type, start))
    job.add_done_callback(lambda _: deps.unsettled_starts.discard(start.request_id))


async def _call_until_returned(
    deps: MatchingDependencies, namespace_id: str, task_type: TaskType, start: StartTaskRequest
) -> None:
    loop, target = asyncio.get_running_loop(), Target(namespace_id, start.task.workflow_id)
    is_standalone = start.task.is_standalone
    method = history.RETURN_STANDALONE_TASK if is_standalone else _RETURN_METHODS[task_type]
    gives_up_at, failures = loop.time() + _RETURN_SECONDS, 0
    while loop.time() < gives_up_at:
        deadline.set(loop.time() + START_SECONDS)
        try:
            await deps.history.call(method, target, start)
            return
        except (Unavailable, DeadlineExceeded, ResourceExhausted):
            failures += 1
            await asyncio.sleep(_RETURN_BACKOFF.seconds_after(failures))
        except ServiceError:
            return  # The run is gone or corrupt, or the task was not started.
    extra = {"workflow_id": target.name}
    logger.warning("A task that reached no worker is left to time out", extra=extra)
