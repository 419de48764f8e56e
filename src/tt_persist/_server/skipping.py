"""How the clock of a time-skipping server learns of work that it must not skip over."""

import contextlib
from typing import Any

from google.protobuf.message import DecodeError
from temporalio.api.enums.v1 import HistoryEventFilterType

from tt_persist._cluster import history
from tt_persist._cluster.calls import Method, Target
from tt_persist._cluster.transport import Transport, TransportWrapper
from tt_persist._kinds.activity import api as activities
from tt_persist._kinds.registry import KINDS
from tt_persist._kinds.workflow.api.updates import POLL_UPDATE, UPDATE_WITH_START, UPDATE_WORKFLOW
from tt_persist._kinds.workflow.calls import GET_HISTORY
from tt_persist._kinds.workflow.machine.fields import next_run_id_in
from tt_persist._roles.housekeeping.paging import pointer_pages
from tt_persist._runtime.clock import SkippingClock
from tt_persist.errors import CorruptData
from tt_persist.execution import ExecutionStore, Kind

_WAIT_ON_WORKFLOW_TIME = frozenset(
    {
        GET_HISTORY,
        POLL_UPDATE,
        UPDATE_WORKFLOW,
        UPDATE_WITH_START,
        activities.DESCRIBE,
        activities.POLL_OUTCOME,
    }
)
"""The calls that may wait for a timer, and so must not hold the clock."""
_CLOSE = HistoryEventFilterType.HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT
_RELOCK_SECONDS = 0.5


class SkippingTransport(TransportWrapper):
    """A transport that holds the clock during each short call to History, and after a result.

    An SDK locks the clock again once it has a result. Until then nothing else would stop time
    from skipping to the timers of other workflows.
    """

    def __init__(self, inner: Transport, clock: SkippingClock) -> None:
        super().__init__(inner)
        self._clock = clock

    async def send(
        self, source: str, address: str, method: Method[Any, Any], target: Target, request: Any
    ) -> Any:
        call = object()
        if method.service == history.SERVICE and method not in _WAIT_ON_WORKFLOW_TIME:
            self._clock.set_busy(call, True)
        try:
            response = await super().send(source, address, method, target, request)
        finally:
            self._clock.set_busy(call, False)
        if _is_result(method, request, response):
            self._clock.await_lock(_RELOCK_SECONDS)
        return response


def _is_result(method: Method[Any, Any], request: Any, response: Any) -> bool:
    if method is GET_HISTORY and request.request.history_event_filter_type == _CLOSE:
        return not all(map(next_run_id_in, response.history.events))
    return method is activities.POLL_OUTCOME and response.HasField("outcome")


async def note_stored_runs(executions: ExecutionStore, clock: SkippingClock) -> None:
    """Have the clock wait for the tasks that were outstanding when the last server stopped."""
    for shard_id in range(1, executions.shard_count + 1):
        async for page in pointer_pages(executions, shard_id):
            for key, run_id in page:
                if key.kind not in (Kind.WORKFLOW, Kind.ACTIVITY):
                    continue
                # History reports a corrupt run when it meets one.
                with contextlib.suppress(CorruptData, DecodeError):
                    stored = await executions.load_run(shard_id, key, run_id)
                    run = KINDS[key.kind].run_type(key, run_id, stored)
                    clock.note_run(run_id, run.is_busy, run.running_activities)
