"""What the shared SQL stores need from a backend."""

from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol

from tt_persist.backends.arguments import MAX_INT64, check_bounds

Row = Sequence[Any]

LOST = "lost"
"""The outcome of a fenced write whose lease is stale. A commit has a `Refusal` instead."""


class SqlDialect(NamedTuple):
    """The SQL that differs by backend. All callables but the reads are for `Database.write`."""

    sqlalchemy_url: str
    now_ns: str
    """An expression for the database's own clock, in Unix nanoseconds."""
    create_cluster: Callable[..., Any]
    heartbeat: Callable[..., Any]
    take_shards: Callable[..., Any]
    """Each item is a shard ID, an owner and the shard count. Its outcome is a range ID, or None."""
    commit: Callable[..., Any]
    acknowledge_tasks: Callable[..., Any]
    take_queue: Callable[..., Any]
    append_backlog: Callable[..., Any]
    acknowledge_backlog: Callable[..., Any]
    delete_queue: Callable[..., Any]
    write_visibility: Callable[..., Any]
    purge_tombstones: Callable[..., Any]
    read_successors: Callable[..., Any]
    """A read that gives, for each shard ID and range ID, the new owner or None if there is none."""
    query_each: Callable[..., Any]
    """A read that gives a query's rows, in any order, for each row of integer arguments."""


class Database(Protocol):
    """An open SQLite or Postgres database. Statements number their parameters `$1`, `$2`, ..."""

    dialect: SqlDialect

    async def query(self, sql: str, *arguments: Any) -> Sequence[Any]:
        """Read by key, as of one moment."""

    async def search(self, sql: str, parameters: Row, *, walks: bool) -> Sequence[Any]:
        """Run a visibility search. One that `walks` must read an index in order, to its LIMIT."""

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
        """Queue an item for one of the dialect's batch functions, and return its outcome.

        `key` and `lane` are as in `GroupCommit`.
        """


def clamp(bound: int) -> int:
    """Bring the bound of a read within what a column can hold."""
    check_bounds(bound)
    return max(-MAX_INT64 - 1, min(bound, MAX_INT64))
