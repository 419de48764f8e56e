"""The task queue that Temporal keeps for its own workflows."""

from tt_persist._api.errors import InvalidArgument

_INTERNAL_QUEUE = "temporal-sys-per-ns-tq"


def refuse_internal_queue(name: str) -> None:
    """Nothing uses it here, but a program that did would be refused by Temporal."""
    if name == _INTERNAL_QUEUE:
        raise InvalidArgument(f"cannot use internal per-namespace task queue:{name}")
