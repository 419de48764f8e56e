"""Calls and replies as bytes, and the proof that a caller can read the cluster's database."""

import hmac
import time

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.any_pb2 import Any
from google.protobuf.message import Message

from tt_persist.api.errors import ServiceError, error_for
from tt_persist.api.times import SECOND_NS
from tt_persist.proto.peer_pb2 import PeerCall, PeerReply
from tt_persist.rpc.calls import ResponseT, Target, WrongOwner

LARGEST_CLOCK_SKEW_SECONDS = 300
_SIGNATURE_BYTES = 32


class NotAPeer(Exception):
    """The call's signature does not hold."""


def seal_call(secret: bytes, route: str, target: Target, request: Message) -> bytes:
    """`route` names the host and the method, so the bytes are of no use anywhere else."""
    body = PeerCall(
        signed_at_ns=time.time_ns(),
        namespace_id=target.namespace_id,
        name=target.name,
        request=request.SerializeToString(),
    ).SerializeToString()
    return _sign(secret, route, body) + body


def open_call(secret: bytes, route: str, data: bytes) -> tuple[Target, bytes]:
    body = data[_SIGNATURE_BYTES:]
    if not hmac.compare_digest(data[:_SIGNATURE_BYTES], _sign(secret, route, body)):
        raise NotAPeer("the caller uses another database, or another address for this host")
    call = PeerCall.FromString(body)
    if abs(time.time_ns() - call.signed_at_ns) > LARGEST_CLOCK_SKEW_SECONDS * SECOND_NS:
        raise NotAPeer(f"the two hosts' clocks differ by over {LARGEST_CLOCK_SKEW_SECONDS} s")
    return Target(call.namespace_id, call.name), call.request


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
    """The response, or raises what the handler raised."""
    reply = PeerReply.FromString(data)
    if reply.HasField("response"):
        return response_type.FromString(reply.response)
    if reply.HasField("wrong_owner"):
        raise WrongOwner(reply.wrong_owner)
    raise error_for(reply.error.code, reply.error.message, *map(_unpack, reply.error.details))


def _sign(secret: bytes, route: str, body: bytes) -> bytes:
    return hmac.digest(secret, route.encode() + b"\0" + body, "sha256")


def _unpack(packed: Any) -> Message:
    descriptor = descriptor_pool.Default().FindMessageTypeByName(packed.TypeName())
    return message_factory.GetMessageClass(descriptor).FromString(packed.value)
