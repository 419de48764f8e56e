"""The table of RPCs: every subject's handlers, and a refusal for each method that has none."""

from collections.abc import Callable
from typing import NoReturn

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from tt_persist._api.errors import Unimplemented
from tt_persist._kinds.base.rpcs import (
    OPERATOR_SERVICE,
    WORKFLOW_SERVICE,
    Dependencies,
    Role,
    Route,
    Scope,
    routes_of,
)
from tt_persist._kinds.batch.api import BatchHandlers
from tt_persist._kinds.feeds.api import ChannelHandlers, StreamHandlers
from tt_persist._kinds.schedule.api import ScheduleHandlers
from tt_persist._kinds.workflow.api.activities import ActivityHandlers
from tt_persist._kinds.workflow.api.activity_control import ActivityControlHandlers
from tt_persist._kinds.workflow.api.histories import HistoryHandlers
from tt_persist._kinds.workflow.api.starts import StartHandlers
from tt_persist._kinds.workflow.api.updates import UpdateHandlers
from tt_persist._kinds.workflow.api.workflow_tasks import WorkflowTaskHandlers
from tt_persist._kinds.workflow.api.workflows import WorkflowHandlers
from tt_persist._roles.frontend.cluster import HEALTH_SERVICE, ClusterHandlers, Health
from tt_persist._roles.frontend.namespaces import NamespaceHandlers
from tt_persist._roles.frontend.task_queues import TaskQueueHandlers
from tt_persist._roles.frontend.time_skipping import (
    TEST_SERVICE,
    SkippingClock,
    TimeSkippingHandlers,
)
from tt_persist._roles.frontend.visibility import VisibilityHandlers

SUBJECTS: tuple[Callable[[Dependencies], object], ...] = (
    ActivityControlHandlers,
    ActivityHandlers,
    BatchHandlers,
    ChannelHandlers,
    ClusterHandlers,
    HistoryHandlers,
    NamespaceHandlers,
    ScheduleHandlers,
    StartHandlers,
    StreamHandlers,
    TaskQueueHandlers,
    UpdateHandlers,
    VisibilityHandlers,
    WorkflowHandlers,
    WorkflowTaskHandlers,
)

_FEATURES_LEFT_OUT = (
    ("Nexus", ("Nexus",)),
    ("worker versioning", ("Deployment", "BuildId", "Versioning", "Reachability")),
    ("standalone activities", ("ActivityExecution",)),
    ("multi-cluster replication", ("RemoteCluster",)),
    ("archival", ("Archived",)),
    ("pausing a workflow", ("Pause", "Unpause")),
    ("workflow rules", ("WorkflowRule",)),
    ("worker heartbeats and remote configuration", ("Worker",)),
)
"""Each with the words by which the names of its RPCs are known. The first match counts."""


def all_routes(deps: Dependencies, health: Health, test_clock: SkippingClock | None) -> list[Route]:
    subjects = [health, *(subject(deps) for subject in SUBJECTS)]
    if test_clock is not None:
        subjects.append(TimeSkippingHandlers(test_clock))
    routes = [route for subject in subjects for route in routes_of(subject)]
    served = {route.method.full_name for route in routes}
    assert len(served) == len(routes), "two handlers for one RPC"
    return routes + [
        _refusal(method)
        for service in (WORKFLOW_SERVICE, OPERATOR_SERVICE, TEST_SERVICE, HEALTH_SERVICE)
        for method in service.methods
        if method.full_name not in served
    ]


class Refusal:
    """The handler of an RPC that is not served."""

    def __init__(self, method: MethodDescriptor) -> None:
        self._message = f"{method.name} is not served by tt-persist{_reason(method)}."

    async def __call__(self, request: Message) -> NoReturn:
        raise Unimplemented(self._message)


def _reason(method: MethodDescriptor) -> str:
    if method.containing_service is TEST_SERVICE:
        return ", unless it is started as a time-skipping test server"
    for feature, words in _FEATURES_LEFT_OUT:
        if any(word in method.name for word in words):
            return f", which does not support {feature}"
    return ""


def _refusal(method: MethodDescriptor) -> Route:
    return Route(
        method=method,
        request_type=GetMessageClass(method.input_type),
        handler=Refusal(method),
        role=Role.NONE,
        scope=Scope.CLUSTER,
    )
