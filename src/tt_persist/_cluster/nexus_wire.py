"""Nexus over HTTP: the three requests and their replies, each written and read. There is no I/O.

Headers' names are in lower case. A reader raises `InvalidArgument` for what is malformed.
"""

import email.utils
import http
import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode

from temporalio.api.enums.v1 import NexusHandlerErrorRetryBehavior as Retry
from temporalio.api.failure.v1 import Failure
from temporalio.api.nexus import v1 as nexus

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.failures import cut_causes
from tt_persist._api.json_text import read_json
from tt_persist._api.nexus import failures, timeouts
from tt_persist._api.nexus.content import JSON, read_content, read_media_type, write_content
from tt_persist._api.nexus.link_header import read_links, write_links
from tt_persist._api.nexus.links import from_nexus_links, to_nexus_link
from tt_persist._cluster.nexus import CALLBACK_TOKEN_HEADER
from tt_persist._cluster.nexus_pb2 import CompleteOperationRequest, NexusOutcome
from tt_persist._outbound.client import HttpReply, HttpRequest

Headers = Mapping[str, str]

COMPLETION_PATH = "/nexus/callback"
OPERATION_TOKEN = "nexus-operation-token"

_REQUEST_ID = "nexus-request-id"
_CALLBACK_PREFIX = "nexus-callback-"
_STATE = "nexus-operation-state"
_START_TIME = "nexus-operation-start-time"
_CLOSE_TIME = "nexus-operation-close-time"
_RETRYABLE = "nexus-request-retryable"
_WHOLE_FAILURES = "temporal-nexus-failure-support"
"""A caller that sends "true" takes a whole chain of failures. Any other takes the first cause."""
_FROM_WORKER = {"temporal-nexus-failure-source": "worker"}
_OF_THE_TRANSPORT = {"accept-encoding", "host", "transfer-encoding", "x-forwarded-for"}
_PROXY_CREDENTIALS = {"cookie", "proxy-authorization"}
_NOT_FOR_HANDLERS = {*_OF_THE_TRANSPORT, *_PROXY_CREDENTIALS, _WHOLE_FAILURES}
_UNWRAP = "unwrap-error"
"""The mark of an operation error that says nothing of its own, and only carries its cause."""

_SUCCEEDED, _FAILED, _CANCELED = "succeeded", "failed", "canceled"
_UNSUCCESSFUL_STATUS = 424
_STATUSES = {
    "BAD_REQUEST": 400,
    "UNAUTHENTICATED": 401,
    "UNAUTHORIZED": 403,
    "NOT_FOUND": 404,
    "REQUEST_TIMEOUT": 408,
    "CONFLICT": 409,
    "RESOURCE_EXHAUSTED": 429,
    "INTERNAL": 500,
    "NOT_IMPLEMENTED": 501,
    "UNAVAILABLE": 503,
    "UPSTREAM_TIMEOUT": 520,
}
_ERROR_TYPES = {status: error_type for error_type, status in _STATUSES.items()}
_RETRY_BEHAVIORS = {
    "true": Retry.NEXUS_HANDLER_ERROR_RETRY_BEHAVIOR_RETRYABLE,
    "false": Retry.NEXUS_HANDLER_ERROR_RETRY_BEHAVIOR_NON_RETRYABLE,
}
_RETRYABLE_VALUES = {behavior: value for value, behavior in _RETRY_BEHAVIORS.items()}


# The requests that start and cancel an operation


def write_request(endpoint_url: str, request: nexus.Request, timeout_seconds: float) -> HttpRequest:
    headers = _lower(request.header) | {timeouts.REQUEST: timeouts.write(timeout_seconds)}
    if request.capabilities.temporal_failure_responses:
        headers[_WHOLE_FAILURES] = "true"
    if request.HasField("cancel_operation"):
        cancel = request.cancel_operation
        url = _url_of(endpoint_url, {}, cancel.service, cancel.operation, "cancel")
        return HttpRequest(url, headers | {OPERATION_TOKEN: cancel.operation_token})
    start = request.start_operation
    content, body = write_content(start.payload if start.HasField("payload") else None)
    headers |= content | write_links(start.links) | {_REQUEST_ID: start.request_id}
    for name, value in _lower(start.callback_header).items():
        headers[_CALLBACK_PREFIX + name] = value
    query = {"callback": start.callback} if start.callback else {}
    url = _url_of(endpoint_url, query, start.service, start.operation)
    return HttpRequest(url, headers, body)


def read_start(
    service: str, operation: str, query: Mapping[str, str], headers: Headers, body: bytes
) -> nexus.Request:
    request = _new_request(headers, left_out=("content-", _CALLBACK_PREFIX))
    start = request.start_operation
    start.service, start.operation = service, operation
    start.request_id, start.callback = headers.get(_REQUEST_ID, ""), query.get("callback", "")
    start.links.extend(read_links(headers))
    start.payload.CopyFrom(read_content(headers, body))
    for name, value in headers.items():
        if name.startswith(_CALLBACK_PREFIX):
            start.callback_header[name.removeprefix(_CALLBACK_PREFIX)] = value
    return request


