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
        part = rows[start : start + _ROWS_PER_STATEMENT]
        # Padding to a power of two keeps the prepared statements few.
        count, width = len(part), len(part[0])
        height = 1 << (count - 1).bit_length()
        values = [*chain.from_iterable(part), *[0] * ((height - count) * width), count]
        results += connection.execute(_expand(sql, height, width), values).fetchall()
    return results


@functools.lru_cache(maxsize=256)
def _expand(sql: str, height: int, width: int) -> str:
    values = ",".join([f"({','.join('?' * width)})"] * height)
    return sql.replace("{rows}", f"(SELECT * FROM (VALUES {values}) LIMIT ?)")
