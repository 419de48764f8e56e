"""What Nexus's HTTP routes ask of the dispatcher, once they have read and authorised a request."""

from google.protobuf.empty_pb2 import Empty

from tt_persist._api import checks
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.times import set_ns
from tt_persist._cluster import nexus
from tt_persist._cluster.calls import Target
from tt_persist._cluster.nexus_pb2 import NexusOutcome
from tt_persist._kinds.base.rpcs import Call, Permission, serves
from tt_persist._roles.frontend.http import nexus_pb2 as pb
from tt_persist._roles.frontend.nexus_tasks import check_operation_token

_SERVICE = pb.DESCRIPTOR.services_by_name["NexusHttp"]


# The route has checked the permission, since one for the endpoint may stand for the namespace's.
# The call waits for a worker, and so must not use up the room of those that do not wait.
@serves(Permission.NONE, public_service=_SERVICE, long_poll=True)
async def dispatch(call: Call, task: pb.DispatchNexusTaskRequest) -> NexusOutcome:
    checks.check_queue_name(task.task_queue, call.limits)
    request = task.request
    if request.start_operation.payload.ByteSize() > call.limits.payload_bytes:
        raise InvalidArgument("input exceeds size limit")
    set_ns(request.scheduled_time, call.deps.clock.now_ns())
    target = Target(call.namespace.id, task.task_queue)
    return await call.deps.matching.call(nexus.DISPATCH_NEXUS_TASK, target, request)


@serves(Permission.WRITER, public_service=_SERVICE)
async def complete(call: Call, request: pb.CompleteNexusOperationRequest) -> Empty:
    completion = request.completion
    if nexus.read_callback_token(completion.callback_token).namespace_id != call.namespace.id:
        raise InvalidArgument("invalid callback token")
    check_operation_token(completion.operation_token, call.limits)
    if completion.result.ByteSize() > call.limits.payload_bytes:
        raise InvalidArgument("result exceeds size limit")
    await nexus.complete_operation(call.deps.history, completion)
    return Empty()
