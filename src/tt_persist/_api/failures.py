"""Keeping a failure small enough to be stored, and shallow enough to be read back."""

from temporalio.api.failure.v1 import Failure

from tt_persist._api.text import cut

CAUSES_PER_FAILURE = 64
"""The maximum depth of causes. Protobuf parsers stop at 100 levels, and events add several."""


def chain_of(failure: Failure) -> list[Failure]:
    chain = [failure]
    while chain[-1].HasField("cause"):
        chain.append(chain[-1].cause)
    return chain


def cut_causes(failure: Failure) -> None:
    """Replace the causes beyond the maximum with one that counts them. This is idempotent."""
    chain = chain_of(failure)
    if len(chain) > CAUSES_PER_FAILURE + 1:
        omitted = Failure(message=f"{len(chain) - CAUSES_PER_FAILURE} more causes are left out.")
        chain[CAUSES_PER_FAILURE].CopyFrom(omitted)


def shortened(failure: Failure, max_bytes: int) -> Failure:
    """Return the failure if it fits, and else one that says so and quotes its beginning."""
    if failure.ByteSize() <= max_bytes:
        return failure
    short = Failure(message="Failure exceeds size limit.")
    short.server_failure_info.SetInParent()
    cause = short.cause
    if failure.HasField("application_failure_info"):
        cause.application_failure_info.type = failure.application_failure_info.type[:max_bytes]
    for name in ("source", "message", "stack_trace"):
        setattr(cause, name, cut(getattr(failure, name), max_bytes - cause.ByteSize()))
    return short
