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
    """There is one direct subclass per status code, so an error keeps its type across a hop."""

    code: ClassVar[int] = code_pb2.UNKNOWN

    def __init__(self, message: str, *details: Message) -> None:
        super().__init__(message)
        self.message = message
        self.details = details


class Cancelled(ServiceError):
    code = code_pb2.CANCELLED


class InvalidArgument(ServiceError):
    code = code_pb2.INVALID_ARGUMENT


class DeadlineExceeded(ServiceError):
    code = code_pb2.DEADLINE_EXCEEDED


class NotFound(ServiceError):
    code = code_pb2.NOT_FOUND


class AlreadyExists(ServiceError):
    code = code_pb2.ALREADY_EXISTS


class PermissionDenied(ServiceError):
    code = code_pb2.PERMISSION_DENIED


class ResourceExhausted(ServiceError):
    code = code_pb2.RESOURCE_EXHAUSTED


class FailedPrecondition(ServiceError):
    code = code_pb2.FAILED_PRECONDITION


class Aborted(ServiceError):
    code = code_pb2.ABORTED


class Unimplemented(ServiceError):
    code = code_pb2.UNIMPLEMENTED


class Internal(ServiceError):
    code = code_pb2.INTERNAL


class Unavailable(ServiceError):
    code = code_pb2.UNAVAILABLE


class DataLoss(ServiceError):
    code = code_pb2.DATA_LOSS


class Unauthenticated(ServiceError):
    code = code_pb2.UNAUTHENTICATED


def error_for(code: int, message: str, *details: Message) -> ServiceError:
    by_code = {error.code: error for error in ServiceError.__subclasses__()}
    return by_code.get(code, ServiceError)(message, *details)


def not_found(message: str) -> NotFound:
    return NotFound(message, details.NotFoundFailure())


def namespace_not_found(name: str) -> NotFound:
    return NotFound(
        f"Namespace {name} is not found.", details.NamespaceNotFoundFailure(namespace=name)
    )


def refused_by_store(cause: str) -> InvalidArgument:
    """The error for a write that a store can never take, so that nobody tries it again."""
    return InvalidArgument(f"The database cannot store this: {cause}", _REFUSED_BY_STORE)


def is_refused_by_store(error: Exception) -> bool:
    """Whether a store has permanently refused a write, on this host or on one that it called."""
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
