"""The rules that say which version's workers may have a task. They are pure functions.

A version is named by its ID here, and the unversioned workers by the empty one.
"""

from tt_persist._api.versions import version_id
from tt_persist._cluster.matching_pb2 import StartTaskRequest, VersionDirective
from tt_persist._cluster.routing import PINNED, Routing
from tt_persist.tasks import TaskType


def is_independent(routing: Routing, task_type: TaskType, directive: VersionDirective) -> bool:
    """Say whether this is a pinned workflow's activity on a queue that its version never polled."""
    is_pinned_activity = directive.behavior == PINNED and task_type is TaskType.ACTIVITY
    return is_pinned_activity and not routing.has_version(directive.version)


def is_pinned(routing: Routing, task_type: TaskType, directive: VersionDirective) -> bool:
    return directive.behavior == PINNED and not is_independent(routing, task_type, directive)


def destination(
    routing: Routing, task_type: TaskType, workflow_id: str, directive: VersionDirective
) -> str:
    """Return the version to which a normal queue sends a task."""
    if is_pinned(routing, task_type, directive):
        return version_id(directive.version)
    return version_id(routing.unpinned_route(workflow_id, directive).version)


def may_stick(routing: Routing, worker: str, workflow_id: str, directive: VersionDirective) -> bool:
    """Say whether a task may go to the sticky queue of a worker of this version."""
    if version_id(directive.version) != worker:
        return False
    if directive.behavior == PINNED:
        return True
    # As in Temporal, a workflow keeps its worker while the queue's target is unversioned.
    return version_id(routing.unpinned_route(workflow_id, directive).version) in ("", worker)


def note_route(
    start: StartTaskRequest,
    routing: Routing,
    task_type: TaskType,
    workflow_id: str,
    directive: VersionDirective,
) -> None:
    """Tell History, in the request that starts a task, why it goes to this poller."""
    if is_pinned(routing, task_type, directive):
        target = routing.target(workflow_id)
    else:
        target = routing.unpinned_route(workflow_id, directive)
        start.is_independent = directive.behavior == PINNED
        # The routing may have changed since the poller was chosen.
        if not start.sticky_queue and target.version == start.version:
            start.revision_number = target.revision_number
    if target.version.build_id:
        start.target_version.CopyFrom(target.version)
