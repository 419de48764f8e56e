"""The decoding of the requests that applications leave in the outbox."""

from google.protobuf.message import DecodeError

from tt_persist._api.outbox_pb2 import OutboxRequest


def decode_request(data: bytes) -> OutboxRequest:
    """Decode a stored request. Bytes that cannot be read give a request with no operation."""
    try:
        return OutboxRequest.FromString(data)
    except (DecodeError, TypeError):
        return OutboxRequest()


def addressee(request: OutboxRequest) -> tuple[str, str]:
    """Return the namespace's name and the workflow ID that a request is for."""
    if request.HasField("signal"):
        return request.signal.namespace, request.signal.workflow_execution.workflow_id
    start = request.start if request.HasField("start") else request.signal_with_start
    return start.namespace, start.workflow_id
