"""How a task queue's root joins a version, when a worker of that version first polls it."""

import asyncio
import logging

from temporalio.api.deployment.v1 import WorkerDeploymentVersion

from tt_persist._api import errors
from tt_persist._api.versions import version_id
from tt_persist._cluster import history, matching
from tt_persist._cluster import matching_pb2 as pb
from tt_persist._cluster.calls import Target
from tt_persist._cluster.history_pb2 import RegisterTaskQueueRequest
from tt_persist._roles.matching.dependencies import MatchingDependencies
from tt_persist._roles.matching.forwarding import RootPartition
from tt_persist._runtime.deadlines import deadline

logger = logging.getLogger(__name__)

REFUSAL_SECONDS = 2.0
"""How long a deployment's refusal answers further polls, which workers repeat at once."""
_REGISTER_SECONDS = 30.0
NOT_READY = (
    "task queue is not ready to process polls from this deployment version, try again shortly"
)


class Registrations:
    """A host's calls to deployments that are under way, or that have just been refused."""

    def __init__(self, deps: MatchingDependencies) -> None:
        self._deps = deps
        self._calls: dict[tuple[Target, int, str], asyncio.Task[errors.ServiceError | None]] = {}

    async def register(self, root: RootPartition, version: WorkerDeploymentVersion) -> None:
        """Register the queue with a version, in one call for all the polls that wait for that."""
        limit = self._deps.limits.versions_per_task_queue
        # One more is let in, since a deployment that is full deletes a version to make room.
        if root.routing is not None and len(root.routing.statuses) > limit:
            raise errors.deployment_limit(
                "exceeding maximum number of Deployment Versions in this task queue "
                f"(limit = {limit})"
            )
        key = (root.target, root.task_type, version_id(version))
        if key not in self._calls:
            self._calls[key] = self._deps.jobs.start(self._call(key, version))
        if (failure := await asyncio.shield(self._calls[key])) is not None:
            raise errors.error_for(failure.code, failure.message, *failure.details)

    async def _call(
        self, key: tuple[Target, int, str], version: WorkerDeploymentVersion
    ) -> errors.ServiceError | None:
        """Return the failure for the pollers, and do not raise it, since all may have given up."""
        (queue, task_type, _), loop = key, asyncio.get_running_loop()
        deadline.set(loop.time() + _REGISTER_SECONDS)
        request = RegisterTaskQueueRequest(
            build_id=version.build_id,
            task_queue=queue.name,
            task_type=task_type,  # type: ignore[arg-type]
        )
        deployment, remembered_seconds = Target(queue.namespace_id, version.deployment_name), 0.0
        try:
            state = await self._deps.history.call(history.REGISTER_TASK_QUEUE, deployment, request)
            sync = pb.SyncDeploymentRequest(task_type=request.task_type, deployment=state)
            await self._deps.matching.call(matching.SYNC_DEPLOYMENT, queue, sync)
        except errors.ServiceError as error:
            is_refused = isinstance(error, errors.ResourceExhausted | errors.InvalidArgument)
            extra = {"task_queue": queue.name, "version": key[2], "error": str(error)}
            level = logging.WARNING if is_refused else logging.INFO
            logger.log(level, "A task queue could not join a version", extra=extra)
            remembered_seconds = REFUSAL_SECONDS * is_refused
            return error if is_refused else errors.Unavailable(NOT_READY)
        finally:
            loop.call_later(remembered_seconds, self._calls.pop, key)
        return None
