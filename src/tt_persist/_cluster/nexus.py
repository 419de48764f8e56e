"""The calls by which the roles start, cancel and complete Nexus operations."""

import base64
import hmac

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from temporalio.api.nexus.v1 import Request
from temporalio.api.workflowservice.v1 import PollNexusTaskQueueRequest, PollNexusTaskQueueResponse

from tt_persist._api.errors import InvalidArgument
from tt_persist._cluster import history, matching
from tt_persist._cluster.calls import Caller, Method, Target
from tt_persist._cluster.nexus_pb2 import (
    AnswerNexusTaskRequest,
    CallbackToken,
    CompleteOperationRequest,
    NexusOutcome,
)

SYSTEM_CALLBACK_URL = "temporal://system"
"""The URL of a callback that completes an operation of this cluster, without HTTP."""
CALLBACK_TOKEN_HEADER = "temporal-callback-token"
"""The callback's header that holds its token. Others may send it in any mix of cases."""

DISPATCH_NEXUS_TASK = Method(matching.SERVICE, "DispatchNexusTask", Request, NexusOutcome)
"""Wait, until the deadline, for a poller of the target queue and then for its answer."""
POLL_NEXUS_TASK = Method(
    matching.SERVICE, "PollNexusTask", PollNexusTaskQueueRequest, PollNexusTaskQueueResponse
)
ANSWER_NEXUS_TASK = Method(matching.SERVICE, "AnswerNexusTask", AnswerNexusTaskRequest, Empty)
COMPLETE_OPERATION = Method(history.SERVICE, "CompleteOperation", CompleteOperationRequest, Empty)

_SIGNATURE_BYTES = 32
_BAD_TOKEN = "invalid callback token"


async def complete_operation(history: Caller, request: CompleteOperationRequest) -> None:
    """Give the outcome of an operation to the workflow that its callback token names.

    Two errors are final. `InvalidArgument` says that the token is garbled or forged, or that the
    outcome cannot be taken. `NotFound` says that nothing waits for it, as after a first delivery.
    """
    token = read_callback_token(request.callback_token)
    await history.call(COMPLETE_OPERATION, Target(token.namespace_id, token.workflow_id), request)


def sign_callback_token(token: CallbackToken, key: bytes) -> str:
    body = token.SerializeToString()
    return base64.urlsafe_b64encode(hmac.digest(key, body, "sha256") + body).decode()


def read_callback_token(text: str) -> CallbackToken:
    """Return what a token claims, which is good only for routing until it has been verified."""
    try:
        token = CallbackToken.FromString(base64.urlsafe_b64decode(text)[_SIGNATURE_BYTES:])
    except (ValueError, DecodeError):
        raise InvalidArgument(_BAD_TOKEN) from None
    if not (token.namespace_id and token.workflow_id and token.run_id):
        raise InvalidArgument(_BAD_TOKEN)
    return token


def verify_callback_token(text: str, key: bytes) -> CallbackToken:
    """Return the operation that a token names, if this key has signed it."""
    token = read_callback_token(text)
    if not key or not hmac.compare_digest(sign_callback_token(token, key), text):
        raise InvalidArgument(_BAD_TOKEN)
    return token
