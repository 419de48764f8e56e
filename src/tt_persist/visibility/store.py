"""The visibility store's contract."""

from collections.abc import Sequence
from typing import Protocol

from tt_persist.visibility.query import Group, Position, Query
from tt_persist.visibility.records import VisibilityDelete, VisibilityRecord

PAGE_BYTES = 1024 * 1024
"""With one more record of the largest size, a page is still within gRPC's usual 4 MiB."""


class VisibilityReader(Protocol):
    """Reads see every write that has returned, hold up no writer, and stop when cancelled."""

    async def get(self, namespace_id: str, run_id: str) -> VisibilityRecord | None:
        """The run's record, of whatever kind."""

    async def select(
        self, query: Query, limit: int, after: Position | None = None
    ) -> list[VisibilityRecord]:
        """The first matches that come after this position in the query's order.

        It may stop short of `limit` one record after the `details` come to `PAGE_BYTES`.
        """

    async def count(self, query: Query) -> int: ...

    async def count_groups(self, query: Query, limit: int) -> list[Group]:
        """The first groups by `query.group_by`, in order of value, with None last."""


class VisibilityStore(VisibilityReader, Protocol):
    async def write(self, changes: Sequence[VisibilityRecord | VisibilityDelete]) -> None:
        """Apply each change unless its run has seen a higher version, deletes included.

        At equal versions a delete wins, and otherwise the later write.
        """

    async def purge_tombstones(self, age_seconds: float, limit: int) -> int:
        """Forget up to `limit` deletes that are at least this old. Returns how many."""
