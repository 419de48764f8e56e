"""The task queue names that are reserved."""

from tt_persist._api.errors import InvalidArgument

PARTITION_PREFIX = "/_sys/"
_INTERNAL_QUEUE = "temporal-sys-per-ns-tq"


def refuse_internal_queue(name: str) -> None:
    """Refuse the reserved name. Nothing uses it here, but Temporal would refuse the program."""
    if name == _INTERNAL_QUEUE:
        raise InvalidArgument(f"cannot use internal per-namespace task queue:{name}")
