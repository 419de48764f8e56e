"""Runs one SQLite statement over many rows.

The `sqlite3` module gives up the GIL around every step, and a busy event loop can keep it for
5 ms each time. `executemany` steps once a row; a statement over `VALUES` steps once.
"""

import functools
import sqlite3
from collections.abc import Sequence
from itertools import chain
from typing import Any

_ROWS_PER_STATEMENT = 512


def execute_rows(
    connection: sqlite3.Connection, sql: str, rows: Sequence[Sequence[Any]]
) -> list[Any]:
    """Run `sql` with `{rows}` standing for a table of these rows: column1, column2 and so on."""
    results = []
    for start in range(0, len(rows), _ROWS_PER_STATEMENT):
        results += execute_row_sets(connection, sql, [rows[start : start + _ROWS_PER_STATEMENT]])
    return results


def execute_row_sets(
    connection: sqlite3.Connection, sql: str, row_sets: Sequence[Sequence[Sequence[Any]]]
) -> list[Any]:
    """Run `sql` once, with a set of rows for each `{rows}`, and at most 32,766 values in all."""
    shapes, values = [], list[Any]()
    for rows in row_sets:
        # Padding to a power of two keeps the prepared statements few.
        height, width = 1 << (len(rows) - 1).bit_length(), len(rows[0])
        shapes.append((height, width))
        values += chain.from_iterable(rows)
        values += [0] * ((height - len(rows)) * width)
        values.append(len(rows))
    return connection.execute(_expand(sql, *shapes), values).fetchall()


@functools.lru_cache(maxsize=256)
def _expand(sql: str, *shapes: tuple[int, int]) -> str:
    for height, width in shapes:
        values = ",".join([f"({','.join('?' * width)})"] * height)
        sql = sql.replace("{rows}", f"(SELECT * FROM (VALUES {values}) LIMIT ?)", 1)
    return sql
