"""What a check finds."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from tt_persist._roles.housekeeping.checks import Problem
from tt_persist.backends.maintenance.repairing import Repairer
from tt_persist.execution import WorkflowKey

Repair = Callable[[Repairer], Awaitable[None]]


class Damage(NamedTuple):
    """One fault in a database, located as far as is known. It has no `repair` if data is lost."""

    problem: Problem
    detail: str
    repair: Repair | None = None
    shard_id: int | None = None
    key: WorkflowKey | None = None
    run_id: str | None = None
    """The damaged run's ID or, for records without a stream, the stream's UUID."""
