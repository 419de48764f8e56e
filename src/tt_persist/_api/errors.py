"""Errors for callers. Each carries its gRPC status code and the details that SDKs read."""

from typing import ClassVar

from google.protobuf.message import Message
from google.rpc import code_pb2
from google.rpc.error_details_pb2 import ErrorInfo
from temporalio.api.enums.v1 import ResourceExhaustedCause
from temporalio.api.enums.v1 import ResourceExhaustedScope as Scope
from temporalio.api.errordetails import v1 as details
from temporalio.api.failure.v1 import MultiOperationExecutionAborted

from tt_persist.errors import InvalidRequest

_REFUSED_BY_STORE = ErrorInfo(reason="REFUSED_BY_STORE", domain="tt-persist")


class ServiceError(Exception):
    """An error that a caller may see.

    Each gRPC status code has one direct subclass, which bears the code's name, so an error keeps
    its type across a hop.
    """

    code: ClassVar[int] = code_pb2.UNKNOWN

    def __init_subclass__(cls, code: int | None = None) -> None:
        cls.code = code or cls.code

    def __init__(self, message: str, *details: Message) -> None:
        super().__init__(message)
        self.message = message
        self.details = details


class Cancelled(ServiceError, code=code_pb2.CANCELLED):
    """The caller gave up."""


class InvalidArgument(ServiceError, code=code_pb2.INVALID_ARGUMENT):
    """The request is wrong, whatever the server's state."""


class DeadlineExceeded(ServiceError, code=code_pb2.DEADLINE_EXCEEDED):
    """The deadline passed. The request may have been applied."""


class NotFound(ServiceError, code=code_pb2.NOT_FOUND):
    """What the request names does not exist, or no longer does."""


class AlreadyExists(ServiceError, code=code_pb2.ALREADY_EXISTS):
    """The ID is in use. This is the status; `tt_persist.errors` has the stores' refusal."""


class PermissionDenied(ServiceError, code=code_pb2.PERMISSION_DENIED):
    """The caller lacks a permission."""


class ResourceExhausted(ServiceError, code=code_pb2.RESOURCE_EXHAUSTED):
    """A limit on load has been reached."""


class FailedPrecondition(ServiceError, code=code_pb2.FAILED_PRECONDITION):
    """The present state does not allow the request."""


class Aborted(ServiceError, code=code_pb2.ABORTED):
    """The operation was abandoned, as when its partner in an update-with-start failed."""


class Unimplemented(ServiceError, code=code_pb2.UNIMPLEMENTED):
    """The server does not have this method or feature."""


class Internal(ServiceError, code=code_pb2.INTERNAL):
    """The server met a bug of its own."""


class Unavailable(ServiceError, code=code_pb2.UNAVAILABLE):
    """A transient failure, after which SDKs retry. The request may have been applied."""


class DataLoss(ServiceError, code=code_pb2.DATA_LOSS):
    """Stored data is corrupt."""


class Unauthenticated(ServiceError, code=code_pb2.UNAUTHENTICATED):
    """The caller's token is missing or invalid."""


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
    cause = ResourceExhaustedCause.RESOURCE_EXHAUSTED_CAUSE_SYSTEM_OVERLOADED
    return exhausted(message, cause, Scope.RESOURCE_EXHAUSTED_SCOPE_SYSTEM)


def deployment_limit(message: str) -> ResourceExhausted:
    cause = ResourceExhaustedCause.RESOURCE_EXHAUSTED_CAUSE_WORKER_DEPLOYMENT_LIMITS
    return exhausted(message, cause)


def exhausted(
    message: str,
    cause: ResourceExhaustedCause.ValueType,
    scope: Scope.ValueType = Scope.RESOURCE_EXHAUSTED_SCOPE_NAMESPACE,
) -> ResourceExhausted:
    return ResourceExhausted(message, details.ResourceExhaustedFailure(cause=cause, scope=scope))


def joint_failure(*errors: ServiceError | None) -> ServiceError:
    """Return an update-with-start's error: both statuses, under the first error's code."""
    failure = details.MultiOperationExecutionFailure()
    for error in errors:
        error = error or Aborted("Operation was aborted.", MultiOperationExecutionAborted())
        status = failure.statuses.add(code=error.code, message=error.message)
        for detail in error.details:
            status.details.add().Pack(detail)
    code = next(error.code for error in errors if error)
    return error_for(code, "Update-with-Start could not be executed.", failure)
