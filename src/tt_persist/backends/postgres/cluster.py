"""The writes of the cluster's own row and of heartbeats on Postgres."""

from tt_persist.backends.postgres.database import PostgresDatabase
from tt_persist.backends.sql.database import Row
from tt_persist.backends.sql.hosts import ClusterRow

NOW_NS = "((extract(epoch FROM statement_timestamp()) * 1000000)::int8 * 1000)"

_CREATE = """
WITH created AS (
    INSERT INTO tt_cluster (id, queue_range_floor, shard_count, cluster_id, peer_secret)
    VALUES (1, 0, $1, $2, $3) ON CONFLICT DO NOTHING RETURNING shard_count)
INSERT INTO tt_shards (shard_id, range_id, owner)
SELECT generate_series(1, shard_count), 0, '' FROM created"""

_HEARTBEAT = f"""
WITH beats AS (
    SELECT * FROM unnest($1::bytea[], $2::bytea[], $3::int8[]) AS w (role, address, ttl)),
forgotten AS (
    DELETE FROM tt_hosts WHERE (role, address) IN (
        SELECT role, address FROM tt_hosts
        WHERE expires_at_ns < {NOW_NS} AND (role, address) NOT IN (SELECT role, address FROM beats)
        FOR UPDATE SKIP LOCKED))
INSERT INTO tt_hosts (role, address, expires_at_ns)
SELECT role, address, {NOW_NS} + ttl FROM beats ORDER BY role, address
ON CONFLICT (role, address) DO UPDATE SET expires_at_ns = excluded.expires_at_ns"""


async def create_cluster(db: PostgresDatabase, rows: list[ClusterRow]) -> None:
    await db.execute(_CREATE, *rows[0])


async def heartbeat(db: PostgresDatabase, items: list[list[Row]]) -> None:
    latest = {(beat[0], beat[1]): beat for beats in items for beat in beats}
    await db.execute(_HEARTBEAT, *zip(*latest.values(), strict=True))
