"""The visibility store's contract."""

from collections.abc import Sequence
from typing import Protocol

from tt_persist.visibility.query import Group, Position, Query
from tt_persist.visibility.records import VisibilityDelete, VisibilityRecord

PAGE_BYTES = 1024 * 1024
"""The size at which a page ends. With one more record, it still fits gRPC's usual 4 MiB."""


class VisibilityReader(Protocol):
    """The read side of the visibility store: look-ups, searches and counts.

    Reads see every write that has returned, block no writer, and stop if cancelled. A value of the
    wrong type is an `InvalidRequest`. A look-up by an unknown ID finds nothing.
    """

    async def get(self, namespace_id: str, run_id: str) -> VisibilityRecord | None:
        """Return the run's record, of whatever kind, or None."""

    async def select(
        self, query: Query, limit: int, after: Position | None = None
    ) -> list[VisibilityRecord]:
        """Return the first matches that come after this position in the query's order.

        It may stop short of `limit` one record after the `details` come to `PAGE_BYTES`.
        """

    async def count(self, query: Query) -> int:
        """Return how many runs match the query."""

    async def count_groups(self, query: Query, limit: int) -> list[Group]:
        """Return the first groups by `query.group_by`, in order of value, with None last."""


class VisibilityStore(VisibilityReader, Protocol):
    """A searchable record of each run, which follows the execution store a moment behind.

    There is no lease: versions order the writes, so one that raised `OutcomeUnknown` can be
    repeated. IDs, names and Keywords are at most 2,560 bytes, and times are not negative.
    """

    async def write(self, changes: Sequence[VisibilityRecord | VisibilityDelete]) -> None:
        """Apply each change unless its run has seen a higher version, deletes included.

        At equal versions a delete wins, and otherwise the later write. If any change is malformed,
        this raises `InvalidRequest` and applies none.
        """

    async def purge_tombstones(self, age_seconds: float, limit: int) -> int:
        """Remove up to `limit` tombstones that are at least this old, and return how many."""
