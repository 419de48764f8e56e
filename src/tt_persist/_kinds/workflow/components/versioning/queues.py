"""What a transition needs to know of a task queue's versions, which only Matching can say."""

from temporalio.api.deployment.v1 import WorkerDeploymentVersion

from tt_persist._api.errors import FailedPrecondition
from tt_persist._api.versions import version_id
from tt_persist._cluster.routing import Routing
from tt_persist._kinds.workflow.machine.component import Scratch
from tt_persist._kinds.workflow.machine.run import WorkflowRun

ROUTINGS = Scratch(dict[str, Routing])
"""The routing of the workflow task queues that this transition has been told of, by name."""


class RoutingNeeded(Exception):
    """Raised by a transition, so that its handler asks Matching and applies it again.

    Unlike what `Step` supplies, this comes from another role, so the run's lock is given up first.
    """

    def __init__(self, task_queue: str) -> None:
        self.task_queue = task_queue


def routing_of(run: WorkflowRun, task_queue: str) -> Routing:
    if task_queue not in ROUTINGS.of(run):
        raise RoutingNeeded(task_queue)
    return ROUTINGS.of(run)[task_queue]


def require_version(routing: Routing, task_queue: str, version: WorkerDeploymentVersion) -> None:
    """Refuse to pin a run to a version whose workers have never polled its task queue."""
    if not routing.has_version(version):
        raise FailedPrecondition(
            f"Pinned version '{version_id(version)}' is not present in task queue '{task_queue}' "
            "of type 'Workflow'"
        )
