"""Failures as Nexus words them and as Temporal does, and which of them are worth a retry."""

import base64
import json
from typing import Any

from google.protobuf import json_format
from temporalio.api.common.v1 import Payload
from temporalio.api.enums.v1 import NexusHandlerErrorRetryBehavior as Retry
from temporalio.api.failure.v1 import Failure, NexusHandlerFailureInfo
from temporalio.api.nexus import v1 as nexus

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.failures import CAUSES_PER_FAILURE, chain_of
from tt_persist._api.json_text import read_json

HANDLER_ERROR = "nexus.HandlerError"
OPERATION_ERROR = "nexus.OperationError"
_TEMPORAL_FAILURE = Failure.DESCRIPTOR.full_name

_OVERRIDES = {
    Retry.NEXUS_HANDLER_ERROR_RETRY_BEHAVIOR_RETRYABLE: True,
    Retry.NEXUS_HANDLER_ERROR_RETRY_BEHAVIOR_NON_RETRYABLE: False,
}
_BEHAVIORS = {override: behavior for behavior, override in _OVERRIDES.items()}
_FINAL_TYPES = frozenset(
    {"BAD_REQUEST", "UNAUTHENTICATED", "UNAUTHORIZED", "NOT_FOUND", "NOT_IMPLEMENTED", "CONFLICT"}
)
_MALFORMED = (ValueError, TypeError, AttributeError, RecursionError, json_format.Error)


def handler_error(error_type: str, message: str) -> Failure:
    """Return the failure of a request that a handler could not serve, such as `NOT_FOUND`."""
    info = NexusHandlerFailureInfo(type=error_type)
    return Failure(message=message, nexus_handler_failure_info=info)


def upstream_timeout() -> Failure:
    """Return the failure of a request that no worker has answered in time."""
    return handler_error("UPSTREAM_TIMEOUT", "upstream timeout")


def call_error(message: str, *, retryable: bool) -> Failure:
    """Return the failure of a request that got no usable answer from its handler."""
    failure = Failure(message=message)
    failure.application_failure_info.type = "CallError"
    failure.application_failure_info.non_retryable = not retryable
    return failure


def is_retryable(failure: Failure) -> bool:
    """Say whether a request that failed with a handler's error or a call's is to be sent again."""
    if failure.HasField("nexus_handler_failure_info"):
        info = failure.nexus_handler_failure_info
        return _OVERRIDES.get(info.retry_behavior, info.type not in _FINAL_TYPES)
    return not failure.application_failure_info.non_retryable


def as_cancellation(failure: Failure) -> Failure:
    """Return the failure of a cancelled operation. Older SDKs send an application's failure."""
    if failure.HasField("canceled_failure_info"):
        return failure
    cancellation = Failure(message=failure.message, stack_trace=failure.stack_trace)
    cancellation.canceled_failure_info.SetInParent()
    if failure.HasField("cause"):
        cancellation.cause.CopyFrom(failure.cause)
    return cancellation


def in_state(failure: Failure, *, is_cancelled: bool) -> Failure:
    """Return an operation's failure so that it is a cancellation if, and only if, the state is."""
    if is_cancelled:
        return as_cancellation(failure)
    if not failure.HasField("canceled_failure_info"):
        return failure
    failed = Failure(message=failure.message, cause=failure)
    failed.application_failure_info.type = "OperationError"
    failed.application_failure_info.non_retryable = True
    return failed


def to_nexus(failure: Failure) -> nexus.Failure:
    """Convert a failure so that any caller can read its messages, and `to_temporal` all of it."""
    first = converted = nexus.Failure()
    for level in chain_of(failure):
        converted.message, converted.stack_trace = level.message, level.stack_trace
        if level.HasField("nexus_handler_failure_info"):
            converted.metadata["type"], details = HANDLER_ERROR, _handler_details(level)
        else:
            converted.metadata["type"], details = _TEMPORAL_FAILURE, _temporal_details(level)
        converted.details = _compact(details)
        converted = converted.cause
    return first


def to_temporal(failure: nexus.Failure) -> Failure:
    """Convert a failure, or raise `InvalidArgument` if its details do not fit its type."""
    converted = Failure()
    try:
        _read_details(failure, converted)
    except _MALFORMED as error:
        raise InvalidArgument(f"Malformed failure: {error}") from None
    converted.message, converted.stack_trace = failure.message, failure.stack_trace
    if failure.HasField("cause"):
        converted.cause.CopyFrom(to_temporal(failure.cause))
    return converted


