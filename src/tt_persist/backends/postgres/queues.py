"""The task store's batched writes on Postgres."""

from typing import Any

from tt_persist.backends.group_commit import Outcomes
from tt_persist.backends.postgres.database import PostgresDatabase
from tt_persist.backends.sql.database import LOST, Row
from tt_persist.backends.sql.tasks import BacklogWrite, QueueFence

# FOR SHARE waits for a deletion in flight, and reads the floor that it leaves.
_TAKE = """
INSERT INTO tt_task_queues AS q (namespace_id, name, task_type, owner, range_id, settings)
SELECT $1, $2, $3, $4, (SELECT queue_range_floor + 1 FROM tt_cluster WHERE id = 1 FOR SHARE), ''
ON CONFLICT (namespace_id, name, task_type)
DO UPDATE SET range_id = q.range_id + 1, owner = excluded.owner
RETURNING range_id"""

# A take-over's UPDATE waits for these locks. If it came first, FOR SHARE reads its range ID.
_FENCE = """
refused AS MATERIALIZED (
    SELECT n FROM unnest($1::bytea[], $2::bytea[], $3::int2[], $4::int8[])
        WITH ORDINALITY AS w (namespace_id, name, task_type, range_id, n)
    WHERE NOT EXISTS (
        SELECT FROM tt_task_queues q
        WHERE q.namespace_id = w.namespace_id AND q.name = w.name AND q.task_type = w.task_type
            AND q.range_id = w.range_id
        FOR SHARE))"""

_APPEND = f"""
WITH {_FENCE},
added AS (
    INSERT INTO tt_backlog (queue_id, priority, task_id, data)
    SELECT ($5::bytea[])[n], priority, task_id, data
    FROM unnest($6::int4[], $7::int2[], $8::int8[], $9::bytea[]) AS w (n, priority, task_id, data)
    WHERE n <> ALL (ARRAY(SELECT n FROM refused)))
SELECT n FROM refused"""

_ACKNOWLEDGE = f"""
WITH {_FENCE},
removed AS (
    DELETE FROM tt_backlog WHERE ctid = ANY (ARRAY(
        SELECT found.ctid
        FROM unnest($6::int4[], $7::int2[], $8::int8[], $9::int8[])
            AS w (n, priority, after, through), LATERAL (
            SELECT t.ctid FROM tt_backlog t
            WHERE t.queue_id = ($5::bytea[])[w.n] AND t.priority = w.priority
                AND t.task_id > w.after AND t.task_id <= w.through
            OFFSET 0) found
        WHERE n <> ALL (ARRAY(SELECT n FROM refused)))))
SELECT n FROM refused"""

# This runs twice in one transaction. The first run removes the queue. The second finds it gone and
# removes the backlog: only its snapshot has the appends that the first waited for.
# The cluster's row is locked before the queue's, as it is when a queue is taken.
_DELETE = """
WITH deleted AS (
    DELETE FROM tt_task_queues
    WHERE namespace_id = $1 AND name = $2 AND task_type = $3 AND range_id = $4
        AND EXISTS (SELECT FROM tt_cluster WHERE id = 1 FOR NO KEY UPDATE)
    RETURNING range_id),
emptied AS (
    DELETE FROM tt_backlog WHERE queue_id = $5 AND NOT EXISTS (
        SELECT FROM tt_task_queues WHERE namespace_id = $1 AND name = $2 AND task_type = $3))
UPDATE tt_cluster SET queue_range_floor = greatest(queue_range_floor, $4)
WHERE id = 1 AND EXISTS (SELECT FROM deleted)
RETURNING id"""


async def take_queue(db: PostgresDatabase, items: list[Row]) -> Outcomes:
    results = await db.execute_each((_TAKE, item) for item in items)
    return [result if isinstance(result, Exception) else result[0][0] for result in results]


async def append_backlog(db: PostgresDatabase, items: list[BacklogWrite]) -> Outcomes:
    return await _write_backlog(db, _APPEND, items)


async def acknowledge_backlog(db: PostgresDatabase, items: list[BacklogWrite]) -> Outcomes:
    return await _write_backlog(db, _ACKNOWLEDGE, items)


async def delete_queue(db: PostgresDatabase, fences: list[QueueFence]) -> Outcomes:
    outcomes: list[Any] = []
    for fence in fences:
        (result,) = await db.execute_each([(_DELETE, fence)], times=2)
        outcomes.append(result if isinstance(result, Exception) else None if result else LOST)
    return outcomes


async def _write_backlog(db: PostgresDatabase, sql: str, items: list[BacklogWrite]) -> Outcomes:
    # Each distinct lease is numbered from 1, as a Postgres array is.
    places = {fence: n for n, fence in enumerate(dict(items), 1)}
    rows = [(places[fence], *row) for fence, own_rows in items for row in own_rows]
    arrays = list(zip(*rows, strict=True)) or [()] * 4
    refused = {row[0] for row in await db.execute(sql, *zip(*places, strict=True), *arrays)}
    return [LOST if places[fence] in refused else None for fence, _ in items]