def read_cancel(
    service: str, operation: str, query: Mapping[str, str], headers: Headers
) -> nexus.Request:
    if not (token := headers.get(OPERATION_TOKEN) or query.get("token")):
        raise InvalidArgument("missing operation token")
    request = _new_request(headers, left_out=(OPERATION_TOKEN,))
    cancel = request.cancel_operation
    cancel.service, cancel.operation = service, operation
    cancel.operation_token = cancel.operation_id = token
    return request


def read_timeout(headers: Headers) -> float | None:
    """Return the seconds for which the caller waits, if it says."""
    if not (text := headers.get(timeouts.REQUEST)):
        return None
    if (seconds := timeouts.read(text)) is None:
        raise InvalidArgument("invalid request timeout header")
    return seconds or None


def _new_request(headers: Headers, left_out: tuple[str, ...]) -> nexus.Request:
    request = nexus.Request()
    request.capabilities.temporal_failure_responses = headers.get(_WHOLE_FAILURES) == "true"
    for name, value in headers.items():
        if name not in _NOT_FOR_HANDLERS and not name.startswith(left_out):
            request.header[name] = value
    return request


def _url_of(endpoint_url: str, query: Mapping[str, str], *segments: str) -> str:
    if any(segment in ("", ".", "..") for segment in segments):
        # These would lead out of the endpoint's path, however they were escaped.
        raise InvalidArgument("A service or an operation at a URL cannot be named '', '.' or '..'.")
    base, _, own_query = endpoint_url.partition("#")[0].partition("?")
    path = "/".join([base.rstrip("/"), *(quote(segment, safe="") for segment in segments)])
    return f"{path}?{'&'.join(filter(None, (own_query, urlencode(query))))}".removesuffix("?")


# Their replies


def write_reply(request: nexus.Request, outcome: NexusOutcome) -> HttpReply:
    """Return the reply that passes on what a worker did with a request."""
    start = outcome.response.start_operation
    if outcome.HasField("response") and request.HasField("cancel_operation"):
        return HttpReply(202, {})
    if start.HasField("sync_success"):
        done = start.sync_success
        content, body = write_content(done.payload if done.HasField("payload") else None)
        return HttpReply(200, content | write_links(done.links), body)
    if start.HasField("async_success"):
        started = {"token": start.async_success.operation_token, "state": "running"}
        return _json_reply(201, write_links(start.async_success.links), started)
    if start.HasField("failure"):
        state = _CANCELED if start.failure.HasField("canceled_failure_info") else _FAILED
        status, headers = _UNSUCCESSFUL_STATUS, {_STATE: state}
        error = nexus.Failure(message="operation error", cause=failures.to_nexus(start.failure))
        error.metadata.update({"type": failures.OPERATION_ERROR, _UNWRAP: "true"})
        error.details = json.dumps({"state": state}).encode()
    else:
        if outcome.HasField("failure"):
            failure = outcome.failure
        elif outcome.timed_out:
            failure = failures.upstream_timeout()
        else:
            failure = failures.handler_error("INTERNAL", "empty outcome")
        (status, headers), error = _head_of(failure), failures.to_nexus(failure)
    if outcome.HasField("original_failure"):
        error.cause.CopyFrom(outcome.original_failure)
    if error.HasField("cause") and not request.capabilities.temporal_failure_responses:
        error = error.cause
    return _json_reply(status, headers | _FROM_WORKER, failures.failure_to_json(error))


def write_refusal(handler_error: Failure) -> HttpReply:
    """Return the reply to any of the three requests, when the server itself cannot serve it."""
    body = failures.failure_to_json(failures.to_nexus(handler_error))
    return _json_reply(*_head_of(handler_error), body)


def read_reply(request: nexus.Request, reply: HttpReply) -> NexusOutcome:
    outcome = NexusOutcome()
    start, is_start = outcome.response.start_operation, request.HasField("start_operation")
    if reply.status == 202 and not is_start:
        outcome.response.cancel_operation.SetInParent()
    elif reply.status == 200 and is_start:
        start.sync_success.payload.CopyFrom(read_content(reply.headers, reply.body))
        start.sync_success.links.extend(read_links(reply.headers))
    elif reply.status == 201 and is_start:
        start.async_success.operation_token = _read_started(_json_body(reply.headers, reply.body))
        start.async_success.links.extend(read_links(reply.headers))
    elif reply.status == _UNSUCCESSFUL_STATUS and is_start:
        state, failure = _read_operation_error(reply.headers, reply.body)
        start.failure.CopyFrom(failures.in_state(failure, is_cancelled=state == _CANCELED))
    else:
        outcome.failure.CopyFrom(_read_handler_error(reply))
    return outcome


def _head_of(handler_error: Failure) -> tuple[int, dict[str, str]]:
    info = handler_error.nexus_handler_failure_info
    retryable = _RETRYABLE_VALUES.get(info.retry_behavior)
    return _STATUSES.get(info.type, 500), {_RETRYABLE: retryable} if retryable else {}


def _read_started(info: Any) -> str:
    match info:
        case {"state": "running", "token": str(token)} if token and token.isprintable():
            return token
    raise InvalidArgument('An operation that has started needs a token, and the state "running".')


