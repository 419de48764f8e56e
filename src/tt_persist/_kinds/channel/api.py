"""The RPCs on a channel, which stands alone unless it is linked to the request's `execution`."""

from operator import attrgetter
from typing import Any

from tt_persist._api.checks import check_required
from tt_persist._api.errors import InvalidArgument, NotFound
from tt_persist._api.streams import checks
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._cluster.calls import Method, RequestT, ResponseT, Target
from tt_persist._cluster.history import SERVICE
from tt_persist._cluster.history_pb2 import RunReference
from tt_persist._kinds.base.rpcs import Call, Permission, Rpc
from tt_persist._kinds.feed_base.api import ACTIVITY, WORKFLOW, check_owner, holder_id

FIND_OWNER_RUN = Method(SERVICE, "FindOwnerRun", RunReference, RunReference)
"""The call that returns the ID of a workflow's current run, or confirms the run that is named."""


def _on_channel(
    request_type: type[RequestT], response_type: type[ResponseT], *, read: str = "", **options: Any
) -> Rpc[RequestT, ResponseT]:
    """Declare an RPC whose request names a channel, and goes to the run that holds it."""

    async def serve(call: Call, request: Any) -> ResponseT:
        await _resolve_owner(call, request)
        if request.execution.type == ACTIVITY and not request.workflow_id:
            return await _on_standalone_activity(call, rpc, request)
        target = Target(call.namespace.id, holder_id(request.channel, request.execution))
        return await call.deps.history.call(rpc, target, request)

    read = f"channel execution workflow_id {read}"
    rpc = Rpc(request_type, response_type, read=read, serve=serve, **options)
    return rpc


async def _resolve_owner(call: Call, request: Any) -> None:
    """Check the address, and fill in the run ID of the workflow whose activity it names."""
    owner = request.execution
    checks.check_name(request.channel, "channel")
    if request.HasField("execution"):
        check_owner(call, owner, WORKFLOW, ACTIVITY)
    if request.workflow_id:
        if owner.type != ACTIVITY:
            raise InvalidArgument("workflow_id is for a channel that is linked to an activity.")
        check_required(request.workflow_id, "WorkflowId", call.limits)
        workflow = Target(call.namespace.id, request.workflow_id)
        named = RunReference(run_id=owner.run_id)
        owner.run_id = (await call.deps.history.call(FIND_OWNER_RUN, workflow, named)).run_id


async def _on_standalone_activity(
    call: Call, rpc: Rpc[RequestT, ResponseT], request: Any
) -> ResponseT:
    owner, send = request.execution, call.deps.history.call
    try:
        return await send(rpc, Target(call.namespace.id, owner.business_id), request)
    except NotFound:
        if owner.run_id or not _only_drains(request):
            raise
    # Release 0.1.0 named the channel of a workflow's activity so too. What it holds can be read.
    return await send(rpc, Target(call.namespace.id, holder_id(request.channel, owner)), request)


def _only_drains(request: Any) -> bool:
    if isinstance(request, wire.PollChannelRequest):
        return not request.wait
    return isinstance(request, wire.DescribeChannelRequest | wire.UnregisterChannelListenerRequest)


def _check_notify(call: Call, request: wire.NotifyChannelRequest) -> None:
    checks.check_not_negative(counter=request.counter)
    checks.check_metadata(request.metadata, call.limits)
    checks.check_text(request.identity, "identity")


NOTIFY = _on_channel(
    wire.NotifyChannelRequest,
    wire.NotifyChannelResponse,
    permission=Permission.WRITER,
    read="counter metadata identity",
    check=_check_notify,
)


def _check_register(call: Call, request: wire.RegisterChannelListenerRequest) -> None:
    checks.check_name(request.listener_id, "listener ID")
    checks.check_text(request.identity, "identity")


REGISTER = _on_channel(
    wire.RegisterChannelListenerRequest,
    wire.ChannelListener,
    permission=Permission.WRITER,
    read="listener_id identity",
    check=_check_register,
)

UNREGISTER = _on_channel(
    wire.UnregisterChannelListenerRequest,
    wire.UnregisterChannelListenerResponse,
    permission=Permission.WRITER,
    read="listener_id",
    check=lambda call, request: checks.check_name(request.listener_id, "listener ID"),
)


def _check_poll(call: Call, request: wire.PollChannelRequest) -> None:
    checks.check_not_negative(after_sequence=request.after_sequence)
    checks.check_text(request.listener_id, "listener ID")
    maximum = call.limits.channel_notifications
    checks.check_count(request.max_notifications, "max_notifications", maximum)


POLL = _on_channel(
    wire.PollChannelRequest,
    wire.PollChannelResponse,
    # A poll can move a listener's position, which a mere reader must not do.
    permission=Permission.WRITER,
    read="after_sequence listener_id max_notifications wait",
    check=_check_poll,
    long_poll=attrgetter("wait"),
)

DESCRIBE = _on_channel(
    wire.DescribeChannelRequest, wire.DescribeChannelResponse, permission=Permission.READER
)
