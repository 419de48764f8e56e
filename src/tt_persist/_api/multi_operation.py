"""The error of an update-with-start, which gives a status for each of its two operations."""

from temporalio.api.errordetails.v1 import MultiOperationExecutionFailure
from temporalio.api.failure.v1 import MultiOperationExecutionAborted

from tt_persist._api.errors import Aborted, ServiceError, error_for


def joint_failure(*errors: ServiceError | None) -> ServiceError:
    """Return one error with each operation's status, under the code of the first that failed."""
    failure = MultiOperationExecutionFailure()
    for error in errors:
        error = error or Aborted("Operation was aborted.", MultiOperationExecutionAborted())
        status = failure.statuses.add(code=error.code, message=error.message)
        for detail in error.details:
            status.details.add().Pack(detail)
    code = next(error.code for error in errors if error)
    return error_for(code, "Update-with-Start could not be executed.", failure)
