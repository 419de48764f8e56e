"""What workers' reports on workflow tasks and activities share: identity, build and failure."""

from typing import Any

from temporalio.api.failure.v1 import Failure, ServerFailureInfo

from tt_persist._api.checks import check_length
from tt_persist._api.failures import chain_of, cut_causes
from tt_persist._api.limits import Limits
from tt_persist._api.text import cut
from tt_persist._kinds.base.rpcs import Call

BUILD = "deployment_options.build_id deployment_options.worker_versioning_mode"
"""The fields that name the worker's build, which its report's event has if it is unversioned."""
BUILD_DETAILS = "worker_version deployment_options.deployment_name deployment"
"""The harmless fields beside `BUILD`. The task's Started event has the version stamp already, the
report's event has no place for a deployment's name, and `deployment` repeats the others."""

_CAUSES_IN_SUMMARY = 20


def check_identity(call: Call, request: Any) -> None:
    check_length(request.identity, "Identity", call.limits)


def server_failure(message: str) -> Failure:
    return Failure(message=message, server_failure_info=ServerFailureInfo(non_retryable=True))


def fit_failure(failure: Failure, limits: Limits) -> bool:
    """Cut the failure to what a history can hold, and say whether a summary has replaced it."""
    cut_causes(failure)
    if failure.ByteSize() <= limits.payload_bytes:
        return False
    replacement = server_failure("Failure exceeds size limit.")
    _summarise(chain_of(failure)[:_CAUSES_IN_SUMMARY], replacement, limits.payload_bytes // 4)
    failure.CopyFrom(replacement)
    return True


def _summarise(chain: list[Failure], into: Failure, free_bytes: int) -> None:
    """Make the chain's texts the causes of `into`, as far as they fit. Payloads are dropped."""
    for failure in chain:
        if free_bytes <= 0:
            return
        into = into.cause
        if failure.HasField("application_failure_info"):
            info = failure.application_failure_info
            into.application_failure_info.non_retryable = info.non_retryable
            into.application_failure_info.type = cut(info.type, free_bytes)
        for field in ("source", "message", "stack_trace"):
            setattr(into, field, cut(getattr(failure, field), free_bytes - into.ByteSize()))
        free_bytes -= into.ByteSize()
