"""The writes of the cluster's own row and of heartbeats on SQLite."""

import sqlite3

from tt_persist.backends.sql.database import Row
from tt_persist.backends.sql.hosts import ClusterRow
from tt_persist.backends.sqlite.rows import execute_rows

NOW_NS = "(CAST((julianday('now') - 2440587.5) * 86400000 + 0.5 AS INTEGER) * 1000000)"

_CREATE = """
INSERT OR IGNORE INTO tt_cluster (id, queue_range_floor, shard_count, cluster_id, peer_secret)
VALUES (1, 0, ?, ?, ?)"""

_ADD_SHARDS = "INSERT INTO tt_shards (shard_id, range_id, owner) SELECT column1, 0, x'' FROM {rows}"

_HEARTBEAT = f"""
INSERT OR REPLACE INTO tt_hosts (role, address, expires_at_ns)
SELECT column1, column2, {NOW_NS} + column3 FROM {{rows}}"""

_FORGET_EXPIRED = f"DELETE FROM tt_hosts WHERE expires_at_ns < {NOW_NS}"


def create_cluster(connection: sqlite3.Connection, rows: list[ClusterRow]) -> None:
    if connection.execute(_CREATE, rows[0]).rowcount:
        execute_rows(connection, _ADD_SHARDS, [(n + 1,) for n in range(rows[0].shard_count)])


def heartbeat(connection: sqlite3.Connection, items: list[list[Row]]) -> None:
    execute_rows(connection, _HEARTBEAT, [beat for beats in items for beat in beats])
    connection.execute(_FORGET_EXPIRED)