def _read_operation_error(headers: Headers, body: bytes) -> tuple[str, Failure]:
    """Return an operation's state and failure. Older peers give the state only in a header."""
    error, state = failures.failure_from_json(_json_body(headers, body)), headers.get(_STATE, "")
    failure = failures.to_temporal(error)
    if error.metadata.get("type") == failures.OPERATION_ERROR:
        state = _CANCELED if failure.HasField("canceled_failure_info") else _FAILED
        if error.metadata.get(_UNWRAP) == "true" and failure.HasField("cause"):
            failure = failure.cause
    if state not in (_FAILED, _CANCELED):
        raise InvalidArgument(f'invalid operation state header: "{state[:100]}"')
    cut_causes(failure)
    return state, failure


def _read_handler_error(reply: HttpReply) -> Failure:
    """Return the failure in a refusal, whose body may be anything if it is from a proxy."""
    try:
        sent = failures.to_temporal(
            failures.failure_from_json(_json_body(reply.headers, reply.body))
        )
    except InvalidArgument:
        sent = None
    if sent is not None and sent.HasField("nexus_handler_failure_info"):
        failure = sent
    elif error_type := _ERROR_TYPES.get(reply.status):
        failure = failures.handler_error(error_type, "")
        if behavior := _RETRY_BEHAVIORS.get(reply.headers.get(_RETRYABLE, "").lower()):
            failure.nexus_handler_failure_info.retry_behavior = behavior
        if sent is not None:
            failure.cause.CopyFrom(sent)
    else:
        known = {status.value: f"{status.value} {status.phrase}" for status in http.HTTPStatus}
        message = f'unexpected response status: "{known.get(reply.status, reply.status)}"'
        cause = f": {sent.message}" if sent is not None and sent.message else ""
        failure = failures.call_error(message + cause, retryable=True)
    cut_causes(failure)
    return failure


# The request that completes an operation, and its reply


def write_completion(
    url: str, callback_header: Headers, completion: CompleteOperationRequest
) -> HttpRequest:
    """Return the request to a callback's URL. Any callback token is among `callback_header`."""
    links = (link for link in completion.links if link.HasField("workflow_event"))
    headers = write_links(map(to_nexus_link, links))
    if completion.operation_token:
        headers[OPERATION_TOKEN] = completion.operation_token
    if completion.HasField("start_time"):
        headers[_START_TIME] = email.utils.formatdate(completion.start_time.seconds, usegmt=True)
    if completion.HasField("close_time"):
        headers[_CLOSE_TIME] = completion.close_time.ToJsonString()
    outcome = completion.WhichOneof("outcome")
    if outcome in ("failure", "cancellation"):
        failure = failures.to_nexus(getattr(completion, outcome))
        content = {"content-type": JSON, _STATE: _FAILED if outcome == "failure" else _CANCELED}
        body = json.dumps(failures.failure_to_json(failure)).encode()
    else:
        content, body = write_content(completion.result if outcome else None)
        content[_STATE] = _SUCCEEDED
    return HttpRequest(url, headers | _lower(callback_header) | content, body)


def read_completion(headers: Headers, body: bytes) -> CompleteOperationRequest:
    completion = CompleteOperationRequest(
        callback_token=headers.get(CALLBACK_TOKEN_HEADER, ""),
        operation_token=headers.get(OPERATION_TOKEN, ""),
        links=from_nexus_links(read_links(headers)),
    )
    which = "start"
    try:
        if text := headers.get(_START_TIME):
            completion.start_time.FromDatetime(email.utils.parsedate_to_datetime(text))
        which = "close"
        if text := headers.get(_CLOSE_TIME):
            completion.close_time.FromJsonString(text)
    except (ValueError, OverflowError):
        raise InvalidArgument(f"failed to parse operation {which} time header") from None
    if (state := headers.get(_STATE, "")) == _SUCCEEDED:
        completion.result.CopyFrom(read_content(headers, body))
    elif state in (_FAILED, _CANCELED):
        _, failure = _read_operation_error(headers, body)
        (completion.failure if state == _FAILED else completion.cancellation).CopyFrom(failure)
    else:
        raise InvalidArgument(f'invalid request operation state: "{state[:100]}"')
    return completion


def read_completion_reply(reply: HttpReply) -> Failure | None:
    """Return why a completion was not taken, if it was not. This never raises."""
    return None if 200 <= reply.status < 300 else _read_handler_error(reply)


def _json_reply(status: int, headers: dict[str, str], value: object) -> HttpReply:
    return HttpReply(status, headers | {"content-type": JSON}, json.dumps(value).encode())


def _json_body(headers: Headers, body: bytes) -> Any:
    if read_media_type(content_type := headers.get("content-type", ""))[0] != JSON:
        raise InvalidArgument(f'invalid content type: "{content_type[:100]}"')
    try:
        return read_json(body)
    except ValueError as error:
        raise InvalidArgument(f"The body cannot be read as JSON: {error}") from None


def _lower(headers: Headers) -> dict[str, str]:
    return {name.lower(): value for name, value in headers.items()}
