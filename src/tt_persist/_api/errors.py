"""Errors for callers. Each carries its gRPC status code and the details that SDKs read."""

from typing import ClassVar

from google.protobuf.message import Message
from google.rpc import code_pb2
from google.rpc.error_details_pb2 import ErrorInfo
from temporalio.api.enums.v1 import ResourceExhaustedCause, ResourceExhaustedScope
from temporalio.api.errordetails import v1 as details

from tt_persist.errors import InvalidRequest

_REFUSED_BY_STORE = ErrorInfo(reason="REFUSED_BY_STORE", domain="tt-persist")


class ServiceError(Exception):
    """An error that a caller may see.

    Each gRPC status code has one direct subclass, which bears the code's name, so an error keeps
    its type across a hop.
    """

    code: ClassVar[int] = code_pb2.UNKNOWN

    def __init__(self, message: str, *details: Message) -> None:
        super().__init__(message)
        self.message = message
        self.details = details


class Cancelled(ServiceError):
    """The caller gave up."""

    code = code_pb2.CANCELLED


class InvalidArgument(ServiceError):
    """The request is wrong, whatever the server's state."""

    code = code_pb2.INVALID_ARGUMENT


class DeadlineExceeded(ServiceError):
    """The deadline passed. The request may have been applied."""

    code = code_pb2.DEADLINE_EXCEEDED


class NotFound(ServiceError):
    """What the request names does not exist, or no longer does."""

    code = code_pb2.NOT_FOUND


class AlreadyExists(ServiceError):
    """The ID is in use. This is the status; `tt_persist.errors` has the stores' refusal."""

    code = code_pb2.ALREADY_EXISTS


class PermissionDenied(ServiceError):
    """The caller lacks a permission."""

    code = code_pb2.PERMISSION_DENIED


class ResourceExhausted(ServiceError):
    """A limit on load has been reached."""

    code = code_pb2.RESOURCE_EXHAUSTED


class FailedPrecondition(ServiceError):
    """The present state does not allow the request."""

    code = code_pb2.FAILED_PRECONDITION


class Aborted(ServiceError):
    """The operation was abandoned, as when its partner in an update-with-start failed."""

    code = code_pb2.ABORTED


class Unimplemented(ServiceError):
    """The server does not have this method or feature."""

    code = code_pb2.UNIMPLEMENTED


class Internal(ServiceError):
    """The server met a bug of its own."""

    code = code_pb2.INTERNAL


class Unavailable(ServiceError):
    """A transient failure, after which SDKs retry. The request may have been applied."""

    code = code_pb2.UNAVAILABLE


class DataLoss(ServiceError):
    """Stored data is corrupt."""

    code = code_pb2.DATA_LOSS


class Unauthenticated(ServiceError):
    """The caller's token is missing or invalid."""

    code = code_pb2.UNAUTHENTICATED


def error_for(code: int, message: str, *details: Message) -> ServiceError:
    """Return an error of the subclass that has this status code."""
    by_code = {error.code: error for error in ServiceError.__subclasses__()}
    return by_code.get(code, ServiceError)(message, *details)


def not_found(message: str) -> NotFound:
    return NotFound(message, details.NotFoundFailure())


def namespace_not_found(name: str) -> NotFound:
    return NotFound(
        f"Namespace {name} is not found.", details.NamespaceNotFoundFailure(namespace=name)
    )


def refused_by_store(cause: str) -> InvalidArgument:
    """Return the error for a write that a store can never take, so that nobody retries it."""
    return InvalidArgument(f"The database cannot store this: {cause}", _REFUSED_BY_STORE)


def is_refused_by_store(error: Exception) -> bool:
    """Say whether a store has permanently refused a write, here or on a host that was called."""
    return isinstance(error, InvalidRequest) or (
        isinstance(error, InvalidArgument) and _REFUSED_BY_STORE in error.details
    )


def workflow_not_ready(message: str) -> FailedPrecondition:
    return FailedPrecondition(message, details.WorkflowNotReadyFailure())


def busy_workflow(message: str) -> ResourceExhausted:
    return exhausted(message, ResourceExhaustedCause.RESOURCE_EXHAUSTED_CAUSE_BUSY_WORKFLOW)


def concurrency_limit(message: str) -> ResourceExhausted:
    return exhausted(message, ResourceExhaustedCause.RESOURCE_EXHAUSTED_CAUSE_CONCURRENT_LIMIT)


def overloaded(message: str) -> ResourceExhausted:
    return exhausted(
        message,
        ResourceExhaustedCause.RESOURCE_EXHAUSTED_CAUSE_SYSTEM_OVERLOADED,
        ResourceExhaustedScope.RESOURCE_EXHAUSTED_SCOPE_SYSTEM,
    )


def exhausted(
    message: str,
    cause: ResourceExhaustedCause.ValueType,
    scope: ResourceExhaustedScope.ValueType = (
        ResourceExhaustedScope.RESOURCE_EXHAUSTED_SCOPE_NAMESPACE
    ),
) -> ResourceExhausted:
    return ResourceExhausted(message, details.ResourceExhaustedFailure(cause=cause, scope=scope))
