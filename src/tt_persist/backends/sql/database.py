"""What the shared stores need from a backend."""

from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol

from tt_persist.backends.arguments import MAX_INT64, check_bounds

Row = Sequence[Any]


class Database(Protocol):
    """Statements number their parameters `$1`, `$2` and so on."""

    async def query(self, sql: str, *arguments: Any) -> Sequence[Any]:
        """Read by key, as of one moment."""

    def change(self, sql: str, *arguments: Any) -> Awaitable[Sequence[Any]]:
        """Write with one statement, and return its rows."""

    def write(
        self,
        apply: Callable[..., Any],
        item: Any,
        size_bytes: int = 0,
        key: Hashable = None,
        lane: int = 0,
    ) -> Awaitable[Any]:
        """Queue an item for one of the backend's batch functions, and return its outcome.

        `key` and `lane` are as in `GroupCommit`.
        """


class Writes(NamedTuple):
    """A backend's batch functions. A fenced one answers `LOST` for an item with a stale lease."""

    commit: Callable[..., Any]
    acknowledge_tasks: Callable[..., Any]
    take_queue: Callable[..., Any]
    append_backlog: Callable[..., Any]
    acknowledge_backlog: Callable[..., Any]
    delete_queue: Callable[..., Any]
    heartbeat: Callable[..., Any]


LOST = "lost"


def clamp(bound: int) -> int:
    """A bound of a read, within what a column can hold."""
    check_bounds(bound)
    return max(-MAX_INT64 - 1, min(bound, MAX_INT64))
