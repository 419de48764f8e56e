"""Checks of the arguments that ownership looks into before a store has seen them."""

from tt_persist.errors import InvalidRequest
from tt_persist.execution import WorkflowKey

_MISTAKEN_TIMES = range(10**9, 10**16)
"""Times early in 1970, which are really delays, or Unix times in a coarser unit."""


def check_type(value: object, expected: type, what: str) -> None:
    if not isinstance(value, expected):
        raise InvalidRequest(f"{what} must be {expected.__name__}, not {type(value).__name__}")


def check_key(key: WorkflowKey) -> None:
    check_type(key, WorkflowKey, "a key")
    check_type(key.namespace_id, str, "a namespace ID")
    check_type(key.workflow_id, str, "a workflow ID")


def check_fire_time(fire_at_ns: int) -> None:
    check_type(fire_at_ns, int, "a timer's time")
    if fire_at_ns in _MISTAKEN_TIMES:
        raise InvalidRequest(
            f"a timer's time is in Unix nanoseconds, so {fire_at_ns} is in 1970; "
            "add the delay in nanoseconds to owner.now_ns()"
        )
