"""Reading a run's history."""

from collections.abc import Mapping
from operator import attrgetter

from temporalio.api.enums.v1 import HistoryEventFilterType
from temporalio.api.workflowservice import v1 as api

from tt_persist._api import checks
from tt_persist._cluster import history
from tt_persist._cluster.calls import Target
from tt_persist._kinds.base.legacy import route
from tt_persist._kinds.base.rpcs import FrontendDependencies, Permission
from tt_persist._kinds.workflow.calls_pb2 import GetHistoryRequest
from tt_persist.namespaces import Namespace

_ALL_EVENTS = HistoryEventFilterType.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT
_CLIENTS_SHOWN_ONLY_STORED_EVENTS = ("temporal-cli", "temporal-ui")


class HistoryHandlers:
    def __init__(self, deps: FrontendDependencies) -> None:
        self._history = deps.history
        self._limits = deps.limits

    @route(
        "GetWorkflowExecutionHistory",
        Permission.READER,
        long_poll=attrgetter("wait_new_event"),
        wants_headers=True,
    )
    async def forward(
        self,
        namespace: Namespace,
        request: api.GetWorkflowExecutionHistoryRequest,
        headers: Mapping[str, str],
    ) -> api.GetWorkflowExecutionHistoryResponse:
        target = Target(namespace.id, checks.check_execution(request, "execution", self._limits))
        checks.check_enum(request, "history_event_filter_type")
        request.history_event_filter_type = request.history_event_filter_type or _ALL_EVENTS
        request.maximum_page_size = self._page_size(request.maximum_page_size)
        features = headers.get("supported-features", "").split(",")
        adapted = GetHistoryRequest(
            request=request,
            show_successor_as_continued="follows-next-run-id" not in features,
            omit_unwritten_events=headers.get("client-name") in _CLIENTS_SHOWN_ONLY_STORED_EVENTS,
        )
        return await self._history.call(history.GET_HISTORY, target, adapted)

    @route("GetWorkflowExecutionHistoryReverse", Permission.READER)
    async def reverse(
        self, namespace: Namespace, request: api.GetWorkflowExecutionHistoryReverseRequest
    ) -> api.GetWorkflowExecutionHistoryReverseResponse:
        target = Target(namespace.id, checks.check_execution(request, "execution", self._limits))
        request.maximum_page_size = self._page_size(request.maximum_page_size)
        return await self._history.call(history.GET_HISTORY_REVERSE, target, request)

    def _page_size(self, asked: int) -> int:
        most = self._limits.history_page_events
        return asked if 0 < asked < most else most
