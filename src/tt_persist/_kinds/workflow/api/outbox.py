"""Requests from the outbox, which pass the same validation as those from clients."""

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.outbox_pb2 import ApplyOutboxRequest
from tt_persist._cluster.calls import Target
from tt_persist._cluster.history import APPLY_OUTBOX
from tt_persist._kinds.base.lookup import find_by_name
from tt_persist._kinds.base.rpcs import AnyRpc, Call, FrontendDependencies
from tt_persist._kinds.workflow.api import starts, workflows

_RPCS: dict[str, AnyRpc] = {
    "start": starts.START_WORKFLOW,
    "signal": workflows.SIGNAL_WORKFLOW,
    "signal_with_start": starts.SIGNAL_WITH_START,
}


async def submit(deps: FrontendDependencies, row: ApplyOutboxRequest) -> bool:
    """Validate the row's request and have History apply it. Say whether that removed the row."""
    operation = row.request.WhichOneof("operation")
    if operation is None:
        raise InvalidArgument("The request is garbled, or from a newer tt-persist.")
    rpc, request, call = _RPCS[operation], getattr(row.request, operation), Call(deps)
    call.namespace = await find_by_name(deps, request.namespace)
    if operation == "start":
        # No worker waits for the answer, so a task handed over in it would be lost.
        request.request_eager_execution = False
    rpc.validate(call, request)
    target = Target(call.namespace.id, rpc.key_of(request))
    return (await deps.history.call(APPLY_OUTBOX, target, row)).consumed
