"""The calls that start and cancel operations at an endpoint that names a URL."""

from temporalio.api.nexus.v1 import Request

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.limits import KIB
from tt_persist._api.nexus.failures import call_error
from tt_persist._cluster import nexus_wire
from tt_persist._cluster.dependencies import Dependencies
from tt_persist._cluster.nexus_pb2 import NexusOutcome
from tt_persist._outbound.client import CallFailed, CallRefused, CallTimedOut, ReplyTooLarge
from tt_persist._outbound.urls import BadUrl
from tt_persist._runtime.addresses import is_loopback
from tt_persist._runtime.deadlines import seconds_left

_MAX_SECONDS = 60.0
_SMALL_REPLY_BYTES = 64 * KIB
"""What a reply may always hold, so that a low limit on payloads does not hide an error page."""
_NO_ADDRESS = "the handler could not call back: start the server with --public-http-url"


async def call_url(deps: Dependencies, url: str, request: Request) -> NexusOutcome:
    """Send a request within the deadline. Whatever goes wrong is in the outcome.

    A start's callback becomes the address at which the handler reaches this cluster.
    """
    try:
        is_local = is_loopback(deps.outbound.allowed.check(url).origin.host)
        if request.HasField("start_operation"):
            own = deps.http_urls.public or (deps.http_urls.local if is_local else "")
            if not own:
                # The operation waits for the operator, and no handler starts what cannot finish.
                return _failed(_NO_ADDRESS, retryable=True)
            request = Request.FromString(request.SerializeToString())
            request.start_operation.callback = own + nexus_wire.COMPLETION_PATH
        seconds = seconds_left(_MAX_SECONDS)
        reply = await deps.outbound.post(
            nexus_wire.write_request(url, request, seconds),
            timeout_seconds=seconds,
            max_reply_bytes=max(deps.limits.payload_bytes, _SMALL_REPLY_BYTES),
        )
    except CallTimedOut:
        return NexusOutcome(timed_out=True)
    except (BadUrl, InvalidArgument, CallRefused, ReplyTooLarge) as error:
        return _failed(str(error), retryable=False)
    except CallFailed as error:
        return _failed(str(error), retryable=True)
    try:
        return nexus_wire.read_reply(request, reply)
    except InvalidArgument as error:
        return _failed(f"the handler's reply is malformed: {error}", retryable=True)


def _failed(message: str, *, retryable: bool) -> NexusOutcome:
    return NexusOutcome(failure=call_error(message, retryable=retryable))
