"""The visibility store's contract."""

from collections.abc import Sequence
from typing import Protocol

from tt_persist.visibility.records import VisibilityDelete, VisibilityRecord


class VisibilityStore(Protocol):
    async def write(self, changes: Sequence[VisibilityRecord | VisibilityDelete]) -> None:
        """Apply each change unless its run has seen a higher version, deletes included."""
