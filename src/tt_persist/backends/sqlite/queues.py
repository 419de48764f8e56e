"""The task store's batched writes on SQLite."""

import sqlite3

from tt_persist.backends.group_commit import Outcomes
from tt_persist.backends.sql.database import LOST, Row
from tt_persist.backends.sql.tasks import BacklogWrite, QueueFence
from tt_persist.backends.sqlite.rows import execute_rows

_TAKE = """
INSERT INTO tt_task_queues (namespace_id, name, task_type, owner, range_id, settings)
SELECT ?, ?, ?, ?, queue_range_floor + 1, x'' FROM tt_cluster WHERE true
ON CONFLICT (namespace_id, name, task_type)
DO UPDATE SET range_id = range_id + 1, owner = excluded.owner
RETURNING range_id"""

_STALE_FENCES = """
SELECT * FROM {rows} WHERE column4 IS NOT (
    SELECT range_id FROM tt_task_queues
    WHERE namespace_id = column1 AND name = column2 AND task_type = column3)"""

_APPEND = "INSERT INTO tt_backlog (queue_id, priority, task_id, data) SELECT * FROM {rows}"

_ACKNOWLEDGE = """
DELETE FROM tt_backlog WHERE (queue_id, priority, task_id) IN (
    SELECT queue_id, priority, task_id FROM {rows} CROSS JOIN tt_backlog
    ON queue_id = column1 AND priority = column2 AND task_id > column3 AND task_id <= column4)"""

_DELETE = (
    """DELETE FROM tt_task_queues WHERE (namespace_id, name, task_type) IN (
        SELECT column1, column2, column3 FROM {rows})""",
    "DELETE FROM tt_backlog WHERE queue_id IN (SELECT column5 FROM {rows})",
    """UPDATE tt_cluster
    SET queue_range_floor = max(queue_range_floor, (SELECT max(column4) FROM {rows}))""",
)


def take_queue(connection: sqlite3.Connection, items: list[Row]) -> Outcomes:
    return [connection.execute(_TAKE, item).fetchall()[0][0] for item in items]


def append_backlog(connection: sqlite3.Connection, items: list[BacklogWrite]) -> Outcomes:
    return _write_backlog(connection, _APPEND, items)


def acknowledge_backlog(connection: sqlite3.Connection, items: list[BacklogWrite]) -> Outcomes:
    return _write_backlog(connection, _ACKNOWLEDGE, items)


def delete_queue(connection: sqlite3.Connection, fences: list[QueueFence]) -> Outcomes:
    stale = set(execute_rows(connection, _STALE_FENCES, fences))
    for sql in _DELETE:
        execute_rows(connection, sql, [fence for fence in fences if fence not in stale])
    return [LOST if fence in stale else None for fence in fences]


def _write_backlog(connection: sqlite3.Connection, sql: str, items: list[BacklogWrite]) -> Outcomes:
    stale = set(execute_rows(connection, _STALE_FENCES, list(dict(items))))
    rows = [(fence.queue_id, *row) for fence, own in items if fence not in stale for row in own]
    execute_rows(connection, sql, rows)
    return [LOST if fence in stale else None for fence, _ in items]
