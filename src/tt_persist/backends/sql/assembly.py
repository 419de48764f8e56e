"""From a migrated database to its stores."""

import secrets
import uuid
from collections.abc import Callable
from typing import Any

from tt_persist.backends.sql.clock import SqlClockStore
from tt_persist.backends.sql.database import Database, Writes
from tt_persist.backends.sql.executions import SqlExecutionStore
from tt_persist.backends.sql.hosts import ClusterRow, SqlHostStore
from tt_persist.backends.sql.namespaces import SqlNamespaceStore
from tt_persist.backends.sql.outbox import SqlOutboxStore
from tt_persist.backends.sql.tasks import SqlTaskStore
from tt_persist.errors import CannotOpen
from tt_persist.stores import Stores
from tt_persist.visibility import VisibilityStore

_READ_CLUSTER = "SELECT shard_count, cluster_id, peer_secret FROM tt_cluster"


async def settle_cluster(
    db: Database,
    found: Callable[..., Any] | None,
    shard_count: int | None,
    default_shard_count: int,
) -> ClusterRow:
    """Read the cluster's row. If there is none, the batch function `found` writes the first."""
    rows = await db.query(_READ_CLUSTER)
    if not rows:
        if found is None:
            ((requests,),) = await db.query("SELECT count(*) FROM tt_outbox")
            raise CannotOpen(
                f"no server has run on it yet; requests that wait in its outbox: {requests:,}"
                if requests
                else "it has never been used, and holds nothing"
            )
        count = shard_count or default_shard_count
        await db.write(found, ClusterRow(count, uuid.uuid4().bytes, secrets.token_bytes(32)))
        rows = await db.query(_READ_CLUSTER)
    cluster = ClusterRow(*rows[0])
    if shard_count not in (None, cluster.shard_count):
        raise CannotOpen(
            f"it has {cluster.shard_count} shards, not {shard_count}; "
            f"to change that, run `tt-persist db reshard --shards {shard_count}`"
        )
    return cluster


def assemble(
    db: Database, writes: Writes, cluster: ClusterRow, now_ns_sql: str, visibility: VisibilityStore
) -> Stores:
    clock = SqlClockStore(db, now_ns_sql)
    return Stores(
        executions=SqlExecutionStore(db, writes, cluster.shard_count, clock.note_commit),
        tasks=SqlTaskStore(db, writes),
        namespaces=SqlNamespaceStore(db),
        visibility=visibility,
        hosts=SqlHostStore(db, writes, cluster, now_ns_sql),
        outbox=SqlOutboxStore(db),
        clock=clock,
    )
