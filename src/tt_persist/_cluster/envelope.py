"""The encoding of the calls and replies that pass between processes."""

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.any_pb2 import Any
from google.protobuf.message import Message

from tt_persist._api.errors import ServiceError, error_for
from tt_persist._cluster.calls import RequestT, ResponseT, Target, WrongOwner
from tt_persist._cluster.peer_pb2 import PeerCall, PeerReply


def encode_call(target: Target, request: Message) -> bytes:
    return PeerCall(
        namespace_id=target.namespace_id, name=target.name, request=request.SerializeToString()
    ).SerializeToString()


def decode_call(request_type: type[RequestT], data: bytes) -> tuple[Target, RequestT]:
    call = PeerCall.FromString(data)
    return Target(call.namespace_id, call.name), request_type.FromString(call.request)


def encode_reply(outcome: Message | ServiceError | WrongOwner) -> bytes:
    reply = PeerReply()
    if isinstance(outcome, WrongOwner):
        reply.wrong_owner = outcome.owner
    elif isinstance(outcome, ServiceError):
        reply.error.code = outcome.code
        reply.error.message = outcome.message
        for detail in outcome.details:
            reply.error.details.add().Pack(detail)
    else:
        reply.response = outcome.SerializeToString()
    return reply.SerializeToString()


def decode_reply(response_type: type[ResponseT], data: bytes) -> ResponseT:
    """Return the response, or raise what the handler raised."""
    reply = PeerReply.FromString(data)
    if reply.HasField("response"):
        return response_type.FromString(reply.response)
    if reply.HasField("wrong_owner"):
        raise WrongOwner(reply.wrong_owner)
    raise error_for(reply.error.code, reply.error.message, *map(_unpack, reply.error.details))


def _unpack(packed: Any) -> Message:
    descriptor = descriptor_pool.Default().FindMessageTypeByName(packed.TypeName())
    return message_factory.GetMessageClass(descriptor).FromString(packed.value)
