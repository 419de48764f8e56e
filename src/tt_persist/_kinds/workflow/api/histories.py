"""The RPCs that read a run's history."""

from collections.abc import Awaitable
from operator import attrgetter

from temporalio.api.enums.v1 import HistoryEventFilterType
from temporalio.api.workflowservice import v1 as api

from tt_persist._api import checks
from tt_persist._cluster.calls import Target
from tt_persist._kinds.base.rpcs import Call, Permission, Rpc, serves
from tt_persist._kinds.workflow.calls import GET_HISTORY
from tt_persist._kinds.workflow.calls_pb2 import GetHistoryRequest

_Page = api.GetWorkflowExecutionHistoryRequest | api.GetWorkflowExecutionHistoryReverseRequest
_ALL_EVENTS = HistoryEventFilterType.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT
_CLIENTS_SHOWN_ONLY_STORED_EVENTS = ("temporal-cli", "temporal-ui")


def _check_page(call: Call, request: _Page) -> None:
    if not 0 < request.maximum_page_size < call.limits.history_page_events:
        request.maximum_page_size = call.limits.history_page_events


@serves(
    Permission.READER,
    read="maximum_page_size next_page_token wait_new_event history_event_filter_type",
    harmless="skip_archival",  # Nothing is ever archived.
    execution="execution",
    check=_check_page,
    long_poll=attrgetter("wait_new_event"),
)
def get_history(
    call: Call, request: api.GetWorkflowExecutionHistoryRequest
) -> Awaitable[api.GetWorkflowExecutionHistoryResponse]:
    """Forward the request, with what its headers say about the client."""
    checks.check_enum(request, "history_event_filter_type")
    if not request.history_event_filter_type:
        request.history_event_filter_type = _ALL_EVENTS
    headers = dict((call.context and call.context.invocation_metadata()) or ())
    features = headers.get("supported-features", "").split(",")
    adapted = GetHistoryRequest()
    adapted.request.CopyFrom(request)
    adapted.show_successor_as_continued = "follows-next-run-id" not in features
    adapted.omit_unwritten_events = headers.get("client-name") in _CLIENTS_SHOWN_ONLY_STORED_EVENTS
    target = Target(call.namespace.id, request.execution.workflow_id)
    return call.deps.history.call(GET_HISTORY, target, adapted)


GET_HISTORY_REVERSE = Rpc(
    api.GetWorkflowExecutionHistoryReverseRequest,
    api.GetWorkflowExecutionHistoryReverseResponse,
    permission=Permission.READER,
    read="maximum_page_size next_page_token",
    execution="execution",
    check=_check_page,
)
