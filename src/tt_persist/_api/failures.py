"""A failure's chain of causes, which must stay shallow enough to be read back."""

from temporalio.api.failure.v1 import Failure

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
