"""The checks of the completion callbacks that a start brings."""

from temporalio.api.common.v1 import Callback
from temporalio.api.workflowservice.v1 import StartWorkflowExecutionRequest

from tt_persist._api import checks
from tt_persist._api.errors import InvalidArgument, Unimplemented
from tt_persist._cluster.nexus import SYSTEM_CALLBACK_URL
from tt_persist._kinds.base.rpcs import Call
from tt_persist._outbound.client import BadHeader, check_headers
from tt_persist._outbound.urls import BadUrl


def check_callbacks(call: Call, request: StartWorkflowExecutionRequest) -> None:
    """Check the callbacks, and take from the request's own links those that a callback has."""
    callbacks, most = request.completion_callbacks, call.limits.callbacks_per_run
    if len(callbacks) > most:
        raise InvalidArgument(f"cannot attach more than {most} callbacks to a workflow")
    for callback in callbacks:
        if (variant := callback.WhichOneof("variant")) is None:
            raise Unimplemented("unknown callback variant: <nil>")
        if variant != "nexus":
            raise checks.unsupported("this variant of callback", f"completion_callbacks.{variant}")
        _check_url(call, callback.nexus.url)
        _check_header(call, callback.nexus)
    theirs = [link for callback in callbacks for link in callback.links]
    for links in (theirs, request.links):
        checks.check_links(links)
    own = [link for link in request.links if link not in theirs]
    checks.check_links(own + theirs)
    del request.links[:]
    request.links.extend(own)


def _check_url(call: Call, url: str) -> None:
    if len(url.encode()) > (most := call.limits.callback_url_bytes):
        raise InvalidArgument(f"invalid url: url length longer than max length allowed of {most}")
    try:
        if url != SYSTEM_CALLBACK_URL:
            call.deps.outbound.allowed.check(url)
    except BadUrl as error:
        raise InvalidArgument(f"invalid url: {error}") from None


def _check_header(call: Call, callback: Callback.Nexus) -> None:
    """Check the header, and put its names in lower case."""
    pairs, most = sorted(callback.header.items()), call.limits.callback_header_bytes
    if sum(len(name.encode()) + len(value.encode()) for name, value in pairs) > most:
        raise InvalidArgument(f"invalid header: header size longer than max allowed size of {most}")
    try:
        check_headers(callback.header)
    except BadHeader as error:
        raise InvalidArgument(f"invalid header: {error}") from None
    callback.ClearField("header")
    callback.header.update({name.lower(): value for name, value in pairs})
