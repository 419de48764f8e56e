"""Failures that workers report, brought within what a history can hold."""

from temporalio.api.failure.v1 import Failure, ServerFailureInfo

from tt_persist._api.failures import chain_of, cut_causes
from tt_persist._api.limits import Limits
from tt_persist._api.text import cut

_CAUSES_IN_SUMMARY = 20


def server_failure(message: str) -> Failure:
    return Failure(message=message, server_failure_info=ServerFailureInfo(non_retryable=True))


def fit_failure(failure: Failure, limits: Limits) -> bool:
    """Change the failure if need be. True if it was too large, and is now the server's own."""
    cut_causes(failure)
    if failure.ByteSize() <= limits.payload_bytes:
        return False
    replacement = server_failure("Failure exceeds size limit.")
    _summarise(chain_of(failure)[:_CAUSES_IN_SUMMARY], replacement, limits.payload_bytes // 4)
    failure.CopyFrom(replacement)
    return True


def _summarise(chain: list[Failure], into: Failure, room_bytes: int) -> None:
    """Make the chain's texts the causes of `into`, as far as they fit. Payloads are dropped."""
    for failure in chain:
        if room_bytes <= 0:
            return
        into = into.cause
        if failure.HasField("application_failure_info"):
            info = failure.application_failure_info
            into.application_failure_info.non_retryable = info.non_retryable
            into.application_failure_info.type = cut(info.type, room_bytes)
        for field in ("source", "message", "stack_trace"):
            setattr(into, field, cut(getattr(failure, field), room_bytes - into.ByteSize()))
        room_bytes -= into.ByteSize()
