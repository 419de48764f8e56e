"""Applying a request from the outbox, in a commit that also removes its row."""

from typing import Any

from tt_persist._api.outbox_pb2 import ApplyOutboxRequest, ApplyOutboxResponse, OutboxRequest
from tt_persist._cluster import history as methods
from tt_persist._cluster.calls import Handlers, Target
from tt_persist._kinds.base.engine import Engine
from tt_persist._kinds.workflow.effects.control import Control
from tt_persist._kinds.workflow.effects.starts import Starts
from tt_persist._kinds.workflow.effects.subject import Subject
from tt_persist.execution import WorkflowKey


class OutboxRequests(Subject):
    def handlers(self) -> Handlers:
        return {methods.APPLY_OUTBOX: self._apply}

    async def _apply(self, target: Target, call: ApplyOutboxRequest) -> ApplyOutboxResponse:
        consumed = await _Consuming(self._engine, call.id).apply(target, call.request)
        return ApplyOutboxResponse(consumed=consumed)


class _Consuming(Starts, Control):
    """The ordinary handlers, for one request, with a session that consumes its row."""

    def __init__(self, engine: Engine, row_id: int) -> None:
        super().__init__(engine)
        self._row_id = row_id

    async def apply(self, target: Target, request: OutboxRequest) -> bool:
        if request.HasField("start"):
            await self._start(target, request.start)
        elif request.HasField("signal"):
            await self._signal(target, request.signal)
        else:
            await self._signal_with_start(target, request.signal_with_start)
        return self._session.consumes is None

    def _open(self, target: Target | WorkflowKey, *, allow_stale: bool = False) -> Any:
        self._session: Any = super()._open(target, allow_stale=allow_stale)
        setattr(self._session, "consumes", self._row_id)  # noqa: B010
        return self._session