def failure_to_json(failure: nexus.Failure) -> dict[str, Any]:
    """Return the JSON object that stands for a failure. Details that are not JSON become text."""
    value: dict[str, Any] = {"message": failure.message}
    if failure.stack_trace:
        value["stackTrace"] = failure.stack_trace
    if failure.metadata:
        value["metadata"] = dict(sorted(failure.metadata.items()))
    if failure.details:
        try:
            value["details"] = read_json(failure.details)
        except ValueError:
            value["details"] = failure.details.decode(errors="replace")
    if failure.HasField("cause"):
        value["cause"] = failure_to_json(failure.cause)
    return value


def failure_from_json(value: Any) -> nexus.Failure:
    """Read a parsed JSON object, without its deepest causes, or raise `InvalidArgument`."""
    first = failure = nexus.Failure()
    try:
        for _ in range(CAUSES_PER_FAILURE + 1):
            _check_shape(value)
            failure.message = value.get("message") or ""
            failure.stack_trace = value.get("stackTrace") or ""
            failure.metadata.update(value.get("metadata") or {})
            if value.get("details") is not None:
                failure.details = _compact(value["details"])
            if (value := value.get("cause")) is None:
                break
            failure = failure.cause
    except _MALFORMED as error:
        raise InvalidArgument(f"Malformed failure: {error}") from None
    return first


def _check_shape(value: Any) -> None:
    if not isinstance(value, dict):
        raise TypeError("a failure must be a JSON object")
    for name in ("message", "stackTrace"):
        if not isinstance(value.get(name) or "", str):
            raise TypeError(f'"{name}" must be a string')
    metadata = value.get("metadata") or {}
    if not (isinstance(metadata, dict) and all(type(each) is str for each in metadata.values())):
        raise TypeError('"metadata" must be an object of strings')


def _temporal_details(failure: Failure) -> dict[str, Any]:
    # Each level holds only what is its own, or a chain's size would grow with its square.
    left_out = ("message", "stack_trace", "cause")
    own = Failure(**{f.name: value for f, value in failure.ListFields() if f.name not in left_out})
    try:
        own.application_failure_info.next_retry_delay.ToJsonString()
    except ValueError:
        # A worker may send any two numbers as a duration, but JSON holds only valid ones.
        own.application_failure_info.ClearField("next_retry_delay")
    return json_format.MessageToDict(own)


def _handler_details(failure: Failure) -> dict[str, Any]:
    info = failure.nexus_handler_failure_info
    details: dict[str, Any] = {"type": info.type}
    if info.retry_behavior in _OVERRIDES:
        details["retryableOverride"] = _OVERRIDES[info.retry_behavior]
    if failure.HasField("encoded_attributes"):
        attributes = _compact(json_format.MessageToDict(failure.encoded_attributes))
        details["encodedAttributes"] = base64.urlsafe_b64encode(attributes).decode().rstrip("=")
    return details


def _read_details(failure: nexus.Failure, converted: Failure) -> None:
    failure_type = failure.metadata.get("type")
    if failure_type == _TEMPORAL_FAILURE:
        _parse_into(converted, failure.details)
    elif failure_type == HANDLER_ERROR:
        _read_handler_details(read_json(failure.details), converted)
    elif failure_type == OPERATION_ERROR:
        if read_json(failure.details).get("state") == "canceled":
            converted.canceled_failure_info.SetInParent()
        else:
            converted.application_failure_info.type = "OperationError"
            converted.application_failure_info.non_retryable = True
    elif failure.metadata or failure.details:
        # A failure of another system's is kept whole, for the workflow that knows its form.
        foreign = failure_to_json(nexus.Failure(metadata=failure.metadata, details=failure.details))
        info = converted.application_failure_info
        info.type = "NexusFailure"
        whole = Payload(metadata={"encoding": b"json/plain"}, data=_compact(foreign))
        info.details.payloads.append(whole)


def _read_handler_details(details: Any, converted: Failure) -> None:
    info = converted.nexus_handler_failure_info
    info.SetInParent()
    info.type = details.get("type") or ""
    if (override := details.get("retryableOverride")) in _BEHAVIORS:
        info.retry_behavior = _BEHAVIORS[override]
    if attributes := details.get("encodedAttributes"):
        _parse_into(converted.encoded_attributes, base64.urlsafe_b64decode(attributes + "=="))


def _parse_into(message: Failure | Payload, data: bytes) -> None:
    read_json(data)  # Protobuf's parser has no bound on the number of values.
    json_format.Parse(data, message, ignore_unknown_fields=True)


def _compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
