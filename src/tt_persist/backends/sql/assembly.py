"""Builds the stores on a database that has been migrated."""

import secrets
import uuid

from tt_persist.backends.sql.clock import SqlClockStore
from tt_persist.backends.sql.database import Database
from tt_persist.backends.sql.executions import SqlExecutionStore
from tt_persist.backends.sql.hosts import ClusterRow, SqlHostStore
from tt_persist.backends.sql.namespaces import SqlNamespaceStore
from tt_persist.backends.sql.outbox import SqlOutboxStore
from tt_persist.backends.sql.tasks import SqlTaskStore
from tt_persist.backends.sql.visibility.store import SqlVisibilityStore
from tt_persist.errors import CannotOpen
from tt_persist.stores import Stores

_READ_CLUSTER = "SELECT shard_count, cluster_id, peer_secret FROM tt_cluster"


async def load_cluster(
    db: Database, shard_count: int | None = None, *, create_with: int | None = None
) -> ClusterRow:
    """Read the cluster's row, and refuse it if `shard_count` is given and differs.

    A database without one is refused, unless `create_with` gives a default shard count for it.
    """
    rows = await db.query(_READ_CLUSTER)
    if not rows:
        if create_with is None:
            ((requests,),) = await db.query("SELECT count(*) FROM tt_outbox")
            raise CannotOpen(
                f"no server has run on it yet; requests that wait in its outbox: {requests:,}"
                if requests
                else "it has never been used, and holds nothing"
            )
        first = ClusterRow(shard_count or create_with, uuid.uuid4().bytes, secrets.token_bytes(32))
        await db.write(db.dialect.create_cluster, first)
        rows = await db.query(_READ_CLUSTER)
    cluster = ClusterRow(*rows[0])
    if shard_count not in (None, cluster.shard_count):
        raise CannotOpen(
            f"it has {cluster.shard_count} shards, not {shard_count}; "
            f"to change that, run `tt-persist db reshard --shards {shard_count}`"
        )
    return cluster


def assemble(db: Database, cluster: ClusterRow) -> Stores:
    clock = SqlClockStore(db)
    return Stores(
        executions=SqlExecutionStore(db, cluster.shard_count, clock.note_commit),
        tasks=SqlTaskStore(db),
        namespaces=SqlNamespaceStore(db),
        visibility=SqlVisibilityStore(db),
        hosts=SqlHostStore(db, cluster),
        outbox=SqlOutboxStore(db),
        clock=clock,
    )
