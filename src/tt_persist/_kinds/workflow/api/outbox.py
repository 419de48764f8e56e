"""Requests from the outbox, put through the same handlers as those from clients."""

import dataclasses
from typing import Any

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.outbox import addressee
from tt_persist._api.outbox_pb2 import ApplyOutboxRequest
from tt_persist._cluster import history
from tt_persist._cluster.calls import Caller, Method, RequestT, ResponseT, Target
from tt_persist._kinds.base.lookup import find_by_name, invalid_state
from tt_persist._kinds.base.rpcs import FrontendDependencies
from tt_persist._kinds.workflow.api.starts import StartHandlers
from tt_persist._kinds.workflow.api.workflows import WorkflowHandlers
from tt_persist.namespaces import NamespaceState


async def submit(deps: FrontendDependencies, call: ApplyOutboxRequest) -> bool:
    """Check the request and have History apply it. Says whether that removed its row."""
    request = call.request
    operation = request.WhichOneof("operation")
    if operation is None:
        raise InvalidArgument("The request is garbled, or from a newer tt-persist.")
    namespace = await find_by_name(deps, addressee(request)[0])
    if namespace.state is NamespaceState.DELETED:
        raise invalid_state(namespace, NamespaceState.REGISTERED, NamespaceState.DEPRECATED)
    redirect = _Redirect(deps.history, call)
    deps = dataclasses.replace(deps, history=redirect)
    match operation:
        case "start":
            # No worker waits for the answer, so a task handed over in it would be lost.
            request.start.request_eager_execution = False
            await StartHandlers(deps).start(namespace, request.start)
        case "signal":
            await WorkflowHandlers(deps).signal(namespace, request.signal)
        case "signal_with_start":
            await StartHandlers(deps).signal_with_start(namespace, request.signal_with_start)
    return redirect.consumed


class _Redirect:
    """Takes a handler's call to History, and sends the request together with its row's ID."""

    def __init__(self, caller: Caller, call: ApplyOutboxRequest) -> None:
        self._caller, self._call = caller, call
        self.consumed = False

    async def call(
        self, method: Method[RequestT, ResponseT], target: Target, request: Any
    ) -> ResponseT:
        # The handler has filled in its defaults in place, so they are in `_call` too.
        answer = await self._caller.call(history.APPLY_OUTBOX, target, self._call)
        self.consumed = answer.consumed
        return method.response_type()
