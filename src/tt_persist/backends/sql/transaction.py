"""One long transaction, for work on a database as a whole."""

import abc
from collections.abc import AsyncIterator, Sequence
from itertools import accumulate
from typing import Any, NoReturn

from sqlalchemy import Boolean, LargeBinary, Table

from tt_persist.backends.sql.database import Row, SqlDialect
from tt_persist.errors import InvalidRequest

PAGE_ROWS = 1000
PAGE_BYTES = 4 << 20


class Transaction(abc.ABC):
    """A `Database` that is one transaction, whose reads see one moment and its own writes.

    It runs single statements only, so stores on it can neither commit to a run nor search.
    """

    dialect: SqlDialect

    def __init__(self, label: str, revision: str) -> None:
        self.label = label
        self.revision = revision

    @abc.abstractmethod
    async def query(self, sql: str, *arguments: Any) -> Sequence[Any]: ...

    @abc.abstractmethod
    async def execute_many(self, sql: str, rows: Sequence[Row]) -> None: ...

    @abc.abstractmethod
    async def continue_serial(self, table: Table) -> None:
        """Have the table's serial column go on from its highest value."""

    async def storage_faults(self, table: Table) -> list[str]:
        """Return what the database itself finds wrong with the table's pages and indexes."""
        return []  # Postgres checks each page that it reads, and no more without an extension.

    async def change(self, sql: str, *arguments: Any) -> Sequence[Any]:
        return await self.query(sql, *arguments)

    def write(self, *_: Any, **__: Any) -> NoReturn:
        raise InvalidRequest("these stores are open for reading only")

    async def search(self, *_: Any, **__: Any) -> NoReturn:
        raise InvalidRequest("these stores cannot be searched")

    async def count(self, table: Table) -> int:
        return int((await self.query(f"SELECT count(*) FROM {table.name}"))[0][0])

    async def insert(self, table: Table, columns: Sequence[str], rows: Sequence[Row]) -> None:
        names, values = ", ".join(columns), parameters(len(columns))
        await self.execute_many(f"INSERT INTO {table.name} ({names}) VALUES ({values})", rows)

    async def scan(
        self, table: Table, columns: Sequence[str], where: str = "true", *arguments: Any
    ) -> AsyncIterator[list[Row]]:
        """Yield pages of rows in key order, with the same values on either backend.

        A page ends at `PAGE_ROWS`, or with the row that brings it to `PAGE_BYTES`. Rows may be
        changed between pages.
        """
        key = key_of(table)
        order = ", ".join(key)
        selected = [*columns, *(name for name in key if name not in columns)]
        key_places = [selected.index(name) for name in key]
        flags = [n for n, name in enumerate(columns) if isinstance(table.c[name].type, Boolean)]
        size = " + ".join(
            f"coalesce(length({name}), 0)"
            for name in columns
            if isinstance(table.c[name].type, LargeBinary) and not name.endswith("_id")
        )
        rest = f"FROM {table.name} WHERE {where} ORDER BY {order}"
        bound = arguments
        while True:
            limit = PAGE_ROWS
            if size:
                sizes = await self.query(f"SELECT {size} {rest} LIMIT {PAGE_ROWS}", *bound)
                totals = enumerate(accumulate(row[0] for row in sizes), 1)
                limit = next((count for count, total in totals if total >= PAGE_BYTES), limit)
            select = f"SELECT {', '.join(selected)} {rest} LIMIT ${len(bound) + 1}"
            rows = await self.query(select, *bound, limit)
            if rows:
                yield [_values(row[: len(columns)], flags) for row in rows]
            if len(rows) < limit:
                return
            after = f"({order}) > ({parameters(len(key), len(arguments))})"
            rest = f"FROM {table.name} WHERE {after} AND ({where}) ORDER BY {order}"
            bound = (*arguments, *(rows[-1][place] for place in key_places))


def key_of(table: Table) -> list[str]:
    return table.primary_key.columns.keys()


def equalities(columns: Sequence[str], after: int = 0) -> str:
    """Return `a = $1 AND b = $2` for these columns, with parameters that follow `after` others."""
    return " AND ".join(f"{name} = ${n}" for n, name in enumerate(columns, after + 1))


def parameters(count: int, after: int = 0) -> str:
    return ", ".join(f"${after + n + 1}" for n in range(count))


def _values(row: Row, flags: Sequence[int]) -> Row:
    if not flags:
        return tuple(row)
    return tuple(bool(v) if n in flags and v is not None else v for n, v in enumerate(row))
